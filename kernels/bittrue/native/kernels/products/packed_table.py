"""The constants of a PackedMatMul, laid out for vectors of columns."""

from collections.abc import Callable, Iterator

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Builder, Position, Vec
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.spill import release
from bittrue.tensor import Array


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


def zero_points_of(call: Call) -> Array:
    given = call.find("zero_points")
    return given.constant if given else np.full((1, 1), 2 ** (call.attributes.bits - 1), np.uint8)


def bias_of(call: Call) -> Array:
    """Adding -0 changes nothing."""
    given = call.find("bias")
    return given.constant if given else np.full(1, -0.0, np.float32)
