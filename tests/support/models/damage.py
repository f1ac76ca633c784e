"""Seeded damage to a model's file: to its bytes, or to the fields that they stand for."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.models.file_objects import packed, unpacked

_INTEGERS = (0, 0, 1, 1, 2, 3, 7, -1, -1, -2, -9, 64, 127, 255, 4096, 2**16, 2**20, 2**30)
_INTEGERS += (2**31 - 1, -(2**31))
_FLOAT32S = (0.0, -0.0, -1.0, 1.0, 1e-45, 1e-30, 1e-10, 1e-4, 300.0, 1e10, 1e30, 3e38, -3e38)
_FLOAT32S += (np.inf, -np.inf, np.nan)
_INDEX_TYPES = {schema.TensorType.INT32: "int32", schema.TensorType.INT64: "int64"}


def flipped(content, rng):
    result = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        position = rng.randrange(len(result))
        flip = result[position] ^ 1 << rng.randrange(8)
        result[position] = rng.choice([0, 1, 2, 3, 9, 127, 128, 255, flip, flip, flip])
    return bytes(result)


def altered(content, rng):
    """A well-formed flatbuffer that says something else, and what was done to it."""
    while True:
        model = unpacked(content)
        changes = rng.choices(_CHANGES, k=rng.choice([1, 1, 1, 2, 3]))
        try:
            for change in changes:
                change(rng, model, rng.choice(model.subgraphs))
            return packed(model, content[4:8]), [change.__name__[1:] for change in changes]
        except (IndexError, TypeError, OverflowError, struct.error):
            # The model has nothing of the kind, or the field cannot hold the value.
            continue


def _listed(values):
    return [] if values is None else np.asarray(values).tolist()


def _edited(rng, values, pool):
    values = _listed(values)
    position = rng.randrange(len(values) or 1)
    new = [rng.choice(pool)]
    values[position : position + 1] = rng.choice([new, new, new, [], new * 2])
    return values


def _operands(rng, _model, graph):
    owner, side = rng.choice([graph, *graph.operators * 3]), rng.choice(["inputs", "outputs"])
    pool = [*range(-2, len(graph.tensors) + 1), -1, 2**31 - 1]
    setattr(owner, side, _edited(rng, getattr(owner, side), pool))


def _order(rng, _model, graph):
    graph.operators = rng.choices(graph.operators, k=rng.randint(0, len(graph.operators) + 1))


def _operator(rng, model, _graph):
    code = rng.choice(model.operatorCodes)
    code.builtinCode, code.deprecatedBuiltinCode = rng.randrange(165), 0


def _shape(rng, _model, graph):
    tensor = rng.choice(graph.tensors)
    tensor.shape = rng.choice([_edited(rng, tensor.shape, _INTEGERS)] * 5 + [[], [1] * 8])


def _size_everywhere(rng, _model, graph):
    """Tensors that agreed on a size still do, so the damage gets past the shape rules."""
    old, new = rng.choice(_listed(rng.choice(graph.tensors).shape)), rng.choice(_INTEGERS)
    for tensor in graph.tensors:
        tensor.shape = [new if size == old else size for size in _listed(tensor.shape)]


def _signature(rng, _model, graph):
    tensor = rng.choice(graph.tensors)
    tensor.shapeSignature = _edited(rng, tensor.shape, [-1, -1, -2, 0])


def _storage(rng, model, graph):
    tensor = rng.choice(graph.tensors)
    field, values = rng.choice(
        [("type", range(20)), ("buffer", range(len(model.buffers) + 1)), ("isVariable", [True])]
    )
    setattr(tensor, field, rng.choice(values))


def _type_everywhere(rng, _model, graph):
    old, new = rng.choice(graph.tensors).type, rng.choice([0, 1, 2, 3, 4, 6, 7, 9, 10, 12, 17])
    for tensor in graph.tensors:
        tensor.type = new if tensor.type == old else tensor.type


def _fed_constant(rng, _model, graph):
    graph.inputs = [*_listed(graph.inputs), rng.randrange(len(graph.tensors))]


def _values(rng, model, graph):
    """Constants are also axes, sizes, paddings and indexes."""
    stored = [each for each in graph.tensors if each.buffer]
    tensor = rng.choice([each for each in stored if each.type in _INDEX_TYPES] or stored)
    buffer, dtype = model.buffers[tensor.buffer], _INDEX_TYPES.get(tensor.type, "float32")
    data = bytes(_listed(buffer.data))
    values = np.frombuffer(data + bytes(-len(data) % 8), dtype).copy()
    pool = {"float32": _FLOAT32S, "int32": _INTEGERS, "int64": (*_INTEGERS, 2**63 - 1, -(2**63))}
    values[rng.choice([slice(None), rng.choice(range(len(values)))])] = rng.choice(pool[dtype])
    buffer.data = values.view(np.uint8)


def _options(rng, _model, graph):
    options = rng.choice(graph.operators).builtinOptions
    field, old = rng.choice(list(vars(options).items()))
    if isinstance(old, int | float):
        new = rng.choice({bool: [not old], int: _INTEGERS, float: _FLOAT32S}[type(old)])
    else:
        new = b"" if isinstance(old, bytes | str) else _edited(rng, old, _INTEGERS)
    setattr(options, field, new)


def _no_options(rng, _model, graph):
    node = rng.choice(graph.operators)
    node.builtinOptions = node.intermediates = None
    if node.customOptions is not None:
        node.customOptions = list(flipped(bytes(node.customOptions), rng))


def _quantization(rng, _model, graph):
    tensor = rng.choice(graph.tensors)
    each = tensor.quantization = tensor.quantization or schema.QuantizationParametersT()
    match rng.randrange(7):
        case 0:
            tensor.quantization = None
        case 1 | 2:
            each.scale = _edited(rng, each.scale, _FLOAT32S)
        case 3:
            each.zeroPoint = _edited(rng, each.zeroPoint, (*_INTEGERS, 2**63 - 1, -(2**63)))
        case 4:
            each.quantizedDimension = rng.choice(_INTEGERS)
        case 5:
            each.quantizedDimension, count = rng.choice(list(enumerate(_listed(tensor.shape))))
            each.scale, each.zeroPoint = [0.5] * min(count, 99), [0] * min(count, 99)
        case 6:
            each.scale = [rng.choice(_FLOAT32S)] * len(_listed(each.scale))


_CHANGES = (
    *(_operands, _order, _operator, _signature, _storage, _type_everywhere, _fed_constant),
    *(_no_options, _shape, _shape, _size_everywhere, _size_everywhere),
    *(_values, _options, _quantization) * 3,
)
