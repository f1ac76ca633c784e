"""Fused activations, as limits on the output's quantized values."""

from typing import Any

import numpy as np

from bittrue.arithmetic.given import given_limits
from bittrue.arithmetic.rounding import round_away, round_even, to_integer
from bittrue.call import Call, Operand
from bittrue.tensor import Array

FLOAT_LIMITS: dict[str, tuple[float, float]] = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
}


def quantized_limits(call: Call) -> tuple[int, int]:
    """Each float limit becomes `zero_point + away(limit / scale)`, cut to the type's range."""
    if call.activation == "NONE":
        return given_limits(call, *call.output.type_range)
    limits = quantized_activation_limits(FLOAT_LIMITS[call.activation], call.output)
    return given_limits(call, *limits)


def quantized_activation_limits(
    limits: tuple[float, float], output: Operand, dtype: type = np.float32
) -> tuple[int, int]:
    """`dtype` is that of the division by the scale."""
    with np.errstate(over="ignore"):
        steps: Array = np.array(limits, dtype) / output.scale
    low, high = np.clip(to_integer(round_away(steps)) + output.zero_point, *output.type_range)
    return int(low), int(high)


def limited(value: Array, low: Any, high: Any) -> Array:
    """Comparisons let NaN and -0.0 through, where a maximum might not."""
    raised = np.where(value < low, low, value)
    return np.where(raised > high, high, raised)


def even_quantized_limits(call: Call) -> tuple[int, int]:
    """Each float limit becomes `even(limit / scale + zero_point)`, all in float32."""
    output = call.output
    with np.errstate(over="ignore"):
        steps = np.array(FLOAT_LIMITS[call.activation], np.float32) / output.scale
    low, high = np.clip(round_even(steps + np.float32(output.zero_point)), *output.type_range)
    return given_limits(call, int(low), int(high))
