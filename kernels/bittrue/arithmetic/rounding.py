"""The roundings that all formulas are built from. Integers are int64 holding int32 values."""

import numpy as np

from bittrue.tensor import Array

INT16_MIN = -(2**15)
INT16_MAX = 2**15 - 1
INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1


def round_away(value: Array) -> Array:
    """The nearest whole float, ties away from zero."""
    # Adding a half would itself round, and carry 0.49999997 up to 1. The remainder is exact.
    whole = np.trunc(value)
    with np.errstate(invalid="ignore"):
        carries = np.abs(value - whole) >= 0.5
    return np.where(carries, whole + np.copysign(np.ones_like(value), value), whole)


def round_even(value: Array) -> Array:
    """The nearest whole float, ties to even."""
    rounded: Array = np.rint(value)
    return rounded


def fused_multiply_add(first: Array, second: Array, addend: Array) -> Array:
    """`first * second + addend` for float32 operands, rounded once."""
    product = first.astype(np.float64) * second.astype(np.float64)
    acc = product + addend
    # The product is exact, but the sum may have rounded onto a float32 tie. Knuth's two-sum gives
    # what was lost; rounding to odd keeps a trace of it, which breaks the tie the right way.
    added = acc - product
    lost = (product - (acc - added)) + (addend - added)
    inexact = np.abs(lost) > 0
    truncated = acc.view(np.int64) - (inexact & ((lost < 0) ^ (acc < 0))).astype(np.int64)
    fused: Array = (truncated | inexact.astype(np.int64)).view(np.float64).astype(np.float32)
    return fused


def to_integer(whole: Array) -> Array:
    """A whole float as int32. It saturates at +-2^30, far beyond any code; NaN gives -2^30."""
    above_floor = np.where(whole > -(2.0**30), whole, np.full_like(whole, -(2.0**30)))
    return np.where(above_floor < 2.0**30, above_floor, np.full_like(whole, 2.0**30)).astype(
        np.int32
    )


def wrap_int32(value: Array) -> Array:
    """Reduces modulo 2^32, as an overflowing 32-bit register does."""
    return value.astype(np.int32).astype(np.int64)


def clamp(value: Array, low: float, high: float) -> Array:
    clamped: Array = np.clip(value, low, high)
    return clamped


def saturate_int32(value: Array) -> Array:
    return clamp(value, INT32_MIN, INT32_MAX)


def multiply_high(left: Array, right: Array | int) -> Array:
    """`left * right / 2^31`, ties toward +infinity. Only -2^31 squared needs the saturation."""
    product: Array = left * right
    return saturate_int32(shift_right_upward(product, 31))


def saturate_int16(value: Array) -> Array:
    return clamp(value, INT16_MIN, INT16_MAX)


def multiply_high_int16(left: Array, right: Array | int) -> Array:
    """`left * right / 2^15`, ties toward +infinity, for int16 values held in a wider type."""
    product: Array = left * right
    return saturate_int16(shift_right_upward(product, 15))


def shift_right_away(value: Array, bits: Array | int) -> Array:
    """`value / 2^bits`, ties away from zero, for 0 <= bits <= 62."""
    magnitude = shift_right_upward(np.abs(value), bits)
    return _signed_like(value, magnitude)


def shift_right_upward(value: Array, bits: Array | int) -> Array:
    """`value / 2^bits`, ties toward +infinity, for 0 <= bits <= 62."""
    shifted: Array = (value + ((1 << bits) >> 1)) >> bits
    return shifted


def divide_away(value: Array, count: Array) -> Array:
    """`value / count`, ties away from zero, for a positive count."""
    dividend = np.abs(value) + (count >> 1)
    # For 32 bits the floor in float64 is exact, and no CPU divides vectors of integers.
    magnitude = np.floor(dividend.astype(np.float64) / np.maximum(count, 1))
    return _signed_like(value, magnitude.astype(dividend.dtype))


def _signed_like(value: Array, magnitude: Array) -> Array:
    return np.where(value < 0, -magnitude, magnitude)
