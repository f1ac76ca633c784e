"""Operators that join, part, pad or pick from tensors."""

from collections.abc import Sequence

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import is_fixed
from bittrue.tensor import Quantization, TensorSpec

_FAR = np.iinfo(np.int64).max


def joined(
    builder: Builder, pieces: Sequence[Value], axis: int, quantization: Quantization | None = None
) -> Value:
    # A cache that grows along the axis is large, and comes and goes in the file's own layout.
    grows = not is_fixed(*(each.shape[each.axis(axis)] for each in pieces))
    leader = max(pieces, key=lambda each: each.is_plain == grows)
    stored = (builder.arranged(each, leader.order) for each in pieces)
    whole = builder.emit(
        "Concatenation", *stored, axis=leader.place(axis), quantization=quantization
    )
    return whole.standing_for(leader.order)


def _concat(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    shared = inputs[0].stored.quantization
    pieces = [builder.quantized(each, shared) for each in inputs.all()]
    return joined(builder, pieces, node.integer("axis"))


def _split(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    value, axis, count = inputs[0], node.integer("axis", 0), len(node.outputs)
    sizes = inputs.get(1)
    if listed := node.integers("split", []):
        sizes = builder.integers(listed)
    if sizes is None:
        # Equal parts, of which the last may be shorter.
        padded = builder.elementwise("Add", builder.sizes(value, value.axis(axis)), count - 1)
        part = builder.elementwise("FloorDiv", padded, count)
        is_last = np.arange(count) == count - 1
        sizes = builder.emit("SelectV2", is_last, np.int64(-1), part)
    outputs = [TensorSpec(value.dtype, value.stored.quantization)] * count
    pieces = builder.emit_many("SplitV", [value.as_stored, sizes, value.place(axis)], outputs)
    return [each.standing_for(value.order) for each in pieces]


def _per_stored_axis(
    builder: Builder, value: Value, axes: Sequence[int], entries: Value, default: int
) -> Value:
    """Spreads one entry for each of some axes over all of them."""
    named = [value.axis(axis) for axis in axes]
    if entries.shape != (len(named),) or len(set(named)) < len(named):
        raise InvalidInput(
            f"{entries.stored.label!r:.200} has shape {list(entries.shape)}; "
            f"it needs one entry for each of the distinct axes {named!s:.80}"
        )
    extended = builder.emit("Concatenation", builder.cast(entries, np.int64), [default])
    positions = [named.index(axis) if axis in named else len(named) for axis in value.order]
    return builder.emit("Gather", extended, builder.integers(positions))


def sliced(builder: Builder, value: Value, axes: Sequence[int], *bounds: Value) -> Value:
    """`bounds` are the starts, the ends and the steps."""
    begin, end, steps = (
        _per_stored_axis(builder, value, axes, entries, default)
        for entries, default in zip(bounds, (0, _FAR, 1), strict=True)
    )
    result = builder.emit("StridedSlice", value.as_stored, begin, end, steps)
    return result.standing_for(value.order)


def sliced_along(
    builder: Builder, value: Value, axis: int, start: int, end: int | None, step: int = 1
) -> Value:
    bounds = (builder.integers([each]) for each in (start, _FAR if end is None else end, step))
    return sliced(builder, value, [axis], *bounds)


def _slice(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    axes = inputs.listed(3, node, "axes") or range(min(inputs[1].shape[0], inputs[0].rank))
    steps = inputs.get(4) or builder.integers([1] * len(axes))
    return sliced(builder, inputs[0], axes, inputs[1], inputs[2], steps)


def from_the_start(builder: Builder, indexes: Value, value: Value, axes: int | range) -> Value:
    """ONNX counts negative indexes from the end."""
    if indexes.is_constant and indexes.constant.min(initial=0) >= 0:
        return indexes
    indexes = builder.cast(indexes, np.int64)
    is_negative = builder.elementwise("Less", indexes, 0, dtype=np.bool_)
    wrapped = builder.elementwise("Add", indexes, builder.sizes(value, axes))
    return builder.elementwise("SelectV2", is_negative, wrapped, indexes)


def _gather(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, axis = inputs[0], inputs[0].axis(node.integer("axis", 0))
    indexes = from_the_start(builder, inputs[1], value, axis)
    if indexes.rank != 1:
        return builder.emit("Gather", value, indexes, axis=axis)
    picked = builder.emit("Gather", value.as_stored, indexes, axis=value.place(axis))
    return picked.standing_for(value.order)


def _gather_nd(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(batch_dims=0)
    value, indexes = inputs.all()
    axes = range(min(indexes.shape[-1], value.rank + 1))
    return builder.emit("GatherNd", value, from_the_start(builder, indexes, value, axes))


def _pad(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value = inputs[0]
    axes = [value.axis(axis) for axis in inputs.listed(3, node, "axes") or range(value.rank)]
    amounts = builder.emit("Reshape", inputs[1], [2, len(axes)])
    before, after = (builder.emit("Gather", amounts, side) for side in (0, 1))
    if inputs[1].is_constant and inputs[1].constant.min(initial=0) >= 0:
        return _bordered(builder, node, value, inputs.get(2), axes, (before, after))
    apply = builder.elementwise
    borders = apply("Maximum", before, 0), apply("Maximum", after, 0)

    def cropped(whole: Value) -> Value:
        starts = apply("Neg", apply("Minimum", before, 0))
        ends = apply("Add", builder.sizes(whole, axes), apply("Minimum", after, 0))
        return sliced(builder, whole, axes, starts, ends, builder.integers([1] * len(axes)))

    # A negative amount crops. It may reach into a constant border on the other side.
    if node.text("mode", "constant") == "constant":
        return cropped(_bordered(builder, node, value, inputs.get(2), axes, borders))
    return _bordered(builder, node, cropped(value), None, axes, borders)


def _bordered(
    builder: Builder,
    node: SourceNode,
    value: Value,
    filling: Value | None,
    axes: Sequence[int],
    borders: tuple[Value, Value],
) -> Value:
    mode = node.text("mode", "constant")
    if mode in ("edge", "wrap"):
        for position, axis in enumerate(axes):
            before, after = (builder.emit("Gather", side, position) for side in borders)
            value = _extended(builder, value, axis, before, after, wraps=mode == "wrap")
        return value
    sides = (_per_stored_axis(builder, value, axes, side, 0) for side in borders)
    margins = builder.emit("Pack", *sides, axis=1)
    if mode == "reflect":
        return builder.emit("MirrorPad", value.as_stored, margins).standing_for(value.order)
    node.require_default(mode="constant")
    filling = builder.quantized(filling or builder.constant(0, value.dtype), None)
    return builder.emit("PadV2", value.as_stored, margins, filling).standing_for(value.order)


def _extended(
    builder: Builder, value: Value, axis: int, before: Value, after: Value, wraps: bool
) -> Value:
    if all(side.is_constant and side.constant == 0 for side in (before, after)):
        return value
    apply, size = builder.elementwise, builder.sizes(value, axis)
    steps = builder.emit("Range", apply("Neg", before), apply("Add", size, after), np.int64(1))
    if wraps:
        positions = apply("FloorMod", steps, size)
    else:
        positions = apply("Minimum", apply("Maximum", steps, 0), apply("Sub", size, 1))
    picked = builder.emit("Gather", value.as_stored, positions, axis=value.place(axis))
    return picked.standing_for(value.order)


def _triangle(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, apply = inputs[0], builder.elementwise
    rows, columns = (
        builder.emit("Range", np.int64(0), builder.sizes(value, value.axis(axis)), np.int64(1))
        for axis in (-2, -1)
    )
    diagonals = apply("Sub", columns, builder.emit("ExpandDims", rows, 1))
    test = "GreaterEqual" if node.integer("upper", 1) else "LessEqual"
    is_kept = apply(test, diagonals, inputs.get(1) or 0, dtype=np.bool_)
    return apply("SelectV2", is_kept, value, builder.constant(0, value.dtype))


CONVERTERS: Converters = {
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "GatherElements": lambda b, node, x: b.emit(
        "GatherElements", x[0], x[1], axis=node.integer("axis", 0)
    ),
    "Pad": _pad,
    "Trilu": _triangle,
}
