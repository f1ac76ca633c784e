"""The fused multiply-add, against exact fractions."""

from fractions import Fraction

import numpy as np

from bittrue.arithmetic.rounding import fused_multiply_add
from support.case import assert_same


def nearest_float32(exact):
    guess = np.float32(float(exact))
    around = (
        guess,
        np.nextafter(guess, np.float32(np.inf)),
        np.nextafter(guess, np.float32(-np.inf)),
    )
    return min(around, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(np.int32) & 1))


def assert_rounds_once(*operands):
    rows = [map(Fraction, row) for row in np.transpose(operands).tolist()]
    expected = np.float32([nearest_float32(a * b + c) for a, b, c in rows])
    assert_same(fused_multiply_add(*operands), expected)
    return expected


def test_random_operands():
    rng = np.random.default_rng(0)
    assert_rounds_once(
        *np.float32(rng.normal(size=(3, 2000)) * 2.0 ** rng.integers(-70, 9, (3, 2000)))
    )


def test_an_addend_too_small_for_float64_still_breaks_a_tie():
    # Each product is odd and has 25 bits, so it lies halfway between two float32 values.
    grid = np.meshgrid(np.arange(4097, 4200, 2), [4097, -4099], [2.0**-60, 0, -(2.0**-60)])
    first, second, addend = np.float32(grid).reshape(3, -1)
    expected = assert_rounds_once(first, second, addend)
    assert (np.float32(np.float64(first) * second + addend) != expected).any()


def test_infinities_nan_and_signed_zero_pass_through():
    first, addend = np.float32([np.inf, 1, np.inf, -0.0]), np.float32([1, -np.inf, -np.inf, -0.0])
    with np.errstate(invalid="ignore"):
        fused = fused_multiply_add(first, np.ones(4, np.float32), addend)
    assert_same(fused, [np.inf, -np.inf, np.nan, -0.0])
