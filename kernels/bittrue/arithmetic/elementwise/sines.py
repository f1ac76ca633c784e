"""ONNX Runtime's float32 sine and cosine: a reduction to an octant and two polynomials, no FMA."""

import numpy as np

from bittrue.arithmetic.elementwise.float32_fma import ROUNDER, polynomial
from bittrue.tensor import Array

_HALF_PI_IN_PARTS = (1.5703125, 4.83989715576171875e-4, -1.628650352e-7, -5.564431554e-11)
_SINE = (-1.959234114e-4, 8.332687366e-3, -0.1666666204)
_COSINE = (2.437226613e-5, -1.388652017e-3, 4.166661948e-2, -0.5, 1.0)
# From these on, the parts above lose too much.
_FAR_FOR_SINE, _FAR_FOR_COSINE = 25966, 18838
# 2 / pi, in parts whose products with a float32 are exact in float64.
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB
_TURNS_IN_PARTS = [(_TWO_OVER_PI >> 224 - n & 2**28 - 1) * 2.0**-n for n in range(28, 197, 28)]


def _unfused(a: Array, b: Array, c: Array) -> Array:
    result: Array = a * b + c
    return result


def _far_quarter_turns(size: Array) -> Array:
    """Less a multiple of four."""
    wide = size.astype(np.float64)
    acc = np.full_like(wide, 0)
    for term in (wide * part for part in _TURNS_IN_PARTS):
        acc = acc + (term - 4 * np.rint(term * 0.25))
    return acc


def _reduced(size: Array, far: float) -> tuple[Array, Array]:
    """The nearest number of quarter turns, in the low bits, and the angle that is left."""
    rounded = size * np.float32(2 / np.pi) + ROUNDER
    rest = size
    for part in _HALF_PI_IN_PARTS:
        rest = rest - (rounded - ROUNDER) * part
    turns = _far_quarter_turns(size)
    whole, is_far = np.rint(turns), size >= far
    rounded = np.where(is_far, whole.astype(np.float32) + ROUNDER, rounded)
    rest = np.where(is_far, ((turns - whole) * (np.pi / 2)).astype(np.float32), rest)
    return rounded.view(np.int32), rest


def _sine_after(quarters: Array, angle: Array) -> Array:
    square = angle * angle
    sine = polynomial(_SINE, square, _unfused) * square * angle + angle
    value = np.where((quarters & 1) == 0, sine, polynomial(_COSINE, square, _unfused))
    return np.where((quarters & 2) == 0, value, -value)


def sine(value: Array) -> Array:
    result: Array = _sine_after(*_reduced(np.abs(value), _FAR_FOR_SINE))
    return result * np.copysign(np.full_like(value, 1), value)


def cosine(value: Array) -> Array:
    quarters, angle = _reduced(np.abs(value), _FAR_FOR_COSINE)
    return _sine_after(quarters + 1, angle)
