"""LiteRT's default interpreter: XNNPACK, and LiteRT's optimized kernels for what it declines."""

import math
from functools import partial

import numpy as np

from bittrue.arithmetic import fixed_point, quantize
from bittrue.arithmetic.activation import even_quantized_limits, quantized_limits
from bittrue.arithmetic.elementwise import lookup
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.reduction.softmax import float32_softmax
from bittrue.arithmetic.rescale import (
    double_rounded,
    float32_rounded,
    requantize,
    split_flushing,
    upward_rounded,
)
from bittrue.arithmetic.rounding import (
    clamp,
    multiply_high,
    round_even,
    shift_right_upward,
    to_integer,
)
from bittrue.arithmetic.rules import (
    BYTES,
    Accumulate,
    Elementwise,
    Formula,
    Pool,
    Profile,
    Reduce,
    TabulatedSoftmax,
    binary,
    unary,
)
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array

_MAX_RANK = 6
_RATIO_LIMIT = 256
_SUM_MULTIPLIER_BITS = 20
# LiteRT's own Add sums on a grid this many bits finer than twice the coarser input's.
_GRID_BITS = 20


def _require_rank(call: Call) -> None:
    for operand in call.inputs:
        if len(operand.shape) > _MAX_RANK:
            raise Unsupported(
                f"{operand.label} has rank {len(operand.shape)}; XNNPACK takes up to {_MAX_RANK}"
            )


def _limited(ratio: Array) -> Array:
    if not np.all(ratio < _RATIO_LIMIT):
        raise Unsupported(
            f"the scales give a ratio of {np.max(ratio):g}; XNNPACK needs one below {_RATIO_LIMIT}"
        )
    return ratio


def _product_ratio(first: Array, second: Array, output: Array) -> Array:
    with np.errstate(over="ignore"):
        return _limited(fixed_point.float32_ratio(first, second, output))


def _input_ratios(call: Call) -> Array:
    with np.errstate(over="ignore"):
        return np.array([each.scale / call.output.scale for each in call.inputs], np.float32)


def _agreed(call: Call, formula: Formula, *others: Formula) -> Formula:
    """An optimized kernel rounds whole vectors in one way, and the elements left in another."""
    quantized = np.ix_(*(np.arange(256).astype(each.dtype) for each in call.inputs))
    table = formula(*quantized)
    if not all(np.array_equal(other(*quantized), table) for other in others):
        raise Unsupported(
            f"XNNPACK declines these types or scales, and LiteRT's own {call.op} then rounds an "
            "element according to its place in the tensor"
        )
    return formula


def _weighted_sum(call: Call) -> Formula:
    _require_rank(call)
    weights = call.inputs[1]
    if weights.dtype == np.int8 and weights.zero_points.any():
        # XNNPACK declines a FullyConnected with asymmetric int8 weights.
        return fixed_point.weighted_sum(fixed_point.float64_ratio, upward_rounded).derive(call)
    return fixed_point.weighted_sum(_product_ratio, float32_rounded, even_quantized_limits).derive(
        call
    )


def _sum(call: Call) -> Formula:
    """One fixed-point sum with one rounding. XNNPACK declines a very small ratio."""
    _require_rank(call)
    first, second = call.inputs
    sign, ratios = 1 if call.op == "Add" else -1, _limited(_input_ratios(call))
    if ratios.min() < 2**-10:
        return _declined_sum(call, sign)
    bits = _SUM_MULTIPLIER_BITS + 1 - math.frexp(ratios.max())[1]
    weight_a, weight_b = round_even(np.ldexp(ratios, bits)).astype(np.int64).tolist()
    shift = Formula(lambda acc: shift_right_upward(acc, bits))
    to_output = requantize(shift, call.output.zero_point, even_quantized_limits(call))

    def combine(a: Array, b: Array) -> Array:
        term_a, term_b = fixed_point.centered(a, first), sign * fixed_point.centered(b, second)
        return to_output(weight_a * term_a + weight_b * term_b)

    return Formula(combine)


def _declined_sum(call: Call, sign: int) -> Formula:
    """Sub is the reference one. Add's vector loops align the inputs with a plain shift."""
    reference = fixed_point.aligned_sum(sign).derive(call)
    if call.op == "Sub":
        return reference
    grid = 2 * np.float64(max(each.scale for each in call.inputs))
    from_grid = double_rounded(grid / (2**_GRID_BITS * np.float64(call.output.scale)))
    to_output = requantize(from_grid, call.output.zero_point, quantized_limits(call))

    def aligned(quantized: Array, operand: Operand, shifts_first: bool) -> Array:
        multiplier, exponent = split_flushing(operand.scale / grid)
        steps = fixed_point.centered(quantized, operand).astype(np.int64) << _GRID_BITS
        if shifts_first:
            return multiply_high(steps >> -exponent, multiplier)
        return np.asarray(multiply_high(steps, multiplier) >> -exponent)

    def in_vectors(shifts_first: bool) -> Formula:
        first, second = (
            partial(aligned, operand=x, shifts_first=shifts_first) for x in call.inputs
        )
        return Formula(lambda a, b: to_output(first(a) + second(b)))

    # The int8 kernel shifts first, except where it broadcasts one value.
    orders = (False, True) if call.output.dtype == np.int8 else (False,)
    return _agreed(call, reference, *map(in_vectors, orders))


