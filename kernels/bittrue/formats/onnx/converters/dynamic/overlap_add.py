"""ConvTranspose. That of a signal in a quantized graph sums in ONNX Runtime's order."""

from functools import partial, reduce

import numpy as np

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters import volumes, windows
from bittrue.formats.onnx.converters.indexing import sliced_along
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value

# Each frame that overlaps a sample costs nodes.
_MOST_OVERLAPS = 8


def _is_ordered(node: SourceNode, value: Value, weights: Value) -> bool:
    if not (node.is_in_quantized_graph and value.rank == weights.rank == 3 and weights.is_constant):
        return False
    (_, stride), (_, gap) = (windows.per_axis(node, name, 3) for name in ("strides", "dilations"))
    (before, after), (extra,) = node.integers("pads", [0, 0]), node.integers("output_padding", [0])
    is_stated = node.text("auto_pad", "NOTSET") == "NOTSET" and not node.integers(
        "output_shape", []
    )
    is_plain = gap == 1 and before >= 0 and 0 <= extra <= after and node.integer("group", 1) > 0
    return is_stated and is_plain and 0 < weights.shape[2] <= _MOST_OVERLAPS * stride


def _transposed_convolution(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """A product gives each input sample's frame. Frames then add up, the latest first."""
    value, weights, bias = inputs[0], inputs[1], inputs.get(2)
    if not _is_ordered(node, value, weights):
        return volumes.transposed(builder, node, inputs)
    (channels, filters, taps), groups = weights.shape, node.integer("group", 1)
    (stride,), batch = node.integers("strides", [1]), builder.sizes(value, [0])
    overlaps, length = -(-taps // stride), builder.sizes(value, [2])

    def shaped(rows: Value, *sizes: Value | list[int]) -> Value:
        return builder.emit("Reshape", rows, builder.emit("Concatenation", batch, *sizes))

    matrices = builder.emit("Reshape", weights, [groups, channels // groups, filters * taps])
    columns = shaped(value, [groups, channels // groups], length)
    frames = builder.emit(
        "Mul" if channels == groups else "MatMul", matrices.transposed((0, 2, 1)), columns
    )
    frames, terms = shaped(frames, [groups * filters, taps], length), []
    for delay in range(overlaps):
        part = sliced_along(builder, frames, 2, delay * stride, (delay + 1) * stride)
        margins = [[0, 0], [0, 0], [0, stride - part.shape[2]], [delay, overlaps - 1 - delay]]
        terms.append(builder.emit("Pad", part, margins) if np.any(margins) else part)
    sums = reduce(partial(builder.elementwise, "Add"), terms).transposed((0, 1, 3, 2))
    samples = builder.elementwise("Mul", builder.sizes(sums, [2]), stride)
    (before, after), (extra,) = node.integers("pads", [0, 0]), node.integers("output_padding", [0])
    end = taps - overlaps * stride - after + extra
    result = sliced_along(
        builder, shaped(sums, [groups * filters], samples), 2, before, end or None
    )
    return builder.elementwise("Add", result, unsqueezed(builder, bias, [1])) if bias else result


CONVERTERS: Converters = {"ConvTranspose": _transposed_convolution}
