"""Operators that find or update entries. The count of what they find is a free size."""

import numpy as np

from bittrue.errors import Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.tensor import TensorSpec

_INT64 = TensorSpec(np.int64)


def _first(builder: Builder, padded: Value, count: Value) -> Value:
    """Rows of it. The size is the count itself, which keeps later shapes simple."""
    rest = builder.sizes(padded, range(1, padded.rank))
    shape = builder.emit("Concatenation", builder.with_rank(count, 1), rest)
    return builder.emit("Slice", padded, builder.integers([0] * padded.rank), shape)


def _non_zero(builder: Builder, value: Value) -> Value:
    mask = builder.plain(builder.with_rank(builder.cast(value, bool), 1))
    ones = builder.emit("Reshape", builder.cast(mask, np.int32), [-1])
    return builder.emit("NonZero", mask, builder.emit("Sum", ones, [0]), dtype=np.int64)


def _flat_unless_along(builder: Builder, node: SourceNode, value: Value) -> tuple[Value, int]:
    if "axis" in node.attributes:
        return value, value.axis(node.integer("axis"))
    return builder.emit("Reshape", value, [-1]), 0


def _compress(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, axis = _flat_unless_along(builder, node, inputs[0])
    indexes = builder.emit("Squeeze", _non_zero(builder, inputs[1]), squeeze_dims=[0])
    return builder.emit("Gather", value, indexes, axis=axis)


def _unique(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    value, axis = _flat_unless_along(builder, node, inputs[0])
    rows = value.transposed([axis, *(each for each in range(value.rank) if each != axis)])
    firsts, groups, sizes, count = builder.emit_many(
        "Unique", [rows], [_INT64] * 4, sorted=bool(node.integer("sorted", 1))
    )
    firsts, sizes = (_first(builder, each, count) for each in (firsts, sizes))
    return [builder.emit("Gather", value, firsts, axis=axis), firsts, groups, sizes]


def _suppression(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    limits = inputs.get(2) or np.int64(0), inputs.get(3) or np.float32(0), inputs.get(4)
    selected, count = builder.emit_many(
        "NonMaxSuppression",
        [inputs[0], inputs[1], *limits],
        [_INT64] * 2,
        center_point_box=bool(node.integer("center_point_box", 0)),
    )
    return _first(builder, selected, count)


def _scatter(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    reduction = node.text("reduction", "none")
    if reduction == "mean":
        raise Unsupported("the reduction 'mean' is not supported")
    if node.op == "ScatterND":
        return builder.emit("ScatterInto", *inputs.all(), reduction=reduction)
    axis = node.integer("axis", 0)
    return builder.emit("ScatterElements", *inputs.all(), reduction=reduction, axis=axis)


def _one_hot(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    indexes, apply = builder.cast(inputs[0], np.int64), builder.elementwise
    depth = builder.known(builder.emit("Reshape", builder.cast(inputs[1], np.int64), [1]))
    indexes = unsqueezed(builder, indexes, [axis := node.integer("axis", -1)])
    labels = builder.emit("Range", np.int64(0), depth, np.int64(1))
    labels = unsqueezed(builder, labels, range(1, indexes.rank - indexes.axis(axis)))
    # A negative index counts from the end.
    hits = (apply("Equal", indexes, x, dtype=bool) for x in (labels, apply("Sub", labels, depth)))
    off, on = (builder.emit("Gather", inputs[2], position) for position in range(2))
    return apply("SelectV2", apply("LogicalOr", *hits), on, off)


def _reverse_sequence(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    axes = {"seq_dim": node.integer("time_axis", 0), "batch_dim": node.integer("batch_axis", 1)}
    return builder.emit_many(
        "ReverseSequence", inputs.all(), [TensorSpec(inputs[0].dtype)], **axes
    )[0]


CONVERTERS: Converters = {
    "NonZero": lambda b, _node, x: _non_zero(b, x[0]),
    "Compress": _compress,
    "Unique": _unique,
    "NonMaxSuppression": _suppression,
    **dict.fromkeys(("ScatterND", "ScatterElements", "Scatter"), _scatter),
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
}
