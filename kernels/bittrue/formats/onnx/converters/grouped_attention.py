"""ONNX Runtime's GroupQueryAttention, in whose caches each sample has a length of its own."""

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters import attending
from bittrue.formats.onnx.converters.attending import Heads, hidden_unless
from bittrue.formats.onnx.converters.indexing import joined
from bittrue.formats.onnx.converters.rotary import rotated
from bittrue.formats.onnx.converters.shapes import squeezed, unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value


def _parts(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    """The queries, keys and values by head. Without keys, the first input holds all three."""
    counts = [node.integer(name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if inputs.get(1):
        parts = [inputs[0], inputs[1], inputs[2]]
    else:
        size = inputs[0].shape[-1] // sum(counts)
        parts = attending.side_by_side(builder, inputs[0], [size * count for count in counts])
    return [attending.by_head(builder, *each) for each in zip(parts, counts, strict=True)]


def _present(builder: Builder, past: Value | None, new: Value, kept: Value, length: Value) -> Value:
    """For each sample: the first `kept` tokens of the past, the new ones, and zeros."""
    apply, whole = builder.elementwise, attending.after_cache(builder, past, new)
    shape = builder.emit("Concatenation", builder.sizes(new, [0, 1]), [1], builder.sizes(new, [3]))
    padded = joined(builder, [whole, builder.emit("BroadcastTo", np.float32(0), shape)], 2)
    places, end = builder.emit("Range", np.int64(0), length, np.int64(1)), builder.sizes(whole, 2)
    first_new = apply("Sub", end, builder.sizes(new, 2))
    later = apply("Minimum", apply("Add", apply("Sub", places, kept), first_new), end)
    sources = apply("SelectV2", apply("Less", places, kept, dtype=np.bool_), places, later)
    return builder.emit("Gather", padded, sources, axis=2, batch_dims=1)


def _attention(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    """`seqlens_k` holds each sample's last position. A first prompt may be padded after that."""
    attending.refuse_inputs(inputs, k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15)
    attending.refuse_inputs(inputs, query_seqlens=16)
    node.require_default(causal=1, qk_output=0, sliding_window_cache=0, kv_cache_bit_width=0)
    node.require_default(k_quant_type="NONE", v_quant_type="NONE")
    apply, (queries, keys, values) = builder.elementwise, _parts(builder, node, inputs)
    if bool(inputs.get(3)) != bool(inputs.get(4)):
        raise InvalidInput("'past_key' and 'past_value' go together")
    last = builder.emit("Reshape", builder.cast(inputs[5], np.int64), [-1, 1])
    total = builder.emit("Reshape", builder.cast(inputs[6], np.int64), builder.integers([]))
    count = builder.sizes(queries, 2)
    kept = apply("Maximum", apply("Sub", apply("Add", last, 1), count), 0)
    rows = attending.query_positions(builder, queries, kept)
    is_interleaved = bool(node.integer("rotary_interleaved", 0))
    if node.integer("do_rotary", 0):
        positions = squeezed(builder, rows, [1, 3])
        if given := inputs.get(9):
            # Of a first prompt's positions, the runtime reads only the first.
            counted = apply("Add", positions, builder.emit("GatherNd", given, [0, 0]))
            is_first = apply("Equal", count, total, dtype=np.bool_)
            positions = apply("SelectV2", is_first, counted, given)
        cos, sin = (builder.emit("Gather", inputs[n], positions) for n in (7, 8))
        queries, keys = (rotated(builder, x, cos, sin, is_interleaved) for x in (queries, keys))
    length = apply("Maximum", total, builder.sizes(inputs[3], 2)) if inputs.get(3) else total
    keys = _present(builder, inputs.get(3), keys, kept, length)
    values = _present(builder, inputs.get(4), values, kept, length)

    window, bias = node.integer("local_window_size", -1), inputs.get(10)
    if bias:
        # It may be shorter than the caches, whose other places are hidden.
        columns = attending.positions_along(builder, keys, 2)
        columns = apply("Minimum", columns, apply("Sub", builder.sizes(bias, 3), 1))
        bias = builder.emit("Gather", bias, columns, axis=3)
    rows = apply("Minimum", rows, unsqueezed(builder, last, [2, 3]))
    is_seen = attending.within(builder, rows, keys, window - 1, 0)
    assert is_seen
    heads, offset = Heads(builder, queries, keys), hidden_unless(builder, is_seen, bias, -np.inf)
    cap = max(node.real("softcap", 0.0), 0)
    scores = heads.scores(heads.products(), attending.scale_of(node, keys), cap, offset)
    smoothing = builder.constant(0, np.float32) if node.integer("smooth_softmax", 0) == 1 else None
    shares = heads.shares(scores, inputs.get(11) or smoothing)
    return [attending.by_token(builder, heads.mixed(shares, values)), keys, values]


CONVERTERS: Converters = {"com.microsoft.GroupQueryAttention": _attention}
