"""Reads the main subgraph of a .tflite file."""

import struct
from typing import Any

import tflite
from flatbuffers.number_types import Int32Flags

from bittrue.errors import InvalidModel, Unsupported
from bittrue.formats.tflite import schema
from bittrue.formats.tflite.access import Access, item, raw_field
from bittrue.formats.tflite.custom import read_custom_options
from bittrue.formats.tflite.tensors import Tensors, read_tensors
from bittrue.graph import Graph, Node

_BUILTINS = {
    f"custom operator {builtin.name!r}" if builtin.custom else builtin.name: builtin
    for builtin in schema.known_builtins()
}
_BUILTIN_CODE_SLOT = 3
_OMITTED = -1


def read_tflite(content: bytes) -> Graph:
    try:
        return _read(Access(content), tflite.Model.GetRootAs(content))
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        # These are how the accessors fail when an offset leads outside the file.
        raise InvalidModel(
            f"the file is truncated or damaged: it points outside its {len(content):,} bytes"
        ) from None


def _read(access: Access, model: Any) -> Graph:
    if model.Version() != schema.SCHEMA_VERSION:
        raise InvalidModel(
            f"the file has schema version {model.Version()}, not {schema.SCHEMA_VERSION}"
        )
    subgraph = item(access.tables(model, "Subgraphs"), 0, "subgraph", "the model")
    tensors = read_tensors(access, model, subgraph)
    names = [_operator_name(access, code) for code in access.tables(model, "OperatorCodes")]
    nodes = tuple(
        _node(access, table, names, tensors, f"node {index}")
        for index, table in enumerate(access.tables(subgraph, "Operators"))
    )
    inputs, outputs = (tuple(access.numbers(subgraph, side)) for side in ("Inputs", "Outputs"))
    for index in inputs + outputs:
        name = item(tensors.specs, index, "tensor", "the model").name
        if index in tensors.unsupported and not any(node.unsupported for node in nodes):
            raise Unsupported(f"{name!r:.200}: {tensors.unsupported[index]} are not supported")
    # The caller supplies an input, whatever the file stores for it. And an empty tensor looks
    # like a constant, since it has all the data that it needs, even if a node computes it.
    computed = {index for node in nodes for index in node.outputs}
    constants = {
        index: data
        for index, data in tensors.constants.items()
        if index not in inputs and (data.size or index not in computed)
    }
    return Graph(
        tuple(tensors.specs),
        constants,
        nodes,
        inputs,
        outputs,
        _aliases(access, model, "Inputs", inputs),
        _aliases(access, model, "Outputs", outputs),
        frozenset(tensors.int4 & constants.keys()),
    )


def _operator_name(access: Access, table: Any) -> str:
    # Converters fill the old field, the new one or both. The accessor misses the second case.
    code = max(table.DeprecatedBuiltinCode(), raw_field(table, _BUILTIN_CODE_SLOT, Int32Flags))
    if code == tflite.BuiltinOperator.CUSTOM:
        return f"custom operator {access.text(table.CustomCode())!r:.200}"
    return schema.BUILTIN_NAMES.get(code, f"builtin operator number {code}")


def _node(access: Access, table: Any, names: list[str], tensors: Tensors, owner: str) -> Node:
    name = item(names, table.OpcodeIndex(), "operator code", owner)
    inputs = tuple(None if i == _OMITTED else i for i in access.numbers(table, "Inputs"))
    outputs = tuple(access.numbers(table, "Outputs"))
    used = [index for index in inputs + outputs if index is not None]
    for index in used:
        item(tensors.specs, index, "tensor", owner)
    if name not in _BUILTINS:
        return Node(name, inputs, outputs, unsupported="no such operator")
    builtin = _BUILTINS[name]
    try:
        for index in used:
            if index in tensors.unsupported:
                raise Unsupported(f"{tensors.unsupported[index]} are not supported")
        attributes = _attributes(access, table, builtin, owner)
    except Unsupported as reason:
        return Node(builtin.op, inputs, outputs, unsupported=str(reason))
    if builtin.op == "Reshape":
        return _reshape(inputs, outputs, attributes, tensors)
    return Node(builtin.op, inputs, outputs, attributes)


def _attributes(access: Access, table: Any, builtin: schema.Builtin, owner: str) -> dict[str, Any]:
    if builtin.custom:
        return _custom_attributes(access, table, builtin, owner)
    stored = table.BuiltinOptions()
    if builtin.table is None or stored is None:
        return {}
    if table.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, builtin.table):
        return {}
    options = getattr(tflite, builtin.table)()
    options.Init(stored.Bytes, stored.Pos)
    for field in builtin.unexpressed:
        if code := getattr(options, field)():
            raise Unsupported(f"{field} number {code} is not supported")
    return {each.attribute: _attribute(access, options, each) for each in builtin.options}


def _custom_attributes(
    access: Access, table: Any, builtin: schema.Builtin, owner: str
) -> dict[str, Any]:
    keys = [field for option in builtin.options for field in option.fields]
    stored = read_custom_options(bytes(access.numbers(table, "CustomOptions")), keys, owner)
    return {
        option.attribute: _decoded(option, tuple(stored[field] for field in option.fields))
        for option in builtin.options
        if all(field in stored for field in option.fields)
    }


def _attribute(access: Access, options: Any, option: schema.Option) -> Any:
    if option.is_vector:
        return tuple(access.numbers(options, option.fields[0]))
    return _decoded(option, tuple(getattr(options, field)() for field in option.fields))


def _decoded(option: schema.Option, values: tuple[Any, ...]) -> Any:
    if option.names is None:
        return values if len(values) > 1 else values[0]
    if values[0] not in option.names:
        raise Unsupported(f"{option.attribute} number {values[0]} is not supported")
    return option.names[values[0]]


def _reshape(
    inputs: tuple[int | None, ...],
    outputs: tuple[int, ...],
    attributes: dict[str, Any],
    tensors: Tensors,
) -> Node:
    """LiteRT takes the shape operand if it is a vector, and else the option."""
    operand = inputs[1] if len(inputs) > 1 else None
    if operand is not None and len(tensors.specs[operand].shape or ()) == 1:
        return Node("Reshape", inputs, outputs)
    new_shape = attributes.get("new_shape", ())
    # Old files write a scalar's shape as [0].
    return Node(
        "Reshape", inputs[:1], outputs, {"new_shape": () if new_shape == (0,) else new_shape}
    )


def _aliases(access: Access, model: Any, side: str, allowed: tuple[int, ...]) -> dict[str, int]:
    return {
        access.text(entry.Name()): entry.TensorIndex()
        for signature in access.tables(model, "SignatureDefs")
        if signature.SubgraphIndex() == 0
        for entry in access.tables(signature, side)
        if entry.TensorIndex() in allowed
    }
