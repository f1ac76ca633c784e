"""Decodes the protobuf, and the files that hold its large tensors."""

import math
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from bittrue.errors import InvalidModel, Unsupported
from bittrue.formats.onnx.local_functions import Function, Reference, inlined
from bittrue.formats.onnx.narrow import NARROW, UNPACK, Packed, note_narrow_types
from bittrue.formats.onnx.source import (
    DATATYPES,
    MadeUp,
    Name,
    Port,
    Source,
    SourceNode,
    Subgraph,
    datatype,
    datatype_name,
    with_subgraphs,
)
from bittrue.limits import MODEL_LIMITS
from bittrue.memory import require_room
from bittrue.spill import release, spilled
from bittrue.tensor import Array, DType, as_array

OPSETS = range(7, 30)
_OWN_DOMAIN = ("", "ai.onnx")
_CONSTANT_FORMS = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def parse(content: bytes, folder: Path | None, operators: Container[str]) -> Source:
    """`operators` are those that run. A file that is refused here is told of the others too."""
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise InvalidModel(
            f"the ONNX file is damaged or cut short: its {len(content):,} bytes do not decode"
        ) from None
    release(content)
    try:
        return _source(model, folder)
    except Unsupported as refusal:
        raise Unsupported("; ".join([str(refusal), *_obstacles(model, operators)])) from None


def _obstacles(model: onnx.ModelProto, operators: Container[str]) -> list[str]:
    """What shows without reading a tensor."""
    graph, local = model.graph, {_operator(x.domain, x.name, x.overload) for x in model.functions}
    numbers = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    numbers |= {each.data_type for each in graph.initializer}.difference(NARROW)
    used = {_operator(each.domain, each.op_type, each.overload) for each in graph.node}
    found = {
        "datatypes": [datatype_name(each) for each in numbers if each and each not in DATATYPES],
        "operators": [op for op in used - local - {"Constant"} if op not in operators],
    }
    return [f"unsupported {kind}: {', '.join(sorted(x)[:50])}" for kind, x in found.items() if x]


def _source(model: onnx.ModelProto, folder: Path | None) -> Source:
    graph, opset = model.graph, _opset(model)
    functions = {
        _operator(each.domain, each.name, each.overload): _function(each, opset, folder)
        for each in model.functions
    }
    whole = _graph(graph, opset, folder)
    whole = _without_constant_nodes(replace(whole, nodes=inlined(whole.nodes, functions)))
    known = {*whole.constants, *(each.name for each in graph.initializer)}
    inputs = [_port(each, "input") for each in graph.input if each.name not in known]
    outputs = [_port(each, "output") for each in graph.output]
    return Source(whole.nodes, whole.constants, inputs, outputs)


def _graph(proto: onnx.GraphProto, opset: int, folder: Path | None) -> Subgraph:
    if proto.sparse_initializer:
        raise Unsupported("sparse initializers are not supported")
    constants: dict[Name, Array] = {}
    nodes: list[SourceNode] = []
    for each in proto.initializer:
        _keep(_text(each.name), _tensor(each, folder), opset, constants, nodes)
    # Older files list their weights among the inputs.
    weights = {each.name for each in proto.initializer}
    ranks = ((x.name, len(x.type.tensor_type.shape.dim)) for x in proto.input)
    inputs = {_text(name): rank for name, rank in ranks if name not in weights}
    nodes += (_node(each, n, opset, folder) for n, each in enumerate(proto.node))
    outputs = [_text(each.name) for each in proto.output]
    own = {"", *inputs, *constants, *(name for node in nodes for name in node.outputs)}
    read = dict.fromkeys((*(name for node in nodes for name in node.inputs), *outputs))
    return Subgraph(nodes, constants, inputs, outputs, [str(x) for x in read if x not in own])


def _without_constant_nodes(graph: Subgraph) -> Subgraph:
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        if (value := _constant_of(node)) is None:
            nodes.append(with_subgraphs(node, _without_constant_nodes))
        else:
            _keep(node.outputs[0], value, node.opset, constants, nodes)
    note_narrow_types(nodes)
    return replace(graph, nodes=nodes, constants=constants)


def _keep(
    name: Name,
    value: Array | Packed,
    opset: int,
    constants: dict[Name, Array],
    nodes: list[SourceNode],
) -> None:
    if isinstance(value, Packed):
        constants[stored := MadeUp(name, "packed")] = value.data
        attributes = {"type": value.type, "shape": list(value.shape)}
        nodes.append(SourceNode(UNPACK, [stored], [name], attributes, opset))
    else:
        constants[name] = value


def _opset(model: onnx.ModelProto) -> int:
    versions = [each.version for each in model.opset_import if each.domain in _OWN_DOMAIN]
    if not model.opset_import or not model.graph.output:
        missing = "outputs" if model.opset_import else "opset"
        raise InvalidModel(f"the ONNX file is damaged or cut short: it names no {missing}")
    # A file may use only other domains.
    return int(versions[0]) if versions else OPSETS[-1]


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _operator(domain: str, name: str, overload: str) -> str:
    prefix = "" if domain in _OWN_DOMAIN else f"{_text(domain)}."
    return f"{prefix}{_text(name)}{':' if overload else ''}{_text(overload)}"[:200]


def _function(proto: onnx.FunctionProto, opset: int, folder: Path | None) -> Function:
    opset = next((x.version for x in proto.opset_import if x.domain in _OWN_DOMAIN), opset)
    return Function(
        [_text(name) for name in proto.input],
        [_text(name) for name in proto.output],
        {_text(each.name): _attribute(each, folder) for each in proto.attribute_proto},
        [_node(each, 0, opset, folder) for each in proto.node],
    )


