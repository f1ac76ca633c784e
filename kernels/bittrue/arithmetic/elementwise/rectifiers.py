"""LiteRT's piecewise activations on quantized values."""

import numpy as np

from bittrue.arithmetic.activation import quantized_activation_limits
from bittrue.arithmetic.fixed_point import centered, float64_ratio
from bittrue.arithmetic.rescale import double_rounded, requantize, split_flushing
from bittrue.arithmetic.rounding import (
    clamp,
    multiply_high_int16,
    saturate_int16,
    shift_right_away,
    shift_right_upward,
)
from bittrue.arithmetic.rules import Elementwise, Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array


def _rescale(call: Call, slope: float | np.float32 = 1.0) -> Formula:
    """From the input's steps to the output's."""
    scales = call.input.scale, np.float32(slope), call.output.scale
    return double_rounded(float64_ratio(*map(np.asarray, scales)))


def _as_quantized(call: Call, steps: Array) -> Array:
    return clamp(steps + call.output.zero_point, *call.output.type_range)


def relu(limits: tuple[float, float], limit_type: type = np.float32) -> Elementwise:
    def derive(call: Call) -> Formula:
        output = call.output
        to_output = requantize(
            _rescale(call),
            output.zero_point,
            quantized_activation_limits(limits, output, limit_type),
        )
        return Formula(lambda quantized: to_output(centered(quantized, call.input)))

    return Elementwise(derive)


def absolute(call: Call) -> Formula:
    rescale = _rescale(call)
    return Formula(
        lambda quantized: _as_quantized(call, rescale(np.abs(centered(quantized, call.input))))
    )


def leaky_relu(call: Call) -> Formula:
    """The sign of a negative slope is applied after the rounding."""
    alpha = call.attributes.alpha
    above, below, sign = _rescale(call), _rescale(call, abs(alpha)), -1 if alpha < 0 else 1

    def rectify(quantized: Array) -> Array:
        steps = centered(quantized, call.input)
        return _as_quantized(call, np.where(steps >= 0, above(steps), sign * below(steps)))

    return Formula(rectify)


def prelu(call: Call) -> Formula:
    source, alpha = call.inputs
    above, below = _rescale(call), _rescale(call, alpha.scale)

    def rectify(quantized: Array, slopes: Array) -> Array:
        steps = centered(quantized, source)
        sloped = below(steps * centered(slopes, alpha))
        return _as_quantized(call, np.where(steps >= 0, above(steps), sloped))

    return Formula(rectify)


def hard_swish(call: Call, quantized: Array, scale_type: type = np.float32) -> Array:
    """The input on the output's grid, times a gate from 0 to 1. All of it is in int16."""
    # Unlike those of the other activations, LiteRT works the ratios out in float32.
    fine, fine_scale = centered(quantized, call.input).astype(np.int64) << 7, call.input.scale / 128
    multiplier, exponent = _split_int16(scale_type(fine_scale) / call.output.scale)
    gate_multiplier, gate_exponent = _split_int16(fine_scale / np.float32(3 / 2**15))
    if not -15 <= exponent <= 0 or not -15 <= gate_exponent <= 31:
        raise Unsupported(
            f"{call.input.label} has scale {call.input.scale:g} and {call.output.label} has "
            f"{call.output.scale:g}; the runtime needs a ratio from 2^-9 to below 128, and an "
            "input scale of at least 3 * 2^-24"
        )
    if gate_exponent > 0:
        half = multiply_high_int16(saturate_int16(fine << (gate_exponent - 1)), gate_multiplier)
        third = saturate_int16(2 * half)
    else:
        third = shift_right_away(multiply_high_int16(fine, gate_multiplier), -gate_exponent)
    gated = ((third + 2**15) >> 1) * multiply_high_int16(fine, multiplier)
    return _as_quantized(call, shift_right_away(np.sign(gated) * (np.abs(gated) >> 15), -exponent))


def _split_int16(ratio: np.float32) -> tuple[int, int]:
    multiplier, exponent = split_flushing(ratio)
    return int(saturate_int16(shift_right_upward(multiplier, 16))), int(exponent)
