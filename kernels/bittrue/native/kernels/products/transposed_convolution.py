"""TransposeConv, as a direct convolution over cells of `strides` output pixels.

Each place in a cell meets its own share of the filter's taps, so it is a set of output channels
of an ordinary convolution with stride 1. The cells are then spread out, and the padding cut off.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, greatest, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.layers import Layer, layer_of
from bittrue.native.kernels.products.gemm.loops import DirectConvolution
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.ops.products.transposed_convolution import (
    FloatTransposed,
    TransposedConvolution,
    input_first,
    transposed_window,
)
from bittrue.ops.products.transposed_convolution_f32 import ConvTranspose, reverse_window
from bittrue.ops.window import Axis, Window
from bittrue.sizes import minimum
from bittrue.tensor import Array

# Strides beyond the filter's size add places that meet no tap, whose weights are all zero.
_MAX_PLACES_PER_TAP = 64


@dataclass(frozen=True)
class _Cells:
    """Along one axis: the convolution that gives the cells, and their places before the output."""

    axis: Axis
    cut: int

    @classmethod
    def of(cls, axis: Axis) -> "_Cells":
        taps = -(-axis.taps // axis.stride)
        first = minimum(axis.before // axis.stride, taps - 1)
        count = (axis.size - 1 + axis.before) // axis.stride - first + 1
        over_input = Axis(axis.outputs, taps, 1, 1, taps - 1 - first, count)
        return cls(over_input, axis.before - first * axis.stride)


def write_transposed(b: Builder, isa: Isa, kernel: Any, call: Call) -> None:
    if isinstance(kernel, TransposedConvolution) and kernel.requantize.follows_shape:
        raise Unsupported("there is no native kernel for elements that round by their place")
    layer = layer_of(b, isa, kernel, input_first(call))
    _spread(layer, transposed_window(call), layer.weights)


def write_conv_transpose(b: Builder, isa: Isa, kernel: ConvTranspose, call: Call) -> None:
    window, layer = reverse_window(call), layer_of(b, isa, kernel, call)
    crops = [each for pair in call.attributes.crops for each in pair]
    if (call.attributes.groups, call.attributes.dilations) != (1, (1, 1)) or min(crops[::2]) < 0:
        raise Unsupported("the native kernel takes no groups, dilations or negative crops")
    _spread(layer, window, layer.weights.swapaxes(0, 3))


def _spread(layer: Layer, window: Window, filters: Array) -> None:
    b, call = layer.b, layer.call
    height, width = window.rows.stride, window.columns.stride
    if height * width > _MAX_PLACES_PER_TAP * window.rows.taps * window.columns.taps:
        raise Unsupported(f"the strides {[height, width]} are too large for the native kernel")
    rows, columns = _Cells.of(window.rows), _Cells.of(window.columns)
    geometry = Geometry(call.input.shape[0], Window(rows.axis, columns.axis), call.input.shape[3])
    weights = _by_place(filters, geometry.window, height, width)
    convolution = DirectConvolution(layer, geometry, Filters(weights), output=None)
    # The zeros that fill a filter up would make NaN of an infinity that no tap meets.
    checks = layer.order is not None and weights.size > filters.size

    channels, cells = call.output.shape[3], columns.axis.outputs
    cell_row, row_size = width * channels, window.columns.size * channels
    line, discarded = (b.scratch(b.output.dtype, size) for size in (cells * cell_row, row_size))
    for image, top, blocks in convolution.bands.parts(by_block=False):
        convolution.compute(image, top, blocks, 0)
        for row in b.loop(convolution.bands.height):
            for place in b.loop(height):
                for cell in b.loop(cells):
                    start = ((row * cells + cell) * height + place) * cell_row
                    _copy(b, convolution.band, start, line.window(cell * cell_row, cell_row))
                number = (top + row) * height + place - rows.cut
                nearest = greatest(least(number, window.rows.size - 1), 0)
                output = b.output.window((image * window.rows.size + nearest) * row_size, row_size)
                target = b.choose(b.within(number, window.rows.size), output, discarded)
                _copy(b, line, columns.cut * channels, target, checks)


def _by_place(weights: Array, cells: Window, height: int, width: int) -> Array:
    """Filters for each place in a cell, in rows. Later input pixels meet earlier taps."""
    count, filter_height, filter_width, depth = weights.shape
    rows, columns = cells.rows.taps, cells.columns.taps
    filled = np.zeros((count, rows * height, columns * width, depth), weights.dtype)
    filled[:, :filter_height, :filter_width] = weights
    split = filled.reshape(count, rows, height, columns, width, depth)[:, ::-1, :, ::-1]
    return split.transpose(2, 4, 0, 1, 3, 5).reshape(-1, rows, columns, depth)


def _copy(
    b: Builder, source: Buffer, start: Position, target: Buffer, checks: bool = False
) -> None:
    for offset, lanes in b.vectors(target.size, 32):
        target.store(offset, values := source.load(start + offset, lanes))
        if checks:
            b.fall_back_if(traced(np.isnan, values))


LOWERINGS = (
    Lowering(TransposedConvolution, write_transposed),
    Lowering(FloatTransposed, write_transposed),
    Lowering(ConvTranspose, write_conv_transpose),
)
