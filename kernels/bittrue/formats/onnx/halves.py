"""Float16 graphs. Like ONNX Runtime on x86-64, they compute in float32 and seldom round.

The runtime casts around each node that has no float16 kernel, and drops the casts that undo each
other. Here every float16 result remembers its float32 form, and the readers choose.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converter, Inputs
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Stored, Value

# ONNX's number for the datatype.
_FLOAT16 = 10
# Their converters take float16 as it is, and decide the datatype of the result.
_OWN_TYPES = {
    *("QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "ConstantOfShape", "Shape"),
    *("Size", "If", "Loop", "Scan", "RandomNormalLike", "RandomUniformLike", "EyeLike"),
    *("SequenceConstruct", "SequenceInsert", "SplitToSequence"),
}
_MOVES = {
    *("Concat", "Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Compress"),
}
# The runtime has float16 kernels for these too, which compute in float32.
_ROUNDING = {
    *("Celu", "Clip", "IsInf", "IsNaN", "Max", "Min", "Mod", "Round", "Sign", "ScatterND"),
    *("ScatterElements", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "GroupQueryAttention"),
    *("MatMulNBits", "PackedMatMul", "RotaryEmbedding"),
}


def _name(node: SourceNode) -> str:
    return node.op.rpartition(".")[2]


def has_half_kernel(node: SourceNode) -> bool:
    """The runtime's own Attention has none."""
    named = (_OWN_TYPES, _MOVES, _ROUNDING)
    return node.op in ("Attention", "Cast") or any(_name(node) in each for each in named)


def convert(
    converter: Converter, builder: Builder, node: SourceNode, inputs: Inputs
) -> Sequence[Value | None]:
    """Calls a converter with float32 in place of float16, wherever it computes."""
    halves = [each for each in inputs.values if each and each.dtype == np.float16]
    is_cast = node.op in ("Cast", "CastLike")
    if not (halves or is_cast) or _name(node) in _OWN_TYPES:
        return _listed(converter(builder, node, inputs))
    if is_cast:
        return [_cast(converter, builder, node, inputs)]
    # Alone among nodes that compute in float32, a node joins them.
    computed = [each.stored for each in halves if not each.is_constant]
    follows_float32 = computed and all(each.unrounded and not each.is_cast for each in computed)
    rounds = has_half_kernel(node) and not (follows_float32 and node.feeds_only_float32)
    if rounds and _name(node) in _MOVES:
        moved = _listed(converter(builder, node, inputs))
        # A transposition emits nothing, and its result must not be taken for the unrounded one.
        return [each and _settled(builder, each) for each in moved]
    wide = [each and _widened(builder, each, rounds) for each in inputs.values]
    results = list(_listed(converter(builder, node, Inputs(wide))))
    first = next(each for each in inputs.values if each and each.dtype.kind == "f")
    # A LayerNormalization's other results are statistics, in float32.
    count = 1 if node.op == "LayerNormalization" else len(results)
    for number, result in enumerate(results[:count] if first.dtype == np.float16 else ()):
        if result and result.dtype == np.float32 and any(node.outputs[number : number + 1]):
            results[number] = narrowed(builder, result, remembers=not rounds)
    return results


def _listed(converted: Value | Sequence[Value | None]) -> Sequence[Value | None]:
    return [converted] if isinstance(converted, Value) else converted


def _cast(converter: Converter, builder: Builder, node: SourceNode, inputs: Inputs) -> Value | None:
    """A cast of the file's own cancels against one that the runtime adds, too."""
    value = inputs[0]
    if value.stored.unrounded and not value.stored.is_cast:
        value = _widened(builder, value)
    is_to_half = (
        node.integer("to") == _FLOAT16 if node.op == "Cast" else inputs[1].dtype == np.float16
    )
    if is_to_half and value.dtype != np.float16:
        value = builder.cast(value, np.float32)
    (result,) = _listed(converter(builder, node, Inputs([value, *inputs.values[1:]])))
    if result and is_to_half and value.dtype == np.float32 and not value.is_constant:
        result.stored.unrounded, result.stored.is_cast = value.stored, True
    return result


def _settled(builder: Builder, value: Value) -> Value:
    if not value.stored.unrounded:
        return value
    unrounded = Value(value.stored.unrounded, value.order)
    return narrowed(builder, unrounded, remembers=False)


def _widened(builder: Builder, value: Value, rounds: bool = False) -> Value:
    if value.stored.unrounded and not rounds:
        return Value(value.stored.unrounded, value.order)
    return builder.cast(value, np.float32) if value.dtype == np.float16 else value


def narrowed(builder: Builder, value: Value, remembers: bool) -> Value:
    result = builder.cast(value, np.float16)
    result.stored.unrounded = value.stored if remembers else None
    return result


def drop_idle_roundings(builder: Builder, needed: Iterable[Stored]) -> set[Stored]:
    """Removes the casts whose readers all took the float32 form. Returns their results."""
    read = {*needed, *(each for node in builder.nodes for each in node.inputs)}
    idle = {x for node in builder.nodes for x in node.outputs if x.unrounded and x not in read}
    builder.nodes = [node for node in builder.nodes if idle.isdisjoint(node.outputs)]
    return idle
