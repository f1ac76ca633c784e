"""A 3x3 convolution of stride 1 by Winograd's F(2x2, 3x3), in whole numbers and so exactly.

A patch of 4x4 inputs gives 2x2 outputs with 16 products, where the direct way takes 36. The
transformed values need 16 bits, so it pays only where bytes are multiplied no faster than those.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bittrue.native.builder import Buffer, Position, Vec, least
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Block
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.layers import Layer
from bittrue.native.kernels.products.gemm.loops import multiply_step
from bittrue.native.kernels.products.gemm.pack_input import Geometry, Stager
from bittrue.native.kernels.products.gemm.pack_weights import PackedWeights
from bittrue.native.kernels.products.gemm.tiling import choose_tiling, tiles_of
from bittrue.ops.window import Window
from bittrue.sizes import ceil_div, estimate, maximum, minimum, provably

_PLACES = 16
# Instructions for the two transforms: of a vector of outputs, and of a patch's vector of inputs.
_OUTPUT_COST, _INPUT_COST = 20, 64
# Reading a vector of weights from beyond the second-level cache, in instructions.
_READING_COST = 10


def _of_filter(g: Sequence[Any]) -> list[Any]:
    """Twice the usual transform, which has halves. So the sums come out four times too large."""
    return [2 * g[0], g[0] + g[1] + g[2], g[0] - g[1] + g[2], 2 * g[2]]


def _of_patch(d: Sequence[Any]) -> list[Any]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _of_products(m: Sequence[Any]) -> list[Any]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _both_ways(transform: Callable[[Sequence[Any]], list[Any]], square: Any) -> list[list[Any]]:
    columns = [transform(column) for column in zip(*map(transform, square), strict=True)]
    return [list(row) for row in zip(*columns, strict=True)]


def winograd_cost(layer: Layer, geometry: Geometry) -> float | None:
    """The instructions for one vector of outputs, or None if the method does not apply."""
    isa, weights, axes = layer.isa, layer.filters, (geometry.window.rows, geometry.window.columns)
    if any((x.taps, x.stride, x.dilation) != (3, 1, 1) or provably(x.outputs < 2) for x in axes):
        return None
    if layer.value_type.itemsize > 1 or geometry.groups > 1 or geometry.depth % 2:
        return None
    if 4 * 255 * weights.magnitudes.max() >= 2**31:
        return None
    height, width = (max(estimate(each.outputs), 2) for each in axes)
    patches = ceil_div(height, 2) * ceil_div(width, 2)
    products = _PLACES * geometry.depth / 2 * (isa.pair_dot().cost + _READING_COST / patches)
    inputs = _INPUT_COST * geometry.depth / (2 * len(weights))
    return (products + inputs) * patches / (height * width) + _OUTPUT_COST


class WinogradConvolution:
    """A band is some rows of patches. The last patch of a row or column steps back to fit."""

    def __init__(self, layer: Layer, geometry: Geometry) -> None:
        b, isa, weights = layer.b, layer.isa, layer.weights
        self._b, self._isa, self._dot = b, isa, isa.pair_dot()
        self._outputs = geometry.window.rows.outputs, geometry.window.columns.outputs
        # A free size may leave one row or column. Its patch is computed whole, and half is kept.
        axes = (
            replace(x, outputs=maximum(x.outputs, 2))
            for x in (geometry.window.rows, geometry.window.columns)
        )
        self._geometry = geometry = replace(geometry, window=Window(*axes))
        rows, columns, depth = geometry.window.rows, geometry.window.columns, geometry.depth
        self._across, count = ceil_div(columns.outputs, 2), len(weights)
        self._tiling = tiling = choose_tiling(
            isa,
            self._dot,
            (ceil_div(rows.outputs, 2), self._across, count),
            bytes_per_row=self._across * depth * _PLACES,
            weight_bytes=count * depth * 2 * _PLACES,
            evenly_spaced=True,
            is_interleaved=layer.sink.dtype.itemsize == 1,
        )
        self._height = minimum(2 * tiling.band_rows, rows.outputs)
        self._patches = tiling.band_rows * self._across
        by_channel = layer.filters.reshape(count, -1)
        self._epilogue = layer.epilogue(by_channel, self._dot, tiling.channels, b.output)
        self._stager = Stager(layer, self._dot, geometry, self._height)
        filters = np.array(_both_ways(_of_filter, weights.transpose(1, 2, 0, 3)))
        runs = Filters(filters.reshape(_PLACES, count, depth).swapaxes(0, 1))
        self._weights = PackedWeights(b, runs, [(0, 0)] * _PLACES, 0, self._dot, tiling.channels)
        # Both are [place][patch][channel]. A gap keeps the places out of each other's cache sets.
        self._value_pitch = self._patches * depth + 32
        self._values = b.scratch(np.int16, _PLACES * self._value_pitch)
        self._product_pitch = self._patches * max(tiling.channels.widths) * isa.lanes + 16
        self._products = b.scratch(np.int32, _PLACES * self._product_pitch)

    def compute_all(self) -> None:
        b, window = self._b, self._geometry.window
        bands = ceil_div(window.rows.outputs, self._height)
        for part, blocks in self._tiling.channels.parts(b, self._geometry.images * bands):
            image, band = divmod(part, bands)
            top = least(band * self._height, window.rows.outputs - self._height)
            self._transform_patches(self._stager.stage(image, top))
            for block in blocks:
                for place in b.loop(_PLACES):
                    self._multiply(block, place)
                for patch in b.loop(self._patches):
                    row, column = self._corner(patch)
                    self._finish(block, patch, image, top + row, column)

    def _corner(self, patch: Position) -> tuple[Position, Position]:
        row, column = divmod(patch, self._across)
        width = self._geometry.window.columns.outputs
        return least(2 * row, self._height - 2), least(2 * column, width - 2)

    def _transform_patches(self, staged: Buffer) -> None:
        b, depth, pitch = self._b, self._geometry.depth, self._geometry.pitch
        for patch in b.loop(self._patches):
            top, left = self._corner(patch)
            for channel, lanes in b.vectors(depth, 2 * self._isa.lanes):
                start = top * pitch + left * depth + channel
                square = [
                    [
                        staged.load(start + row * pitch + column * depth, lanes)
                        for column in range(4)
                    ]
                    for row in range(4)
                ]
                transformed = (each for row in _both_ways(_of_patch, square) for each in row)
                for place, values in enumerate(transformed):
                    self._values.store(place * self._value_pitch + patch * depth + channel, values)

    def _multiply(self, block: Block, place: Position) -> None:
        """The matrix product of one place in the patches."""
        b, depth, steps = self._b, self._geometry.depth, self._weights.steps
        zero = b.full(0, np.int32, self._isa.lanes)
        for tile in tiles_of(b, self._patches, self._tiling.pixels[block.vectors]):
            first, size = tile.first, tile.pixels
            starts = [place * self._value_pitch + (first + n) * depth for n in range(size)]
            accs = [[Accumulator(zero) for _ in range(block.vectors)] for _ in range(size)]
            for step in b.loop(steps):
                weights = self._weights.load(block, place * steps + step)
                self._weights.fetch_ahead(block, place * steps, steps, step, tile)
                multiply_step(
                    self._dot, self._values, [x + 2 * step for x in starts], weights, accs
                )
            for patch, own in enumerate(accs):
                for vector, acc in enumerate(own):
                    offset = self._product(block, first + patch, vector, place)
                    self._products.store(offset, acc.value)

    def _finish(
        self, block: Block, patch: Position, image: Position, top: Position, left: Position
    ) -> None:
        def square(vector: int) -> list[list[Vec]]:
            offsets = [self._product(block, patch, vector, place) for place in range(_PLACES)]
            loaded = [self._products.load(each, self._isa.lanes) for each in offsets]
            return [loaded[first : first + 4] for first in range(0, _PLACES, 4)]

        fourfold = [_both_ways(_of_products, square(vector)) for vector in range(block.vectors)]
        height, width = self._outputs
        for row in range(2):
            for _ in self._b.when_nonnegative(height - 1 - row):
                for pixels in self._b.fitting(width, (2, 1)):
                    accs = self._epilogue.start(block, pixels)
                    for column, own in enumerate(accs):
                        for acc, sums in zip(own, fourfold, strict=True):
                            acc.value += sums[row][column] >> 2
                    self._epilogue.finish(accs, block, (image * height + top + row) * width + left)

    def _product(self, block: Block, patch: Position, vector: int, place: Position) -> Position:
        return place * self._product_pitch + (patch * block.vectors + vector) * self._isa.lanes
