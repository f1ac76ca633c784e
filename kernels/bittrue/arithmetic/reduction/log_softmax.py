"""TFLite's LogSoftmax, and the fixed-point logarithm that it needs on bytes."""

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.reduction.softmax import SUM_INTEGER_BITS, ByteDistances, below_largest
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.roots import ROOT_HALF, bit_length
from bittrue.arithmetic.rounding import (
    INT32_MAX,
    INT32_MIN,
    clamp,
    multiply_high,
    saturate_int32,
    shift_right_away,
)
from bittrue.arithmetic.rows import RowFunction, RowSteps
from bittrue.call import Call
from bittrue.tensor import Array

_FOURTH_ROOT_OF_TWO = 2**0.25
# Fractions with 31 bits: two constants, then the coefficients of a rational approximation.
_LOG_TWO, _FOURTH_ROOT_HALF, _CUBIC, _SQUARE, _CONSTANT, _LINEAR = (
    round(each * 2**31)
    for each in (
        0.6931471805599453,
        1 / _FOURTH_ROOT_OF_TWO,
        11 / 240 * _FOURTH_ROOT_OF_TWO,
        _FOURTH_ROOT_OF_TWO / 20,
        2 / _FOURTH_ROOT_OF_TWO - _FOURTH_ROOT_OF_TWO,
        _FOURTH_ROOT_OF_TWO / 4,
    )
)


FLOAT32_LOG_SOFTMAX = RowSteps(
    lambda value, largest: exponential.in_float32(value - largest),
    exponential.logarithm,
    lambda value, largest, _term, logarithm: value - largest - logarithm,
)


def fixed_point_log_softmax(call: Call) -> RowFunction:
    output, (low, high) = call.output, call.output.type_range
    if (float(output.scale), output.zero_point) != (1 / 16, high):
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            f"a log softmax of {output.dtype} needs 1/16 and {high}"
        )
    distances = ByteDistances.scaled(call, beta=1)
    _, terms = distances.exponentials()
    to_steps = double_rounded(2 ** (31 - distances.exponent) / distances.multiplier)

    def log_softmax(rows: Array) -> Array:
        distance = -below_largest(rows.astype(np.int32))
        logarithm = _logarithm(terms[distance].sum(-1, keepdims=True))
        # The runtime gives the lowest quantized value wherever the difference below might overflow.
        fits = distances.in_reach[distance] & (-distance > to_steps(logarithm + INT32_MIN))
        quantized = shift_right_away(distances.differences[distance] - logarithm, 22) + high
        return np.where(fits, clamp(quantized, low, high), low)

    return log_softmax


def _logarithm(acc: Array) -> Array:
    """From a sum of at least one, with 12 integer bits, to 5 integer bits."""
    # The runtime's own sum would overflow 32 bits. Halving it instead adds to the power.
    halvings = np.maximum(bit_length(acc) - 31, 0)
    acc = acc >> halvings
    # Of two ways to write it as 2^power times a ratio near 2^(-1/4), the one that fits is taken.
    first = 31 - bit_length(acc)
    second = 31 - bit_length(multiply_high(acc, ROOT_HALF))
    ratio = np.minimum(2 * multiply_high(acc << first, ROOT_HALF), acc << second)
    ratio = np.minimum(ratio, INT32_MAX)
    quarters = 4 * (SUM_INTEGER_BITS + halvings) - np.minimum(4 * first + 3, 4 * second + 1)

    middle, offset = (ratio + _FOURTH_ROOT_HALF + 1) >> 1, 2 * (ratio - _FOURTH_ROOT_HALF)
    square = multiply_high(offset, offset)
    numerator = multiply_high(offset, ratio) + multiply_high(multiply_high(offset, square), _CUBIC)
    excess = multiply_high(middle, _CONSTANT + offset + multiply_high(square, _SQUARE))
    excess = excess + multiply_high(offset, _LINEAR)
    inverse = saturate_int32(2 * exponential.reciprocal((excess + 2**31) >> 1))
    remainder = multiply_high(shift_right_away(numerator, 6), inverse)
    return saturate_int32(2 * (multiply_high(quarters << 23, _LOG_TWO) + remainder))
