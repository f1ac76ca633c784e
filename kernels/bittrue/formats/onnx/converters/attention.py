"""ONNX's Attention, and those that ONNX Runtime's optimizer writes, in plain operators."""

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters import attending
from bittrue.formats.onnx.converters.attending import Heads, by_head, hidden_unless, refuse_inputs
from bittrue.formats.onnx.converters.indexing import joined, sliced_along
from bittrue.formats.onnx.converters.products import product
from bittrue.formats.onnx.converters.quantized import scaled_product
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import is_fixed


def _is_before(builder: Builder, keys: Value, ends: Value) -> Value:
    columns, ends = attending.positions_along(builder, keys, 2), attending.per_sample(builder, ends)
    return builder.elementwise("Less", columns, ends, dtype=np.bool_)


def _is_visible(builder: Builder, mask: Value, keys: Value) -> Value:
    """A mask has each sample's length, or a flag for each key, or one for each query and key."""
    if mask.rank == 1:
        if mask.shape[0] != keys.shape[0]:
            raise Unsupported("a mask of rank 1 must hold one length for each sample")
        return _is_before(builder, keys, mask)
    if mask.rank > 3:
        raise Unsupported(f"its mask has rank {mask.rank}; only 1 to 3 run")
    flags = unsqueezed(builder, builder.cast(mask, np.int64), range(1, 5 - mask.rank))
    return builder.elementwise("Greater", flags, 0, dtype=np.bool_)


def _attend(builder: Builder, node: SourceNode, operands: Inputs) -> list[Value]:
    """From queries, keys, values, a mask, a bias and two caches. Also gives the new caches."""
    queries, mask, bias, past = operands[0], operands.get(3), operands.get(4), operands.get(5)
    keys, values = (
        attending.after_cache(builder, operands.get(n + 4), operands[n]) for n in (1, 2)
    )
    offset, filler = None, node.real("mask_filter_value", -10000.0)
    if mask:
        offset = hidden_unless(builder, _is_visible(builder, mask, keys), None, filler)
    rows = attending.query_positions(builder, queries, past and builder.sizes(past, 2))
    reach = 0 if node.integer("unidirectional", 0) else -1
    if is_past := attending.within(builder, rows, keys, -1, reach):
        offset = hidden_unless(builder, is_past, offset, float(np.finfo(np.float32).min))
    if bias:
        offset = builder.elementwise("Add", bias, offset) if offset else bias
    heads = Heads(builder, queries, keys)
    scores = heads.scores(heads.products(), attending.scale_of(node, keys), 0, offset)
    return [attending.by_token(builder, heads.mixed(heads.shares(scores), values)), keys, values]


