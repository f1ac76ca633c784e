"""TFLite's two softmaxes on bytes: in fixed point, and in float32."""

from functools import partial

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.rescale import scaled_product, split
from bittrue.arithmetic.rounding import (
    INT32_MAX,
    clamp,
    multiply_high,
    round_away,
    saturate_int32,
    shift_right_away,
    to_integer,
)
from bittrue.arithmetic.rules import SoftmaxSteps
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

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
    exponentials = np.where(in_reach, exponential.of_negative(argument, 5), 0)
    terms = shift_right_away(exponentials, _SUM_INTEGER_BITS)
    normalize = partial(_normalize, *call.output.type_range)
    return SoftmaxSteps(exponentials.astype(np.int32), terms, _reciprocal, normalize)


def float32_softmax(call: Call) -> SoftmaxSteps:
    """LiteRT's optimized kernel, as built for any CPU but 64-bit Arm."""
    require_probability_output(call)
    scale, zero_point = call.output.scale, call.output.zero_point
    low, high = call.output.type_range
    with np.errstate(over="ignore"):
        step = -call.input.scale * np.float32(call.attributes.beta)
        if np.isinf(step):
            raise Unsupported(f"beta times the scale of {call.input.label} overflows float32")
        exponentials = exponential.in_float32(step * np.arange(256, dtype=np.float32))
    is_signed = call.output.dtype == np.int8

    def reciprocal(total: Array) -> tuple[Array, ...]:
        return (np.float32(1) / (total * scale),)

    def normalize(term: Array, inverse: Array) -> Array:
        share = term * inverse
        if is_signed:
            return clamp(to_integer(round_away(share)) + zero_point, low, high)
        # The runtime's uint8 form adds a half in float32, and never reads the zero point.
        return clamp(to_integer(np.trunc(share + np.float32(0.5))), low, high)

    return SoftmaxSteps(exponentials, exponentials, reciprocal, normalize)


def require_probability_output(call: Call) -> None:
    """LiteRT checks the quantization of an int8 output only."""
    output = call.output
    is_probability = output.zero_point == -128 and abs(float(output.scale) * 256 - 1) <= 0.001
    if output.dtype == np.int8 and not is_probability:
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            "an int8 softmax needs 1/256 and -128"
        )


def _reciprocal(total: Array) -> tuple[Array, ...]:
    """`1 / total` as a Q0 fraction, and the right shift that turns a product into 256ths."""
    # From 2^29 on, every output rounds to zero. The runtime's own 32-bit sum would overflow.
    total = np.minimum(total, INT32_MAX)
    leading_zeros = np.zeros_like(total)
    for bit in range(31 - _SUM_INTEGER_BITS, 32):
        leading_zeros = leading_zeros + (total < 2**bit).astype(np.int64)
    estimate = exponential.reciprocal((total << leading_zeros) >> 1)
    return saturate_int32(2 * estimate), 35 - leading_zeros


def _normalize(low: int, high: int, term: Array, reciprocal: Array, shift: Array) -> Array:
    share = shift_right_away(multiply_high(term.astype(np.int64), reciprocal), shift)
    return clamp(share + low, low, high)
