"""LiteRT's tables for int16: 513 samples of a curve, with straight lines between them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bittrue.arithmetic.rounding import round_away, saturate_int16, shift_right_upward, to_integer
from bittrue.call import Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array


def require_symmetric(*operands: Operand) -> None:
    for operand in operands:
        if operand.dtype == np.int16 and operand.zero_point != 0:
            raise Unsupported(
                f"{operand.label} has zero point {operand.zero_point}; "
                "for int16 the runtime takes only 0"
            )


def sample_curve(curve: Callable[[Array], Array], ends: Array, gain: Any) -> Array:
    """Each sample is moved by half of the error in the middle of the line that it starts.

    `ends` are the float values of the lowest and highest quantized value. Their type sets the
    precision.
    """
    step = (ends[1] - ends[0]) / 512
    knots = ends[0] + np.arange(513, dtype=ends.dtype) * step
    steps = curve(knots) * gain
    starts = round_away(steps[:-1])
    error = round_away((steps[1:] + starts) / 2) - round_away(curve(knots[:-1] + step / 2) * gain)
    samples = np.append(starts - round_away(error / 2), round_away(curve(ends[1:]) * gain))
    # Where the curve overflows, the error is NaN: the sample is then the curve's own.
    return saturate_int16(to_integer(np.where(np.isnan(samples), steps, samples)))


def interpolate(samples: Array, quantized: Array) -> Array:
    entry = 256 + (quantized >> 7)
    slope = (samples[entry + 1] - samples[entry]).astype(np.int16).astype(np.int32)
    return (samples[entry] + shift_right_upward(slope * (quantized & 127), 7)).astype(np.int16)
