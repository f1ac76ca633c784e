"""Quantized windows and transposed convolutions of volumes, as those of images.

The layers that a window covers are gathered side by side, and the filters are reshaped to match.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.errors import Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Inputs
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.converters.windows import (
    crops_of,
    padding_of,
    per_axis,
    reach_of,
    transposed_convolution,
)
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value, channels_last
from bittrue.sizes import is_fixed
from bittrue.tensor import Array

_Convert = Callable[[Builder, SourceNode, Inputs], Value]
_IMAGE, _VOLUME = channels_last(4), channels_last(5)


def _reshaped(builder: Builder, value: Value, *sizes: Value | int) -> Value:
    each = (builder.constant(x, np.int64) if isinstance(x, int) else x for x in sizes)
    return builder.emit("Reshape", value, builder.emit("Pack", *each))


def _places(builder: Builder, end: Value, stride: int, offsets: Array) -> Value:
    """[start, offset], for each start below `end`."""
    starts = unsqueezed(builder, builder.emit("Range", np.int64(0), end, np.int64(stride)), [1])
    return builder.elementwise("Add", starts, builder.constant(offsets, np.int64))


def _as_images(
    builder: Builder, node: SourceNode, inputs: Inputs, taps: Sequence[int]
) -> tuple[Value, list[Value]]:
    """An image for each row of windows, and the sizes of the axes that those lie along.

    Its rows are the windows' rows of each layer, so the terms of a sum keep their order.
    The node's third input is the zero point of its first.
    """
    value, apply = inputs[0], builder.elementwise
    strides, gaps = (per_axis(node, name, 5) for name in ("strides", "dilations"))
    padding = padding_of(node, value, reach := reach_of(taps, gaps))
    zero = inputs.get(2) or builder.constant(0, value.dtype)
    cells = builder.emit(
        "PadV2",
        builder.quantized(builder.arranged(value, _VOLUME), None),
        np.array([[0, 0], *padding, [0, 0]]),
        builder.emit("Reshape", builder.quantized(zero, None), builder.integers([])),
    )
    batch, *plane, width, channels = (builder.sizes(cells, axis) for axis in range(5))
    layers, rows = (
        _places(builder, apply("Sub", size, span - 1), stride, np.arange(0, span, gap))
        for size, span, stride, gap in zip(plane, reach, strides, gaps, strict=False)
    )
    firsts = unsqueezed(builder, apply("Mul", layers, plane[1]), [1, 3])
    places = apply("Add", firsts, unsqueezed(builder, rows, [1]))
    cells = _reshaped(builder, cells, batch, apply("Mul", *plane), width, channels)
    outer = [batch, builder.sizes(layers, 0), builder.sizes(rows, 0)]
    count = apply("Mul", apply("Mul", *outer[:2]), outer[2])
    cells = builder.emit("Gather", cells, places, axis=1)
    return _reshaped(builder, cells, count, taps[0] * taps[1], width, channels), outer


def _as_volume(builder: Builder, images: Value, outer: Sequence[Value]) -> Value:
    inner = (builder.sizes(images, axis) for axis in (3, 1))
    stored = builder.arranged(images, _IMAGE)
    return _reshaped(builder, stored, *outer, *inner).standing_for(_VOLUME)


def convolving_volumes(convert: _Convert, weights_at: int) -> _Convert:
    def convolve(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
        if inputs[0].rank != 5:
            return convert(builder, node, inputs)
        filters, depth, *taps = inputs[weights_at].shape
        node.require_default(kernel_shape=taps)
        images, outer = _as_images(builder, node, inputs, taps)
        operands = [images.standing_for(_IMAGE), *inputs.values[1:]]
        sizes = filters, depth, taps[0] * taps[1], taps[2]
        operands[weights_at] = _reshaped(builder, inputs[weights_at], *sizes)
        steps = {name: [1, per_axis(node, name, 5)[2]] for name in ("strides", "dilations")}
        flat = node.turned_into(node.op, [], group=node.integer("group", 1), **steps)
        return _as_volume(builder, convert(builder, flat, Inputs(operands)), outer)

    return convolve


def averaging_volumes(convert: _Convert) -> _Convert:
    """A window that is the whole input has a formula of its own, so the sizes must be fixed."""

    def average(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
        value = inputs[0]
        if value.rank != 5:
            return convert(builder, node, inputs)
        if not is_fixed(*value.shape[2:]):
            raise Unsupported("a volume must have a fixed depth, height and width")
        node.require_default(ceil_mode=0, channels_last=0)
        taps, stride = per_axis(node, "kernel_shape", 5), per_axis(node, "strides", 5)[2]
        is_padded = np.any(padding_of(node, value, taps))
        if not node.integer("count_include_pad", 0) and is_padded:
            raise Unsupported("the padding of a volume must count in its averages")
        if list(value.shape[2:]) == taps and not is_padded:
            whole = node.turned_into("com.microsoft.QLinearGlobalAveragePool", [])
            return convert(builder, whole, inputs)
        images, outer = _as_images(builder, node, inputs, taps)
        # With a spare row, no window passes for a whole image.
        images = builder.emit("Pad", images, np.array([[0, 0], [0, 1], [0, 0], [0, 0]]))
        height = taps[0] * taps[1]
        window = {"kernel_shape": [height, taps[2]], "strides": [height + 1, stride]}
        operands = Inputs([images.standing_for(_IMAGE), *inputs.values[1:]])
        result = convert(builder, node.turned_into(node.op, [], **window), operands)
        return _as_volume(builder, result, outer)

    return average


def transposed(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """Each output layer has as channels the input layer that each tap puts there, or zeros."""
    value, weights, apply = inputs[0], inputs[1], builder.elementwise
    if value.rank != 5:
        return transposed_convolution(builder, node, inputs)
    channels, filters, *taps = weights.shape
    strides, gaps = (per_axis(node, name, 5) for name in ("strides", "dilations"))
    (front, back), *crops = crops_of(node, value, taps)
    batch, _, depth, *plane = (builder.sizes(value, axis) for axis in range(5))
    last, reach = apply("Mul", apply("Sub", depth, 1), strides[0]), reach_of(taps, gaps)[0]
    count = apply("Add", last, reach - front - back)
    places = _places(builder, count, 1, front - np.arange(0, reach, gaps[0]))
    sources = apply("FloorDiv", apply("Minimum", apply("Maximum", places, 0), last), strides[0])
    is_met = apply("Equal", apply("Mul", sources, strides[0]), places, dtype=np.bool_)
    margins = np.array([[0, 0], [0, 1], [0, 0], [0, 0], [0, 0]])
    cells = builder.emit("Pad", builder.arranged(value, _VOLUME), margins)
    cells = builder.emit("Gather", cells, apply("SelectV2", is_met, sources, depth), axis=1)
    sizes: list[Value | int] = [apply("Mul", batch, count), *plane, channels * taps[0]]
    images = _reshaped(builder, cells.transposed((0, 1, 3, 4, 5, 2)), *sizes).standing_for(_IMAGE)
    weights = weights.transposed((0, 2, 1, 3, 4))
    weights = _reshaped(builder, weights, channels * taps[0], filters, *taps[1:])
    attributes = {
        "strides": strides[1:],
        "dilations": gaps[1:],
        "pads": [each[side] for side in (0, 1) for each in crops],
        "group": node.integer("group", 1),
    }
    flat, operands = node.turned_into(node.op, [], **attributes), [images, weights, inputs.get(2)]
    result = builder.arranged(transposed_convolution(builder, flat, Inputs(operands)), _IMAGE)
    inner = (builder.sizes(result, axis) for axis in (1, 2, 3))
    return _reshaped(builder, result, batch, count, *inner).standing_for(_VOLUME)