def _node(proto: onnx.NodeProto, index: int, opset: int, folder: Path | None) -> SourceNode:
    attributes = {_text(each.name): _attribute(each, folder) for each in proto.attribute}
    inputs: list[Name] = [_text(name) for name in proto.input]
    for each in sorted(proto.attribute, key=lambda each: _text(each.name)):
        if each.type == each.GRAPH and not each.ref_attr_name:
            attributes[_text(each.name)] = graph = _graph(each.g, opset, folder)
            inputs += graph.captured
    return SourceNode(
        _operator(proto.domain, proto.op_type, proto.overload),
        inputs,
        [_text(name) for name in proto.output],
        attributes,
        opset,
        index,
    )


def _attribute(proto: onnx.AttributeProto, folder: Path | None) -> Any:
    """None for the kinds that no supported operator has."""
    if proto.ref_attr_name:
        return Reference(_text(proto.ref_attr_name))
    match proto.type:
        case proto.INT:
            return proto.i
        case proto.FLOAT:
            return proto.f
        case proto.STRING:
            return _text(proto.s)
        case proto.INTS:
            return list(proto.ints)
        case proto.FLOATS:
            return list(proto.floats)
        case proto.STRINGS:
            return list(map(_text, proto.strings))
        case proto.TENSOR:
            return _tensor(proto.t, folder)
    return None


def _constant_of(node: SourceNode) -> Array | Packed | None:
    if node.op != "Constant" or len(node.outputs) != 1:
        return None
    if isinstance(packed := node.attributes.get("value"), Packed):
        return packed
    for name, dtype in _CONSTANT_FORMS.items():
        value = node.attributes.get(name)
        if isinstance(value, np.ndarray if dtype is None else int | float | list):
            with np.errstate(all="ignore"):
                return np.asarray(value).astype(dtype) if dtype else np.asarray(value)
    return None


def _port(info: onnx.ValueInfoProto, side: str) -> Port:
    name, kind = _text(info.name), info.type.tensor_type
    # Users expose an inner tensor by its name alone, and the runtime infers the rest.
    if side == "output" and not info.type.WhichOneof("value"):
        return Port(name, np.dtype(np.void), None)
    if not info.type.HasField("tensor_type"):
        raise Unsupported(f"{side} {name!r:.200} is not a tensor; only tensors are supported")
    sizes = tuple(
        max(each.dim_value, -1) if each.HasField("dim_value") else -1 for each in kind.shape.dim
    )
    dtype = datatype(kind.elem_type, f"{side} {name!r:.200}")
    names = tuple(_text(each.dim_param) for each in kind.shape.dim)
    return Port(name, dtype, sizes if kind.HasField("shape") else None, names)


def _tensor(proto: onnx.TensorProto, folder: Path | None) -> Array | Packed:
    label, shape = f"tensor {_text(proto.name)!r:.200}", tuple(proto.dims)
    narrow = NARROW.get(proto.data_type)
    dtype = narrow.holder if narrow else datatype(proto.data_type, label)
    if min(shape, default=0) < 0:
        raise InvalidModel(f"{label} has shape {list(shape)}; no size may be negative")
    MODEL_LIMITS.check_shape(label, shape)
    size = -(-math.prod(shape) * (narrow.bits if narrow else 8 * dtype.itemsize) // 8)
    if proto.data_location == proto.EXTERNAL:
        where = {_text(each.key): _text(each.value) for each in proto.external_data}
        content = _external_bytes(label, where, size, folder)
    elif proto.HasField("raw_data"):
        content = proto.raw_data
    else:
        content = _listed_bytes(proto, dtype)
    if len(content) != size:
        kind = narrow.name if narrow else dtype
        raise InvalidModel(
            f"{label} has {len(content):,} bytes; {kind} of shape {list(shape)} needs {size:,}"
        )
    if narrow:
        return Packed(np.frombuffer(content, np.uint8), proto.data_type, shape)
    if dtype.kind == "b":
        return np.asarray(np.frombuffer(content, np.uint8).reshape(shape) != 0)
    values = as_array(np.frombuffer(content, dtype.newbyteorder("<")).reshape(shape))
    return values if folder is None else spilled(values)


def _listed_bytes(proto: onnx.TensorProto, dtype: DType) -> bytes:
    """Narrow types, float16's bits among them, are listed as wider integers."""
    values = np.array(getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type)))
    kind = "f" if values.dtype.kind == "f" and values.size else "u"
    return values.astype(f"<{kind}{dtype.itemsize}").tobytes()


def _external_bytes(label: str, where: dict[str, str], size: int, folder: Path | None) -> bytes:
    location = where.get("location", "")
    kept = f"{label} is kept in the file {location!r:.200}"
    if folder is None:
        raise InvalidModel(f"{kept}, but the model was given as bytes; load it from its path")
    try:
        # Links are followed first, so that none leads out of the folder.
        path = (folder / location).resolve()
        if Path(location).is_absolute() or not path.is_relative_to(folder.resolve()):
            raise InvalidModel(f"{kept}, which is outside the model's folder")
        if not path.is_file():
            raise InvalidModel(f"{kept}, which is missing")
        if (length := int(where.get("length", size))) != size:
            raise InvalidModel(f"{kept} with length {length:,}; its shape needs {size:,} bytes")
        require_room(min(size, path.stat().st_size))
        with path.open("rb") as file:
            file.seek(int(where.get("offset", 0)))
            return file.read(size)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or "its name, offset or length is wrong"
        raise InvalidModel(f"{kept}, which cannot be read: {reason}") from None
