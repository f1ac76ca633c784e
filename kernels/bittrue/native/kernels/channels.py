"""How output channels are dealt to vector lanes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bittrue.native.builder import Buffer, Builder, Position, Vec
from bittrue.tensor import Array


@dataclass(frozen=True)
class Block:
    """The `channels` channels from `start` on, held in one, two or four vectors."""

    start: Position
    vectors: int
    channels: int


@dataclass(frozen=True)
class Channels:
    """Whole blocks of `vectors` vectors, then a narrower one for the rest.

    Within a block, each four channels go to the next vector in turn. That is the order which
    packing to bytes undoes, and which interleaving rows produces, so neither needs a permute.
    """

    count: int
    lanes: int
    vectors: int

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
        """The number of vectors in each block."""
        return [self.vectors] * self.whole_blocks + ([self.rest.vectors] if self.rest else [])

    def blocks(self, b: Builder) -> Iterator[Block]:
        width = self.lanes * self.vectors
        for block in b.loop(self.whole_blocks):
            yield Block(block * width, self.vectors, width)
        if self.rest:
            yield self.rest

    def arrange(self, values: Array) -> Array:
        """Puts per-channel values (axis 0) in lane order. Spare lanes repeat the last channel."""
        if values.ndim == 0 or len(values) == 1:
            values = np.broadcast_to(values, (self.count, *values.shape[1:]))
        arranged: Array = values[self._channel_of_lane]
        return arranged

    def load(self, arranged: Buffer, block: Block, vector: int) -> Vec:
        return arranged.load(block.start + vector * self.lanes, self.lanes)

    @cached_property
    def _channel_of_lane(self) -> Array:
        start, blocks = 0, []
        for vectors in self.widths:
            fours = np.arange(vectors * self.lanes).reshape(-1, vectors, 4)
            blocks.append(start + fours.transpose(1, 0, 2).reshape(-1))
            start += vectors * self.lanes
        return np.minimum(np.concatenate(blocks), self.count - 1)
