"""Roundings whose rule is an argument, to imitate a kernel that uses the wrong one."""

from typing import Literal, TypeAlias

import numpy as np

from bittrue.arithmetic.rescale import scaled_product
from bittrue.arithmetic.rounding import saturate_int16, to_integer
from bittrue.tensor import Array

# The first five take the nearest integer, and say where a tie goes. The last two drop the fraction.
Mode: TypeAlias = Literal["away", "even", "up", "down", "toward_zero", "floor", "trunc"]
TIE_MODES: tuple[Mode, ...] = ("away", "even", "up", "down", "toward_zero")


def divided(numerator: Array, denominator: Array | int, mode: Mode) -> Array:
    """`numerator / denominator`, for a denominator from 1 to 2^62."""
    floor, remainder = np.divmod(numerator.astype(np.int64), denominator)
    return _settled(floor, remainder > 0, np.sign(2 * remainder - denominator), mode)


def rounded(value: Array, mode: Mode) -> Array:
    """A float as an integer. It saturates at +-2^30, as `to_integer` does."""
    exact = value.astype(np.float64)
    floor = to_integer(np.floor(exact)).astype(np.int64)
    return _settled(floor, exact > floor, np.sign(exact - (floor + 0.5)), mode)


def _settled(floor: Array, is_inexact: Array, side: Array, mode: Mode) -> Array:
    """`side` is the sign of the fraction less a half."""
    if mode in ("floor", "trunc"):
        return np.asarray(floor + (is_inexact & (floor < 0) & (mode == "trunc")))
    if mode == "even":
        tie_rises = floor % 2 == 1
    elif mode in ("away", "toward_zero"):
        tie_rises = (floor >= 0) == (mode == "away")
    else:
        tie_rises = np.asarray(mode == "up")
    return np.asarray(floor + ((side > 0) | ((side == 0) & tie_rises)))


def rescaled_once(value: Array, multiplier: Array, exponent: Array, mode: Mode) -> Array:
    """`value * multiplier * 2^(exponent - 31)`. With "up" it is TFLite's single rounding."""
    return divided(value.astype(np.int64) * multiplier, 1 << (31 - exponent), mode)


def rescaled_twice(value: Array, multiplier: Array, exponent: Array, mode: Mode) -> Array:
    """TFLite's double rounding, with `mode` for the second: the shift."""
    product = scaled_product(value, multiplier, np.maximum(exponent, 0))
    return divided(product, 1 << np.maximum(-exponent, 0), mode)


def rescaled_twice_alike(value: Array, multiplier: Array, exponent: Array, mode: Mode) -> Array:
    """The same, with `mode` for both roundings."""
    product = rescaled_once(value, multiplier, np.maximum(exponent, 0), mode)
    return divided(product, 1 << np.maximum(-exponent, 0), mode)


def cut_multiplier(multiplier: Array, dropped: int, rounds: bool) -> Array:
    """A Q31 multiplier without its low bits. Rounding saturates, as in TFLite's int16 kernels."""
    kept = (multiplier + (rounds << (dropped - 1))) >> dropped
    return np.asarray(np.minimum(kept, (2**31 - 1) >> dropped) << dropped)


def sum_of_saturated_pairs(terms: Array) -> Array:
    """Each row's neighbours are added in 16 bits first, as x86's `pmaddubsw` does."""
    pairs = np.add.reduceat(terms, np.arange(0, terms.shape[1], 2), axis=1)
    return np.asarray(saturate_int16(pairs).sum(1, np.int64))


def saturating_sum(start: Array, terms: Array) -> Array:
    """Each row's terms are added one by one to a register of 16 bits that saturates."""
    acc = saturate_int16(start)
    for column in terms.T:
        acc = saturate_int16(acc + column)
    return acc
