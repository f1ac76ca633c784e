"""ONNX Runtime's float32 products with one row or one column. These kernels have no FMA."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

_LANES = 8


@dataclass(frozen=True)
class VectorProduct(Rule):
    """Follows the two functions below."""


def row_times_matrix(row: Array, matrix: Array) -> Array:
    """Products are added in runs of four, then two, then one, and each run to the result."""
    acc, start = np.zeros((), np.float32), 0
    for run in (4, 2, 1):
        while start + run <= row.shape[-1]:
            steps = range(start, start := start + run)
            acc = acc + reduce(np.add, (row[..., k, None] * matrix[..., k, None, :] for k in steps))
    return acc


def matrix_times_column(matrix: Array, column: Array) -> Array:
    """Eight lanes each add every eighth product.

    Rows go in fours, then two, then one, and each kind adds the lanes in its own order.
    """
    products = matrix * column.swapaxes(-1, -2)
    lanes = np.zeros((*products.shape[:-1], _LANES), np.float32)
    for start in range(0, products.shape[-1], _LANES):
        step = products[..., start : start + _LANES]
        lanes[..., : step.shape[-1]] += step
    a, b, c, d, e, f, g, h = np.split(lanes, _LANES, -1)
    orders = (
        (a + b + c + d) + (e + f + g + h),
        ((a + c) + (e + g)) + ((b + d) + (f + h)),
        ((a + b) + (c + d)) + ((e + f) + (g + h)),
    )
    rows, row = matrix.shape[-2], np.arange(matrix.shape[-2])[:, None]
    return np.select([row < rows // run * run for run in (4, 2, 1)], orders)
