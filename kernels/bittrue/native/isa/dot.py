"""The dot products that an instruction set offers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.native.builder import Vec
from bittrue.tensor import Array, DType


def _whole(weights: Array) -> Array:
    return weights


def within_int8(weights: Array) -> Array:
    return weights.clip(np.int8(-128), np.int8(127))


@dataclass(frozen=True)
class Dot:
    """A dot product in every 32-bit lane, over the `depth` values that the lane takes in a step.

    `accumulate(total, values, weights)` takes the last two as the bits of int32 vectors. With
    several `words` in a step, they are that many vectors joined. An int32 total wraps.
    """

    value_type: DType
    weight_type: DType
    accumulate: Callable[[Vec, Vec, Vec], Vec]
    # Registers that one `accumulate` needs beside its operands, and the instructions that it takes.
    temporaries: int
    cost: float
    words: int = 1
    # As much of some int16 weights, [..., depth], as one step multiplies exactly with any values.
    share: Callable[[Array], Array] = _whole
    # Independent accumulators that it needs, if more than the instruction set's other products.
    in_flight: int = 0

    @property
    def depth(self) -> int:
        return 4 * self.words // self.value_type.itemsize

    def offset(self, dtype: DType) -> int:
        """What `encode` adds to a quantized value of this type."""
        if self.value_type.itemsize > 1:
            return 0
        return int(np.iinfo(self.value_type).min - np.iinfo(dtype).min)

    def encode(self, quantized: Vec) -> Vec:
        flipped: Vec = (
            quantized.astype(np.uint8) ^ 128 if self.offset(quantized.dtype) else quantized
        )
        return flipped.astype(self.value_type)
