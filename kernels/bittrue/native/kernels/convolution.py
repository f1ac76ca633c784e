"""Conv2D and FullyConnected, as direct convolution.

The input rows that a band of output rows reads are first staged: copied to scratch memory in the
form that the dot product takes, with the padding in place. So tensors stay plain NHWC, and the
inner loop has no edge cases.
"""

from dataclasses import dataclass

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, least
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.channels import Block, Channels
from bittrue.native.kernels.epilogue import Epilogue, centered_weights
from bittrue.native.kernels.rows import Row, Rows
from bittrue.native.kernels.tiling import choose_tiling
from bittrue.ops.convolution import Convolution, FullyConnected, WeightedSum, convolution_window
from bittrue.ops.window import Axis, Window
from bittrue.tensor import Array, DType


@dataclass(frozen=True)
class _Geometry:
    images: int
    window: Window
    depth: int

    @classmethod
    def of(cls, call: Call) -> "_Geometry":
        depth = call.inputs[1].shape[-1]
        if call.op == "Conv2D":
            window = convolution_window(call)
            axes = window.rows, window.columns
            if any((a.taps, a.stride, a.outputs) != (1, 1, a.size) for a in axes):
                return cls(call.input.shape[0], window, depth)
        # Pixels that do not meet are one long column, which bands may cut anywhere.
        pixels = call.input.size // depth
        return cls(1, Window(Axis(pixels, 1, 1, 1, 0, pixels), Axis(1, 1, 1, 1, 0, 1)), depth)

    @property
    def pitch(self) -> int:
        """Values in a staged row."""
        return self.window.columns.span(self.window.columns.outputs) * self.depth

    @property
    def runs_per_row(self) -> int:
        """A run is a stretch of the window that is contiguous in memory."""
        columns = self.window.columns
        return 1 if columns.dilation == 1 else columns.taps

    def window_start(self, pixel: Position) -> Position:
        """Where the window of a band's pixel begins among the staged values."""
        rows, columns = self.window.rows, self.window.columns
        row, column = (pixel, 0) if columns.outputs == 1 else divmod(pixel, columns.outputs)
        return row * (rows.stride * self.pitch) + column * (columns.stride * self.depth)


