"""A convolution of bytes by one of Winograd's schemes, which are exact in whole numbers.

A patch of 6x6 inputs gives 4x4 outputs of a 3x3 filter with 36 products, where the direct way takes
144. The transformed values need 16 bits, so each product may cost more.
"""

import itertools
from dataclasses import replace

import numpy as np

from bittrue.memory import require_room
from bittrue.native.builder import Buffer, Position, least
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Block
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.layers import Layer
from bittrue.native.kernels.products.gemm.loops import multiply_step
from bittrue.native.kernels.products.gemm.pack_input import Geometry, Stager
from bittrue.native.kernels.products.gemm.pack_weights import PackedWeights
from bittrue.native.kernels.products.gemm.tiling import choose_tiling, tiles_of
from bittrue.native.kernels.products.winograd_schemes import Schemes
from bittrue.ops.window import Window
from bittrue.sizes import ceil_div, minimum


class WinogradConvolution:
    """A band is some rows of patches. The last patch of a row or column steps back to fit."""

    def __init__(self, layer: Layer, geometry: Geometry, schemes: Schemes) -> None:
        b, isa, weights, places = layer.b, layer.isa, layer.filters, schemes.places
        self._b, self._lanes, self._dot, self._schemes = b, isa.lanes, isa.pair_dot(), schemes
        window, count = geometry.window, len(weights)
        self._outputs = window.rows.outputs, window.columns.outputs
        # A patch that is larger than the output is computed whole, and a part of it is kept.
        rows, columns = (
            schemes.rows.filled_up(window.rows),
            schemes.columns.filled_up(window.columns),
        )
        self._geometry = replace(geometry, window=Window(rows, columns))
        self._across = ceil_div(columns.outputs, schemes.columns.outputs)
        self._depth = depth = schemes.pieces * geometry.depth
        self._tiling = tiling = choose_tiling(
            isa,
            self._dot,
            (ceil_div(rows.outputs, schemes.rows.outputs), self._across, count),
            bytes_per_row=self._across * depth * places,
            weight_bytes=count * depth * 2 * places,
            evenly_spaced=True,
            is_interleaved=layer.sink.dtype.itemsize == 1,
        )
        self._height = minimum(schemes.rows.outputs * tiling.band_rows, rows.outputs)
        self._patches, channels = tiling.band_rows * self._across, tiling.channels
        self._epilogue = layer.epilogue(weights.reshape(count, -1), self._dot, channels, b.output)
        self._stager = Stager(layer, self._dot, self._geometry, self._height)
        # As 16-bit values, once transformed and once packed.
        require_room(4 * count * depth * places)
        runs = Filters(schemes.of_filters(weights, geometry))
        self._weights = PackedWeights(b, runs, [(0, 0)] * places, 0, self._dot, channels)
        # Both are [place][patch][channel]. A gap keeps the places out of each other's cache sets.
        self._value_pitch = self._patches * depth + 32
        self._values = b.scratch(np.int16, places * self._value_pitch)
        self._product_pitch = self._patches * max(channels.widths) * isa.lanes + 16
        self._products = b.scratch(np.int32, places * self._product_pitch)
        # A patch between the transforms of its two axes, and after them.
        self._half_inputs = b.scratch(np.int16, places * 2 * isa.lanes)
        self._half_sums = b.scratch(np.int32, places * isa.lanes)
        self._sums = b.scratch(np.int32, places * max(channels.widths) * isa.lanes)

    def compute_all(self) -> None:
        b, window = self._b, self._geometry.window
        bands = ceil_div(window.rows.outputs, self._height)
        for part, blocks in self._tiling.channels.parts(b, self._geometry.images * bands):
            image, band = divmod(part, bands)
            top = least(band * self._height, window.rows.outputs - self._height)
            self._transform_patches(self._stager.stage(image, top))
            for block in blocks:
                for place in b.loop(self._schemes.places):
                    self._multiply(block, place)
                for patch in b.loop(self._patches):
                    for vector in b.loop(block.vectors):
                        self._transform_back(block, patch, vector)
                    row, column = self._corner(patch)
                    self._finish(block, image, top + row, column)

    def _corner(self, patch: Position) -> tuple[Position, Position]:
        row, column = divmod(patch, self._across)
        high, wide = self._schemes.rows.outputs, self._schemes.columns.outputs
        width = self._geometry.window.columns.outputs
        return least(high * row, self._height - high), least(wide * column, width - wide)

    def _transform_patches(self, staged: Buffer) -> None:
        b, geometry, schemes = self._b, self._geometry, self._schemes
        rows, columns, depth = geometry.window.rows, geometry.window.columns, geometry.depth
        pieces = list(itertools.product(schemes.rows.starts, schemes.columns.starts))
        for patch in b.loop(self._patches):
            top, left = self._corner(patch)
            for piece, (row, column) in enumerate(pieces):
                first = (top * rows.stride + row) * geometry.pitch
                first += (left * columns.stride + column) * depth
                target = patch * self._depth + piece * depth
                for channel, lanes in b.vectors(depth, 2 * self._lanes):
                    self._transform_patch(staged, first + channel, target + channel, lanes)

    def _transform_patch(
        self, staged: Buffer, first: Position, target: Position, lanes: int
    ) -> None:
        b, geometry, rows, columns = (
            self._b,
            self._geometry,
            self._schemes.rows,
            self._schemes.columns,
        )
        down, right = (
            geometry.window.rows.stride * geometry.pitch,
            geometry.window.columns.stride * geometry.depth,
        )
        for column in range(columns.places):
            inputs = [
                staged.load(first + n * down + column * right, lanes) for n in range(rows.places)
            ]
            for row, values in enumerate(rows.points.of_inputs(inputs)):
                self._half_inputs.store((row * columns.places + column) * lanes, values)
            b.barrier()
        for row in range(rows.places):
            places = range(row * columns.places, (row + 1) * columns.places)
            inputs = [self._half_inputs.load(place * lanes, lanes) for place in places]
            for place, values in zip(places, columns.points.of_inputs(inputs), strict=True):
                self._values.store(place * self._value_pitch + target, values)
            b.barrier()

    def _multiply(self, block: Block, place: Position) -> None:
        """The matrix product of one place in the patches."""
        b, steps = self._b, self._weights.steps
        zero = b.full(0, np.int32, self._lanes)
        for tile in tiles_of(b, self._patches, self._tiling.pixels[block.vectors]):
            first, size = tile.first, tile.pixels
            values = self._values.window(
                place * self._value_pitch + first * self._depth, size * self._depth
            )
            accs = [[Accumulator(zero) for _ in range(block.vectors)] for _ in range(size)]
            for step in b.loop(steps):
                weights = self._weights.load(block, place * steps + step)
                self._weights.fetch_ahead(block, place * steps, steps, step, tile)
                starts = [n * self._depth + 2 * step for n in range(size)]
                multiply_step(self._dot, values, starts, weights, accs)
            for patch, own in enumerate(accs):
                for vector, acc in enumerate(own):
                    offset = self._product(block, first + patch, vector, place)
                    self._products.store(offset, acc.value)

    def _transform_back(self, block: Block, patch: Position, vector: Position) -> None:
        b, lanes, rows, columns = self._b, self._lanes, self._schemes.rows, self._schemes.columns
        for column in range(columns.places):
            places = range(column, self._schemes.places, columns.places)
            products = [
                self._products.load(self._product(block, patch, vector, x), lanes) for x in places
            ]
            for row, sums in enumerate(rows.points.of_products(products, rows.outputs)):
                self._half_sums.store((row * columns.places + column) * lanes, sums)
            b.barrier()
        for row in range(rows.outputs):
            places = range(row * columns.places, (row + 1) * columns.places)
            products = [self._half_sums.load(place * lanes, lanes) for place in places]
            for column, sums in enumerate(columns.points.of_products(products, columns.outputs)):
                self._sums.store(
                    self._sum(block, row, column, vector), self._schemes.undo_gain(sums)
                )
            b.barrier()

    def _finish(self, block: Block, image: Position, top: Position, left: Position) -> None:
        b, (height, width) = self._b, self._outputs
        high, wide = (
            minimum(self._schemes.rows.outputs, height),
            minimum(self._schemes.columns.outputs, width),
        )
        together = 2 if self._schemes.columns.outputs % 2 == 0 else self._schemes.columns.outputs
        for row in b.loop(high):
            for column, pixels in b.covering(wide, sorted({together, 1}, reverse=True)):
                accs = self._epilogue.start(block, pixels)
                for pixel, own in enumerate(accs):
                    for vector, acc in enumerate(own):
                        acc.value += self._sums.load(
                            self._sum(block, row, column + pixel, vector), self._lanes
                        )
                self._epilogue.finish(
                    accs, block, (image * height + top + row) * width + left + column
                )

    def _product(
        self, block: Block, patch: Position, vector: Position, place: Position
    ) -> Position:
        return place * self._product_pitch + (patch * block.vectors + vector) * self._lanes

    def _sum(self, block: Block, row: Position, column: Position, vector: Position) -> Position:
        return (
            (row * self._schemes.columns.outputs + column) * block.vectors + vector
        ) * self._lanes
