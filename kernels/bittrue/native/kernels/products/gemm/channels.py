"""How output channels are assigned to vector lanes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bittrue.native.builder import Buffer, Builder, Position, Vec, least
from bittrue.spill import SLICE_SIZE
from bittrue.tensor import Array


@dataclass(frozen=True)
class Block:
    """The `channels` channels of a group from `start` on, held in one, two or four vectors."""

    start: Position
    vectors: int
    channels: int
    group: Position = 0


@dataclass(frozen=True)
class Channels:
    """Whole blocks of `vectors` vectors, then a narrower one for the rest. Each of the `groups`
    has `count` channels, and blocks of its own.

    With `is_interleaved`, each four channels go to a block's next vector in turn. Packing to bytes
    undoes that order, and interleaving rows produces it, so neither needs a permute.
    """

    count: int
    lanes: int
    vectors: int
    groups: int = 1
    is_interleaved: bool = True

    @property
    def whole_blocks(self) -> int:
        return self.count // (self.lanes * self.vectors)

    @property
    def rest(self) -> Block | None:
        left = self.count % (self.lanes * self.vectors)
        if not left:
            return None
        vectors = next(n for n in (1, 2, 4) if n * self.lanes >= left)
        return Block(self.count - left, vectors, left)

    @property
    def widths(self) -> list[int]:
        """The number of vectors in each block of a group."""
        return [self.vectors] * self.whole_blocks + ([self.rest.vectors] if self.rest else [])

    def blocks(self, b: Builder) -> Iterator[Block]:
        width = self.lanes * self.vectors
        for group in b.loop(self.groups):
            for block in b.loop(self.whole_blocks):
                yield Block(block * width, self.vectors, width, group)
            if self.rest:
                yield replace(self.rest, group=group)

    def parts(
        self, b: Builder, bands: int, by_block: bool = True
    ) -> Iterator[tuple[Position, Iterator[Block]]]:
        """A loop over a thread's bands, each with a loop over its blocks."""
        if not by_block or self.groups > 1 or len(self.widths) == 1:
            return ((band, self.blocks(b)) for band in b.parts(bands))
        parts = b.nested_parts(bands, len(self.widths))
        return ((band, self._blocks_between(b, start, stop)) for band, start, stop in parts)

    def _blocks_between(self, b: Builder, start: Position, stop: Position) -> Iterator[Block]:
        width, whole = self.lanes * self.vectors, self.whole_blocks
        for block in b.loop(least(stop, whole), start, usually=whole):
            yield Block(block * width, self.vectors, width)
        if self.rest:
            for _ in b.when(b.within(stop - 1 - whole, 1)):
                yield self.rest

    def first_lane(self, block: Block) -> Position:
        """Where the block begins among arranged values."""
        return block.group * (sum(self.widths) * self.lanes) + block.start

    def order(self, vectors: int) -> Array:
        """The channel in each lane of a block, counted from the block's first."""
        fours = np.arange(vectors * self.lanes).reshape(
            -1, vectors if self.is_interleaved else 1, 4
        )
        return fours.transpose(1, 0, 2).reshape(-1)

    def arrange(self, values: Array) -> Array:
        """Puts per-channel values (axis 0) in lane order. Spare lanes repeat the last channel.

        Fewer values than channels are used in turn.
        """
        values = np.atleast_1d(values)
        arranged: Array = values[self._channel_of_lane % len(values)]
        return arranged

    def in_slices(self, length: int) -> Iterator[tuple[Array, int]]:
        """The channels of some blocks of one width, in lane order, with that width.

        With `length` values for each channel, a slice has few enough to copy several times.
        """
        first = 0
        for vectors, blocks in itertools.groupby(self.widths * self.groups):
            lanes = vectors * self.lanes
            end, step = first + len(list(blocks)) * lanes, max(SLICE_SIZE // (length * lanes), 1)
            for start in range(first, end, step * lanes):
                yield self._channel_of_lane[start : min(start + step * lanes, end)], vectors
            first = end

    def load(self, arranged: Buffer, block: Block, vector: int) -> Vec:
        return arranged.load(self.first_lane(block) + vector * self.lanes, self.lanes)

    @cached_property
    def _channel_of_lane(self) -> Array:
        start, blocks = 0, []
        for vectors in self.widths:
            blocks.append(start + self.order(vectors))
            start += vectors * self.lanes
        in_group = np.minimum(np.concatenate(blocks), self.count - 1)
        channels: Array = np.add.outer(np.arange(self.groups) * self.count, in_group).reshape(-1)
        return channels
