"""TFLite's integer formulas. Other runtimes use them too, with another ratio or rescale."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.given import (
    channel_ratios,
    given,
    given_limits,
    has_multiplier,
    named_ratios,
)
from bittrue.arithmetic.rescale import (
    double_rounded,
    double_rounding,
    fixed_point,
    requantize,
    split_flushing,
)
from bittrue.arithmetic.rounding import clamp, divide_away
from bittrue.arithmetic.rules import Accumulate, Elementwise, Formula, Integers, Pool
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array

Ratio: TypeAlias = Callable[[Array, Array, Array], Array]
Rescale: TypeAlias = Callable[[Array], Formula]
CodeLimits: TypeAlias = Callable[[Call], tuple[int, int]]

# Sums are taken on a grid this many bits finer than twice the coarser input's.
_SUM_HEADROOM = 20
_INT16_SUM_HEADROOM = 15


def float64_ratio(first: Array, second: Array, output: Array) -> Array:
    return first.astype(np.float64) * second.astype(np.float64) / output.astype(np.float64)


def float32_ratio(first: Array, second: Array, output: Array) -> Array:
    ratio: Array = first * second / output
    return ratio


def float32_product_ratio(first: Array, second: Array, output: Array) -> Array:
    """The product is rounded to float32, but not the quotient."""
    return np.asarray(first * second, np.float64) / output.astype(np.float64)


def centered(quantized: Array, operand: Operand) -> Array:
    """Quantized values less their zero point, as int32."""
    return quantized.astype(np.int32) - operand.zero_point


def weighted_sum(
    ratio: Ratio, rescale: Rescale, limits: CodeLimits = quantized_limits
) -> Accumulate:
    """The rule of a convolution or a fully connected layer."""

    def integers(call: Call) -> Integers:
        def from_scales() -> Array:
            scales = call.input.scale, call.inputs[1].scales.reshape(-1), call.output.scale
            return ratio(*map(np.asarray, scales))

        return Integers([channel_ratios(call, from_scales)], given_limits(call, *limits(call)))

    def derive(call: Call) -> Formula:
        (ratios,), bounds, _ = integers(call)
        return requantize(rescale(ratios), call.output.zero_point, bounds)

    return Accumulate(derive, integers=integers)


def product(ratio: Ratio, rescale: Rescale, limits: CodeLimits = quantized_limits) -> Elementwise:
    """The rule of Mul."""

    def integers(call: Call) -> Integers:
        scales = (np.asarray(each.scale) for each in (*call.inputs, call.output))
        return Integers(
            named_ratios(call, ["the output"], lambda: [ratio(*scales)]),
            given_limits(call, *limits(call)),
        )

    def derive(call: Call) -> Formula:
        (first, second), ((ratios,), bounds, _) = call.inputs, integers(call)
        to_output = requantize(rescale(ratios), call.output.zero_point, bounds)
        return Formula(lambda a, b: to_output(centered(a, first) * centered(b, second)))

    return Elementwise(derive, integers=integers)


def headroom(call: Call) -> int:
    usual = _INT16_SUM_HEADROOM if call.output.dtype == np.int16 else _SUM_HEADROOM
    return given(call, "left_shift", usual)


def sum_ratios(call: Call, dtype: type = np.float64) -> tuple[Array, ...]:
    """From each input of an Add to the common grid, and from there to the output."""

    def from_scales() -> list[Array]:
        scales: Array = np.array([x.scale for x in (*call.inputs, call.output)], dtype)
        first, second, output = scales
        grid = 2 * np.maximum(first, second)
        with np.errstate(all="ignore"):
            return [first / grid, second / grid, grid / (2 ** headroom(call) * output)]

    return named_ratios(call, ["a", "b", "the output"], from_scales)


def aligned_sum(
    sign: int,
    rescale: Rescale = double_rounded,
    limits: CodeLimits = quantized_limits,
    ratio_type: type = np.float64,
) -> Elementwise:
    """The rule of Add (sign 1) and Sub (sign -1): both inputs move to one fine grid first."""

    def integers(call: Call) -> Integers:
        return Integers(
            sum_ratios(call, ratio_type),
            given_limits(call, *limits(call)),
            {"left_shift": headroom(call)},
        )

    def derive(call: Call) -> Formula:
        (first, second), bits = call.inputs, headroom(call)
        ratios, bounds, _ = integers(call)
        align_first, align_second, from_grid = map(rescale, ratios)
        to_output = requantize(from_grid, call.output.zero_point, bounds)

        def combine(a: Array, b: Array) -> Array:
            aligned_a = align_first(centered(a, first) << bits)
            aligned_b = align_second(centered(b, second) << bits)
            return to_output(aligned_a + sign * aligned_b)

        return Formula(combine)

    return Elementwise(derive, integers=integers)


def without_gain(rule: Elementwise) -> Elementwise:
    """Refuses the sums on which TFLite aborts or returns noise: an output ratio of 1 or more."""

    def derive(call: Call) -> Formula:
        bits = headroom(call) - 1
        smallest = max(float(each.scale) for each in call.inputs) / 2**bits
        if float(call.output.scale) <= smallest and not has_multiplier(call):
            raise Unsupported(
                f"{call.output.label} has scale {call.output.scale:g}; the runtime has no result "
                f"unless it is above {smallest:g}, the larger input scale over 2^{bits}"
            )
        return rule.derive(call)

    return replace(rule, derive=derive)


def rescaled(rescale: Rescale) -> Elementwise:
    """The rule of Quantize from one integer type or scale to another."""

    def integers(call: Call) -> Integers:
        ratio = np.asarray(np.float64(call.input.scale) / np.float64(call.output.scale))
        return Integers(named_ratios(call, ["the output"], lambda: [ratio]), call.output.type_range)

    def derive(call: Call) -> Formula:
        (ratio,) = integers(call).ratios
        to_output = requantize(rescale(ratio), call.output.zero_point, call.output.type_range)
        return Formula(lambda quantized: to_output(centered(quantized, call.input)))

    return Elementwise(derive, integers=integers)


def mean(call: Call, count: int) -> Formula:
    """The division by `count` is folded into the multiplier, which is truncated."""
    multiplier, exponent = split_flushing(np.float64(call.input.scale) / call.output.scale)
    bits = min(count.bit_length() - 1, 32, 31 + int(exponent))
    rescale = fixed_point(double_rounding, (multiplier << bits) // count, exponent - bits)
    return requantize(rescale, call.output.zero_point, call.output.type_range)


def quantized_average(call: Call) -> Formula:
    """Averages the stored integers, ties away from 0. Scales and zero points play no part."""
    low, high = quantized_limits(call)
    return Formula(lambda acc, count: clamp(divide_away(acc, count), low, high))


def largest_quantized(call: Call) -> Formula:
    low, high = quantized_limits(call)
    return Formula(lambda largest, _count: clamp(largest, low, high))


def only_limits(call: Call) -> Integers:
    return Integers((), quantized_limits(call))


AVERAGE_POOL = Pool(quantized_average, integers=only_limits)
MAX_POOL = Pool(largest_quantized, integers=only_limits)
