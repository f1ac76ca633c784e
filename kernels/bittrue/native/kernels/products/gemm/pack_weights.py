"""The weights of a direct convolution, laid out for its inner loop.

The fastest dot products do not take every weight. What a step cannot take is left to extra steps,
which are listed for each vector of channels. With trained weights they are few.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from bittrue.native.builder import Builder, Position, Vec
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.tiling import Tile
from bittrue.sizes import is_fixed
from bittrue.tensor import Array, DType

# The cost model, in instructions for each vector of sums. An extra step shares no loaded values.
_EXTRA_STEP_FACTOR = 1.25
_EXTRA_LOOP_COST = 3
_SAMPLED_WEIGHTS = 2**15
_MOST_SPARE_STEPS = 1024
# Weights are fetched ahead if they are many, and so few tiles use them that waiting would show.
_MIN_BYTES_AHEAD, _MAX_TILES_AHEAD = 2**16, 24
_LINE, _LONE_TILE_DISTANCE = 64, 2048


class Weights(Protocol):
    # Steps of the dot product in one run.
    steps: int

    def load(self, block: Block, step: Position) -> list[Vec]:
        """One step's weights for each vector of the block. Steps count on from run to run."""

    def fetch_ahead(
        self, block: Block, first: Position, count: int, step: Position, tile: Tile, steps: int = 1
    ) -> None:
        """While the tiles use `count` steps from `first`, those after them are fetched.

        This is the share of `steps` steps.
        """

    def extra_steps(self, block: Block, vector: int) -> Iterator[tuple[Position, Vec]]:
        """A loop over where a step's values lie in the window, and its weights."""


