"""The weights of a direct convolution, laid out for its inner loop."""

from typing import Protocol

import numpy as np

from bittrue.native.builder import Builder, Position, Vec
from bittrue.native.isa import Dot
from bittrue.native.kernels.channels import Block, Channels
from bittrue.tensor import Array, DType


class Weights(Protocol):
    # Steps of the dot product in one run.
    steps: int

    def load(self, block: Block, run: Position, step: Position) -> list[Vec]:
        """One step's weights for each vector of the block."""


class PackedWeights:
    """Weights as [block][run][step][lane][depth], in the order in which they are read.

    A run is filled up to whole steps with zeros, which cancel the values read beyond its end.
    """

    def __init__(
        self, b: Builder, runs: Array, dot: Dot, channels: Channels, compact: bool
    ) -> None:
        self._dot, self._channels = dot, channels
        self.steps = -(-runs.shape[2] // dot.depth)
        self._per_channel = runs.shape[1] * self.steps * dot.depth
        fits_bytes = compact and runs.min() >= -128 and runs.max() <= 127
        dtype: DType = np.dtype(np.int8) if fits_bytes else dot.weight_type
        filled = np.zeros((*runs.shape[:2], self.steps * dot.depth), dtype)
        filled[..., : runs.shape[2]] = runs
        by_lane = channels.arrange(filled.reshape(len(runs), -1, dot.depth))
        ends = np.cumsum(channels.widths * channels.groups) * channels.lanes
        blocks = np.split(by_lane, ends[:-1])
        self._buffer = b.constant(np.concatenate([x.transpose(1, 0, 2).ravel() for x in blocks]))

    def load(self, block: Block, run: Position, step: Position) -> list[Vec]:
        width = self._channels.lanes * self._dot.depth
        start = self._channels.first_lane(block) * self._per_channel + (run * self.steps + step) * (
            block.vectors * width
        )
        vectors = [self._buffer.load(start + n * width, width) for n in range(block.vectors)]
        return [each.astype(self._dot.weight_type).view(np.int32) for each in vectors]
