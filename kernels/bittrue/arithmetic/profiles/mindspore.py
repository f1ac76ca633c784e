"""MindSpore Lite's portable int8 kernels."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.activation import FLOAT_LIMITS
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.rounding import clamp, fused_multiply_add, round_away, to_integer
from bittrue.arithmetic.rules import (
    INT8_BINARY,
    INT8_UNARY,
    UINT8_BINARY,
    Datatypes,
    Elementwise,
    Formula,
    Profile,
    Rule,
)
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

# tanh(x) is about x * P(x^2) / Q(x^2). Highest power first.
_TANH_NUMERATOR = (1, 378, 17325, 135135)
_TANH_DENOMINATOR = (28, 3150, 62370, 135135)
_TANH_CUTOFF = 5


def _polynomial(
    coefficients: Sequence[int], x: Array, multiply_add: Callable[[Array, Array, Array], Array]
) -> Array:
    value, *lower = (np.asarray(each, np.float32) for each in coefficients)
    for coefficient in lower:
        value = multiply_add(value, x, coefficient)
    return value


def _separate_multiply_add(first: Array, second: Array, addend: Array) -> Array:
    acc: Array = first * second + addend
    return acc


def _rational_tanh(call: Call) -> Formula:
    source, output = call.input, call.output
    step = fused_multiply_add if call.attributes.fused_multiply_add else _separate_multiply_add

    def tanh(quantized: Array) -> Array:
        x = fixed_point.centered(quantized, source).astype(np.float32) * source.scale
        numerator = _polynomial(_TANH_NUMERATOR, x * x, step) * x
        quotient = numerator / _polynomial(_TANH_DENOMINATOR, x * x, step)
        value = np.where(np.abs(x) > _TANH_CUTOFF, np.sign(x), quotient)
        # The zero point is inside the rounding, so ties go away from quantized value 0.
        q = round_away(value.astype(np.float64) / output.scale + output.zero_point)
        return clamp(to_integer(q), *output.type_range)

    return Formula(tanh)


def _activation_limits(call: Call) -> tuple[int, int]:
    """Each float limit becomes `away(limit / scale + zero_point)`, among the int8 values."""
    if call.activation == "RELU1":
        raise Unsupported("attribute 'activation' is 'RELU1'; the runtime has RELU and RELU6 only")
    output = call.output
    # The converter moves uint8 tensors down to int8, and with them the quantized value that ties
    # move from.
    middle = output.type_range[0] + 128
    with np.errstate(over="ignore"):
        steps = np.array(FLOAT_LIMITS[call.activation], np.float32) / output.scale
    low, high = clamp(to_integer(round_away(steps + (output.zero_point - middle))), -128, 127)
    return int(low) + middle, int(high) + middle


def _ignoring_activation(call: Call) -> tuple[int, int]:
    return call.output.type_range


_WEIGHTED_SUM: dict[Datatypes, Rule] = dict.fromkeys(
    (INT8_BINARY, UINT8_BINARY),
    fixed_point.weighted_sum(fixed_point.float32_product_ratio, double_rounded, _activation_limits),
)

MINDSPORE = Profile(
    name="mindspore",
    follows="MindSpore Lite's portable int8 kernels",
    checked_against="MindSpore Lite 2.0.0",
    rules={
        "Conv2D": _WEIGHTED_SUM,
        "DepthwiseConv2D": _WEIGHTED_SUM,
        "FullyConnected": _WEIGHTED_SUM,
        "Add": {INT8_BINARY: fixed_point.aligned_sum(1, limits=_activation_limits)},
        "Sub": {INT8_BINARY: fixed_point.aligned_sum(-1, limits=_ignoring_activation)},
        "Mul": {
            INT8_BINARY: fixed_point.product(
                fixed_point.float32_ratio, double_rounded, _ignoring_activation
            )
        },
        "Tanh": {INT8_UNARY: Elementwise(_rational_tanh)},
    },
)

PROFILES = (MINDSPORE,)