def cheapest_dot(isa: Isa, value_type: DType, runs: Filters, pixels: int) -> tuple[float, Dot]:
    """For weights as [channel][run][value]. Also gives the cost of one vector of sums."""
    vectors = max(_SAMPLED_WEIGHTS // (isa.lanes * math.prod(runs.shape[1:])), 1)
    sample = runs[np.arange(min(vectors, -(-len(runs) // isa.lanes)) * isa.lanes) % len(runs)]

    def cost(dot: Dot) -> float:
        steps = _in_steps(sample, dot.depth)
        _, extras = _shared_out(steps.reshape(-1, isa.lanes, *steps.shape[1:]), dot)
        extra = sum(len(weights) for *_, weights in extras) * isa.lanes / len(sample)
        # With few pixels, the time goes into reading the weights.
        reading = dot.words / pixels
        acc = (dot.cost + reading) * (steps.shape[1] + _EXTRA_STEP_FACTOR * extra)
        return float(acc + _EXTRA_LOOP_COST * bool(extra))

    dots = [*(isa.byte_dots() if value_type.itemsize == 1 else []), isa.pair_dot()]
    return min(((cost(dot), dot) for dot in dots), key=lambda each: each[0])


def _in_steps(runs: Array, depth: int) -> Array:
    """[channel][step][depth]. A run is filled up with zeros, which cancel what lies beyond it."""
    if spare := -runs.shape[2] % depth:
        runs = np.pad(runs, ((0, 0), (0, 0), (0, spare)))
    # A step's weights are moved as whole words, whatever layout the file had.
    return np.ascontiguousarray(runs).reshape(len(runs), -1, depth)


def _shared_out(weights: Array, dot: Dot) -> tuple[Array, list[tuple[Array, Array, Array]]]:
    """From [vector][lane][step][depth], what the steps take, and rounds of extra steps.

    A round lists their vectors, the steps that they repeat, and their weights as [lane][depth].
    """
    taken, extras = dot.share(weights), []
    if taken is weights:
        return taken, []
    left = np.subtract(weights, taken, order="C")
    vectors, steps = np.nonzero(left.view(np.int64).any(1).any(-1))
    left = left[vectors, :, steps]
    while len(left):
        extras.append((vectors, steps, dot.share(left)))
        left = left - extras[-1][2]
        remains = left.any((1, 2))
        vectors, steps, left = vectors[remains], steps[remains], left[remains]
    return taken, extras


class PackedWeights:
    """Weights as [block][run][step][vector][word][lane], in the order in which they are read.

    `run_starts` has each run's row in a window, where rows are `row_pitch` apart, and its offset in
    that. `compact` weights stay bytes until loaded. `sequence` picks a run's values in an order.
    """

    def __init__(
        self,
        b: Builder,
        runs: Filters,
        run_starts: Sequence[tuple[int, int]],
        row_pitch: int,
        dot: Dot,
        channels: Channels,
        compact: bool = False,
        sequence: Array | None = None,
    ) -> None:
        self._b, self._dot, self._channels = b, dot, channels
        self.steps = -(-(runs.shape[2] if sequence is None else len(sequence)) // dot.depth)
        self._width = channels.lanes * dot.depth
        self._per_channel = runs.shape[1] * self.steps * dot.depth
        may_narrow = compact and dot.weight_type == np.int16
        fits_bytes = may_narrow and runs.range[0] >= -128 and runs.range[1] <= 127
        dtype: DType = np.dtype(np.int8) if fits_bytes else dot.weight_type
        extras: list[tuple[Array, Array, Array]] = []

        def pieces() -> Iterator[Array]:
            first = 0
            for numbers, width in channels.in_slices(self._per_channel):
                own = runs[numbers] if sequence is None else runs[numbers].take(sequence, 2)
                by_lane = _in_steps(own, dot.depth)
                by_vector = by_lane.reshape(-1, channels.lanes, *by_lane.shape[1:])
                taken, rounds = _shared_out(by_vector, dot)
                extras.extend((first + n, at, x.astype(dot.weight_type)) for n, at, x in rounds)
                first += len(taken)
                # Moving whole words is several times as fast as moving their values.
                words = taken.astype(dtype, copy=False)
                words = words.view(f"u{dot.depth // dot.words * dtype.itemsize}")
                yield words.reshape(-1, width, *words.shape[1:]).transpose(0, 3, 1, 4, 2)

        self._buffer = b.joined_constant(dtype, pieces())
        self._extras = None
        if extras:
            count = sum(channels.widths) * channels.groups
            self._extras = _ExtraSteps(b, dot, count, run_starts, row_pitch, self.steps, extras)

    def load(self, block: Block, step: Position) -> list[Vec]:
        start, width = self._start(block, step), self._width
        vectors = [self._buffer.load(start + n * width, width) for n in range(block.vectors)]
        return [each.astype(self._dot.weight_type).view(np.int32) for each in vectors]

    def fetch_ahead(
        self, block: Block, first: Position, count: int, step: Position, tile: Tile, steps: int = 1
    ) -> None:
        item, tiles = self._buffer.dtype.itemsize, tile.count
        if tiles > _MAX_TILES_AHEAD or self._buffer.size * item < _MIN_BYTES_AHEAD:
            return
        share = -(-block.vectors * self._width // tiles)
        # A lone tile has no later one to fetch for, so it fetches for its own later steps.
        start = (
            self._start(block, first + count * (tiles > 1)) + (tile.number * count + step) * share
        )
        start += _LONE_TILE_DISTANCE // item * (tiles == 1)
        for offset in range(0, share * steps, _LINE // item):
            self._buffer.prefetch(start + offset)

    def _start(self, block: Block, step: Position) -> Position:
        start: Position = self._channels.first_lane(block) * self._per_channel
        start += step * (block.vectors * self._width)
        return start

    def extra_steps(self, block: Block, vector: int) -> Iterator[tuple[Position, Vec]]:
        if self._extras:
            lane = self._channels.first_lane(block)
            yield from self._extras.of(divmod(lane, self._channels.lanes)[0] + vector)


class _ExtraSteps:
    def __init__(
        self,
        b: Builder,
        dot: Dot,
        vector_count: int,
        run_starts: Sequence[tuple[int, int]],
        row_pitch: int,
        steps_per_run: int,
        rounds: list[tuple[Array, Array, Array]],
    ) -> None:
        vectors, steps, weights = (np.concatenate(each) for each in zip(*rounds, strict=True))
        # With sizes rounded up, layers of one shape are more likely to share their code.
        unit = min(1 << len(vectors).bit_length(), _MOST_SPARE_STEPS)
        self._room = (len(vectors) // unit + 1) * unit
        order = np.resize(np.argsort(vectors, kind="stable"), self._room)
        words = np.ascontiguousarray(weights[order]).view(np.int32)
        self._b, self._size = b, words[0].size
        self._usually = self._room // vector_count + 1
        counts = np.bincount(vectors, minlength=vector_count)
        self._firsts = b.constant(np.append(0, counts.cumsum()).astype(np.int32))
        rows, offsets = (np.repeat(each, steps_per_run) for each in np.transpose(run_starts))
        offsets += np.resize(np.arange(steps_per_run) * dot.depth, len(offsets))
        terms = [(rows, row_pitch), (offsets, 1)]
        if is_fixed(row_pitch):
            terms = [(rows * row_pitch + offsets, 1)]
        self._starts = [
            (b.constant(table[steps[order]].astype(np.int32)), int(table.max()), unit)
            for table, unit in terms
        ]
        self._weights = b.constant(words.transpose(0, 2, 1))

    def of(self, vector: Position) -> Iterator[tuple[Position, Vec]]:
        b = self._b
        first, last = (b.index(self._firsts.load(vector + n), 0, self._room) for n in (0, 1))
        for extra in b.loop(last, first, self._usually):
            start: Position = 0
            for entries, highest, unit in self._starts:
                start += b.index(entries.load(extra), 0, highest) * unit
            yield start, self._weights.load(extra * self._size, self._size)
