"""Reductions, ranking and softmax."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.elementwise import widened
from bittrue.formats.onnx.converters.shapes import flattened, order_without, reshaped, unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value, channels_last, ending_in
from bittrue.sizes import provably
from bittrue.tensor import TensorSpec

# What is applied to each element, the reduction, and what is applied to its result.
_REDUCTIONS = {
    "ReduceSum": (None, "Sum", None),
    "ReduceMean": (None, "Mean", None),
    "ReduceProd": (None, "ReduceProd", None),
    "ReduceMax": (None, "ReduceMax", None),
    "ReduceMin": (None, "ReduceMin", None),
    "ReduceL1": ("Abs", "Sum", None),
    "ReduceL2": ("Square", "Sum", "Sqrt"),
    "ReduceSumSquare": ("Square", "Sum", None),
    "ReduceLogSum": (None, "Sum", "Log"),
}
_OF_NOTHING = {"ReduceMax": -np.inf, "ReduceMin": np.inf}
_ON_TRUTHS = {"ReduceMax": "ReduceAny", "ReduceMin": "ReduceAll"}


def reduced(
    builder: Builder, op: str, value: Value, axes: Sequence[int], keep: bool = True, **options: Any
) -> Value:
    places = np.array([value.place(axis) for axis in axes], np.int32)
    result = builder.emit(op, value.as_stored, places, keep_dims=keep, **options)
    return result.standing_for(value.order if keep else order_without(value, axes))


def _down_columns(builder: Builder, op: str, value: Value, keep: bool) -> Value:
    sums = reduced(builder, "SumInTurn", value, [0], keep)
    count = builder.cast(builder.sizes(value, 0), np.float32)
    return builder.elementwise("Div", sums, count) if op == "Mean" else sums


def _reduce(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    before, op, after = _REDUCTIONS[node.op]
    value, axes = widened(builder, inputs[0]), inputs.listed(1, node, "axes")
    value = builder.elementwise(before, value) if before else value
    keep = bool(node.integer("keepdims", 1))
    if not node.integer("noop_with_empty_axes", 0) or axes:
        op = _ON_TRUTHS.get(op, op) if value.dtype == bool else op
        axes = axes or list(range(value.rank))
        whole, is_leading = value, {*map(value.axis, axes)} == {0} and value.rank > 1
        if is_leading and node.op in ("ReduceSum", "ReduceMean") and value.dtype == np.float32:
            value = _down_columns(builder, op, value, keep)
        else:
            value = reduced(builder, op, value, axes, keep)
        is_full = all(provably(whole.shape[whole.axis(axis)] > 0) for axis in axes)
        if not is_full and op in _OF_NOTHING and value.dtype == np.float32:
            sizes = builder.sizes(whole, [whole.axis(axis) for axis in axes])
            least = builder.emit("ReduceMin", sizes, np.array([0], np.int32))
            is_empty = builder.elementwise("Equal", least, 0, dtype=np.bool_)
            nothing = builder.constant(_OF_NOTHING[op], np.float32)
            value = builder.elementwise("SelectV2", is_empty, nothing, value)
    return builder.cast(builder.elementwise(after, value) if after else value, inputs[0].dtype)


def global_average(builder: Builder, value: Value) -> Value:
    order = channels_last(value.rank)
    return builder.emit("GlobalAveragePool", builder.arranged(value, order)).standing_for(order)


def _search(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, axis = inputs[0], inputs[0].axis(node.integer("axis", 0))
    stored, place = value.as_stored, value.place(axis)
    if wants_last := node.integer("select_last_index", 0):
        stored = builder.emit("ReverseV2", stored, [place])
    found = builder.emit(node.op, stored, place, dtype=np.int64)
    if wants_last:
        last = builder.elementwise("Sub", builder.sizes(value, axis), 1)
        found = builder.elementwise("Sub", last, found)
    found = found.standing_for(order_without(value, [axis]))
    return unsqueezed(builder, found, [axis]) if node.integer("keepdims", 1) else found


def _top(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    value, order = inputs[0], ending_in(inputs[0], node.integer("axis", -1))
    rows, largest = builder.arranged(value, order), node.integer("largest", 1)
    ranked = rows if largest else builder.emit("Neg", widened(builder, rows))
    outputs = [TensorSpec(ranked.dtype), TensorSpec(np.int64)]
    best, indexes = builder.emit_many("TopKV2", [ranked, inputs[1]], outputs)
    best = best if largest else builder.cast(builder.emit("Neg", best), value.dtype)
    return [best.standing_for(order), indexes.standing_for(order)]


def _running_sum(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    flags = {name: bool(node.integer(name, 0)) for name in ("exclusive", "reverse")}
    return builder.emit_many("Cumsum", inputs.all(), [TensorSpec(inputs[0].dtype)], **flags)[0]


def along_rows(
    builder: Builder, op: str, node: SourceNode, value: Value, opset: int, **options: Any
) -> Value:
    """Before opset 13, a softmax takes all axes from `axis` on as one."""
    axis = value.axis(node.integer("axis", -1 if opset >= 13 else 1))
    if opset < 13 and axis < value.rank - 1:
        rows = builder.emit(op, flattened(builder, value, axis), **options)
        return reshaped(builder, rows, builder.sizes(value))
    order = ending_in(value, axis)
    return builder.emit(op, builder.arranged(value, order), **options).standing_for(order)


CONVERTERS: Converters = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "GlobalAveragePool": lambda b, _node, x: global_average(b, x[0]),
    "GlobalMaxPool": lambda b, _node, x: reduced(b, "ReduceMax", x[0], range(2, x[0].rank)),
    "ArgMax": _search,
    "ArgMin": _search,
    "TopK": _top,
    "CumSum": _running_sum,
    "Softmax": lambda b, node, x: along_rows(b, "Softmax", node, x[0], node.opset),
    "LogSoftmax": lambda b, node, x: along_rows(b, "LogSoftmax", node, x[0], node.opset),
}