def _product(call: Call) -> Formula:
    """XNNPACK declines a very small ratio, and LiteRT's optimized Mul equals the reference."""
    _require_rank(call)
    scales = (np.asarray(each.scale) for each in (*call.inputs, call.output))
    if _product_ratio(*scales) < 2**-16:
        return fixed_point.product(fixed_point.float64_ratio, double_rounded).derive(call)
    return fixed_point.product(_product_ratio, float32_rounded, even_quantized_limits).derive(call)


def _largest_quantized(call: Call) -> Formula:
    sizes = zip(call.attributes.strides, call.attributes.filter_size, strict=True)
    if any(stride > size for stride, size in sizes):
        # XNNPACK declines it, which changes how the activation's limits are rounded.
        return fixed_point.largest_quantized(call)
    low, high = even_quantized_limits(call)
    return Formula(lambda largest, _count: clamp(largest, low, high))


def _mean(call: Call, count: int) -> Formula:
    """The raw values are summed, and the input's zero point is folded into the output's."""
    _require_rank(call)
    if not call.inputs[1].size:
        # XNNPACK declines an empty list of axes.
        return fixed_point.mean(call, count)
    raw_offset = np.int64(count * call.input.zero_point).astype(np.int32)
    with np.errstate(all="ignore"):
        ratio = call.input.scale / call.output.scale * (np.float32(1) / np.float32(count))
        offset = np.float32(call.output.zero_point) - np.float32(raw_offset) * ratio
    if not np.isfinite(offset):
        raise Unsupported(f"the scales give a ratio of {ratio:g}, which overflows float32")

    def scaled(acc: Array) -> Array:
        return round_even((acc + raw_offset).astype(np.float32) * ratio + offset)

    return requantize(Formula(scaled), 0, call.output.type_range)


def _tanh(call: Call, quantized: Array) -> Array:
    return _quantize_to_even(call, lookup.in_output_steps(call, quantized, lookup.nearest_tanh))


def _logistic(call: Call, quantized: Array) -> Array:
    def curve(value: Array) -> Array:
        power = np.exp(np.clip(value.astype(np.float64), -100, 100))
        return np.where(value < -100, 0, power / (1 + power)).astype(np.float32)

    return _quantize_to_even(call, lookup.in_output_steps(call, quantized, curve))


def _quantize_to_even(call: Call, steps: Array) -> Array:
    _require_rank(call)
    quantized = round_even(steps + np.float32(call.output.zero_point))
    return clamp(to_integer(quantized), *call.output.type_range)


def _quantize(call: Call) -> Formula:
    output = call.output
    if output.scales.size > 1:
        return quantize.quantize_away(call)
    _require_rank(call)
    with np.errstate(over="ignore"):
        inverse = np.float32(1) / output.scale
    to_output = requantize(float32_rounded(inverse), output.zero_point, output.type_range)
    # NaN gives the highest quantized value.
    return Formula(lambda value: to_output(np.where(np.isnan(value), np.float32(np.inf), value)))


def _requantize(call: Call) -> Formula:
    """The ratio keeps eight bits after the point. XNNPACK declines a change of type."""
    _require_rank(call)
    (ratio,) = _input_ratios(call)
    if call.input.dtype != call.output.dtype or not 2**-8 <= ratio <= 2**7:
        forms = (
            fixed_point.rescaled(each).derive(call) for each in (upward_rounded, double_rounded)
        )
        return _agreed(call, *forms)
    multiplier = int(round_even(256 * ratio))
    rescale = Formula(lambda steps: shift_right_upward(steps * multiplier, 8))
    to_output = requantize(rescale, call.output.zero_point, call.output.type_range)
    return Formula(lambda quantized: to_output(fixed_point.centered(quantized, call.input)))


XNNPACK = Profile(
    name="xnnpack",
    follows="LiteRT's default interpreter, with the XNNPACK delegate",
    checked_against="LiteRT 2.4.1",
    rules={
        "Conv2D": binary(Accumulate(_weighted_sum)),
        "DepthwiseConv2D": binary(Accumulate(_weighted_sum)),
        "FullyConnected": binary(Accumulate(_weighted_sum)),
        "Add": binary(Elementwise(_sum)),
        "Sub": binary(Elementwise(_sum)),
        "Mul": binary(Elementwise(_product)),
        "AveragePool2D": unary(LITERT.rules["AveragePool2D"]["int8", "int8"]),
        "MaxPool2D": unary(Pool(_largest_quantized)),
        "Mean": unary(Reduce(_mean)),
        "Softmax": unary(TabulatedSoftmax(float32_softmax)),
        "Tanh": unary(lookup.tabulated(_tanh)),
        "Logistic": unary(lookup.tabulated(_logistic)),
        "Quantize": {
            **{("float32", to): Elementwise(_quantize) for to in BYTES},
            **{(of, to): Elementwise(_requantize) for of in BYTES for to in BYTES},
        },
        "Dequantize": {(of, "float32"): LITERT.rules["Dequantize"][of, "float32"] for of in BYTES},
    },
)

PROFILES = (XNNPACK,)
