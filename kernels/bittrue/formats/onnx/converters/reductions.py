"""Reductions, ranking, softmax and the normalizations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converter, Converters, Inputs
from bittrue.formats.onnx.converters.elementwise import widened
from bittrue.formats.onnx.converters.shapes import flattened, order_without, reshaped, unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value, ending_in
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
_ON_TRUTHS = {"ReduceMax": "ReduceAny", "ReduceMin": "ReduceAll"}


def reduced(
    builder: Builder, op: str, value: Value, axes: Sequence[int], keep: bool = True, **options: Any
) -> Value:
    places = np.array([value.place(axis) for axis in axes], np.int32)
    result = builder.emit(op, value.as_stored, places, keep_dims=keep, **options)
    return result.standing_for(value.order if keep else order_without(value, axes))


def _reduce(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    before, op, after = _REDUCTIONS[node.op]
    value, axes = widened(builder, inputs[0]), inputs.listed(1, node, "axes")
    value = builder.elementwise(before, value) if before else value
    if axes or not node.integer("noop_with_empty_axes", 0):
        op = _ON_TRUTHS.get(op, op) if value.dtype == bool else op
        keep = bool(node.integer("keepdims", 1))
        value = reduced(builder, op, value, axes or range(value.rank), keep)
    return builder.cast(builder.elementwise(after, value) if after else value, inputs[0].dtype)


def _global(op: str) -> Converter:
    return lambda builder, _node, inputs: reduced(builder, op, inputs[0], range(2, inputs[0].rank))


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


def _standardized(
    builder: Builder, node: SourceNode, value: Value, axes: Sequence[int]
) -> tuple[Value, Value, Value]:
    """The result, the mean and the standard deviation."""
    mean = reduced(builder, "Mean", value, axes)
    centered = builder.elementwise("Sub", value, mean)
    deviation = _root_mean_square(builder, node, centered, axes)
    return builder.elementwise("Div", centered, deviation), mean, deviation


def _root_mean_square(
    builder: Builder, node: SourceNode, value: Value, axes: Sequence[int]
) -> Value:
    apply = builder.elementwise
    mean_square = reduced(builder, "Mean", apply("Mul", value, value), axes)
    return apply("Sqrt", apply("Add", mean_square, node.real("epsilon", 1e-5)))


def _trailing_axes(node: SourceNode, value: Value) -> range:
    return range(value.axis(node.integer("axis", -1)), value.rank)


def _layer_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    apply, axes = builder.elementwise, _trailing_axes(node, inputs[0])
    unit, mean, deviation = _standardized(builder, node, inputs[0], axes)
    result = apply("Mul", unit, inputs[1])
    result = apply("Add", result, inputs[2]) if inputs.get(2) else result
    return [result, mean, *([apply("Div", 1, deviation)] if node.outputs[2:] else [])]


def _rms_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    size = _root_mean_square(builder, node, inputs[0], _trailing_axes(node, inputs[0]))
    return builder.elementwise("Mul", builder.elementwise("Div", inputs[0], size), inputs[1])


def _by_channel(builder: Builder, value: Value, scale: Value, bias: Value) -> Value:
    scale, bias = (unsqueezed(builder, each, range(1, value.rank - 1)) for each in (scale, bias))
    return builder.elementwise("Add", builder.elementwise("Mul", value, scale), bias)


def _batch_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(training_mode=0)
    apply, (value, scale, bias, mean, variance) = builder.elementwise, inputs.all()
    gain = apply("Div", scale, apply("Sqrt", apply("Add", variance, node.real("epsilon", 1e-5))))
    return _by_channel(builder, value, gain, apply("Sub", bias, apply("Mul", mean, gain)))


def _instance_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    unit = _standardized(builder, node, inputs[0], range(2, inputs[0].rank))[0]
    return _by_channel(builder, unit, inputs[1], inputs[2])


def _group_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, groups = inputs[0], node.integer("num_groups")
    shape = builder.emit("Concatenation", builder.sizes(value, [0]), [groups, -1])
    unit = _standardized(builder, node, reshaped(builder, value, shape), [2])[0]
    return _by_channel(builder, reshaped(builder, unit, builder.sizes(value)), inputs[1], inputs[2])


def _local_response(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    size, order = node.integer("size"), ending_in(inputs[0], 1)
    # The neutral operator's window is centred.
    node.require_default(size=size | 1)
    result = builder.emit(
        "LocalResponseNormalization",
        builder.arranged(inputs[0], order),
        radius=size // 2,
        bias=node.real("bias", 1.0),
        alpha=node.real("alpha", 1e-4) / size,
        beta=node.real("beta", 0.75),
    )
    return result.standing_for(order)


CONVERTERS: Converters = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "GlobalAveragePool": _global("Mean"),
    "GlobalMaxPool": _global("ReduceMax"),
    "ArgMax": _search,
    "ArgMin": _search,
    "TopK": _top,
    "CumSum": _running_sum,
    "Softmax": lambda b, node, x: along_rows(b, "Softmax", node, x[0], node.opset),
    "LogSoftmax": lambda b, node, x: along_rows(b, "LogSoftmax", node, x[0], node.opset),
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "BatchNormalization": _batch_normalization,
    "InstanceNormalization": _instance_normalization,
    "GroupNormalization": _group_normalization,
    "LRN": _local_response,
}
