"""Tanh and the logistic function on int16. Results are int32, in steps of 2^-15.

`tanh` and `logistic` are gemmlowp's series, which LiteRT's integer LSTM uses. The operators Tanh
and Logistic interpolate in a table instead, which gives other bits.
"""

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.rounding import (
    INT16_MAX,
    multiply_high_int16,
    saturate_int16,
    shift_right_away,
    shift_right_upward,
)
from bittrue.tensor import Array

_ONE_IN_Q2 = 2**13


def tanh(quantized: Array, integer_bits: int = 3) -> Array:
    """The quantized values have 0 to 6 bits before the point."""
    value = quantized.astype(np.int32)
    # Read with one more integer bit, the argument is doubled.
    inverse = _two_over_one_plus(_exp_of_negative(-np.abs(value), integer_bits + 1))
    result: Array = np.sign(value) * saturate_int16(4 * (inverse - _ONE_IN_Q2))
    return result


def logistic(quantized: Array, integer_bits: int = 3) -> Array:
    value = quantized.astype(np.int32)
    upper = saturate_int16(2 * _two_over_one_plus(_exp_of_negative(-np.abs(value), integer_bits)))
    return np.where(value == 0, 2**14, np.where(value > 0, upper, INT16_MAX - upper))


def _narrowed(constant: int) -> int:
    return int(shift_right_away(np.asarray(constant, np.int64), 16))


def _exp_of_negative(value: Array, integer_bits: int) -> Array:
    """`exponential.of_negative` with half the bits."""
    times, quarter_bit = multiply_high_int16, 13 - integer_bits
    within_quarter = (value & (2**quarter_bit - 1)) - 2**quarter_bit
    x = (within_quarter << integer_bits) + 2**12
    square = times(x, x)
    cubic = shift_right_away(times(square, square), 2) + times(square, x)
    series = x + shift_right_away(times(cubic, _narrowed(exponential.ONE_THIRD)) + square, 1)
    middle = _narrowed(exponential.EXP_MINUS_ONE_EIGHTH)
    result = saturate_int16(middle + times(series, middle))
    for bit, factor in enumerate(exponential.EXP_OF_BITS[: integer_bits + 2], start=quarter_bit):
        is_set = ((within_quarter - value) >> bit) & 1
        result = np.where(is_set, times(result, _narrowed(factor)), result)
    return np.where(value == 0, INT16_MAX, np.where(value < -(2**7 << quarter_bit), 0, result))


def _two_over_one_plus(fraction: Array) -> Array:
    half_sum = (fraction + 2**15) >> 1
    slope = multiply_high_int16(half_sum, _narrowed(exponential.NEWTON_SLOPE))
    estimate = _narrowed(exponential.NEWTON_OFFSET) + slope
    for _ in range(3):
        shortfall = _ONE_IN_Q2 - multiply_high_int16(half_sum, estimate)
        estimate = estimate + saturate_int16(4 * multiply_high_int16(estimate, shortfall))
    return estimate


def _logistic_table() -> Array:
    """2^16 logistic(i / 24), raised by half of what the chords lose. The last entry is the top."""
    left, middle, right = (2**16 / (1 + np.exp((d - np.arange(255)) / 24)) for d in (0.5, 0, -0.5))
    return np.append(np.rint(middle + (middle - (left + right) / 2) / 2), 65535).astype(np.int32)


_TABLE = _logistic_table()


def interpolated_tanh(quantized: Array, multiplier: int = 3, shift: int = 0) -> Array:
    """The argument is `codes * multiplier / 2^shift`, in steps of 1 / (3 * 2^12)."""
    value = shift_right_upward(quantized.astype(np.int32) * multiplier, shift)
    above_half = _interpolated(np.abs(value), 8, 0xFFFF << 8) - 2**23
    result: Array = np.where(value >= 0, above_half + 2**7, 2**7 - 1 - above_half) >> 8
    return result


def interpolated_logistic(quantized: Array, multiplier: int = 3, shift: int = 0) -> Array:
    """The argument is as for `interpolated_tanh`."""
    value = shift_right_upward(quantized.astype(np.int32) * multiplier, shift)
    upper = _interpolated(np.abs(value), 9, 0x7FFF << 10)
    result: Array = np.where(value >= 0, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10
    return result


def _interpolated(magnitude: Array, bits: int, limit: int) -> Array:
    entry = np.minimum(magnitude >> bits, 254)
    low, high = np.take(_TABLE, entry), np.take(_TABLE, entry + 1)
    inside = (low << bits) + (magnitude & (2**bits - 1)) * (high - low)
    return np.where(magnitude >> bits < 255, inside, limit)
