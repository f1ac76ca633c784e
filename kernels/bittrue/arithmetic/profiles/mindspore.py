"""MindSpore Lite's portable int8 kernels, and the Add of its x86-64 release."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bittrue.arithmetic import exponential, fixed_point, places, quantize
from bittrue.arithmetic.activation import FLOAT_LIMITS
from bittrue.arithmetic.elementwise.lookup import tabulated
from bittrue.arithmetic.profiles.vendor_floats import unquantized_rules
from bittrue.arithmetic.reduction.softmax import ByteDistances, fixed_point_softmax
from bittrue.arithmetic.rescale import double_rounded, requantize, scaled_product
from bittrue.arithmetic.rounding import (
    clamp,
    fused_multiply_add,
    multiply_high,
    round_away,
    shift_right_away,
    to_integer,
    wrap_int32,
)
from bittrue.arithmetic.rules import (
    BYTES,
    INT8_BINARY,
    INT8_UNARY,
    UINT8_BINARY,
    Datatypes,
    Elementwise,
    Formula,
    Pool,
    Profile,
    Rule,
    SoftmaxSteps,
    Table,
    TabulatedSoftmax,
    merged,
)
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array, Shape

# tanh(x) is about x * P(x^2) / Q(x^2). Highest power first.
_TANH_NUMERATOR = (1, 378, 17325, 135135)
_TANH_DENOMINATOR = (28, 3150, 62370, 135135)
_TANH_CUTOFF = 5
_VECTOR_BYTES = 16
# Its Cos is the least exact.
_FUNCTION_TOLERANCE = 2e-3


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


def _activation_limits(call: Call, activation: str | None = None) -> tuple[int, int]:
    """Each float limit becomes `away(limit / scale + zero_point)`, among the int8 values."""
    activation = activation or call.activation
    if activation == "RELU1":
        raise Unsupported("attribute 'activation' is 'RELU1'; the runtime has RELU and RELU6 only")
    output = call.output
    # The converter turns uint8 tensors into int8, so their ties round away from 128.
    middle = output.type_range[0] + 128
    with np.errstate(over="ignore"):
        steps = np.array(FLOAT_LIMITS[activation], np.float32) / output.scale
    low, high = clamp(to_integer(round_away(steps + (output.zero_point - middle))), -128, 127)
    return int(low) + middle, int(high) + middle


def _ignoring_activation(call: Call) -> tuple[int, int]:
    return call.output.type_range


def _late_shift_rounding(value: Array, multiplier: Array, left: Array, right: Array) -> Array:
    """A ratio of 1 or more shifts left after the product is rounded, and so loses its low bits."""
    product = multiply_high(value.astype(np.int64), multiplier.astype(np.int64))
    return shift_right_away(product << left.astype(np.int64), right.astype(np.int64))


def _relu(activation: str) -> Elementwise:
    def derive(call: Call) -> Formula:
        source, output = call.input, call.output
        with np.errstate(over="ignore"):
            constants = double_rounded(source.scale / output.scale).constants
        rescale, limits = (
            Formula(_late_shift_rounding, constants),
            _activation_limits(call, activation),
        )
        to_output = requantize(rescale, output.zero_point, limits)
        return Formula(lambda quantized: to_output(fixed_point.centered(quantized, source)))

    return Elementwise(derive)


def _logistic(call: Call, quantized: Array) -> Array:
    value = quantize.dequantize(call)(quantized)
    return quantize.quantize_away(call)(1 / (1 + exponential.in_float32(-value)))


def _quantize(call: Call) -> Formula:
    output = call.output
    with np.errstate(over="ignore"):
        reciprocal = np.float32(1) / output.scale

    def encode(value: Array) -> Array:
        steps = value * reciprocal + output.zero_point
        return clamp(to_integer(round_away(steps)), *output.type_range)

    return Formula(encode)


def _pool(reduce: Callable[[Array, Array], Array]) -> Pool:
    """The window's result is rescaled in a step of its own. A fused activation is ignored."""

    def derive(call: Call) -> Formula:
        source, output = call.input, call.output
        if source.quantization == output.quantization:
            return Formula(reduce)
        with np.errstate(over="ignore"):
            ratio = np.float64(source.scale / output.scale)

        def rescaled(acc: Array, count: Array) -> Array:
            steps = fixed_point.centered(reduce(acc, count), source).astype(np.float64) * ratio
            return clamp(to_integer(round_away(steps)) + output.zero_point, *output.type_range)

        return Formula(rescaled)

    return Pool(derive)


def _average_upward(acc: Array, count: Array) -> Array:
    quotient = (acc + (count >> 1)).astype(np.float64) / count.astype(np.float64)
    return to_integer(np.floor(quotient))


