"""LiteRT's quotients, roots, logarithms and comparisons of quantized values."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.elementwise import float32
from bittrue.arithmetic.elementwise.lookup import sampled
from bittrue.arithmetic.fixed_point import centered
from bittrue.arithmetic.quantize import decode
from bittrue.arithmetic.rescale import (
    double_rounded,
    double_rounding,
    fixed_point,
    requantize,
    split_flushing,
)
from bittrue.arithmetic.roots import bit_length, inverse_root
from bittrue.arithmetic.rounding import (
    clamp,
    multiply_high,
    saturate_int32,
    to_integer,
    wrap_int32,
)
from bittrue.arithmetic.rules import Check, Elementwise, Formula
from bittrue.arithmetic.unquantized import square
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array

DIVISOR_CHECK = Check(
    1,
    lambda divisor, codes: codes == divisor.zero_point,
    "that code stands for zero, and division by zero has no result",
)
RADICAND_CHECK = Check(
    0,
    lambda radicand, codes: codes < radicand.zero_point,
    "that code stands for a negative number, which has no square root",
)


def _unchecked_shift(value: Array, bits: Array) -> Array:
    """`shift_right_away` as x86-64 runs it when nothing keeps `bits` within 0 to 31."""
    mask = wrap_int32((1 << (bits & 63)) - 1)
    carries = (value & mask) > (mask >> 1) + (value < 0).astype(np.int64)
    shifted: Array = (value >> (bits & 31)) + carries.astype(np.int64)
    return shifted


def quotient(call: Call) -> Formula:
    """The dividend, shifted as far left as it goes, times a reciprocal of the divisor."""
    first, second = call.inputs
    ratio = float(first.scale) / (float(second.scale) * float(call.output.scale))
    multiplier, exponent = map(int, split_flushing(ratio))
    low, high = quantized_limits(call)

    def divide(a: Array, b: Array) -> Array:
        signed = centered(b, second).astype(np.int64)
        dividend = centered(a, first).astype(np.int64)
        dividend, divisor = np.where(signed < 0, -dividend, dividend), np.maximum(np.abs(signed), 1)
        length = bit_length(divisor)
        inverse = saturate_int32(2 * exponential.reciprocal(divisor << (31 - length)))
        headroom = 32 - bit_length(2 * np.where(dividend < 0, ~dividend, dividend) + 1)
        product = multiply_high(multiply_high(dividend << headroom, inverse), multiplier)
        right = headroom + length - 1 - exponent
        steps = _unchecked_shift(product, right)
        return clamp(steps + call.output.zero_point, low, high)

    return Formula(divide)


def squared_difference(call: Call) -> Formula:
    """Both inputs move to twice the coarser one's scale, with 7 more bits for int8."""
    (first, second), bits = call.inputs, 7 if call.output.dtype == np.int8 else 0
    output, grid = call.output, 2 * np.float64(max(first.scale, second.scale))
    align_first, align_second = (double_rounded(x.scale / grid) for x in call.inputs)
    ratio = grid * grid / (4**bits * np.float64(output.scale))
    if bits and ratio >= 1:
        raise Unsupported(
            f"{output.label} has scale {output.scale:g}; the runtime has no result unless it is "
            f"above {grid * grid / 2**14:g}, the square of the larger input scale over 2^12"
        )
    to_output = requantize(double_rounded(ratio), output.zero_point, output.type_range)

    def combine(a: Array, b: Array) -> Array:
        aligned_a = align_first(centered(a, first) << bits)
        return to_output(square(aligned_a - align_second(centered(b, second) << bits)))

    return Formula(combine)


def comparison(compare: Callable[[Array, Array], Array]) -> Elementwise:
    """Compares float values rounded to steps of 1/256, or integers that have no scales as such."""

    def in_steps(operand: Operand) -> Callable[[Array], Array]:
        if operand.scale >= 1:
            raise Unsupported(
                f"{operand.label} has scale {operand.scale:g}; "
                "the runtime has no result unless it is below 1"
            )
        rescale = double_rounded(operand.scale)
        return lambda quantized: rescale(centered(quantized, operand) << 8)

    def derive(call: Call) -> Formula:
        if all(each.quantization is None for each in call.inputs):
            return Formula(compare)
        first, second = map(in_steps, call.inputs)
        return Formula(lambda a, b: compare(first(a), second(b)))

    return Elementwise(derive)


def root(call: Call) -> Formula:
    """In float32, and then truncated."""
    source, output = call.input, call.output
    scale, zero_point = np.asarray(source.scale), source.zero_points

    def truncated(quantized: Array) -> Array:
        steps = np.sqrt(decode(quantized, scale, zero_point)) / output.scale
        return clamp(to_integer(np.trunc(steps)) + output.zero_point, *output.type_range)

    return Formula(truncated)


def fixed_point_reciprocal_root(
    call: Call, quantized: Array, scale_type: type = np.float32
) -> Array:
    """By way of a number with 20 fraction bits. Zero gives the highest quantized value."""
    steps = np.maximum(centered(quantized, call.input), 1).astype(np.int64)
    inverse, right = inverse_root(steps)
    in_fixed_point = fixed_point(double_rounding, inverse, 20 - right)(np.ones_like(steps))
    output = call.output
    root_scale = np.sqrt(np.array(call.input.scale, scale_type))
    multiplier, exponent = split_flushing(1 / np.float64(root_scale * output.scale))
    rescale = fixed_point(double_rounding, multiplier, exponent - 20)
    result = requantize(rescale, output.zero_point, output.type_range)(in_fixed_point)
    return np.where(quantized == call.input.zero_point, output.type_range[1], result)


def int16_reciprocal_root(call: Call, quantized: Array) -> Array:
    highest = call.output.type_range[1] * call.output.scale
    return sampled(call, quantized, _on_positives(float32.reciprocal_root, highest))


def logarithm(call: Call, quantized: Array) -> Array:
    lowest = (call.output.type_range[0] - call.output.zero_point) * call.output.scale
    return sampled(call, quantized, _on_positives(float32.nearest(np.log), lowest))


def _on_positives(curve: Callable[[Array], Array], other: np.float32) -> Callable[[Array], Array]:
    return lambda value: np.where(value > 0, curve(value), other)
