"""Float32 sums that follow ONNX Runtime closely, and give the same bits on every CPU."""

from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rows import RowFunction, ordered_sum
from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.tensor import Array

_LANES = 4


@dataclass(frozen=True)
class WideSum(Rule):
    """Products are summed in float64 and rounded once, so their order hardly ever shows."""


def sum_in_lanes(rows: Array) -> Array:
    """Sums each row of a matrix with four-lane vectors that are aligned to the matrix's start.

    A quantizer after the sum sees its last bit, so this keeps the runtime's order.
    """
    length = rows.shape[1]
    if length % _LANES == 0:
        return _sum_from(rows, 0)
    sums = np.empty((len(rows), 1), rows.dtype)
    for first in range(min(_LANES, len(rows))):
        sums[first::_LANES] = _sum_from(rows[first::_LANES], -first * length % _LANES)
    return sums


def _sum_from(rows: Array, start: int) -> Array:
    """Two vectors accumulate in turn from `start`. What lies before and after them comes last."""
    vectors = (rows.shape[1] - start) // _LANES
    if vectors < 1:
        return ordered_sum(rows)
    end = start + vectors * _LANES
    body = rows[:, start:end].reshape(len(rows), vectors, _LANES)
    lanes = body[:, -1]
    if vectors > 1:
        pairs = body[:, : vectors // 2 * 2].reshape(len(rows), vectors // 2, 2 * _LANES)
        # Along an outer axis, numpy adds from the first to the last.
        both = np.ascontiguousarray(pairs.swapaxes(0, 1)).sum(0)
        paired = both[:, :_LANES] + both[:, _LANES:]
        lanes = paired + lanes if vectors % 2 else paired
    total = (lanes[:, 0] + lanes[:, 2]) + (lanes[:, 1] + lanes[:, 3])
    return ordered_sum(np.column_stack([total, rows[:, :start], rows[:, end:]]))


def softmax(call: Call) -> RowFunction:
    def shares(rows: Array) -> Array:
        terms = (rows - rows.max(-1, keepdims=True)).astype(np.float64)
        terms *= call.attributes.beta
        np.exp(terms, out=terms)
        terms *= 1 / terms.sum(-1, keepdims=True)
        return np.asarray(terms)

    return shares


def mean_in_lanes(rows: Array) -> Array:
    return sum_in_lanes(rows) / np.float32(rows.shape[1])