def write_convolution(b: Builder, isa: Isa, kernel: WeightedSum, call: Call) -> None:
    geometry, weights = _Geometry.of(call), centered_weights(kernel, call)
    rows, columns = geometry.window.rows, geometry.window.columns
    dot = isa.dot(weights)
    value_bytes = dot.value_type.itemsize
    tiling = choose_tiling(
        isa,
        dot,
        (rows.outputs, columns.outputs, len(weights)),
        bytes_per_row=rows.stride * geometry.pitch * value_bytes + columns.outputs * len(weights),
        weight_bytes=weights.size * value_bytes,
        evenly_spaced=columns.outputs == 1,
    )
    channels, band_rows = tiling.channels, tiling.band_rows
    band_pixels, bands = band_rows * columns.outputs, -(-rows.outputs // band_rows)
    # Weights that are read only once are limited by memory, so they stay bytes until loaded.
    read_once = call.output.size // len(weights) <= tiling.pixels[channels.vectors]
    runs = weights.reshape(len(weights), rows.taps * geometry.runs_per_row, -1)
    packed = _PackedWeights(b, runs, dot, channels, compact=read_once)
    epilogue = Epilogue(b, isa, kernel, call, channels, dot, runs.sum((1, 2), np.int64))
    stager = _Stager(b, isa, dot, kernel, geometry, band_rows)

    for part in b.parts(geometry.images * bands):
        image, band = divmod(part, bands)
        top = least(band * band_rows, rows.outputs - band_rows)
        stager.stage(image, top)
        for block in channels.blocks(b):
            pixels = tiling.pixels[block.vectors]
            for first in b.tiles(band_pixels, pixels):
                totals = epilogue.start(block, pixels)
                starts = [geometry.window_start(first + pixel) for pixel in range(pixels)]
                _multiply(b, dot, geometry, stager.staged, starts, packed, block, totals)
                epilogue.finish(
                    totals, block, (image * rows.outputs + top) * columns.outputs + first
                )


def _multiply(
    b: Builder,
    dot: Dot,
    geometry: _Geometry,
    staged: Buffer,
    starts: list[Position],
    packed: "_PackedWeights",
    block: Block,
    totals: list[list[Variable]],
) -> None:
    """The inner loop: each step repeats a few values of a pixel against vectors of weights."""
    rows, columns = geometry.window.rows, geometry.window.columns
    for row in b.loop(rows.taps):
        for run in b.loop(geometry.runs_per_row):
            run_start = row * (rows.dilation * geometry.pitch)
            run_start += run * (columns.dilation * geometry.depth)
            for step in b.unrolled(packed.steps, 2):
                weights = packed.load(block, row * geometry.runs_per_row + run, step)
                for start, pixel_totals in zip(starts, totals, strict=True):
                    values = staged.load(start + run_start + step * dot.depth, dot.depth)
                    repeated = values.view(np.int32).repeated(weights[0].lanes)
                    for total, vector in zip(pixel_totals, weights, strict=True):
                        total.value = dot.accumulate(total.value, repeated, vector)


class _PackedWeights:
    """Weights as [block][run][step][lane][depth], in the order in which they are read.

    A run is filled up to whole steps with zeros, which cancel the values read beyond its end.
    """

    def __init__(
        self, b: Builder, runs: Array, dot: Dot, channels: Channels, compact: bool
    ) -> None:
        self._dot, self._lanes = dot, channels.lanes
        self.steps = -(-runs.shape[2] // dot.depth)
        self._per_channel = runs.shape[1] * self.steps * dot.depth
        fits_bytes = compact and runs.min() >= -128 and runs.max() <= 127
        dtype: DType = np.dtype(np.int8) if fits_bytes else dot.weight_type
        filled = np.zeros((*runs.shape[:2], self.steps * dot.depth), dtype)
        filled[..., : runs.shape[2]] = runs
        by_lane = channels.arrange(filled.reshape(len(runs), -1, dot.depth))
        blocks = np.split(by_lane, np.cumsum(channels.widths[:-1], dtype=int) * channels.lanes)
        self._buffer = b.constant(np.concatenate([x.transpose(1, 0, 2).ravel() for x in blocks]))

    def load(self, block: Block, run: Position, step: Position) -> list[Vec]:
        width = self._lanes * self._dot.depth
        start = block.start * self._per_channel + (run * self.steps + step) * (
            block.vectors * width
        )
        vectors = [self._buffer.load(start + n * width, width) for n in range(block.vectors)]
        return [each.astype(self._dot.weight_type).view(np.int32) for each in vectors]


class _Stager:
    def __init__(
        self, b: Builder, isa: Isa, dot: Dot, kernel: WeightedSum, geometry: _Geometry, height: int
    ) -> None:
        self._b, self._dot, self._geometry = b, dot, geometry
        self._lanes = isa.lanes * dot.depth
        rows, columns = geometry.window.rows, geometry.window.columns
        self._count = rows.span(height)
        self._rows = Rows(b, kernel, rows, columns.size * geometry.depth)
        self.staged = b.scratch(dot.value_type, self._count * geometry.pitch + dot.depth - 1)
        if columns.is_padded:
            b.fill(self.staged, kernel.input_zero_point + dot.offset(b.input().dtype))

    def stage(self, image: Position, top: Position) -> None:
        geometry = self._geometry
        rows, columns = geometry.window.rows, geometry.window.columns
        first, row_size = top * rows.stride - rows.before, columns.size * geometry.depth
        if not rows.is_padded and not columns.is_padded and geometry.pitch == row_size:
            self._copy(self._rows.at(image, first, self._count), self._count * row_size, 0)
            return
        margin = columns.before * geometry.depth
        used = max(min(row_size, geometry.pitch - margin), 0)
        for row in self._b.loop(self._count):
            self._copy(self._rows.at(image, first + row), used, row * geometry.pitch + margin)

    def _copy(self, row: Row, count: int, start: Position) -> None:
        for offset, lanes in self._b.vectors(count, self._lanes, unroll=4):
            self.staged.store(start + offset, self._dot.encode(row.load(offset, lanes)))


LOWERINGS = (Lowering(Convolution, write_convolution), Lowering(FullyConnected, write_convolution))
