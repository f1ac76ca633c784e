"""The steps that all attention operators share, in the order of ONNX Runtime's kernels.

Queries, keys and values are [batch, head, token, size], and scores [batch, head, query, key].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Inputs
from bittrue.formats.onnx.converters.indexing import joined, sliced_along
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import is_fixed

_HEADS_FIRST = 0, 2, 1, 3


def refuse_inputs(inputs: Inputs, **positions: int) -> None:
    for name, position in positions.items():
        if inputs.get(position):
            raise Unsupported(f"its input {name!r} is not supported")


def positions_along(builder: Builder, value: Value, axis: int) -> Value:
    return builder.emit("Range", np.int64(0), builder.sizes(value, axis), np.int64(1))


def by_head(builder: Builder, value: Value, heads: int) -> Value:
    """From [batch, token, head * size]."""
    if value.rank != 3 or not is_fixed(value.shape[2]):
        raise Unsupported(f"{value.stored.label!r:.200} must have rank 3, and a fixed last size")
    if heads < 1 or value.shape[2] % heads:
        raise InvalidInput(f"{value.shape[2]} values do not split into {heads} heads")
    shape = builder.emit(
        "Concatenation", builder.sizes(value, [0, 1]), [heads, value.shape[2] // heads]
    )
    return builder.emit("Reshape", value, shape).transposed(_HEADS_FIRST)


def by_token(builder: Builder, value: Value) -> Value:
    """To [batch, token, head * size]."""
    value = value.transposed(_HEADS_FIRST)
    shape = builder.emit(
        "Concatenation", builder.sizes(value, [0, 1]), [math.prod(value.shape[2:])]
    )
    return builder.emit("Reshape", value, shape)


def side_by_side(builder: Builder, packed: Value, sizes: Sequence[int]) -> list[Value]:
    """The queries, keys and values that share a last axis."""
    if len(sizes) != 3 or sum(sizes) != packed.shape[-1]:
        raise InvalidInput(f"{packed.shape[-1]} columns do not split into {sizes!s:.80}")
    ends = np.cumsum(sizes).tolist()
    return [
        sliced_along(builder, packed, -1, end - n, end) for n, end in zip(sizes, ends, strict=True)
    ]


def after_cache(builder: Builder, past: Value | None, new: Value) -> Value:
    return joined(builder, [past, new], 2) if past else new


def query_positions(builder: Builder, queries: Value, first: Value | None) -> Value:
    """Among the keys, in a shape that broadcasts to the scores. `first` is one, or one a sample."""
    rows = unsqueezed(builder, positions_along(builder, queries, 2), [1])
    if first is None:
        return rows
    return builder.elementwise("Add", rows, per_sample(builder, first) if first.rank else first)


def per_sample(builder: Builder, numbers: Value) -> Value:
    return builder.emit("Reshape", builder.cast(numbers, np.int64), [-1, 1, 1, 1])


def hidden_unless(builder: Builder, is_seen: Value, offset: Value | None, filler: float) -> Value:
    """What to add to the scores."""
    zero, hidden = (builder.constant(each, np.float32) for each in (0, filler))
    return builder.elementwise("SelectV2", is_seen, offset or zero, hidden)


def within(builder: Builder, rows: Value, keys: Value, before: int, after: int) -> Value | None:
    """Whether each key is at most so far from a query's position. A negative reach has no end."""
    apply, flags = builder.elementwise, []
    ahead = (
        apply("Sub", positions_along(builder, keys, 2), rows) if max(before, after) >= 0 else None
    )
    if ahead and before >= 0:
        flags.append(apply("GreaterEqual", ahead, -before, dtype=np.bool_))
    if ahead and after >= 0:
        flags.append(apply("LessEqual", ahead, after, dtype=np.bool_))
    return apply("LogicalAnd", *flags) if flags[1:] else next(iter(flags), None)


def scale_of(node: SourceNode, keys: Value) -> float:
    if not is_fixed(keys.shape[3]):
        raise Unsupported("the size of a head must be fixed")
    return node.real("scale", 0.0) or float(1 / np.sqrt(np.float32(keys.shape[3])))


@dataclass(frozen=True)
class Heads:
    """Groups of query heads may share their keys. Scores then have an axis for the group."""

    builder: Builder
    queries: Value
    keys: Value

    def products(self) -> Value:
        keys = self._shared(self.keys.transposed((0, 1, 3, 2)))
        return self.builder.emit("MatMul", self._grouped(self.queries), keys)

    def scores(self, products: Value, scale: float, cap: float, offset: Value | None) -> Value:
        apply, offset = self.builder.elementwise, offset and self._grouped(offset)
        if offset and not cap:
            return apply("MultiplyAdd", products, scale, offset)
        scores = apply("Mul", products, scale)
        if cap:
            scores = apply("Mul", apply("Tanh", apply("Div", scores, cap)), cap)
        return apply("Add", scores, offset) if offset else scores

    def shares(self, scores: Value, sinks: Value | None = None) -> Value:
        """A head's sink is one more score, whose share goes to no value."""
        builder = self.builder
        if not sinks:
            return builder.emit("Softmax", scores)
        shape = builder.emit("Concatenation", builder.sizes(scores, range(scores.rank - 1)), [1])
        sinks = self._grouped(builder.emit("Reshape", sinks, [1, -1, 1, 1]))
        longer = joined(builder, [scores, builder.emit("BroadcastTo", sinks, shape)], -1)
        return sliced_along(builder, builder.emit("Softmax", longer), -1, 0, -1)

    def mixed(self, shares: Value, values: Value) -> Value:
        return self.ungrouped(self.builder.emit("MatMul", shares, self._shared(values)))

    def ungrouped(self, value: Value) -> Value:
        return self._with_heads(value, self.queries.shape[1]) if self._group > 1 else value

    @property
    def _group(self) -> int:
        heads, shared = self.queries.shape[1], self.keys.shape[1]
        if not is_fixed(heads, shared):
            raise Unsupported("the number of heads must be fixed")
        if shared < 1 or heads % shared:
            raise InvalidInput(f"{heads} heads cannot share {shared} heads of keys")
        return heads // shared

    def _shared(self, value: Value) -> Value:
        return unsqueezed(self.builder, value, [2]) if self._group > 1 else value

    def _grouped(self, value: Value) -> Value:
        if self._group == 1:
            return value
        value = self.builder.with_rank(value, 4)
        if is_fixed(value.shape[1]) and value.shape[1] == 1:
            return self._shared(value)
        return self._with_heads(value, self.keys.shape[1], self._group)

    def _with_heads(self, value: Value, *counts: int) -> Value:
        outer, inner = (self.builder.sizes(value, axes) for axes in ([0], [-2, -1]))
        shape = self.builder.emit("Concatenation", outer, list(counts), inner)
        return self.builder.emit("Reshape", value, shape)