def _softmax(call: Call) -> SoftmaxSteps:
    """TFLite's, except that a difference too large for its 5 integer bits wraps around."""
    if call.attributes.beta != 1:
        raise Unsupported(f"attribute 'beta' is {call.attributes.beta:g}; the runtime has none")
    steps, near = fixed_point_softmax(call), ByteDistances.scaled(call, 1)
    shifts = np.array([near.multiplier, near.exponent])
    differences = scaled_product(-np.arange(256), shifts[0], shifts[1])
    every = replace(near, in_reach=np.ones(256, bool), differences=differences)
    exponentials, terms = every.exponentials()
    return replace(steps, exponentials=exponentials.astype(np.int32), terms=terms)


def _avx2_rounding(value: Array, multiplier: Array, left: Array, right: Array) -> Array:
    """The product is cut toward zero after a half is added. The shift rounds ties away from zero,
    but takes a negative multiple of its divisor one lower."""
    nudged = wrap_int32(value.astype(np.int64) << left.astype(np.int64)) * multiplier + 2**30
    product = np.where(nudged < 0, -(-nudged >> 31), nudged >> 31)
    bits, borrow = right.astype(np.int64), (product < 0).astype(np.int64)
    mask = (1 << bits) - 1
    carry = ((product & mask) - borrow > mask >> 1).astype(np.int64)
    shifted: Array = ((product - borrow) >> bits) + carry
    return shifted


def _avx2_rounded(ratio: Array) -> Formula:
    return Formula(_avx2_rounding, double_rounded(ratio).constants)


def _avx2_sum(call: Call) -> Formula:
    """Each run of elements goes in vectors of 16, and the rest through the portable kernel."""
    portable = _PORTABLE_SUM.derive(call)
    vector = fixed_point.aligned_sum(1, _avx2_rounded, _activation_limits).derive(call)
    return places.elementwise(call, math.prod(_run_shape(call)), _VECTOR_BYTES, vector, portable)


def _run_shape(call: Call) -> Shape:
    """The trailing axes on which the inputs agree. A scalar agrees with everything."""
    shape = call.output.shape
    if any(each.size == 1 for each in call.inputs):
        return shape
    a, b = ((1,) * (len(shape) - len(each.shape)) + each.shape for each in call.inputs)
    return shape[max((axis + 1 for axis in range(len(shape)) if a[axis] != b[axis]), default=0) :]


_PORTABLE_SUM = fixed_point.aligned_sum(1, limits=_activation_limits)
_WEIGHTED_SUM: dict[Datatypes, Rule] = dict.fromkeys(
    (INT8_BINARY, UINT8_BINARY),
    fixed_point.weighted_sum(fixed_point.float32_product_ratio, double_rounded, _activation_limits),
)

_QUANTIZED: Table = {
    "Conv2D": _WEIGHTED_SUM,
    "DepthwiseConv2D": _WEIGHTED_SUM,
    "FullyConnected": _WEIGHTED_SUM,
    "Sub": {INT8_BINARY: fixed_point.aligned_sum(-1, limits=_ignoring_activation)},
    "Mul": {
        INT8_BINARY: fixed_point.product(
            fixed_point.float32_ratio, double_rounded, _ignoring_activation
        )
    },
    "Tanh": {INT8_UNARY: Elementwise(_rational_tanh)},
    "Logistic": {INT8_UNARY: tabulated(_logistic)},
    "Relu": {INT8_UNARY: _relu("RELU")},
    "Relu6": {INT8_UNARY: _relu("RELU6")},
    "AveragePool2D": {INT8_UNARY: _pool(_average_upward)},
    "MaxPool2D": {INT8_UNARY: _pool(lambda largest, _count: largest)},
    "Softmax": {INT8_UNARY: TabulatedSoftmax(_softmax)},
    "Quantize": {("float32", "int8"): Elementwise(_quantize)},
    "Dequantize": {(of, "float32"): Elementwise(quantize.dequantize) for of in BYTES},
}
_SHARED = merged(_QUANTIZED, unquantized_rules(_FUNCTION_TOLERANCE))

MINDSPORE = Profile(
    name="mindspore",
    follows="MindSpore Lite's portable int8 kernels",
    checked_against="MindSpore Lite 2.0.0",
    rules=merged(_SHARED, {"Add": {INT8_BINARY: _PORTABLE_SUM}}),
)

MINDSPORE_X86 = Profile(
    name="mindspore-x86",
    follows="MindSpore Lite's x86-64 release, on one thread",
    checked_against="MindSpore Lite 2.0.0",
    rules=merged(_SHARED, {"Add": {INT8_BINARY: Elementwise(_avx2_sum)}}),
)

PROFILES = (MINDSPORE, MINDSPORE_X86)
