"""TFLite Micro's portable kernels. Most of them are LiteRT's reference kernels, for int8 alone."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential, fixed_point, quantize
from bittrue.arithmetic.elementwise.lookup import tabulated
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.rescale import double_rounded, scaled_product, split
from bittrue.arithmetic.rounding import INT32_MAX, clamp, saturate_int32, shift_right_away
from bittrue.arithmetic.rules import BYTES, INT8_BINARY, INT8_UNARY, Elementwise, Formula, Profile
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

# The curves take a fixed-point number with this many bits after the point, and 4 before it.
_FRACTION_BITS = 27


def _tanh(call: Call, quantized: Array) -> Array:
    """Always in steps of 1/128 from quantized value 0: the runtime never reads the output's
    quantization."""

    def curve(argument: Array) -> Array:
        # Read with one more integer bit, the argument is doubled.
        inverse = _two_over_one_plus(exponential.of_negative(-np.abs(argument), 5))
        return shift_right_away(np.sign(argument) * saturate_int32(4 * (inverse - 2**29)), 24)

    return _within_reach(call, quantized, curve)


def _logistic(call: Call, quantized: Array) -> Array:
    """Always in steps of 1/256: the runtime never reads the output's scale."""
    if call.output.zero_point != -128:
        raise Unsupported(
            f"{call.output.label} has zero point {call.output.zero_point}; "
            "the runtime takes only -128"
        )

    def curve(argument: Array) -> Array:
        inverse = _two_over_one_plus(exponential.of_negative(-np.abs(argument), 4))
        upper = saturate_int32(2 * inverse)
        share = np.select([argument > 0, argument < 0], [upper, INT32_MAX - upper], 2**30)
        return shift_right_away(share, 23) - 128

    return _within_reach(call, quantized, curve)


def _two_over_one_plus(fraction: Array) -> Array:
    return exponential.reciprocal((fraction + 2**31) >> 1)


def _within_reach(call: Call, quantized: Array, curve: Callable[[Array], Array]) -> Array:
    """Inputs too large for the fixed-point argument give the lowest or the highest quantized
    value."""
    multiplier, exponent = split(call.input.scale)
    left = exponent + _FRACTION_BITS
    if left < 0:
        raise Unsupported(
            f"{call.input.label} has scale {call.input.scale:g}; "
            "the runtime has no result below 2^-28"
        )
    steps, reach = fixed_point.centered(quantized, call.input), (15 << _FRACTION_BITS) >> int(left)
    inside = curve(scaled_product(np.where(np.abs(steps) < reach, steps, 0), multiplier, left))
    return np.select([steps <= -reach, steps >= reach], [-128, 127], clamp(inside, -128, 127))


def _per_tensor(derive: Callable[[Call], Formula]) -> Elementwise:
    """The runtime refuses Quantize per channel, and Dequantize would read the first scale only."""

    def checked(call: Call) -> Formula:
        codes = call.output if call.op == "Quantize" else call.input
        if codes.scales.size > 1:
            raise Unsupported(
                f"{codes.label} has {codes.scales.size} scales; the runtime takes one"
            )
        return derive(call)

    return Elementwise(checked)


_WEIGHTED_SUM = fixed_point.weighted_sum(fixed_point.float64_ratio, double_rounded)
_REQUANTIZE = fixed_point.rescaled(double_rounded)

TFLITE_MICRO = Profile(
    name="tflite-micro",
    follows="TFLite Micro's portable kernels",
    checked_against="tflite-micro 0.dev20261023182759",
    rules={
        **{
            op: {INT8_BINARY: _WEIGHTED_SUM}
            for op in ("Conv2D", "DepthwiseConv2D", "FullyConnected")
        },
        **{op: {INT8_BINARY: LITERT.rules[op][INT8_BINARY]} for op in ("Add", "Sub", "Mul")},
        **{
            op: {INT8_UNARY: LITERT.rules[op][INT8_UNARY]}
            for op in ("AveragePool2D", "MaxPool2D", "Mean", "Softmax")
        },
        "Tanh": {INT8_UNARY: tabulated(_tanh)},
        "Logistic": {INT8_UNARY: tabulated(_logistic)},
        "Quantize": {
            ("float32", "int8"): _per_tensor(quantize.quantize_away),
            INT8_UNARY: _REQUANTIZE,
            ("int8", "uint8"): _REQUANTIZE,
            ("uint8", "int8"): _REQUANTIZE,
        },
        "Dequantize": {(of, "float32"): _per_tensor(quantize.dequantize) for of in BYTES},
    },
)

PROFILES = (TFLITE_MICRO,)
