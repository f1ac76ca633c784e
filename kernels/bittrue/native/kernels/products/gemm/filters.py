"""A layer's weights, read a few channels at a time, so that no copy of them all is made."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bittrue.spill import SLICE_SIZE, contiguous, release
from bittrue.tensor import Array, Shape


class Filters:
    """Channels are on the first axis. Integers are read as int16, less their zero point."""

    def __init__(self, stored: Array, zero_point: int | Array = 0) -> None:
        self.shape, self.is_float = stored.shape, stored.dtype.kind == "f"
        self._stored, self._zero_point = stored, zero_point

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, channels: slice | Array) -> Array:
        values: Array = self._stored[channels]
        if not self.is_float:
            values = values.astype(np.int16)
            if np.ndim(self._zero_point) or self._zero_point:
                values -= self._zero_points[channels]
        release(self._stored)
        return values

    def reshape(self, *shape: int) -> "Filters":
        return Filters(self._stored.reshape(shape), self._like(shape))

    def transposed(self) -> "Filters":
        return Filters(contiguous(self._stored.T), np.transpose(self._like(self.shape)))

    @cached_property
    def sums(self) -> Array:
        return np.concatenate([each.sum(1, np.int64) for each in self._slices()])

    @cached_property
    def magnitudes(self) -> Array:
        """Each channel's sum of absolute values."""
        return np.concatenate([np.abs(x).view(np.uint16).sum(1, np.int64) for x in self._slices()])

    @cached_property
    def range(self) -> tuple[int, int]:
        lows, highs = zip(*((int(x.min()), int(x.max())) for x in self._slices()), strict=True)
        return min(lows), max(highs)

    @property
    def _zero_points(self) -> Array:
        return np.broadcast_to(self._zero_point, self.shape)

    def _like(self, shape: Shape) -> int | Array:
        return self._zero_points.reshape(shape) if np.ndim(self._zero_point) else self._zero_point

    def _slices(self) -> Iterator[Array]:
        length = math.prod(self.shape[1:])
        step = max(SLICE_SIZE // length, 1)
        return (self[at : at + step].reshape(-1, length) for at in range(0, len(self), step))
