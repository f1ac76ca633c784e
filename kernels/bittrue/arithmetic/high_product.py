"""The fixed-point rescales in the form that a CPU computes fastest. It is an identity, not a fit.

The first rounding is `p = (x * m + 2^30) >> 31`. Take a `lift` with `lift * m = 2^30 + j * 2^31`.
Then the upper half of the unsigned product `(x + lift) * 2m` is `p + j`, and the lift is free, as
the sum can start with it. The second rounding is an addition, which takes `j` off too, and
a shift.
"""

from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rescale import FIXED_POINT_ROUNDINGS, Requantize, double_rounding
from bittrue.arithmetic.rounding import INT32_MAX, INT32_MIN, multiply_high
from bittrue.arithmetic.rules import Formula
from bittrue.tensor import Array


@dataclass(frozen=True)
class HighProduct:
    """`finish` takes the upper half, as int32, and gives the quantized value before its clamp to
    `limits`.

    If any channel has a ratio of 1 or more, the sums are shifted `left` before they are lifted.
    """

    left: Array | None
    lift: Array
    multiplier: Array
    finish: Formula
    limits: tuple[int, int]


def as_high_product(formula: Formula, lowest: Array, highest: Array) -> HighProduct | None:
    """For each channel's sums within these bounds. None if they or the rule do not allow it."""
    rule = formula.function
    if not isinstance(rule, Requantize) or rule.rounding not in FIXED_POINT_ROUNDINGS:
        return None
    count = max(lowest.size, *(each.size for each in formula.constants))
    lowest, highest, multiplier, left, right = (
        np.resize(each, count).astype(np.int64) for each in (lowest, highest, *formula.constants)
    )
    if (
        (lowest < INT32_MIN >> left).any()
        or (highest > INT32_MAX >> left).any()
        or right.max() > 31
    ):
        return None
    # A dead channel's shift may leave no room for the zero point, but its code is always the same.
    first, last = (rule(each, multiplier, left, right) for each in (lowest, highest))
    is_dead = (first == last) & (right > 16)
    multiplier, right = np.where(is_dead, 0, multiplier), np.where(is_dead, 0, right)
    zero_point = np.where(is_dead, first, rule.zero_point).astype(np.int64)

    lowest, highest = lowest << left, highest << left
    unit = 2**30 // np.maximum(multiplier & -multiplier, 1)
    lift = unit + 2 * unit * -((lowest + unit) // (2 * unit))
    added = ((1 << right) >> 1) + (zero_point << right)
    ends = [multiply_high(each, multiplier) + added for each in (lowest, highest)]
    if (highest + lift).max() >= 2**32 or ends[0].min() <= INT32_MIN or ends[1].max() > INT32_MAX:
        return None
    offset = added - np.where(multiplier, (lift * multiplier) >> 31, 0)
    constants = [offset, right]
    # Ties of negative values go down, which shows only if the clamp lets such results through.
    if rule.rounding is double_rounding and rule.low < rule.zero_point:
        constants.append(np.where(right, added, INT32_MIN))
    finish = Formula(_finish, tuple(each.astype(np.int32) for each in constants))
    shifts = left.astype(np.int32) if left.any() else None
    return HighProduct(
        shifts, lift, (2 * multiplier).astype(np.uint32), finish, (rule.low, rule.high)
    )


def _finish(high: Array, offset: Array, right: Array, negative_below: Array | None = None) -> Array:
    acc = high + offset
    if negative_below is not None:
        acc = acc - (acc < negative_below).astype(np.int32)
    shifted: Array = acc >> right
    return shifted
