"""A copy that reads along one axis and writes along another, a tile of vectors at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.native.builder import Buffer, Builder, Position, Vec, concatenate, least
from bittrue.native.kernels.common.strided import Dimension, advanced, is_one, shared_nest
from bittrue.sizes import ceil_div, estimate, is_fixed, minimum, provably

# The most channels that are woven together or taken apart in one piece.
_FEW = 8
# On every CPU, shuffles are cheapest within this many bytes.
_SHUFFLE_BYTES = 16


@dataclass(frozen=True)
class Transposition:
    """The source is contiguous along `read`, and the target along `written`.

    A tile spans `reads` positions of the one and `writes` of the other.
    """

    others: Sequence[Dimension]
    read: Dimension
    written: Dimension
    reads: int
    writes: int

    @classmethod
    def of(cls, loops: Sequence[Dimension], itemsize: int) -> "Transposition | None":
        *outer, written = loops
        read = next((each for each in outer if is_one(each.strides[0])), None)
        if read is None or estimate(written.strides[0]) <= 1 or not is_one(written.strides[1]):
            return None
        outer = [each for each in outer if each is not read]
        widest = max(_SHUFFLE_BYTES // itemsize, 2)
        reads, writes = (
            min(widest, 1 << (max(estimate(x.size), 1).bit_length() - 1)) for x in (read, written)
        )
        if _is_few(written.size) and provably(read.strides[1] == written.size):
            writes = written.size
        elif _is_few(read.size) and provably(written.strides[0] == read.size):
            reads = read.size
        else:
            reads = writes = min(reads, writes)
        return cls(outer, read, written, reads, writes)

    @property
    def room(self) -> int:
        """Negative where free sizes are too small for a tile."""
        return minimum(self.read.size - self.reads, self.written.size - self.writes)

    def write(
        self, b: Builder, source: Buffer, target: Buffer, origin: Sequence[Position], parts: int
    ) -> None:
        steps = [(each, 1) for each in self.others]
        steps += [(self.read, self.reads), (self.written, self.writes)]
        # The loops count tiles. The last tile of an axis steps back to stay inside.
        axes = np.eye(len(steps), dtype=int).tolist()
        loops = [Dimension(ceil_div(x.size, n), tuple(axes[i])) for i, (x, n) in enumerate(steps)]
        for tiles in shared_nest(b, loops, [0] * len(steps), parts):
            offsets = origin
            for tile, (axis, size) in zip(tiles, steps, strict=True):
                offsets = advanced(offsets, axis, least(tile * size, axis.size - size))
            self._copy_tile(source, target, *offsets)

    def _copy_tile(self, source: Buffer, target: Buffer, here: Position, there: Position) -> None:
        reads, writes = self.reads, self.writes
        read_step, write_step = self.written.strides[0], self.read.strides[1]
        if provably(read_step == reads) and not provably(write_step == writes):
            whole = source.load(here, reads * writes)
            columns: Sequence[Vec] = [
                whole.take(range(n, whole.lanes, reads)) for n in range(reads)
            ]
        else:
            rows = [source.load(here + n * read_step, reads) for n in range(writes)]
            if provably(write_step == writes):
                target.store(there, _woven(rows))
                return
            columns = _transposed(rows)
        for n, column in enumerate(columns):
            target.store(there + n * write_step, column)


def _is_few(size: int) -> bool:
    return is_fixed(size) and size <= _FEW


def _woven(rows: Sequence[Vec]) -> Vec:
    """A lane from each row in turn."""
    count, lanes = len(rows), rows[0].lanes
    joined = concatenate([*rows, *rows][: 1 << (count - 1).bit_length()])
    return joined.take([row * lanes + lane for lane in range(lanes) for row in range(count)])


def _transposed(rows: Sequence[Vec]) -> Sequence[Vec]:
    """A square whose side is a power of two, by weaving its halves once for each bit of that."""
    side, half = len(rows), len(rows) // 2
    low = [lane + row * side for lane in range(half) for row in range(2)]
    for _ in range(side.bit_length() - 1):
        rows = [
            rows[n].take([lane + start for lane in low], rows[n + half])
            for n in range(half)
            for start in (0, half)
        ]
    return rows
