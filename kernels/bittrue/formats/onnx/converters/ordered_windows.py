"""Conv and AveragePool of float32. In a quantized graph, they sum in ONNX Runtime's order."""

import math
from functools import partial, reduce

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters import windows
from bittrue.formats.onnx.converters.indexing import sliced_along
from bittrue.formats.onnx.converters.reductions import global_average
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import is_fixed, provably, same_shape

# Each row and each column of a window costs a node.
_MOST_SLICES = 32


def _can_unfold(node: SourceNode, value: Value, taps: list[int]) -> bool:
    is_small = is_fixed(*taps) and min(taps, default=0) > 0 and sum(taps) <= _MOST_SLICES
    has_fixed_padding = not (value.stored.is_free and node.text("auto_pad", "").startswith("SAME"))
    fits = len(taps) == value.rank - 2 <= 2 and value.dtype == np.float32
    return node.is_in_quantized_graph and is_small and has_fixed_padding and fits


def _padded(builder: Builder, node: SourceNode, value: Value, taps: list[int]) -> Value:
    reach = windows.reach_of((1, *taps)[-2:], windows.per_axis(node, "dilations", value.rank))
    margins = [[0, 0], [0, 0], *windows.padding_of(node, value, reach)[-len(taps) :]]
    if not np.any(margins):
        return value
    stored = builder.emit("Pad", value.as_stored, [margins[axis] for axis in value.order])
    return stored.standing_for(value.order)


def _shifted(
    builder: Builder, node: SourceNode, value: Value, taps: list[int], axis: int
) -> list[Value]:
    """What each tap reads along one of the last axes."""
    stride, gap = (windows.per_axis(node, x, 2 + len(taps))[axis] for x in ("strides", "dilations"))
    last = (taps[axis] - 1) * gap
    if min(stride, gap) < 1:
        raise InvalidInput("strides and dilations must be positive")
    if value.shape[axis] <= last:
        raise InvalidInput(
            f"the input has size {value.shape[axis]} with its padding, "
            f"less than the window's {last + 1}"
        )
    if not last and stride == 1:
        return [value]
    starts = range(0, last + 1, gap)
    return [sliced_along(builder, value, axis, x, x - last or None, stride) for x in starts]


def _has_one_window(node: SourceNode, value: Value, taps: list[int]) -> bool:
    """The matrix is then one column, whose product has an order of its own."""
    reach = windows.reach_of((1, *taps)[-2:], windows.per_axis(node, "dilations", value.rank))
    padding, strides = (
        windows.padding_of(node, value, reach),
        windows.per_axis(node, "strides", value.rank),
    )
    axes = zip((1, *value.shape[2:])[-2:], padding, reach, strides, strict=True)
    return all(provably(size + sum(ends) - span < stride) for size, ends, span, stride in axes)


def _convolution(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """The runtime unfolds the windows into a matrix, unless it has packed filters for an image."""
    value, weights, bias = inputs[0], inputs[1], inputs.get(2)
    groups, (filters, depth, *taps) = node.integer("group", 1), weights.shape
    unfolded = value.rank == 3 or not node.has_packed_weights
    if not (unfolded and _can_unfold(node, value, taps) and _has_one_window(node, value, taps)):
        return windows.convolved(builder, node, (value, weights, bias), unfolded=unfolded)
    windows.check_channels(value.shape[1], groups, depth)
    cells = _padded(builder, node, builder.plain(value), taps)
    for axis in range(-1, -len(taps) - 1, -1):
        shifted = _shifted(builder, node, cells, taps, axis)
        cells = builder.emit("Pack", *shifted, axis=2) if shifted[1:] else shifted[0]
    batch, sides = builder.sizes(value, [0]), builder.sizes(cells, range(-len(taps), 0))
    count, terms = builder.emit("ReduceProd", sides, [0], keep_dims=True), depth * math.prod(taps)
    shape = builder.emit("Concatenation", batch, [groups, terms], count)
    columns = builder.emit("Reshape", cells, shape)
    rows = builder.emit("Reshape", weights, [groups, filters // groups, terms])
    sums = builder.emit("MatVec", rows, columns)
    result = builder.emit("Reshape", sums, builder.emit("Concatenation", batch, [filters], sides))
    if not bias:
        return result
    return builder.elementwise("Add", result, unsqueezed(builder, bias, range(1, value.rank - 1)))


def _average(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """Before opset 19, the runtime sums a window's columns first, unless its stride is over 2."""
    value, taps = inputs[0], node.integers("kernel_shape")
    by_columns = node.opset < 19 and len(taps) == 2 and not node.integer("ceil_mode", 0)
    if not by_columns or not _can_unfold(node, value, taps):
        return windows.pooled(builder, "AveragePool2D", node, value)
    node.require_default(dilations=[1, 1])
    strides, padding = windows.per_axis(node, "strides", 4), windows.padding_of(node, value, taps)
    counts_padding = node.integer("count_include_pad", 0) or not np.any(padding)
    if same_shape(value.shape[2:], tuple(taps)) and strides == [1, 1] and not np.any(padding):
        return global_average(builder, value)
    if strides[1] > 2:
        return windows.pooled(builder, "AveragePool2D", node, value)

    def summed(cells: Value) -> Value:
        cells = _padded(builder, node, cells, taps)
        for axis in (-2, -1):
            shifted = _shifted(builder, node, cells, taps, axis)
            cells = reduce(partial(builder.elementwise, "Add"), shifted)
        return cells

    if counts_padding:
        return builder.elementwise("Div", summed(value), math.prod(taps))
    plane = builder.emit("Concatenation", [1, 1], builder.sizes(value, [2, 3]))
    ones = builder.emit("BroadcastTo", np.float32(1), plane)
    return builder.elementwise("Div", summed(value), summed(ones))


CONVERTERS: Converters = {"Conv": _convolution, "AveragePool": _average}
