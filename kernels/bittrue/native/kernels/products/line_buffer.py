"""A convolution whose rows are computed just before a depthwise one reads them.

They live in a line buffer of a few rows, which stays in cache where the whole tensor would not.
"""

import numpy as np

from bittrue.native.builder import Buffer, Position, Variable, greatest, least, traced
from bittrue.native.kernels.products.gemm.layers import Layer
from bittrue.native.kernels.products.gemm.loops import DirectConvolution
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.ops.window import convolution_window


class LineBuffer:
    """Rows are counted on from one image to the next."""

    def __init__(self, layer: Layer, length: int) -> None:
        b, call = layer.b, layer.call
        images, self._height, self._width, channels = call.output.shape
        self._b, self._length, self._size = b, length, self._width * channels
        self._rows = b.scratch(layer.sink.stored_type, length * self._size)
        self._count, self._computed = images * self._height, Variable(b.full(0, np.int32))
        depth, window = call.input.shape[3], convolution_window(call)
        groups = depth // call.inputs[1].shape[3]
        self._is_pointwise = window.is_pointwise
        if self._is_pointwise:
            geometry, band_rows = (
                Geometry.column(self._count, self._width, depth, groups),
                self._width,
            )
        else:
            geometry, band_rows = Geometry(images, window, depth, groups), 1
        self._convolution = DirectConvolution(layer, geometry, layer.filters, self._rows, band_rows)

    def fill(self, image: Position, top: Position) -> None:
        """Makes sure of the rows from `top` on. From call to call, they may only move on."""
        b, convolution = self._b, self._convolution
        first, last = (
            image * self._height + least(greatest(row, 0), self._height)
            for row in (top, top + self._length)
        )
        missing = b.index(
            traced(np.maximum, self._computed.value, b.as_vector(first)), 0, self._count
        )
        for row in b.loop(last, missing, usually=(self._length + 1) // 2):
            place = (row, 0) if self._is_pointwise else divmod(row, self._height)
            blocks = convolution.bands.channels.blocks(b)
            convolution.compute(*place, blocks, divmod(row, self._length)[1] * self._width)
        self._computed.value = b.as_vector(last)

    def row(self, number: Position) -> Buffer:
        return self._rows.window(divmod(number, self._length)[1] * self._size, self._size)
