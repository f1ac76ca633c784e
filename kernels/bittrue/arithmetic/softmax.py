"""TFLite's fixed-point softmax. `Qn` below is an int32 with n integer bits."""

import numpy as np

from bittrue.arithmetic.rescale import scaled_product, split
from bittrue.arithmetic.rounding import (
    INT32_MAX,
    clamp,
    multiply_high,
    saturate_int32,
    shift_right_away,
)
from bittrue.arithmetic.rules import SoftmaxSteps
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

_ONE_THIRD = 715827883
_EXP_MINUS_ONE_EIGHTH = 1895147668
# exp(-1/4), exp(-1/2), ... exp(-16), for bits 24 to 30 of a Q5 number.
_EXP_OF_BITS = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)
# 48/17 and -32/17 in Q2: the line that starts Newton's iteration for a reciprocal.
_NEWTON_OFFSET = 1515870810
_NEWTON_SLOPE = -1010580540
_SUM_INTEGER_BITS = 12


def fixed_point_softmax(call: Call) -> SoftmaxSteps:
    require_probability_output(call)
    ratio = float(np.float32(call.attributes.beta)) * float(call.input.scale) * 2**26
    if ratio <= 1:
        raise Unsupported(
            f"beta times the scale of {call.input.label} is {ratio / 2**26:g}; "
            "the runtime has no result unless it is above 2^-26"
        )
    # The ratio may reach 2^31, beyond what `split` takes; a power of two moves only the exponent.
    multiplier, exponent = split(min(ratio, INT32_MAX) / 4)
    exponent = exponent + 2
    distance = np.arange(256, dtype=np.int64)
    in_reach = distance <= (31 * 2**26) >> int(exponent)
    argument = scaled_product(np.where(in_reach, -distance, 0), multiplier, exponent)
    exponentials = np.where(in_reach, _exp_of_negative(argument), 0)
    terms = shift_right_away(exponentials, _SUM_INTEGER_BITS)
    return SoftmaxSteps(exponentials.astype(np.int32), terms, _reciprocal, _normalize)


def require_probability_output(call: Call) -> None:
    output = call.output
    if output.zero_point != -128 or abs(float(output.scale) * 256 - 1) > 0.001:
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            "an int8 softmax needs 1/256 and -128"
        )


def _exp_of_negative(value: Array) -> Array:
    """From Q5 to Q0: a Taylor series within the last quarter, times a factor per higher bit."""
    within_quarter = (value & (2**24 - 1)) - 2**24
    x = 32 * within_quarter + 2**28
    x2 = multiply_high(x, x)
    x3, x4 = multiply_high(x2, x), multiply_high(x2, x2)
    higher_terms = shift_right_away(multiply_high(shift_right_away(x4, 2) + x3, _ONE_THIRD) + x2, 1)
    result = _EXP_MINUS_ONE_EIGHTH + multiply_high(x + higher_terms, _EXP_MINUS_ONE_EIGHTH)
    quarters = within_quarter - value
    for bit, factor in enumerate(_EXP_OF_BITS, start=24):
        result = np.where((quarters >> bit) & 1, multiply_high(result, factor), result)
    return np.where(value == 0, INT32_MAX, result)


def _reciprocal(total: Array) -> tuple[Array, ...]:
    """`1 / total` as a Q0 fraction, and the right shift that turns a product into 256ths."""
    # From 2^29 on, every output rounds to zero. The runtime's own 32-bit sum would overflow.
    total = np.minimum(total, INT32_MAX)
    leading_zeros = np.zeros_like(total)
    for bit in range(31 - _SUM_INTEGER_BITS, 32):
        leading_zeros = leading_zeros + (total < 2**bit).astype(np.int64)
    half = (total << leading_zeros) >> 1
    estimate = _NEWTON_OFFSET + multiply_high(half, _NEWTON_SLOPE)
    for _ in range(3):
        shortfall = 2**29 - multiply_high(half, estimate)
        estimate = estimate + saturate_int32(4 * multiply_high(estimate, shortfall))
    return saturate_int32(2 * estimate), 35 - leading_zeros


def _normalize(exponential: Array, reciprocal: Array, shift: Array) -> Array:
    share = shift_right_away(multiply_high(exponential.astype(np.int64), reciprocal), shift)
    return clamp(share - 128, -128, 127)
