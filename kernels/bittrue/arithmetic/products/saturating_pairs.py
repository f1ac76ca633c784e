"""Sums of byte products on AVX2, where `vpmaddubsw` saturates each pair of them to int16."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rounding import saturate_int16
from bittrue.arithmetic.rules import Accumulate
from bittrue.tensor import Array


@dataclass(frozen=True)
class SaturatingPairs(Accumulate):
    """With uint8 values and int8 weights, the accumulator is off by `saturation_error`."""


def saturation_error(
    values: Callable[[int], Array], weights: Array, shape: tuple[int, ...]
) -> Array:
    """`weights` is [..., depth, channel], and `values(k)` is what meets its row `k`.

    Both are as stored: the runtime corrects for zero points afterwards, and exactly.
    """
    error = np.zeros(shape, np.int64)
    for step in range(0, weights.shape[-2] - 1, 2):
        first, second = (weights[..., k, None, :].astype(np.int32) for k in (step, step + 1))
        # Most pairs of weights are too small to saturate, whatever they meet.
        is_large = np.abs(first + second).reshape(-1, shape[-1]).max(0, initial=0) > 128
        if (channels := np.flatnonzero(is_large)).size:
            pair: Array = (
                values(step) * first[..., channels] + values(step + 1) * second[..., channels]
            )
            error[..., channels] += saturate_int16(pair) - pair
    return error
