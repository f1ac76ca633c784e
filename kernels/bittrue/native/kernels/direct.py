"""Direct convolution: the loops over bands and tiles, and the inner loop."""

from collections.abc import Iterator

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, least
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.channels import Block
from bittrue.native.kernels.epilogue import Epilogue
from bittrue.native.kernels.packing import PackedWeights, Weights
from bittrue.native.kernels.staging import Geometry, Stager
from bittrue.native.kernels.tiling import choose_tiling
from bittrue.native.kernels.total import Stretches, Total, may_overflow
from bittrue.ops.weighted_sum import WeightedSum
from bittrue.tensor import Array


class Bands:
    """Cuts the output into bands of rows, and those into tiles whose sums stay in registers."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        dot: Dot,
        geometry: Geometry,
        channel_count: int,
        stretches: Stretches | None,
    ) -> None:
        self._b, self._dot, self._geometry, self._stretches = b, dot, geometry, stretches
        rows, columns = geometry.window.rows, geometry.window.columns
        value_bytes = dot.value_type.itemsize
        filter_size = rows.taps * columns.taps * geometry.depth // geometry.groups
        self.tiling = choose_tiling(
            isa,
            dot,
            (rows.outputs, columns.outputs, channel_count // geometry.groups),
            bytes_per_row=rows.stride * geometry.pitch * value_bytes
            + columns.outputs * channel_count * b.output.dtype.itemsize,
            weight_bytes=channel_count * filter_size * value_bytes,
            evenly_spaced=columns.outputs == 1,
            groups=geometry.groups,
        )
        self.height, self.channels = self.tiling.band_rows, self.tiling.channels
        self.pixels = self.height * columns.outputs

    def __iter__(self) -> Iterator[tuple[Position, Position]]:
        """The kernel's parts, as an image and the band's first row in it."""
        rows = self._geometry.window.rows.outputs
        count = -(-rows // self.height)
        for part in self._b.parts(self._geometry.images * count):
            image, band = divmod(part, count)
            yield image, least(band * self.height, rows - self.height)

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
        geometry, pixels = self._geometry, self.tiling.pixels[block.vectors]
        first_channel = block.group * (geometry.depth // geometry.groups)
        for first in self._b.tiles(self.pixels, pixels):
            totals = epilogue.start(block, pixels)
            starts = [geometry.window_start(first + n) + first_channel for n in range(pixels)]
            for shift in self._stretches.shifts if self._stretches else (0,):
                self._multiply(staged, starts, weights, block, totals, shift)
            epilogue.finish(totals, block, first_pixel + first)

    def _multiply(
        self,
        staged: Buffer,
        starts: list[Position],
        weights: Weights,
        block: Block,
        totals: list[list[Total]],
        shift: int,
    ) -> None:
        """The inner loop: each step repeats a few values of a pixel against vectors of weights."""
        b, dot, geometry = self._b, self._dot, self._geometry
        rows, columns = geometry.window.rows, geometry.window.columns
        for row in b.loop(rows.taps):
            for run in b.loop(geometry.runs_per_row):
                run_start = row * (rows.dilation * geometry.pitch)
                run_start += run * (columns.dilation * geometry.depth)
                for step in self._steps(weights.steps, totals, shift):
                    vectors = weights.load(block, row * geometry.runs_per_row + run, step)
                    if self._stretches:
                        vectors = [self._stretches.share(each, shift) for each in vectors]
                    for start, pixel_totals in zip(starts, totals, strict=True):
                        values = staged.load(start + run_start + step * dot.depth, dot.depth)
                        repeated = values.view(np.int32).repeated(vectors[0].lanes)
                        for total, vector in zip(pixel_totals, vectors, strict=True):
                            total.value = dot.accumulate(total.value, repeated, vector)

    def _steps(self, count: int, totals: list[list[Total]], shift: int) -> Iterator[Position]:
        """The steps of a run. The totals are carried after each stretch of them."""
        b = self._b
        if self._stretches is None:
            yield from b.unrolled(count, 2)
            return
        whole, rest = divmod(count, self._stretches.steps)
        for first, length, repeats in ((0, self._stretches.steps, whole), (count - rest, rest, 1)):
            for stretch in b.loop(repeats if length else 0):
                yield from (first + stretch * length + step for step in b.unrolled(length, 2))
                for pixel_totals in totals:
                    for total in pixel_totals:
                        total.carry(shift)


class DirectConvolution:
    """With constant weights, as [channel][row][column][depth] and less their zero point.

    With `buffered`, each band goes to the scratch memory `band`, not to the operator's output.
    """

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        kernel: WeightedSum,
        call: Call,
        geometry: Geometry,
        weights: Array,
        buffered: bool = False,
    ) -> None:
        self._b, count = b, len(weights)
        rows, columns = geometry.window.rows, geometry.window.columns
        dot, stretches = isa.dot_for(call.input.dtype, weights), None
        if may_overflow(kernel, weights.reshape(count, -1)):
            stretches = Stretches.for_weights_up_to(max(-int(weights.min()), int(weights.max())))
        self.bands = bands = Bands(b, isa, dot, geometry, count, stretches)
        # Weights that are read only once are limited by memory, so they stay bytes until loaded.
        pixels = geometry.images * rows.outputs * columns.outputs
        read_once = pixels <= bands.tiling.pixels[bands.channels.vectors]
        runs = weights.reshape(count, rows.taps * geometry.runs_per_row, -1)
        self._packed = PackedWeights(b, runs, dot, bands.channels, compact=read_once)
        self.band = b.scratch(b.output.dtype, bands.pixels * count) if buffered else None
        sums = runs.sum((1, 2), np.int64)
        self._epilogue = Epilogue(b, isa, kernel, call, bands.channels, dot, sums, self.band)
        self._stager = Stager(b, isa, dot, kernel, geometry, bands.height)

    def compute(self, image: Position, top: Position) -> None:
        self._stager.stage(image, top)
        first = 0 if self.band else self.bands.first_pixel(image, top)
        for block in self.bands.channels.blocks(self._b):
            self.bands.compute(self._stager.staged, self._packed, self._epilogue, block, first)

    def compute_all(self) -> None:
        for image, top in self.bands:
            self.compute(image, top)
