"""Reads a .tflite or .circle file: one subgraph, and those that it runs."""

from dataclasses import replace
from typing import Any

import tflite

from bittrue.errors import InvalidModel, LimitExceeded, Unsupported
from bittrue.formats.flatbuffer import Access, checked_offsets, item
from bittrue.formats.signature import Signature
from bittrue.formats.tflite import schema
from bittrue.formats.tflite.circle_builtins import CIRCLE_BUILTINS
from bittrue.formats.tflite.custom import read_custom_options
from bittrue.formats.tflite.dialects import TFLITE, Tflite
from bittrue.formats.tflite.intermediates import read_intermediates
from bittrue.formats.tflite.signatures import read_signatures
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.formats.tflite.tensors import Tensors, read_tensors
from bittrue.formats.tflite.variables import made_pure
from bittrue.graph import Graph, Node

_BUILTINS = {
    f"custom operator {builtin.name!r}" if builtin.custom else builtin.name: builtin
    for builtin in schema.known_builtins()
}
_DEEPEST = 8
_MAX_REPEATED = 2**12
_OMITTED = -1


def read_tflite(
    content: bytes, dialect: Tflite = TFLITE, signature: Signature | None = None
) -> Graph:
    """Without a signature it reads the first subgraph, with the aliases of all that name it."""
    with checked_offsets(content):
        graph = _Reader(content, dialect).main_graph(signature.subgraph if signature else 0)
    named = [signature] if signature else [x for x in read_signatures(content) if x.subgraph == 0]
    inputs, outputs = set(graph.inputs), set(graph.outputs)
    return made_pure(
        replace(
            graph,
            input_aliases={n: i for x in named for n, i in x.inputs.items() if i in inputs},
            output_aliases={n: i for x in named for n, i in x.outputs.items() if i in outputs},
        )
    )


class _Reader:
    def __init__(self, content: bytes, dialect: Tflite) -> None:
        self._access = access = Access(content)
        model = tflite.Model.GetRootAs(content)
        self._dialect = dialect
        dialect.check_model(model)
        self._subgraphs = access.tables(model, "Subgraphs")
        self._buffers = access.tables(model, "Buffers")
        self._names = list(map(self._operator_name, access.tables(model, "OperatorCodes")))
        self._graphs: dict[int, Graph] = {}
        # The subgraphs that are being read, each for a node of the one before.
        self._open: list[int] = []

    def main_graph(self, number: int) -> Graph:
        graph = self._graph(number, "the model")
        stored = sum(map(_size, self._graphs.values()))
        _check_nesting(graph, depth=0, room=stored + _MAX_REPEATED)
        return graph

    def _graph(self, number: int, owner: str) -> Graph:
        if number in self._open:
            raise InvalidModel(f"{owner} runs subgraph {number}, which so ends up running itself")
        if number not in self._graphs:
            _check_depth(len(self._open))
            self._open.append(number)
            self._graphs[number] = self._read(item(self._subgraphs, number, "subgraph", owner))
            self._open.pop()
        return self._graphs[number]

    def _read(self, subgraph: Any) -> Graph:
        access, number = self._access, self._open[-1]
        self._dialect.check_subgraph(subgraph)
        tensors = read_tensors(access, self._dialect, self._buffers, subgraph)
        place = f" of subgraph {number}" if number else ""
        nodes = tuple(
            self._node(table, tensors, f"node {index}{place}")
            for index, table in enumerate(access.tables(subgraph, "Operators"))
        )
        inputs, outputs = (tuple(access.numbers(subgraph, side)) for side in ("Inputs", "Outputs"))
        is_refused = any(node.unsupported for node in nodes)
        for index in inputs + outputs:
            owner = f"subgraph {number}" if number else "the model"
            name = item(tensors.specs, index, "tensor", owner).name
            if index in tensors.unsupported and not is_refused:
                raise Unsupported(f"{name!r:.200}: {tensors.unsupported[index]} are not supported")
        # The caller supplies an input, whatever the file stores for it. And an empty tensor looks
        # like a constant, since it has all the data that it needs, even if a node computes it.
        supplied, computed = set(inputs), {index for node in nodes for index in node.outputs}
        constants = {
            index: data
            for index, data in tensors.constants.items()
            if index not in supplied and (data.size or index not in computed)
        }
        return Subgraph(
            tuple(tensors.specs),
            constants,
            tuple(_with_stored_shape(node, supplied, tensors) for node in nodes),
            inputs,
            outputs,
            int4_constants=frozenset(tensors.int4 & constants.keys()),
            variables=frozenset(tensors.variables),
        )

    def _operator_name(self, table: Any) -> str:
        code = self._dialect.builtin_code(table)
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"custom operator {self._access.text(table.CustomCode())!r:.200}"
        if code in schema.BUILTIN_NAMES:
            return schema.BUILTIN_NAMES[code]
        return self._dialect.names("BuiltinOperator").get(code, f"builtin operator number {code}")

    def _node(self, table: Any, tensors: Tensors, owner: str) -> Node:
        access = self._access
        name = item(self._names, table.OpcodeIndex(), "operator code", owner)
        inputs = tuple(None if i == _OMITTED else i for i in access.numbers(table, "Inputs"))
        outputs = tuple(access.numbers(table, "Outputs"))
        used = [index for index in inputs + outputs if index is not None]
        for index in used:
            item(tensors.specs, index, "tensor", owner)
        builtin = _BUILTINS.get(name) or CIRCLE_BUILTINS.get(name)
        if builtin is None:
            return Node(name, inputs, outputs, unsupported="no such operator")
        try:
            for index in used:
                if index in tensors.unsupported:
                    raise Unsupported(f"{tensors.unsupported[index]} are not supported")
            if not isinstance(builtin, schema.Builtin):
                stored = table.BuiltinOptions()
                options = access.read(stored.Pos if stored else None, builtin.fields)
                return Node(builtin.op, inputs, outputs, builtin.attributes(options))
            attributes = _attributes(access, table, builtin, owner)
            if builtin.has_intermediates:
                indexes = access.numbers(table, "Intermediates")
                specs = [item(tensors.specs, index, "tensor", owner) for index in indexes]
                attributes |= read_intermediates(specs)
        except Unsupported as reason:
            return Node(builtin.op, inputs, outputs, unsupported=str(reason))
        if builtin.op == "Reshape":
            return _reshape(inputs, outputs, attributes, tensors)
        subgraphs = self._subgraphs_of(table, builtin, owner) if builtin.subgraphs else ()
        return Node(builtin.op, inputs, outputs, attributes, subgraphs=subgraphs)

    def _subgraphs_of(self, table: Any, builtin: schema.Builtin, owner: str) -> tuple[Graph, ...]:
        options = _options(table, builtin)
        if options is None:
            raise InvalidModel(f"{owner} ({builtin.op}) does not name its subgraphs")
        return tuple(self._graph(getattr(options, field)(), owner) for field in builtin.subgraphs)


