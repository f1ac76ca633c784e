"""ONNX Runtime's float32 products with one row or one column. These kernels have no FMA."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

LANES = 8


@dataclass(frozen=True)
class VectorProduct(Rule):
    """Follows the two functions below."""


def runs_of(depth: int) -> list[tuple[int, int, int]]:
    """Fours, then two, then one, each as its first position, its length and its count."""
    return [(0, 4, depth // 4), (depth - depth % 4, 2, depth % 4 // 2), (depth - 1, 1, depth % 2)]


def row_times_matrix(row: Array, matrix: Array) -> Array:
    """Products are added in runs, and each run to the result."""
    acc = np.zeros((), np.float32)
    for first, run, count in runs_of(row.shape[-1]):
        for steps in first + np.arange(count * run).reshape(count, run):
            acc = acc + reduce(np.add, (row[..., k, None] * matrix[..., k, None, :] for k in steps))
    return acc


def fold(lanes: Sequence[Array], run: int) -> Array:
    """Rows go in runs too, and each kind adds the lanes in its own order."""
    a, b, c, d, e, f, g, h = lanes
    if run == 4:
        acc: Array = (a + b + c + d) + (e + f + g + h)
    elif run == 2:
        acc = ((a + c) + (e + g)) + ((b + d) + (f + h))
    else:
        acc = ((a + b) + (c + d)) + ((e + f) + (g + h))
    return acc


def matrix_times_column(matrix: Array, column: Array) -> Array:
    """Eight lanes each add every eighth product."""
    products = matrix * column.swapaxes(-1, -2)
    lanes = np.zeros((*products.shape[:-1], LANES), np.float32)
    for start in range(0, products.shape[-1], LANES):
        step = products[..., start : start + LANES]
        lanes[..., : step.shape[-1]] += step
    runs = (
        fold(np.split(lanes[..., first : first + run * count, :], LANES, -1), run)
        for first, run, count in runs_of(matrix.shape[-2])
    )
    return np.concatenate(list(runs), -2)
