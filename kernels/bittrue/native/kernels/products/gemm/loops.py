"""Direct convolution: the loops over bands and tiles, and the inner loop."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bittrue.native.builder import Buffer, Builder, Position, Vec, concatenate, least
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.common.strided import is_one
from bittrue.native.kernels.products.gemm.accumulator import Accumulator, Chunks
from bittrue.native.kernels.products.gemm.channels import Block
from bittrue.native.kernels.products.gemm.epilogue import Epilogue
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.layers import FloatLayer, Layer
from bittrue.native.kernels.products.gemm.pack_input import Geometry, Stager
from bittrue.native.kernels.products.gemm.pack_weights import PackedWeights, Weights, cheapest_dot
from bittrue.native.kernels.products.gemm.tiling import Tile, choose_tiling, tiles_of
from bittrue.native.kernels.products.gemm.walks import InOrder, RunByRun, Walk
from bittrue.sizes import ceil_div, estimate, is_fixed, provably
from bittrue.tensor import DType

_UNCACHED_BYTES = 2**19
_TINY_PRODUCTS = 2**13
_LARGE_MATRIX = 2**20


def is_tiny(geometry: Geometry, channels: int) -> bool:
    """Such a layer takes under a microsecond in any form, so it gets the shortest code."""
    taps = geometry.window.rows.taps * geometry.window.columns.taps
    return provably(geometry.pixels * taps * geometry.depth * channels < _TINY_PRODUCTS)


def multiply_step(
    dot: Dot,
    staged: Buffer,
    starts: Sequence[Position],
    weights: Sequence[Vec],
    accs: Sequence[Sequence[Accumulator]],
) -> None:
    """Repeats a few values of each pixel against vectors of weights."""
    per_word, lanes = dot.depth // dot.words, weights[0].lanes // dot.words
    for start, pixel_accs in zip(starts, accs, strict=True):
        words = [staged.load(start + word * per_word, per_word) for word in range(dot.words)]
        values = concatenate([word.view(np.int32).repeated(lanes) for word in words])
        for acc, vector in zip(pixel_accs, weights, strict=True):
            acc.value = dot.accumulate(acc.value, values, vector)


class Bands:
    """Cuts the output into bands of rows, and those into tiles whose sums stay in registers."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        dot: Dot,
        geometry: Geometry,
        channel_count: int,
        walk: Walk,
        chunks: Chunks | None,
        result_type: DType,
        band_rows: int | None = None,
    ) -> None:
        self._b, self._dot, self._geometry, self._chunks = b, dot, geometry, chunks
        self._walk = walk
        rows, columns = geometry.window.rows, geometry.window.columns
        value_bytes, output_bytes = dot.value_type.itemsize, result_type.itemsize
        filter_size = rows.taps * columns.taps * geometry.depth // geometry.groups
        staged_bytes = rows.stride * geometry.pitch * value_bytes
        weight_bytes = channel_count * filter_size * value_bytes
        # Beside weights that no cache holds, it matters little what a band's results push out.
        output_row = columns.outputs * channel_count * output_bytes
        output_row *= estimate(weight_bytes) < _UNCACHED_BYTES
        self.tiling = choose_tiling(
            isa,
            dot,
            (rows.outputs, columns.outputs, channel_count // geometry.groups),
            bytes_per_row=staged_bytes + output_row,
            weight_bytes=weight_bytes,
            evenly_spaced=is_one(columns.outputs),
            groups=geometry.groups,
            band_rows=band_rows,
            is_interleaved=output_bytes == 1,
            is_tiny=is_tiny(geometry, channel_count),
        )
        self.height, self.channels = self.tiling.band_rows, self.tiling.channels
        self.pixels = self.height * columns.outputs

    def of_one_pixel(self, walk: Walk) -> "Bands":
        """With the same blocks of channels."""
        lone = copy.copy(self)
        lone.tiling = replace(self.tiling, pixels=dict.fromkeys(self.tiling.pixels, 1))
        lone.pixels, lone._walk = 1, walk
        return lone

    def parts(self, by_block: bool) -> Iterator[tuple[Position, Position, Iterator[Block]]]:
        """An image, the band's first row in it, and a loop over the thread's blocks."""
        rows = self._geometry.window.rows.outputs
        count = ceil_div(rows, self.height)
        for part, blocks in self.channels.parts(self._b, self._geometry.images * count, by_block):
            image, band = divmod(part, count)
            yield image, least(band * self.height, rows - self.height), blocks

    def first_pixel(self, image: Position, top: Position) -> Position:
        window = self._geometry.window
        return (image * window.rows.outputs + top) * window.columns.outputs

    def compute(
        self,
        staged: Buffer,
        weights: Weights,
        epilogue: Epilogue,
        block: Block,
        first_pixel: Position,
    ) -> None:
        """One block of channels for a whole band."""
        geometry = self._geometry
        first_channel = block.group * (geometry.depth // geometry.groups)
        for tile in tiles_of(self._b, self.pixels, self.tiling.pixels[block.vectors]):
            first, pixels = tile.first, tile.pixels
            accs = epilogue.start(block, pixels)
            starts = [geometry.window_start(first + n) + first_channel for n in range(pixels)]
            for shift in self._chunks.shifts if self._chunks else (0,):
                self._multiply(staged, starts, weights, block, accs, shift, tile)
            for vector in range(block.vectors):
                for offset, extra in weights.extra_steps(block, vector):
                    own = [[pixel[vector]] for pixel in accs]
                    multiply_step(self._dot, staged, [x + offset for x in starts], [extra], own)
            epilogue.finish(accs, block, first_pixel + first)

    def _multiply(
        self,
        staged: Buffer,
        starts: list[Position],
        weights: Weights,
        block: Block,
        accs: list[list[Accumulator]],
        shift: int,
        tile: Tile,
    ) -> None:
        def carry() -> None:
            for acc in itertools.chain(*accs):
                acc.carry(shift)

        walk = self._walk
        windows = [staged.window(start, walk.extent) for start in starts]
        for term, (number, offset) in enumerate(walk.steps(carry)):
            vectors = weights.load(block, number)
            if term % walk.unit == 0:
                weights.fetch_ahead(block, 0, walk.count, number, tile, walk.unit)
            if self._chunks:
                vectors = [self._chunks.share(each, shift) for each in vectors]
            for window, own in zip(windows, accs, strict=True):
                multiply_step(self._dot, window, [offset], vectors, [own])


def choose_dot(layer: Layer, geometry: Geometry, weights: Filters) -> tuple[float, Dot]:
    """For integers. Also gives the instructions that one vector of sums takes."""
    if is_tiny(geometry, len(weights)):
        return 0, layer.isa.pair_dot()
    runs = weights.reshape(len(weights), geometry.runs, -1)
    return cheapest_dot(layer.isa, layer.value_type, runs, max(estimate(geometry.pixels), 1))


class DirectConvolution:
    """With the layer's constant weights as [channel][row][column][depth].

    With no `output`, each band goes to the scratch memory `band`.
    """

    def __init__(
        self,
        layer: Layer,
        geometry: Geometry,
        weights: Filters,
        output: Buffer | None,
        band_rows: int | None = None,
    ) -> None:
        b, isa, count = layer.b, layer.isa, len(weights)
        filters = weights.reshape(count, -1)
        chunks = layer.chunks(filters)
        walk: Walk
        if isinstance(layer, FloatLayer):
            walk = in_order = InOrder(b, layer.order, geometry)
            dot, geometry = isa.float_dot(layer.order.is_fused), in_order.geometry
            runs, sequence = filters.reshape(count, 1, -1), in_order.sequence
        else:
            _, dot = choose_dot(layer, geometry, weights)
            walk = RunByRun(b, geometry, dot, chunks)
            runs, sequence = weights.reshape(count, geometry.runs, -1), None
        sink = layer.sink
        self.bands = bands = Bands(
            b, isa, dot, geometry, count, walk, chunks, sink.dtype, band_rows
        )
        self.band = b.scratch(sink.stored_type, 0 if output else bands.pixels * count)
        self._epilogue = layer.epilogue(filters, dot, bands.channels, output or self.band)
        self._stager = Stager(layer, dot, geometry, bands.height)
        # Weights that are read only once are limited by memory, so they stay bytes until loaded.
        compact = provably(geometry.pixels <= bands.tiling.pixels[bands.channels.vectors])
        # So may those of a matrix product with any number of rows, as in a decoder's step.
        # And those of a large one, which would otherwise take twice the memory of their file.
        is_large = count * filters.shape[1] >= _LARGE_MATRIX
        compact |= (is_large or not is_fixed(geometry.pixels)) and layer.call.op != "Conv2D"
        rows, columns = geometry.window.rows, geometry.window.columns
        starts = [
            (row, run * columns.dilation * geometry.depth)
            for row in range(rows.taps)
            for run in range(geometry.runs_per_row)
        ]
        pitch = rows.dilation * geometry.pitch
        self._packed = PackedWeights(b, runs, starts, pitch, dot, bands.channels, compact, sequence)

    def compute(
        self, image: Position, top: Position, blocks: Iterator[Block], first: Position
    ) -> None:
        """One band, whose first pixel goes to the output's pixel `first`."""
        staged = self._stager.stage(image, top)
        for block in blocks:
            self.bands.compute(staged, self._packed, self._epilogue, block, first)

    def compute_all(self) -> None:
        for image, top, blocks in self.bands.parts(by_block=True):
            self.compute(image, top, blocks, self.bands.first_pixel(image, top))
