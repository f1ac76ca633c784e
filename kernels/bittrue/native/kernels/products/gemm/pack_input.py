"""The input of a direct convolution.

The input rows that a band of output rows reads are first staged: copied to scratch memory in the
form that the dot product takes, with the padding in place. So tensors stay plain NHWC, and the
inner loop has no edge cases.
"""

from dataclasses import dataclass, replace

import numpy as np

from bittrue.native.builder import Buffer, Position
from bittrue.native.isa import Dot
from bittrue.native.kernels.products.gemm.input_rows import Rows
from bittrue.native.kernels.products.gemm.layers import Layer, Row
from bittrue.ops.window import Axis, Window
from bittrue.sizes import maximum, minimum, provably

# With fewer channels, a step of the dot product had better go on into the next pixel.
_SHORTEST_RUN = 16


@dataclass(frozen=True)
class Geometry:
    images: int
    window: Window
    depth: int
    groups: int = 1
    # Unused values after each staged pixel.
    gap: int = 0
    # The input's own window, if this one lies over only those pixels that it reads.
    thinned_from: Window | None = None

    @classmethod
    def column(cls, images: int, pixels: int, depth: int, groups: int = 1) -> "Geometry":
        """Pixels that do not meet are one long column, which bands may cut anywhere."""
        window = Window(Axis(pixels, 1, 1, 1, 0, pixels), Axis(1, 1, 1, 1, 0, 1))
        return cls(images, window, depth, groups)

    def upright(self) -> "Geometry":
        """A signal is an image of one row. As one column, it can be cut into bands."""
        rows, columns = self.window.rows, self.window.columns
        is_signal = rows.taps == 1 and provably(rows.size == 1) and not rows.is_padded
        if not is_signal or self.depth // self.groups < _SHORTEST_RUN:
            return self
        return replace(self, window=Window(columns, Axis(1, 1, 1, 1, 0, 1)))

    def thinned(self) -> "Geometry":
        """Under a filter of one tap, the pixels between the strides need not be staged."""
        axes = self.window.rows, self.window.columns
        if any(x.taps > 1 or x.is_padded for x in axes) or all(x.stride == 1 for x in axes):
            return self
        window = Window(*(Axis(x.outputs, 1, 1, 1, 0, x.outputs) for x in axes))
        return replace(self, window=window, thinned_from=self.window)

    @property
    def pixel_pitch(self) -> int:
        return self.depth + self.gap

    @property
    def pitch(self) -> int:
        """Values in a staged row."""
        return self.window.columns.span(self.window.columns.outputs) * self.pixel_pitch

    @property
    def runs_per_row(self) -> int:
        """A run is a part of the window that is contiguous in memory."""
        columns = self.window.columns
        return 1 if columns.dilation == 1 and self.groups == 1 else columns.taps

    @property
    def runs(self) -> int:
        return self.window.rows.taps * self.runs_per_row

    @property
    def pixels(self) -> int:
        return self.images * self.window.rows.outputs * self.window.columns.outputs

    def run_start(self, row: Position, run: Position) -> Position:
        """Where a run begins in a window."""
        rows, columns = self.window.rows, self.window.columns
        return row * (rows.dilation * self.pitch) + run * (columns.dilation * self.pixel_pitch)

    def window_start(self, pixel: Position) -> Position:
        """Where the window of a band's pixel begins among the staged values."""
        rows, columns = self.window.rows, self.window.columns
        row, column = (
            (pixel, 0) if provably(columns.outputs == 1) else divmod(pixel, columns.outputs)
        )
        return row * (rows.stride * self.pitch) + column * (columns.stride * self.pixel_pitch)


class Stager:
    def __init__(self, layer: Layer, dot: Dot, geometry: Geometry, height: int) -> None:
        self._b, self._layer, self._dot, self._geometry = layer.b, layer, dot, geometry
        # Floats are quantized or copied four vectors at a time.
        self._is_floats = layer.call.input.dtype == np.float32
        self._lanes = layer.isa.lanes * (4 if self._is_floats else dot.depth // dot.words)
        rows, columns = geometry.window.rows, geometry.window.columns
        source = geometry.thinned_from or geometry.window
        self._count, self._row_size = rows.span(height), source.columns.size * geometry.depth
        self._rows, self._skips = Rows(layer, source.rows, self._row_size), (1, 1)
        if geometry.thinned_from:
            self._skips = source.rows.stride, source.columns.stride
        self._by_pixel = bool(geometry.gap or geometry.thinned_from)
        self._is_one_piece = (
            not (rows.is_padded or columns.is_padded or layer.is_by_row or self._by_pixel)
        ) and provably(geometry.pitch == self._row_size)
        self._is_in_place = self._is_one_piece and layer.order is not None
        size = 0 if self._is_in_place else self._count * geometry.pitch + dot.depth - 1
        self._staged = self._b.scratch(dot.value_type, size)
        self._fill_padding()

    def stage(self, image: Position, top: Position) -> Buffer:
        b, geometry, depth = self._b, self._geometry, self._geometry.depth
        rows, columns = geometry.window.rows, geometry.window.columns
        first = top * rows.stride - rows.before
        for _ in self._layer.begin(image):
            self._fill_padding()
        if self._is_in_place:
            return self._rows.at(image, first, self._count).stored
        if self._is_one_piece:
            self._copy(self._rows.at(image, first, self._count), 0, self._count * self._row_size, 0)
            return self._staged
        used = maximum(minimum(columns.size, columns.span(columns.outputs) - columns.before), 0)
        for number in b.loop(self._count):
            row = self._rows.at(image, (first + number) * self._skips[0])
            start = number * geometry.pitch + columns.before * geometry.pixel_pitch
            if self._by_pixel:
                for pixel in b.loop(used):
                    self._copy(
                        row,
                        pixel * (self._skips[1] * depth),
                        depth,
                        start + pixel * geometry.pixel_pitch,
                    )
            else:
                self._copy(row, 0, used * depth, start)
        return self._staged

    def _fill_padding(self) -> None:
        if self._geometry.window.columns.is_padded:
            self._b.fill(self._staged, self._layer.zero + self._dot.offset(self._layer.value_type))

    def _copy(self, row: Row, first: Position, count: int, start: Position) -> None:
        for offset, lanes in self._b.vectors(count, self._lanes, 1 if self._is_floats else 4):
            self._staged.store(start + offset, self._dot.encode(row.load(first + offset, lanes)))