def _projected(builder: Builder, node: SourceNode, operands: Inputs) -> list[Value]:
    """From the three projections side by side, a mask, a bias, and both caches in one tensor."""
    node.require_default(do_rotary=0, past_present_share_buffer=0)
    sizes = node.integers("qkv_hidden_sizes", []) or [operands[0].shape[-1] // 3] * 3
    parts = attending.side_by_side(builder, operands[0], sizes)
    parts = [by_head(builder, each, node.integer("num_heads")) for each in parts]
    caches = [builder.emit("Gather", operands[3], n) for n in (0, 1) if operands.get(3)]
    result, *present = _attend(builder, node, Inputs([*parts, *operands.values[1:3], *caches]))
    return [result, *([builder.emit("Pack", *present, axis=0)] if any(node.outputs[1:]) else [])]


def _attention(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    refuse_inputs(inputs, past_sequence_length=6)
    packed = product(builder, node, inputs[0], inputs[1], 1, inputs.get(2))
    return _projected(builder, node, Inputs([packed, *map(inputs.get, (3, 5, 4))]))


def _quantized_attention(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    packed = scaled_product(builder, node, Inputs([inputs.get(n) for n in (0, 1, 3, 4, 6, 7, 2)]))
    return _projected(builder, node, Inputs([packed, inputs.get(5), None, inputs.get(8)]))


def _multi_head(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    """Keys and values that come by head, as a decoder keeps its encoder's, take no bias."""
    refuse_inputs(inputs, past_sequence_length=8, cache_indirection=9)
    if not (inputs.get(1) and inputs.get(2)):
        raise Unsupported("packed queries, keys and values are not supported")
    parts, start = [inputs[0], inputs[1], inputs[2]], 0
    for number, part in enumerate(parts):
        if part.rank == 4 and number:
            continue
        if bias := inputs.get(3):
            bias = sliced_along(builder, bias, 0, start, start := start + part.shape[-1])
            part = builder.elementwise("Add", part, bias)
        parts[number] = by_head(builder, part, node.integer("num_heads"))
    return _attend(builder, node, Inputs([*parts, *map(inputs.get, range(4, 8))]))


def _as_offset(builder: Builder, mask: Value, keys: Value) -> Value:
    """ONNX's mask holds flags or numbers to add. Keys beyond its end are hidden."""
    if mask.dtype == np.bool_:
        mask = hidden_unless(builder, mask, None, -np.inf)
    mask, length = builder.cast(mask, np.float32), mask.shape[-1]
    if not is_fixed(length, keys.shape[2]) or length >= keys.shape[2]:
        return mask
    leading = builder.sizes(mask, range(mask.rank - 1))
    shape = builder.emit("Concatenation", leading, [keys.shape[2] - length])
    return joined(builder, [mask, builder.emit("BroadcastTo", np.float32(-np.inf), shape)], -1)


def _standard_offset(
    builder: Builder, node: SourceNode, inputs: Inputs, heads: Heads
) -> Value | None:
    offset = _as_offset(builder, inputs[3], heads.keys) if inputs.get(3) else None
    first = builder.sizes(inputs[4], 2) if inputs.get(4) else None
    if lengths := inputs.get(6):
        first = builder.elementwise("Sub", lengths, builder.sizes(heads.queries, 2))
        offset = hidden_unless(builder, _is_before(builder, heads.keys, lengths), offset, -np.inf)
    before, after = (node.integer(f"{side}_window_size", -1) for side in ("left", "right"))
    rows = attending.query_positions(builder, heads.queries, first)
    after = 0 if node.integer("is_causal", 0) else after
    is_near = attending.within(builder, rows, heads.keys, before, after)
    return hidden_unless(builder, is_near, offset, -np.inf) if is_near else offset


def _standard(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value | None]:
    """A query that may see no key gives zeros. Every `softmax_precision` is float32 here."""
    node.integer("softmax_precision", 1)
    counts = [node.integer(f"{name}_num_heads", 0) for name in ("q", "kv", "kv")]
    queries, keys, values = (
        inputs[n] if inputs[0].rank == 4 else by_head(builder, inputs[n], count)
        for n, count in enumerate(counts)
    )
    if bool(inputs.get(4)) != bool(inputs.get(5)) or (inputs.get(4) and inputs.get(6)):
        raise InvalidInput(
            "'past_key' and 'past_value' go together, and without 'nonpad_kv_seqlen'"
        )
    keys = attending.after_cache(builder, inputs.get(4), keys)
    values = attending.after_cache(builder, inputs.get(5), values)
    heads = Heads(builder, queries, keys)
    offset, cap = _standard_offset(builder, node, inputs, heads), max(node.real("softcap", 0.0), 0)
    products, scale = heads.products(), attending.scale_of(node, keys)
    shares = heads.shares(scores := heads.scores(products, scale, cap, offset))

    def unless_blind(rows: Value) -> Value:
        if not offset:
            return rows
        is_seen = builder.elementwise("NotEqual", offset, -np.inf, dtype=np.bool_)
        sees_any = builder.emit("ReduceAny", is_seen, [offset.rank - 1], keep_dims=True)
        return hidden_unless(builder, sees_any, rows, 0)

    result, shown = unless_blind(heads.mixed(shares, values)), None
    if (mode := node.integer("qk_matmul_output_mode", 0)) not in range(4):
        raise InvalidInput(f"attribute 'qk_matmul_output_mode' is {mode}; it must be 0 to 3")
    if any(node.outputs[3:]):
        scores = scores if mode > 1 else heads.scores(products, scale, cap * mode, None)
        shown = unless_blind(heads.ungrouped(shares)) if mode == 3 else heads.ungrouped(scores)
    result = result if inputs[0].rank == 4 else attending.by_token(builder, result)
    return [result, keys, values, shown]


CONVERTERS: Converters = {
    "Attention": _standard,
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head,
}
