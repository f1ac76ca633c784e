"""The size of an integer in bits, and TFLite's inverse square root, which starts from it."""

import numpy as np

from bittrue.arithmetic.rounding import INT32_MAX, multiply_high, saturate_int32, shift_right_away
from bittrue.tensor import Array

# The square root of a half, with 31 fraction bits.
ROOT_HALF = 1518500250


def bit_length(value: Array) -> Array:
    """For integers from 1 to 2^53: their float64's exponent field, less its bias."""
    length: Array = (value.astype(np.float64).view(np.int64) >> 52) - 1022
    return length


def inverse_root(value: Array) -> tuple[Array, Array]:
    """`1 / sqrt(value)` as a Q0 multiplier and a right shift. Zero counts as one."""
    # Pairs of bits move the value to between 2^27 and 2^29.
    pairs = (bit_length(np.maximum(value, 2)) - 28) >> 1
    scaled = (value << np.maximum(-2 * pairs, 0)) >> np.maximum(2 * pairs, 0)
    # Newton's iteration, with 3 integer bits.
    half, estimate = shift_right_away(scaled >> 1, 1), np.full_like(value, 2**28)
    for _ in range(5):
        cube = saturate_int32(multiply_high(multiply_high(estimate, estimate), estimate) << 6)
        estimate = multiply_high(estimate, 3 * 2**27) - multiply_high(half, cube)
        estimate = saturate_int32(estimate << 3)
    right = 11 + pairs
    multiplier = multiply_high(estimate, ROOT_HALF) << np.maximum(-right, 0)
    return np.where(value > 1, multiplier, INT32_MAX), np.where(value > 1, np.maximum(right, 0), 0)
