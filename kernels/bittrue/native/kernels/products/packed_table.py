"""The constants of a PackedMatMul, laid out for vectors of columns."""

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Builder, Position, Vec
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.tensor import Array


class ByColumn:
    """From [column][entry] to [block][entry][vector][lane]. An axis of length 1 repeats."""

    def __init__(self, b: Builder, channels: Channels, values: Array) -> None:
        self._channels, self._entries, self._is_one = channels, values.shape[1], values.size == 1
        if not self._is_one:
            starts = np.cumsum(channels.widths)[:-1] * channels.lanes
            values = np.concatenate(
                [x.T.ravel() for x in np.split(channels.arrange(values), starts)]
            )
        self._buffer = b.constant(values)

    def load(self, block: Block, entry: Position, vector: int = 0) -> Vec:
        lanes = self._channels.lanes
        if self._is_one:
            return self._buffer.load(0).repeated(lanes)
        place = entry * block.vectors if self._entries > 1 else 0
        return self._buffer.load(block.start * self._entries + (place + vector) * lanes, lanes)


def zero_points_of(call: Call) -> Array:
    given = call.find("zero_points")
    return given.constant if given else np.full((1, 1), 2 ** (call.attributes.bits - 1), np.uint8)


def bias_of(call: Call) -> Array:
    """Adding -0 changes nothing."""
    given = call.find("bias")
    return given.constant if given else np.full(1, -0.0, np.float32)
