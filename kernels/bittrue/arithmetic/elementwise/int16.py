"""What LiteRT's elementwise operators do differently on int16."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.elementwise import int16_tanh_logistic
from bittrue.arithmetic.elementwise.int16_tables import require_symmetric
from bittrue.arithmetic.given import has_multiplier
from bittrue.arithmetic.rounding import clamp, shift_right_away
from bittrue.arithmetic.rules import Elementwise, Formula
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array


def symmetric(rule: Elementwise) -> Elementwise:
    """Refuses a zero point other than 0, as the runtime does."""

    def derive(call: Call) -> Formula:
        require_symmetric(*call.inputs, call.output)
        return rule.derive(call)

    return replace(rule, derive=derive)


def quantized_or_integers(on_quantized: Elementwise, on_integers: Elementwise) -> Elementwise:
    def derive(call: Call) -> Formula:
        has_scales = any(each.quantization for each in (*call.inputs, call.output))
        return (symmetric(on_quantized) if has_scales else on_integers).derive(call)

    return replace(on_quantized, derive=derive)


def power_of_two(operand: Operand) -> int | None:
    """The scale's exponent, if it is within a thousandth of a whole number."""
    exponent = np.float32(math.log(operand.scale)) * (1 / np.float32(math.log(2)))
    return round(float(exponent)) if abs(exponent - np.rint(exponent)) < 1e-3 else None


def is_shifted_sum(call: Call) -> bool:
    exponents = map(power_of_two, (*call.inputs, call.output))
    return call.attributes.pot_scale_int16 and not has_multiplier(call) and None not in exponents


def quantized_sum(sign: int) -> Elementwise:
    """Add (sign 1) and Sub (sign -1). With powers of two as scales, one input may just shift."""
    general = fixed_point.without_gain(fixed_point.aligned_sum(sign))

    def derive(call: Call) -> Formula:
        if not is_shifted_sum(call):
            return general.derive(call)
        first, second, output = (power_of_two(x) or 0 for x in (*call.inputs, call.output))
        shifts = output - first, output - second
        if min(shifts) != 0 or max(shifts) > 15:
            raise Unsupported(
                f"the inputs have the scales 2^{first} and 2^{second}, and {call.output.label} has "
                f"2^{output}; with pot_scale_int16, one must equal it and the other be up to 15 "
                "bits finer"
            )
        low, high = quantized_limits(call)

        def combine(a: Array, b: Array) -> Array:
            aligned_a = shift_right_away(a.astype(np.int32), shifts[0])
            aligned_b = shift_right_away(b.astype(np.int32), shifts[1])
            return clamp(aligned_a + sign * aligned_b, low, high)

        return Formula(combine)

    return replace(general, derive=derive)


def tanh(call: Call, quantized: Array) -> Array:
    return _curve(call, quantized, int16_tanh_logistic.interpolated_tanh, {-12: 3, -11: 6})


def logistic(call: Call, quantized: Array) -> Array:
    return _curve(call, quantized, int16_tanh_logistic.interpolated_logistic, {-12: 3})


def _curve(
    call: Call, quantized: Array, curve: Callable[[Array, int, int], Array], exact: dict[int, int]
) -> Array:
    """`exact` gives the multiplier for the input scales that are taken as powers of two."""
    if power_of_two(call.output) != -15:
        raise Unsupported(
            f"{call.output.label} has scale {call.output.scale:g}; the runtime takes only 2^-15"
        )
    if (exponent := power_of_two(call.input)) in exact:
        return curve(quantized, exact[exponent], 0)
    multiplier, shift = float(call.input.scale) * 3 * 2**12, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    if not 1 <= multiplier < 2**16:
        raise Unsupported(
            f"{call.input.label} has scale {call.input.scale:g}; "
            "the runtime has no result unless it is from 2^-43 / 3 to below 16 / 3"
        )
    return curve(quantized, int(multiplier), shift)
