"""Formulas between quantized values and float32."""

import numpy as np

from bittrue.arithmetic.rounding import clamp, round_away, to_integer
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.tensor import Array


def quantize_away(call: Call) -> Formula:
    """`away(x / scale) + zero_point`, saturating. NaN gives the lowest quantized value."""
    low, high = call.output.type_range

    def encode(value: Array, scale: Array, zero_point: Array) -> Array:
        return clamp(to_integer(round_away(value / scale)) + zero_point, low, high)

    return Formula(encode, (call.output.scales, call.output.zero_points))


def decode(quantized: Array, scale: Array, zero_point: Array) -> Array:
    value: Array = (quantized.astype(np.int32) - zero_point).astype(np.float32) * scale
    return value


def dequantize(call: Call) -> Formula:
    return Formula(decode, (call.input.scales, call.input.zero_points))
