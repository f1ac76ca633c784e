"""Accumulators. A 64-bit sum is taken in chunks of 32 bits, and a float32 one in its chains."""

from dataclasses import dataclass

import numpy as np

from bittrue.native.builder import Variable, Vec, traced
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.ops.products.weighted_sum import WeightedSum

# With weights whose magnitudes add up to this, no int16 values can carry a sum beyond int32.
_SAFE_WEIGHT = 2**16 - 1
_LARGEST_BYTE = 255


class Accumulator(Variable):
    """`value` is what products are added to. It begins with `start`, or holds only the current
    chunk if that is an int64 or the sum `is_chained`."""

    def __init__(self, start: Vec, is_chained: bool = False) -> None:
        is_wide = start.dtype == np.int64
        self._carried = Variable(start) if is_wide or is_chained else None
        self._is_chained = is_chained
        zero = Vec.full(start.code, 0, np.int32 if is_wide else start.dtype, start.lanes)
        super().__init__(zero if self._carried else start)

    def carry(self, shift: int = 0) -> None:
        """Ends a chunk, which counts `2^shift` times."""
        assert self._carried is not None
        chunk = self.value.astype(self._carried.value.dtype)
        self._carried.value += chunk << shift if shift else chunk
        self.value = traced(np.zeros_like, self.value)

    @property
    def result(self) -> Vec:
        """A last chain must have been carried."""
        if self._carried and self._is_chained:
            return self._carried.value
        acc: Vec = self.value + self._carried.value if self._carried else self.value
        return acc


def may_overflow(kernel: WeightedSum, filters: Filters) -> bool:
    """Whether a 64-bit sum needs several chunks."""
    if kernel.accumulator_type != np.int64:
        return False
    return bool(filters.magnitudes.max() > _SAFE_WEIGHT)


@dataclass(frozen=True)
class Chunks:
    """A chunk has `steps` pairs of products. Weights beyond a byte would leave it too short, so
    they are taken a byte at a time, in one pass for each of the `shifts`."""

    steps: int
    shifts: tuple[int, ...]

    @classmethod
    def for_weights_up_to(cls, magnitude: int) -> "Chunks":
        steps = _SAFE_WEIGHT // (2 * min(magnitude, _LARGEST_BYTE))
        return cls(steps, (0,) if magnitude <= _LARGEST_BYTE else (0, 8))

    def share(self, weights: Vec, shift: int) -> Vec:
        """What one pass takes of pairs of weights."""
        if len(self.shifts) == 1:
            return weights
        halves = weights.view(np.int16)
        byte: Vec = halves >> shift if shift else halves & _LARGEST_BYTE
        return byte.view(np.int32)
