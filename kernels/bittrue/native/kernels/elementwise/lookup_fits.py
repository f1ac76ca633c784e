"""Short formulas that give nearly all of the table of an operator on one or two bytes.

The scales suggest the constants and the table settles them. Nothing here is trusted: the caller
compares each formula with the whole table. A formula leaves the clamp to the caller too.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.call import Call
from bittrue.tensor import Array

# A constant is tried this many units in the last place from its rounded value, nearest first.
_NUDGES = (0, 1, -1, 2, -2)
# A limit on an offset that no entry sets.
_OPEN = 2**48
_FLOATS: tuple[type[np.floating[Any]], ...] = (np.float32, np.float64)


@dataclass(frozen=True)
class Linear:
    """`(sum(weight * input) + offset) >> bits` in 32 bits.

    Ties that round away from zero take a second offset, for the sums below `pivot`.
    """

    weights: Sequence[int]
    offsets: Sequence[int]
    pivot: int
    bits: int

    def __call__(self, *inputs: Any) -> Any:
        first, *others = (x.astype(np.int32) * w for w, x in zip(self.weights, inputs, strict=True))
        acc = sum(others, first)
        offset, *below, pivot = np.array([*self.offsets, self.pivot]).astype(np.int32)
        return (acc + (np.where(acc < pivot, below[0], offset) if below else offset)) >> self.bits


def linear_fits(table: Array, inputs: Sequence[Array], call: Call) -> Iterator[Linear]:
    low, high = int(table.min()), int(table.max())
    ratios = [float(x.scale) / float(call.output.scale) for x in call.inputs]
    # The sum may wrap on the way, but its final value must fit.
    bits = 31 - math.ceil(math.log2(256 * sum(ratios) + max(-low, high) + 1))
    if bits < 0:
        return
    quantized = [x.reshape(-1).astype(np.int64) for x in inputs]
    guess = []
    for axis, ratio in enumerate(ratios):
        along = np.moveaxis(table, axis, 0).reshape(256, -1).sum(1, np.int64)
        sign = np.sign(along @ (quantized[axis] - quantized[axis].mean()))
        guess.append(round(sign * ratio * 2**bits))
    nudges = np.array(list(itertools.product(_NUDGES, repeat=len(inputs))))
    # Every entry asks for an offset of at least this, and below this plus 2^bits.
    needed = table.astype(np.int64) << bits
    for weight, x in zip(guess, inputs, strict=True):
        needed -= weight * x.astype(np.int64)

    def most(values: Array, among: Array, sign: int) -> Array:
        """For each nudge. Only the entries near the largest can become the largest."""
        if not among.any():
            return np.full(len(nudges), -_OPEN)
        values = np.where(among, values, -_OPEN)
        near = np.flatnonzero(values >= values.max() - 256 * len(inputs) * max(_NUDGES))
        at = np.unravel_index(near, table.shape)
        moves = nudges @ np.array([each[i] for each, i in zip(quantized, at, strict=True)])
        largest: Array = (values.reshape(-1)[near] - sign * moves).max(1)
        return largest

    # The steps up to the zero point belong to the sums below the pivot.
    zero, rising, falling = call.output.zero_point, table > low, table < high
    for sides in (
        [(rising, falling)],
        [
            (rising & (table > zero), falling & (table >= zero)),
            (rising & (table <= zero), falling & (table < zero)),
        ],
    ):
        floors = np.array([most(needed, each, 1) for each, _ in sides])
        ceilings = np.array([2**bits - 1 - most(-needed, each, -1) for _, each in sides])
        best = int((floors - ceilings).max(0).argmin())
        # Where the clamp hides a side, one of its limits is open.
        floor, ceiling = floors[:, best], ceilings[:, best]
        middle = (floor + ceiling) // 2
        offsets = np.where(floor == -_OPEN, ceiling, np.where(ceiling >= _OPEN, floor, middle))
        weights = (guess + nudges[best]).tolist()
        pivot = sum(w * x.zero_point for w, x in zip(weights, call.inputs, strict=True))
        yield Linear(weights, offsets.tolist(), pivot, bits)


@dataclass(frozen=True)
class ScaledProduct:
    """The product of the centered inputs, times a float. Each sign has its own amount to add
    before the fraction is cut off."""

    zero_points: Sequence[int]
    ratio: np.floating[Any]
    offsets: Sequence[np.floating[Any]]

    def __call__(self, *inputs: Any) -> Any:
        first, second = (
            x.astype(np.int32) - z for x, z in zip(inputs, self.zero_points, strict=False)
        )
        return self.of_product(first * second)

    def of_product(self, product: Any) -> Any:
        offset = np.where(product < 0, -self.offsets[1], self.offsets[0])
        scaled = product.astype(self.ratio.dtype) * self.ratio + offset
        return scaled.astype(np.int32) + self.zero_points[2]


def product_fits(table: Array, inputs: Sequence[Array], call: Call) -> Iterator[ScaledProduct]:
    zero_points = [each.zero_point for each in (*call.inputs, call.output)]
    ratio = math.prod(float(each.scale) for each in call.inputs) / float(call.output.scale)
    if not 2.0**-30 < ratio < 2.0**14:
        return
    # The formula never falls as the product grows, so each quantized value's extreme products
    # decide.
    first, second = (x.astype(np.int32) - z for x, z in zip(inputs, zero_points, strict=False))
    keys, every = table.view(np.uint8).reshape(-1).astype(np.intp), (first * second).reshape(-1)
    least, most = np.full(256, 2**30, np.int32), np.full(256, -(2**30), np.int32)
    np.minimum.at(least, keys, every)
    np.maximum.at(most, keys, every)
    occurs = least <= most
    products = np.concatenate([least[occurs], most[occurs]])
    quantized = np.tile(np.flatnonzero(occurs).astype(table.dtype).astype(np.int32), 2)
    low, high = quantized.min(), quantized.max()

    def offset(ratio: float, side: Array, is_inner: Array, is_outer: Array) -> float:
        """Within the clamp's limit nothing is too small, and beyond it nothing too large."""
        needed = np.abs(quantized - zero_points[2]) - np.abs(products) * ratio
        floor = needed.max(where=side & ~is_inner, initial=0)
        return float(floor + 1 + needed.min(where=side & ~is_outer, initial=0)) / 2

    for dtype, nudge in itertools.product(_FLOATS, _NUDGES):
        tried = dtype(ratio * (1 + nudge * 2.0**-24))
        above = offset(float(tried), products >= 0, quantized == low, quantized == high)
        below = offset(float(tried), products < 0, quantized == high, quantized == low)
        fit = ScaledProduct(zero_points, tried, (dtype(above), dtype(below)))
        if np.array_equal(np.clip(fit.of_product(products), low, high), quantized):
            yield fit
