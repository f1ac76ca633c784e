"""TFLite's integer formulas. Other runtimes use them too, with another ratio or rescale."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.rescale import (
    double_rounded,
    double_rounding,
    fixed_point,
    requantize,
    split_flushing,
)
from bittrue.arithmetic.rounding import clamp, divide_away
from bittrue.arithmetic.rules import Accumulate, Elementwise, Formula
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

    def derive(call: Call) -> Formula:
        scales = call.input.scale, call.inputs[1].scales.reshape(-1), call.output.scale
        ratios = ratio(*map(np.asarray, scales))
        return requantize(rescale(ratios), call.output.zero_point, limits(call))

    return Accumulate(derive)


def product(ratio: Ratio, rescale: Rescale, limits: CodeLimits = quantized_limits) -> Elementwise:
    """The rule of Mul."""

    def derive(call: Call) -> Formula:
        first, second = call.inputs
        ratios = ratio(*map(np.asarray, (first.scale, second.scale, call.output.scale)))
        to_output = requantize(rescale(ratios), call.output.zero_point, limits(call))
        return Formula(lambda a, b: to_output(centered(a, first) * centered(b, second)))

    return Elementwise(derive)


def _headroom(call: Call) -> int:
    return _INT16_SUM_HEADROOM if call.output.dtype == np.int16 else _SUM_HEADROOM


def aligned_sum(
    sign: int, rescale: Rescale = double_rounded, limits: CodeLimits = quantized_limits
) -> Elementwise:
    """The rule of Add (sign 1) and Sub (sign -1): both inputs move to one fine grid first."""

    def derive(call: Call) -> Formula:
        first, second = call.inputs
        grid, headroom = 2 * np.float64(max(first.scale, second.scale)), _headroom(call)
        align_first, align_second = (rescale(np.asarray(x.scale / grid)) for x in call.inputs)
        from_grid = np.asarray(grid / (2**headroom * np.float64(call.output.scale)))
        to_output = requantize(rescale(from_grid), call.output.zero_point, limits(call))

        def combine(a: Array, b: Array) -> Array:
            aligned_a = align_first(centered(a, first) << headroom)
            aligned_b = align_second(centered(b, second) << headroom)
            return to_output(aligned_a + sign * aligned_b)

        return Formula(combine)

    return Elementwise(derive)


def without_gain(rule: Elementwise) -> Elementwise:
    """Refuses the sums on which TFLite aborts or returns noise: an output ratio of 1 or more."""

    def derive(call: Call) -> Formula:
        bits = _headroom(call) - 1
        smallest = max(float(each.scale) for each in call.inputs) / 2**bits
        if float(call.output.scale) <= smallest:
            raise Unsupported(
                f"{call.output.label} has scale {call.output.scale:g}; the runtime has no result "
                f"unless it is above {smallest:g}, the larger input scale over 2^{bits}"
            )
        return rule.derive(call)

    return Elementwise(derive)


def rescaled(rescale: Rescale) -> Elementwise:
    """The rule of Quantize from one integer type or scale to another."""

    def derive(call: Call) -> Formula:
        ratio = np.asarray(np.float64(call.input.scale) / np.float64(call.output.scale))
        to_output = requantize(rescale(ratio), call.output.zero_point, call.output.type_range)
        return Formula(lambda quantized: to_output(centered(quantized, call.input)))

    return Elementwise(derive)


def mean(call: Call, count: int) -> Formula:
    """The division by `count` is folded into the multiplier, which is truncated."""
    multiplier, exponent = split_flushing(np.float64(call.input.scale) / call.output.scale)
    bits = min(count.bit_length() - 1, 32, 31 + int(exponent))
    rescale = fixed_point(double_rounding, (multiplier << bits) // count, exponent - bits)
    return requantize(rescale, call.output.zero_point, call.output.type_range)


def quantized_average(call: Call) -> Formula:
    """Averages raw values, ties away from quantized value 0. Scales and zero points play no
    part."""
    low, high = quantized_limits(call)
    return Formula(lambda acc, count: clamp(divide_away(acc, count), low, high))


def largest_quantized(call: Call) -> Formula:
    low, high = quantized_limits(call)
    return Formula(lambda largest, _count: clamp(largest, low, high))
