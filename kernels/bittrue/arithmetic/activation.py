"""Fused activations, as limits on the output's codes."""

import numpy as np

from bittrue.arithmetic.rounding import round_away, round_even, to_integer
from bittrue.call import Call

REAL_LIMITS: dict[str, tuple[float, float]] = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
}


def code_limits(call: Call) -> tuple[int, int]:
    """Each real limit becomes `zero_point + away(limit / scale)`, cut to the type's range."""
    output = call.output
    if call.activation == "NONE":
        return output.type_range
    with np.errstate(over="ignore"):
        steps = np.array(REAL_LIMITS[call.activation], np.float32) / output.scale
    low, high = np.clip(to_integer(round_away(steps)) + output.zero_point, *output.type_range)
    return int(low), int(high)


def even_code_limits(call: Call) -> tuple[int, int]:
    """Each real limit becomes `even(limit / scale + zero_point)`, all in float32."""
    output = call.output
    with np.errstate(over="ignore"):
        steps = np.array(REAL_LIMITS[call.activation], np.float32) / output.scale
    low, high = np.clip(round_even(steps + np.float32(output.zero_point)), *output.type_range)
    return int(low), int(high)
