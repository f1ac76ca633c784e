"""The exponential as the runtimes approximate it, and the reciprocal that goes with it.

`Qn` below is an int32 with n integer bits. The fixed-point functions are gemmlowp's.
"""

import math
from collections.abc import Sequence

import numpy as np

from bittrue.arithmetic.activation import limited
from bittrue.arithmetic.rounding import (
    INT32_MAX,
    multiply_high,
    saturate_int32,
    shift_right_away,
)
from bittrue.tensor import Array

ONE_THIRD = 715827883
EXP_MINUS_ONE_EIGHTH = 1895147668
# exp(-1/4), exp(-1/2), ... exp(-16) in Q0.
EXP_OF_BITS = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)
# 48/17 and -32/17 in Q2: the line that starts Newton's iteration for a reciprocal.
NEWTON_OFFSET = 1515870810
NEWTON_SLOPE = -1010580540
# 2^x for |x| <= 1/64, highest power first.
_POWER_OF_TWO_CUBIC = (0.05550361559341535, 0.2402284522445722, 0.6931471806916203, 1.0)
_CUBIC_IN_32NDS = tuple(x / 32 ** (3 - n) for n, x in enumerate(_POWER_OF_TWO_CUBIC))
_OCTAVE_BIT = 47
_POWERS_IN_32NDS = (
    np.exp2(np.arange(32) / 32).view(np.int64) - (np.arange(32) << _OCTAVE_BIT)
).view(np.float64)
# Adding it to a float64 leaves a whole number, which can then be read from the low bits.
_ROUNDER = 1.5 * 2**52
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_TWICE_ARTANH = tuple(2 / n for n in range(19, 0, -2))
# (e^x - 1) / x, to the precision of a float64 for |x| <= 1/64.
_TAYLOR = tuple(1 / math.factorial(n) for n in range(7, 0, -1))


def of_negative(value: Array, integer_bits: int) -> Array:
    """From Q4 or Q5 to Q0: a Taylor series in the last quarter, times a factor per higher bit."""
    quarter_bit = 29 - integer_bits
    within_quarter = (value & (2**quarter_bit - 1)) - 2**quarter_bit
    x = (within_quarter << integer_bits) + 2**28
    x2 = multiply_high(x, x)
    x3, x4 = multiply_high(x2, x), multiply_high(x2, x2)
    higher_terms = shift_right_away(multiply_high(shift_right_away(x4, 2) + x3, ONE_THIRD) + x2, 1)
    result = EXP_MINUS_ONE_EIGHTH + multiply_high(x + higher_terms, EXP_MINUS_ONE_EIGHTH)
    quarters = within_quarter - value
    for bit, factor in enumerate(EXP_OF_BITS, start=quarter_bit):
        result = np.where((quarters >> bit) & 1, multiply_high(result, factor), result)
    return np.where(value == 0, INT32_MAX, result)


def reciprocal(fraction: Array) -> Array:
    """From a Q0 number between a half and one to Q2, in three steps of Newton's iteration."""
    estimate = NEWTON_OFFSET + multiply_high(fraction, NEWTON_SLOPE)
    for _ in range(3):
        shortfall = 2**29 - multiply_high(fraction, estimate)
        estimate = estimate + saturate_int32(4 * multiply_high(estimate, shortfall))
    return estimate


def in_float32(value: Array) -> Array:
    """The `expf` of the GNU C library, which is not always the float nearest to the true value.

    It is spelled out so that no result depends on this machine's own library.
    """
    step, rest = _in_32nds(value)
    result: Array = step * horner(_CUBIC_IN_32NDS, rest)
    with np.errstate(over="ignore"):
        return result.astype(np.float32)


def in_float64(value: Array, less: float = 0) -> Array:
    """`e^value - less`, to about 14 digits. With 1 for `less`, it keeps them near zero too."""
    step, rest = _in_32nds(value)
    rest = rest * (math.log(2) / 32)
    result: Array = (step - less) + step * (rest * horner(_TAYLOR, rest))
    return result


def logarithm(value: Array) -> Array:
    """Of a float32: the nearest one to a result of about 15 digits."""
    # The mantissa is taken between the roots of a half and of two.
    bits = np.abs(value).astype(np.float64).view(np.int64)
    octaves = bits - _ROOT_HALF_BITS >> 52
    mantissa = (bits - (octaves << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    whole = octaves.astype(np.int32).astype(np.float64) * math.log(2)
    result = (whole + ratio * horner(_TWICE_ARTANH, ratio * ratio)).astype(np.float32)
    result = np.where(
        value > 0, result, np.where(value == 0, np.float32(-np.inf), np.float32(np.nan))
    )
    return np.where(value == np.inf, value, result)


def horner(coefficients: Sequence[float], at: Array) -> Array:
    """Highest power first."""
    acc: Array = coefficients[0] * at + coefficients[1]
    for coefficient in coefficients[2:]:
        acc = acc * at + coefficient
    return acc


def _in_32nds(value: Array) -> tuple[Array, Array]:
    """`e^value` as `step * 2^(rest / 32)`, where `step` is the nearest power of `2^(1/32)`."""
    # Beyond these limits a float32 result is zero or infinite anyway.
    power = limited(value, -110, 110).astype(np.float64) * (32 * math.log2(math.e))
    rounded = power + _ROUNDER
    count = rounded.view(np.uint64)
    # The count's whole octaves go into the exponent. The table makes up for its other bits.
    entry = np.choose((count & 31).astype(np.int64), _POWERS_IN_32NDS).view(np.uint64)
    return np.add(entry, count << _OCTAVE_BIT).view(np.float64), power - (rounded - _ROUNDER)
