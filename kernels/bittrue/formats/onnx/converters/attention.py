"""Attention and embeddings as ONNX Runtime's tools write them, expanded into plain operators."""

import math

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.indexing import sliced_along
from bittrue.formats.onnx.converters.quantized import scaled_product
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import is_fixed

_HEADS_FIRST = 0, 2, 1, 3


def _refuse_inputs(inputs: Inputs, **positions: int) -> None:
    for name, position in positions.items():
        if inputs.get(position):
            raise Unsupported(f"its input {name!r} is not supported")


def _positions(builder: Builder, value: Value, axis: int) -> Value:
    return builder.emit("Range", np.int64(0), builder.sizes(value, axis), np.int64(1))


def _by_head(builder: Builder, value: Value, heads: int) -> Value:
    """From [batch, token, head * size] to [batch, head, token, size]."""
    if value.rank != 3 or not is_fixed(value.shape[2]):
        raise Unsupported(f"{value.stored.label!r:.200} must have rank 3, and a fixed last size")
    shape = builder.emit(
        "Concatenation", builder.sizes(value, [0, 1]), [heads, value.shape[2] // heads]
    )
    return builder.emit("Reshape", value, shape).transposed(_HEADS_FIRST)


def _is_visible(builder: Builder, mask: Value, keys: Value) -> Value:
    """A mask has each sample's length, or a flag for each key, or one for each query and key."""
    mask = builder.cast(mask, np.int64)
    if mask.rank == 1:
        if mask.shape[0] != keys.shape[0]:
            raise Unsupported("a mask of rank 1 must hold one length for each sample")
        lengths = unsqueezed(builder, mask, [1, 2, 3])
        return builder.elementwise("Less", _positions(builder, keys, 2), lengths, dtype=np.bool_)
    if mask.rank > 3:
        raise Unsupported(f"its mask has rank {mask.rank}; only 1 to 3 run")
    flags = unsqueezed(builder, mask, range(1, 5 - mask.rank))
    return builder.elementwise("Greater", flags, 0, dtype=np.bool_)


def _attend(
    builder: Builder, node: SourceNode, parts: list[Value], mask: Value | None, bias: Value | None
) -> Value:
    node.require_default(do_rotary=0, past_present_share_buffer=0)
    apply, heads = builder.elementwise, node.integer("num_heads")
    queries, keys, values = (_by_head(builder, each, heads) for each in parts)
    scale = node.real("scale", 0.0) or float(1 / np.sqrt(np.float32(keys.shape[3])))
    scores = apply("Mul", builder.emit("MatMul", queries, keys.transposed((0, 1, 3, 2))), scale)
    offset, hidden = None, builder.constant(node.real("mask_filter_value", -10000.0), np.float32)
    if mask:
        zero = builder.constant(0, np.float32)
        offset = apply("SelectV2", _is_visible(builder, mask, keys), zero, hidden)
    if node.integer("unidirectional", 0):
        rows = unsqueezed(builder, _positions(builder, queries, 2), [1])
        is_past = apply("LessEqual", _positions(builder, keys, 2), rows, dtype=np.bool_)
        lowest = builder.constant(np.finfo(np.float32).min)
        offset = apply("SelectV2", is_past, offset or builder.constant(0, np.float32), lowest)
    if bias:
        offset = apply("Add", bias, offset) if offset else bias
    shares = builder.emit("Softmax", apply("Add", scores, offset) if offset else scores)
    mixed = builder.emit("MatMul", shares, values).transposed(_HEADS_FIRST)
    width = math.prod(mixed.shape[2:])
    return builder.emit(
        "Reshape", mixed, builder.emit("Concatenation", builder.sizes(mixed, [0, 1]), [width])
    )


def _thirds(builder: Builder, node: SourceNode, packed: Value) -> list[Value]:
    """The queries, keys and values lie side by side on the last axis."""
    sizes = node.integers("qkv_hidden_sizes", []) or [packed.shape[-1] // 3] * 3
    if len(sizes) != 3 or sum(sizes) != packed.shape[-1]:
        raise InvalidInput(f"{packed.shape[-1]} columns do not split into {sizes!s:.80}")
    ends = np.cumsum(sizes).tolist()
    return [
        sliced_along(builder, packed, -1, end - n, end) for n, end in zip(sizes, ends, strict=True)
    ]


def _attention(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    _refuse_inputs(inputs, past=4, past_sequence_length=6)
    packed = builder.emit("MatMul", inputs[0], inputs[1])
    packed = builder.elementwise("Add", packed, inputs[2]) if inputs.get(2) else packed
    return _attend(builder, node, _thirds(builder, node, packed), inputs.get(3), inputs.get(5))


def _quantized_attention(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    _refuse_inputs(inputs, past=8)
    packed = scaled_product(builder, node, Inputs([inputs.get(n) for n in (0, 1, 3, 4, 6, 7, 2)]))
    return _attend(builder, node, _thirds(builder, node, packed), inputs.get(5), None)


def _multi_head(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    _refuse_inputs(inputs, past_key=6, past_value=7, past_sequence_length=8, cache_indirection=9)
    if not (inputs.get(1) and inputs.get(2)):
        raise Unsupported("packed queries, keys and values are not supported")
    parts, start = [inputs[0], inputs[1], inputs[2]], 0
    for number, part in enumerate(parts if inputs.get(3) else ()):
        bias = sliced_along(builder, inputs[3], 0, start, start := start + part.shape[-1])
        parts[number] = builder.elementwise("Add", part, bias)
    return _attend(builder, node, parts, inputs.get(4), inputs.get(5))


def _embedding(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value | None]:
    """Looks up words, positions and segments, and normalizes their sum. Also counts the mask."""
    is_quantized = node.op.endswith("QEmbedLayerNormalization")
    node.require_default(mask_index_type=node.integer("mask_index_type", 1) & 1)

    def real(position: int, indexes: Value | None = None) -> Value:
        value = builder.emit("Gather", inputs[position], indexes) if indexes else inputs[position]
        if not is_quantized:
            return value
        # The five tables are followed by the mask, their scales, and their zero points.
        stored, zero_point = (builder.cast(x, np.float32) for x in (value, inputs[position + 11]))
        steps = builder.elementwise("Sub", stored, zero_point)
        return builder.elementwise("Mul", steps, inputs[position + 6])

    positions = (None if is_quantized else inputs.get(8)) or _positions(builder, inputs[0], 1)
    total = builder.elementwise("Add", real(2, inputs[0]), real(3, positions))
    if inputs.get(1):
        total = builder.elementwise("Add", total, real(4, inputs[1]))
    epsilon = node.real("epsilon", 1e-12)
    result = builder.emit("LayerNormalization", total, real(5), real(6), epsilon=epsilon)
    mask = inputs.get(7) or builder.elementwise("Mul", inputs[0], 0)
    is_one = builder.cast(builder.elementwise("Equal", mask, 1, dtype=np.bool_), np.int32)
    return [result, builder.emit("Sum", is_one, [1]) if any(node.outputs[1:2]) else None, total]


CONVERTERS: Converters = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.EmbedLayerNormalization": _embedding,
    "com.microsoft.QEmbedLayerNormalization": _embedding,
}
