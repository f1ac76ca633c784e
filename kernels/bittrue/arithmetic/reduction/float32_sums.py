"""Float32 sums that follow ONNX Runtime closely, and give the same bits on every CPU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rows import ordered_sum
from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

LANES = 4


@dataclass(frozen=True)
class Float64Sum(Rule):
    """Products are summed in float64 and rounded once, so their order hardly ever shows."""


@dataclass(frozen=True)
class Float32Reduction(Rule):
    """A Sum or a Mean. It adds from the first value to the last, or else as `sum_in_lanes` does."""

    in_lanes: bool
    divides: bool

    def total(self, rows: Array) -> Array:
        return sum_in_lanes(rows) if self.in_lanes else ordered_sum(rows)

    def finish(self, acc: Array, count: int) -> Array:
        return acc / count if self.divides else acc


def first_aligned(row: int, length: int) -> int:
    """How many of a row's values lie before its first vector."""
    return -row * length % LANES


def fold_lanes(lanes: Sequence[Array]) -> Array:
    acc: Array = (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
    return acc


def sum_in_lanes(rows: Array) -> Array:
    """Sums each row of a matrix with four-lane vectors that are aligned to the matrix's start.

    A quantizer after the sum sees its last bit, so this keeps the runtime's order.
    """
    length = rows.shape[1]
    if length % LANES == 0:
        return _sum_from(rows, 0)
    sums = np.empty((len(rows), 1), rows.dtype)
    for first in range(min(LANES, len(rows))):
        sums[first::LANES] = _sum_from(rows[first::LANES], first_aligned(first, length))
    return sums


def _sum_from(rows: Array, start: int) -> Array:
    """Two vectors accumulate in turn from `start`. What lies before and after them comes last."""
    vectors = (rows.shape[1] - start) // LANES
    if vectors < 1:
        return ordered_sum(rows)
    end = start + vectors * LANES
    body = rows[:, start:end].reshape(len(rows), vectors, LANES)
    lanes = body[:, -1]
    if vectors > 1:
        pairs = body[:, : vectors // 2 * 2].reshape(len(rows), vectors // 2, 2 * LANES)
        # Along an outer axis, numpy adds from the first to the last.
        both = np.ascontiguousarray(pairs.swapaxes(0, 1)).sum(0)
        paired = both[:, :LANES] + both[:, LANES:]
        lanes = paired + lanes if vectors % 2 else paired
    acc = fold_lanes(list(lanes.T))
    return ordered_sum(np.column_stack([acc, rows[:, :start], rows[:, end:]]))
