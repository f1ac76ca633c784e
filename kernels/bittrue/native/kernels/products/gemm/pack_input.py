"""The input of a direct convolution.

The input rows that a band of output rows reads are first staged: copied to scratch memory in the
form that the dot product takes, with the padding in place. So tensors stay plain NHWC, and the
inner loop has no edge cases.
"""

from dataclasses import dataclass

from bittrue.native.builder import Builder, Position
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.products.gemm.input_rows import Row, Rows
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.ops.window import Axis, Window
from bittrue.sizes import maximum, minimum, provably


@dataclass(frozen=True)
class Geometry:
    images: int
    window: Window
    depth: int
    groups: int = 1

    @classmethod
    def column(cls, images: int, pixels: int, depth: int, groups: int = 1) -> "Geometry":
        """Pixels that do not meet are one long column, which bands may cut anywhere."""
        window = Window(Axis(pixels, 1, 1, 1, 0, pixels), Axis(1, 1, 1, 1, 0, 1))
        return cls(images, window, depth, groups)

    @property
    def pitch(self) -> int:
        """Values in a staged row."""
        return self.window.columns.span(self.window.columns.outputs) * self.depth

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
        return row * (rows.dilation * self.pitch) + run * (columns.dilation * self.depth)

    def window_start(self, pixel: Position) -> Position:
        """Where the window of a band's pixel begins among the staged values."""
        rows, columns = self.window.rows, self.window.columns
        row, column = (
            (pixel, 0) if provably(columns.outputs == 1) else divmod(pixel, columns.outputs)
        )
        return row * (rows.stride * self.pitch) + column * (columns.stride * self.depth)


class Stager:
    def __init__(
        self, b: Builder, isa: Isa, dot: Dot, kernel: WeightedSum, geometry: Geometry, height: int
    ) -> None:
        self._b, self._dot, self._geometry = b, dot, geometry
        self._lanes = isa.lanes * dot.depth // dot.words
        rows, columns = geometry.window.rows, geometry.window.columns
        self._count = rows.span(height)
        self._rows = Rows(b, kernel, rows, columns.size * geometry.depth)
        self.staged = b.scratch(dot.value_type, self._count * geometry.pitch + dot.depth - 1)
        if columns.is_padded:
            b.fill(
                self.staged,
                kernel.input_zero_point + dot.offset(b.input(kernel.input_position).dtype),
            )

    def stage(self, image: Position, top: Position) -> None:
        geometry = self._geometry
        rows, columns = geometry.window.rows, geometry.window.columns
        first, row_size = top * rows.stride - rows.before, columns.size * geometry.depth
        if not rows.is_padded and not columns.is_padded and provably(geometry.pitch == row_size):
            self._copy(self._rows.at(image, first, self._count), self._count * row_size, 0)
            return
        margin = columns.before * geometry.depth
        used = maximum(minimum(row_size, geometry.pitch - margin), 0)
        for row in self._b.loop(self._count):
            self._copy(self._rows.at(image, first + row), used, row * geometry.pitch + margin)

    def _copy(self, row: Row, count: int, start: Position) -> None:
        for offset, lanes in self._b.vectors(count, self._lanes, unroll=4):
            self.staged.store(start + offset, self._dot.encode(row.load(offset, lanes)))