def _size(graph: Graph) -> int:
    return 1 + len(graph.nodes) + len(graph.tensors)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise LimitExceeded(f"subgraphs are nested more than {_DEEPEST} deep")


def _check_nesting(graph: Graph, depth: int, room: int) -> int:
    """Each use of a subgraph is prepared on its own, so sharing could multiply a file's size."""
    _check_depth(depth)
    room -= _size(graph)
    if room < 0:
        raise LimitExceeded(
            f"shared subgraphs repeat more than {_MAX_REPEATED:,} nodes and tensors"
        )
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            room = _check_nesting(subgraph, depth + 1, room)
    return room


def _options(table: Any, builtin: schema.Builtin) -> Any:
    stored = table.BuiltinOptions()
    if builtin.table is None or stored is None:
        return None
    if table.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, builtin.table):
        return None
    options = getattr(tflite, builtin.table)()
    options.Init(stored.Bytes, stored.Pos)
    return options


def _attributes(access: Access, table: Any, builtin: schema.Builtin, owner: str) -> dict[str, Any]:
    if builtin.custom:
        return _custom_attributes(access, table, builtin, owner)
    options = _options(table, builtin)
    if options is None:
        return _zeroed(builtin)
    for field in builtin.unexpressed:
        if code := getattr(options, field)():
            raise Unsupported(f"{field} number {code} is not supported")
    return {each.attribute: _attribute(access, options, each) for each in builtin.options}


def _zeroed(builtin: schema.Builtin) -> dict[str, Any]:
    """LiteRT reads a missing table of options as zeros, which are not always our defaults."""
    return {
        each.attribute: _decoded(each, (0,) * len(each.fields))
        for each in builtin.options
        if not (each.is_vector or each.is_text) and (each.names is None or 0 in each.names)
    }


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
    if option.is_text:
        return access.text(getattr(options, option.fields[0])())
    return _decoded(option, tuple(getattr(options, field)() for field in option.fields))


def _decoded(option: schema.Option, values: tuple[Any, ...]) -> Any:
    if option.names is None:
        return values if len(values) > 1 else values[0]
    if values[0] not in option.names:
        raise Unsupported(f"{option.attribute} number {values[0]} is not supported")
    return option.names[values[0]]


def _with_stored_shape(node: Node, supplied: set[int], tensors: Tensors) -> Node:
    """TFLite Micro never reads a TransposeConv's output_shape, so it may be a model's input."""
    if node.op != "TransposeConv" or supplied.isdisjoint(node.inputs[:1]) or not node.outputs:
        return node
    stored = tensors.specs[node.outputs[0]].shape or ()
    if len(stored) != 4 or min(stored) < 1:
        return node
    return replace(node, attributes={**node.attributes, "stored_shape": stored})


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
