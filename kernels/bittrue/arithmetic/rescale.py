"""Ways to multiply an int32 by a float ratio and round the product to an integer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bittrue.arithmetic.rounding import (
    multiply_high,
    round_away,
    round_even,
    shift_right_away,
    shift_right_upward,
    to_integer,
    wrap_int32,
)
from bittrue.arithmetic.rules import Formula
from bittrue.errors import Unsupported
from bittrue.tensor import Array


class SplitRatio(np.ndarray[Any, np.dtype[np.float64]]):
    """Ratios that keep the multipliers and exponents they were given as.

    A multiplier below 2^30 rounds unlike its normal form, so `split` must return the same pair.
    """

    parts: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, multiplier: Array, exponent: Array) -> Array:
        ratio = np.asarray(np.ldexp(multiplier.astype(np.float64), exponent - 31)).view(cls)
        ratio.parts = multiplier, exponent
        return ratio


def split(ratio: ArrayLike) -> tuple[Array, Array]:
    """Writes each ratio as `multiplier * 2^(exponent - 31)`, with 2^30 <= multiplier < 2^31.

    Zero gives (0, 0).
    """
    if isinstance(ratio, SplitRatio) and ratio.parts:
        return ratio.parts
    ratios = np.asarray(ratio, np.float64)
    if not np.all(ratios < 2.0**30):
        raise Unsupported(f"the scales give a ratio of {np.max(ratios):g}; it must be below 2^30")
    fraction, exponent = np.frexp(ratios)
    multiplier = round_away(fraction * 2.0**31).astype(np.int64)
    carried = multiplier == 2**31
    return np.where(carried, 2**30, multiplier), np.asarray(exponent + carried, np.int64)


def split_flushing(ratio: ArrayLike) -> tuple[Array, Array]:
    """`split`, except that a ratio below 2^-32 becomes zero, as in TFLite."""
    multiplier, exponent = split(ratio)
    return np.where(exponent < -31, 0, multiplier), np.where(exponent < -31, 0, exponent)


def fixed_point(rounding: Callable[..., Array], multiplier: Array, exponent: Array) -> Formula:
    """A split ratio, as the constants `multiplier, left, right` of a fixed-point rounding."""
    constants = (multiplier, np.maximum(exponent, 0), np.maximum(-exponent, 0))
    return Formula(rounding, tuple(np.asarray(each, np.int32) for each in constants))


def scaled_product(value: Array, multiplier: Array, left: Array) -> Array:
    """The first of two roundings. The left shift wraps, as it does in the runtimes' registers."""
    shifted = wrap_int32(value.astype(np.int64) << left.astype(np.int64))
    return multiply_high(shifted, multiplier.astype(np.int64))


def double_rounding(value: Array, multiplier: Array, left: Array, right: Array) -> Array:
    """Rounds the product toward +infinity on ties, then the shift away from zero."""
    return shift_right_away(scaled_product(value, multiplier, left), right.astype(np.int64))


def double_rounded(ratio: ArrayLike) -> Formula:
    return fixed_point(double_rounding, *split_flushing(ratio))


def double_rounded_on_x86(ratio: ArrayLike) -> Formula:
    """`double_rounded` for a ratio of any size. x86-64 takes a left shift's count modulo 32."""
    fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
    if np.all(exponent <= 30):
        return double_rounded(ratio)
    multiplier, carry = split(fraction)
    return fixed_point(double_rounding, multiplier, (exponent + carry) % 32)


def upward_rounding(value: Array, multiplier: Array, left: Array, right: Array) -> Array:
    """Rounds the product and then the shift toward +infinity on ties."""
    return shift_right_upward(scaled_product(value, multiplier, left), right.astype(np.int64))


def upward_rounded(ratio: ArrayLike) -> Formula:
    return fixed_point(upward_rounding, *split_flushing(ratio))


def single_rounding(value: Array, multiplier: Array, left: Array, right: Array) -> Array:
    """Rounds the 64-bit product once, toward +infinity on ties. The result wraps to int32."""
    product = value.astype(np.int64) * multiplier.astype(np.int64)
    return wrap_int32(shift_right_upward(product, (31 - left + right).astype(np.int64)))


def single_rounded(ratio: ArrayLike) -> Formula:
    return fixed_point(single_rounding, *split_flushing(ratio))


def float32_rounding(value: Array, ratio: Array) -> Array:
    """A float32 product, with ties to even. It stays a float, for `Requantize` to clamp."""
    return round_even(value.astype(np.float32) * ratio)


def float32_rounded(ratio: ArrayLike) -> Formula:
    return Formula(float32_rounding, (np.asarray(ratio, np.float32),))


def float64_rounding(value: Array, ratio: Array) -> Array:
    """A float64 product, with ties away from zero."""
    return to_integer(round_away(value.astype(np.float64) * ratio))


def float64_rounded(ratio: ArrayLike) -> Formula:
    return Formula(float64_rounding, (np.asarray(ratio, np.float64),))


@dataclass(frozen=True)
class Requantize:
    """Rescales, adds the zero point and clamps. A class, so that a backend can see the parts."""

    rounding: Callable[..., Array]
    zero_point: int
    low: int
    high: int

    def __call__(self, value: Array, *constants: Array) -> Array:
        # Clamping first keeps the sum within any integer type. On floats, a comparison and a
        # choice are one instruction, where `clamp` needs more to carry a NaN through.
        low, high = self.low - self.zero_point, self.high - self.zero_point
        rescaled = self.rounding(value, *constants)
        raised = np.where(rescaled > low, rescaled, low)
        return np.where(raised < high, raised, high).astype(np.int32) + self.zero_point


def requantize(rescale: Formula, zero_point: int, limits: tuple[int, int]) -> Formula:
    return Formula(Requantize(rescale.function, zero_point, *limits), rescale.constants)


# Their constants are `multiplier, left, right`.
FIXED_POINT_ROUNDINGS = (double_rounding, upward_rounding)
