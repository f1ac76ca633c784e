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


class Grid(NamedTuple):
    """Values are multiplied by `gain` and rounded. `scale` leads back."""

    gain: Array
    scale: Array
    zero_point: Array


def _plus_a_half(steps: Array) -> Array:
    """Ties go away from zero, and so does 0.49999997. The conversion to int32 then truncates."""
    shifted: Array = steps + np.copysign(np.float32(0.5), steps)
    return shifted


@dataclass(frozen=True)
class RowQuantizer:
    """`fit` takes a row's lowest and highest value, with 0 among them.

    Whole vectors are rounded by `in_vectors`, and the values after them by `one_by_one`.
    """

    fit: Callable[[Array, Array], Grid]
    lowest: int = -128
    in_vectors: Callable[[Array], Array] = _plus_a_half
    one_by_one: Callable[[Array], Array] = round_away

    def __call__(self, rows: Array) -> QuantizedRows:
        low, high = (fold(rows, -1, keepdims=True, initial=0) for fold in (np.min, np.max))
        grid, (first, last) = self.fit(low, high), np.split(rows, [vectors_end(rows.shape[-1])], -1)
        steps = [self.in_vectors(first * grid.gain), self.one_by_one(last * grid.gain)]
        quantized = self.shifted(to_integer(np.concatenate(steps, -1)), grid.zero_point)
        return QuantizedRows(quantized, grid.scale, grid.zero_point)

    def shifted(self, steps: Array, zero_point: Array) -> Array:
        return clamp(steps + zero_point, self.lowest, 127)


def vectors_end(length: int) -> int:
    return length - length % _VECTOR


@dataclass(frozen=True)
class HybridSteps:
    """`to_float32(acc, input scale, weight scale)` takes the integer sum as a float32."""

    quantize: RowQuantizer
    to_float32: Callable[[Array, Array, Array], Array]
    # Whether a Conv2D that is a plain matrix product quantizes each pixel, and not each image.
    splits_pointwise: bool = False
    # Whether a bias comes in by an FMA, with the weights' scale.
    fuses_bias: bool = False


@dataclass(frozen=True)
class HybridSum(Rule):
    derive: Callable[[Call], HybridSteps]


def _around_zero(low: Array, high: Array) -> Grid:
    reach = np.maximum(-low, high)
    reach = np.where(reach == 0, np.float32(127), reach)
    return Grid(127 / reach, reach / 127, np.zeros_like(reach).astype(np.int32))


def _from_low_to_high(low: Array, high: Array) -> Grid:
    step = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    # The zero point is measured from the end of the range that is nearer to it.
    from_low = 128 + np.abs(low / step) < 127 + np.abs(high / step)
    zero = np.where(from_low, -128 - low / step, 127 - high / step)
    zero_point = np.where(low == high, 0, clamp(to_integer(round_away(zero)), -128, 127))
    scale = step.astype(np.float32)
    return Grid(np.where(scale == 0, scale, 1 / scale), scale, zero_point)


symmetric = RowQuantizer(_around_zero, lowest=-127)
asymmetric = RowQuantizer(_from_low_to_high)


def scaled_once(acc: Array, input_scale: Array, weight_scale: Array) -> Array:
    value: Array = acc * (input_scale * weight_scale)
    return value


def scaled_input_first(acc: Array, input_scale: Array, weight_scale: Array) -> Array:
    return scaled_twice(acc, weight_scale, input_scale)


def scaled_twice(acc: Array, input_scale: Array, weight_scale: Array) -> Array:
    value: Array = acc * weight_scale * input_scale
    return value


@dataclass(frozen=True)
class HybridBlocks(Rule):
    """For weights with a scale for each block. A whole row of the input has one scale.

    Each block's integer sum goes through `plus_block`, from zero, and the total through
    `from_blocks`.
    """

    quantize: RowQuantizer = asymmetric
    weight_scales: Callable[[Array], Array] = lambda stored: stored


def plus_block(acc: Array, sums: Array, weight_scale: Array) -> Array:
    total: Array = acc + sums.astype(np.float32) * weight_scale
    return total


def from_blocks(
    acc: Array, scale: Array, zero_point: Array, weight_sums: Array, bias: Array
) -> Array:
    """`weight_sums` is the total for a row of ones."""
    value: Array = (acc - zero_point.astype(np.float32) * weight_sums) * scale + bias
    return value
