"""Formulas between codes and float32."""

import numpy as np

from bittrue.arithmetic.rounding import clamp, round_away, to_integer
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.tensor import Array


def quantize_away(call: Call) -> Formula:
    """`away(x / scale) + zero_point`, saturating. NaN gives the lowest code."""
    low, high = call.output.type_range

    def encode(real: Array, scale: Array, zero_point: Array) -> Array:
        return clamp(to_integer(round_away(real / scale)) + zero_point, low, high)

    return Formula(encode, (call.output.scales, call.output.zero_points))


def decode(codes: Array, scale: Array, zero_point: Array) -> Array:
    real: Array = (codes.astype(np.int32) - zero_point).astype(np.float32) * scale
    return real


def dequantize(call: Call) -> Formula:
    return Formula(decode, (call.input.scales, call.input.zero_points))
