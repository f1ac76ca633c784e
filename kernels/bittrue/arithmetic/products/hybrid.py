"""Dynamic-range layers: float32 inputs are quantized as they come, and meet int8 weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bittrue.arithmetic.rounding import clamp, round_away, to_integer
from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.tensor import Array

# The values that LiteRT quantizes at once on x86-64.
_VECTOR = 8


class QuantizedRows(NamedTuple):
    """Quantized values, with a float32 scale and a zero point for each row (the last axis)."""

    codes: Array
    scales: Array
    zero_points: Array


@dataclass(frozen=True)
class HybridSteps:
    """`to_real(total, input scale, weight scale)` takes the integer sum as a float32."""

    quantize: Callable[[Array], QuantizedRows]
    to_float32: Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class HybridSum(Rule):
    derive: Callable[[Call], HybridSteps]


def symmetric(rows: Array) -> QuantizedRows:
    reach = np.abs(rows).max(-1, keepdims=True, initial=0)
    reach = np.where(reach == 0, np.float32(127), reach)
    quantized = clamp(_round_rows(rows * (127 / reach)), -127, 127)
    return QuantizedRows(quantized, reach / 127, np.zeros(reach.shape, np.int32))


def asymmetric(rows: Array) -> QuantizedRows:
    low = rows.min(-1, keepdims=True, initial=0)
    high = rows.max(-1, keepdims=True, initial=0)
    step = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    # The zero point is measured from the end of the range that is nearer to it.
    from_low = 128 + np.abs(low / step) < 127 + np.abs(high / step)
    zero = np.where(from_low, -128 - low / step, 127 - high / step)
    zero_points = np.where(low == high, 0, clamp(to_integer(round_away(zero)), -128, 127))
    scales = step.astype(np.float32)
    steps = _round_rows(rows * np.where(scales == 0, scales, 1 / scales))
    return QuantizedRows(clamp(steps + zero_points, -128, 127), scales, zero_points)


def _round_rows(rows: Array) -> Array:
    """Ties go away from zero. Whole vectors add a half and truncate, so 0.49999997 gives 1."""
    in_vector = np.arange(rows.shape[-1]) < rows.shape[-1] // _VECTOR * _VECTOR
    truncated = np.trunc(rows + np.copysign(np.float32(0.5), rows))
    return to_integer(np.where(in_vector, truncated, round_away(rows)))


def scaled_once(acc: Array, input_scale: Array, weight_scale: Array) -> Array:
    value: Array = acc * (input_scale * weight_scale)
    return value


def scaled_twice(acc: Array, input_scale: Array, weight_scale: Array) -> Array:
    value: Array = acc * weight_scale * input_scale
    return value
