"""How each weighted sum falls into smaller ones. None splits a sum, so no result changes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from bittrue.call import Call
from bittrue.ops.slicing import Box, Boxes, Crop, Slicing, by_rows, cropped
from bittrue.ops.window import Axis, Window, by_pixels, convolution_window
from bittrue.tensor import Array


def slicing_of(call: Call) -> Slicing | None:
    slicer = _SLICERS.get(call.op)
    return slicer(call) if slicer else None


def _of_convolution(call: Call) -> Slicing:
    return by_pixels(call, convolution_window(call))


def _of_fully_connected(call: Call) -> Slicing:
    shape = *call.output.shape[:-1], call.inputs[1].shape[1]
    slicing = by_rows(replace(call, inputs=(call.input.with_shape(shape), *call.inputs[1:])))

    def crop(box: Box) -> Crop:
        part, cut = slicing.crop(box)

        def cut_rows(inputs: Sequence[Array]) -> Sequence[Array]:
            return cut([inputs[0].reshape(shape), *inputs[1:]])

        return part, cut_rows

    return replace(slicing, crop=crop)


def _of_matrices(call: Call) -> Slicing:
    """By matrices, and within one by rows."""
    x, y = call.inputs
    *batch, rows, columns = call.output.shape
    depth = x.shape[-2 if call.attributes.adj_x else -1]
    # Each row brings its share of its matrix of y.
    weight = depth + columns + -(-depth * columns // max(rows, 1))
    boxes = Boxes((*batch, rows), weight, depth * columns)

    def crop(box: Box) -> Crop:
        of_x, of_y = (
            tuple(
                slice(0, 1) if size == 1 else part
                for size, part in zip(shape, box[len(batch) - len(shape) :], strict=False)
            )
            for shape in (x.shape[:-2], y.shape[:-2])
        )
        within = (slice(0, depth), box[-1]) if call.attributes.adj_x else (box[-1],)
        return cropped(call, box, {0: of_x + within, 1: of_y})

    return Slicing(boxes, crop, boxes.largest * weight + depth * columns)


def _of_transposed_convolution(call: Call) -> Slicing:
    """Its window lies over the output, and has a position for each pixel of the input."""
    weights, image = call.inputs[1:3]
    window = Window.over(call.output, call.attributes, weights.shape[1:3])
    axes, depth = (window.rows, window.columns), image.shape[3]
    boxes = Boxes(call.output.shape[:3], depth + call.output.shape[3], weights.size)

    def crop(box: Box) -> Crop:
        read, padding = zip(*map(_windows_that_touch, axes, box[1:]), strict=True)
        return cropped(call, box, {2: (box[0], *read)}, padding=padding)

    images, *sides = (each.stop for each in boxes[0]) if boxes.count else (0, 0, 0)
    pixels = images * math.prod(
        min((side + axis.reach) // axis.stride + 1, axis.outputs)
        for side, axis in zip(sides, axes, strict=True)
    )
    written = boxes.largest * call.output.shape[3]
    return Slicing(boxes, crop, pixels * depth + written + weights.size)


def _windows_that_touch(axis: Axis, part: slice) -> tuple[slice, tuple[int, int]]:
    """At least one, and the padding that lines them up with the part. It may be negative."""
    first = -((axis.reach - 1 - axis.before - part.start) // axis.stride)
    first = min(max(first, 0), axis.outputs - 1)
    stop = min(max((part.stop - 1 + axis.before) // axis.stride, first) + 1, axis.outputs)
    before = axis.before + part.start - first * axis.stride
    return slice(first, stop), (before, axis.span(stop - first) - before - part.stop + part.start)


_SLICERS: dict[str, Callable[[Call], Slicing]] = {
    **dict.fromkeys(
        ("Conv2D", "DepthwiseConv2D", "ConvInt8", "DepthwiseConvInt8"), _of_convolution
    ),
    "FullyConnected": _of_fully_connected,
    "BatchMatMul": _of_matrices,
    "TransposeConv": _of_transposed_convolution,
}
