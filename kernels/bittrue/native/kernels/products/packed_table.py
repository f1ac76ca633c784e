"""The constants of a PackedMatMul, laid out for vectors of columns."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bittrue.arithmetic.products import packed
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Vec, concatenate
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.spill import release
from bittrue.tensor import Array

# A lane takes eight products in a step, as two runs of four.
RUNS, RUN = 2, 4


class ByColumn:
    """From [column][entry] to [block][entry][vector][lane]. An axis of length 1 repeats.

    `convert` makes the entries of some columns from their values.
    """

    def __init__(
        self,
        b: Builder,
        channels: Channels,
        values: Array,
        convert: Callable[[Array], Array] = lambda columns: columns,
    ) -> None:
        first = convert(values[:1])
        self._channels, self._entries = channels, first.shape[1]
        self._is_one = len(values) == self._entries == 1

        def pieces() -> Iterator[Array]:
            for numbers, width in channels.in_slices(values.shape[1]):
                entries = convert(values[numbers % len(values)])
                release(values)
                yield entries.reshape(-1, width * channels.lanes, self._entries).swapaxes(1, 2)

        self._buffer = b.joined_constant(first.dtype, [first] if self._is_one else pieces())

    def load(self, block: Block, entry: Position, vector: int = 0) -> Vec:
        lanes = self._channels.lanes
        if self._is_one:
            return self._buffer.load(0).repeated(lanes)
        place = entry * block.vectors if self._entries > 1 else 0
        return self._buffer.load(block.start * self._entries + (place + vector) * lanes, lanes)


def in_words(bits: int, positions: Array, counts: Array | bool, rows: Array) -> Array:
    """Each column's weights in the order of their use. Two runs of 4 bits share their bytes."""
    codes = np.take(packed.unpack(rows, bits), positions, 1, mode="clip") * counts
    codes = codes if bits == 8 else codes[..., :RUN] | codes[..., RUN:] << 4
    return np.ascontiguousarray(codes).reshape(len(rows), -1).view("<u4")


class RunDot:
    """The unsigned weights stand where other layers have their values, and the rows are signed."""

    def __init__(self, isa: Isa, bits: int) -> None:
        extremes = np.full(4, 127, np.int16)

        def fits(dot: Dot) -> bool:
            never_saturates = dot.words == 1 and (dot.share(extremes) == extremes).all()
            return bits < 8 or (dot.value_type == np.uint8 and bool(never_saturates))

        able, self._bits = filter(fits, isa.byte_dots()), bits
        self.dot = max(able, key=lambda dot: dot.depth, default=isa.pair_dot())

    def weights(self, words: ByColumn, block: Block, entry: Position) -> list[Vec]:
        """A step's share of `in_words`, as words of the dot product."""
        if self._bits == 8:
            runs = [words.load(block, RUNS * entry + run) for run in range(RUNS)]
        else:
            both = words.load(block, entry)
            runs = [both & 0x0F0F0F0F, both >> 4 & 0x0F0F0F0F]
        if self.dot.value_type.itemsize == 2:
            runs = [x & 0xFF | x << 8 & 0xFF0000 for run in runs for x in (run, run >> 16)]
        return [each.view(np.int32) for each in runs]

    def add(self, acc: Vec, weights: list[Vec], values: Buffer, runs: Sequence[Position]) -> Vec:
        """`runs` are where they start among the values."""
        dot, per_word = self.dot, self.dot.depth // self.dot.words
        starts = [run + n for run in runs for n in range(0, RUN, per_word)]
        words = [values.load(at, per_word).view(np.int32).repeated(acc.lanes) for at in starts]
        for first in range(0, len(words), dot.words):
            factors = (concatenate(each[first : first + dot.words]) for each in (weights, words))
            acc = dot.accumulate(acc, *factors)
        return acc


def zero_points_of(call: Call) -> Array:
    given = call.find("zero_points")
    return given.constant if given else np.full((1, 1), 2 ** (call.attributes.bits - 1), np.uint8)


def bias_of(call: Call) -> Array:
    """Adding -0 changes nothing."""
    given = call.find("bias")
    return given.constant.reshape(-1) if given else np.full(1, -0.0, np.float32)
