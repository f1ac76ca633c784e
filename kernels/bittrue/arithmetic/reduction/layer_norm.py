"""ONNX Runtime's layer normalization. It has a kernel in eight lanes, and a sequential one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.arithmetic.elementwise.float32_fma import Fma
from bittrue.arithmetic.reduction.float32_sums import fold_lanes
from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

# The mean is summed in float64, so a vector holds half as many of its terms.
MEAN_LANES, LANES = 4, 8


@dataclass(frozen=True)
class RowNormalization(Rule):
    """Follows `normalized` below."""


def is_sequential(options: Any, length: int) -> bool:
    return bool(options.sequential or options.two_passes) or length < (
        LANES if options.centered else 2 * LANES
    )


def mean_of(lanes: Sequence[Array], rest: Sequence[Array], length: int) -> Array:
    acc = fold_lanes(lanes)
    for value in rest:
        acc = acc + value.astype(np.float64)
    return (acc / length).astype(np.float32)


def sum_of_squares(lanes: Sequence[Array], rest: Sequence[Array], fma: Fma) -> Array:
    """The runtime's compiler squares four leftover values as a vector, and fuses the others."""
    acc = fold_lanes([low + high for low, high in zip(lanes[:4], lanes[4:], strict=True)])
    for number, value in enumerate(rest):
        acc = acc + value * value if number < len(rest) // 4 * 4 else fma(value, value, acc)
    return acc


def deviation(squares: Array, length: int, epsilon: float) -> Array:
    result: Array = np.sqrt(squares / np.float32(length) + np.float32(epsilon))
    return result


def takes_mean_first(options: Any) -> bool:
    return bool(options.two_passes and options.centered)


def sequential_step(
    mean: Array, squares: Array, value: Array, count: Array, options: Any
) -> tuple[Array, Array]:
    """Welford's update, for the value that makes `count`, unless the mean is already known."""
    step = value - mean
    if options.two_passes or not options.centered:
        return mean, squares + step * step
    mean = mean + step / count
    return mean, squares + step * (value - mean)


def sequential_result(centered: Array, size: Array, scale: Array, bias: Array | None) -> Array:
    result: Array = centered / size * scale
    return result if bias is None else result + bias


def result_in_lanes(
    centered: Array, inverse: Array, scale: Array, bias: Array | None, fma: Fma
) -> Array:
    unit: Array = centered * inverse
    return unit * scale if bias is None else fma(unit, scale, bias)


def normalized(rows: Array, scale: Array, bias: Array | None, options: Any) -> Array:
    length, fma = rows.shape[1], fused_multiply_add
    columns, mean = rows.T[..., None], np.zeros((len(rows), 1), np.float32)
    if is_sequential(options, length):
        squares = mean
        if takes_mean_first(options):
            mean = sum(columns, mean) / np.float32(length)
        for count, value in enumerate(columns, 1):
            number = np.asarray(count, np.float32)
            mean, squares = sequential_step(mean, squares, value, number, options)
        size = deviation(squares, length, options.epsilon)
        return sequential_result(rows - mean, size, scale, bias)
    if options.centered:
        vectors, rest = _split(columns, MEAN_LANES)
        mean = mean_of(list(np.add.accumulate(vectors, dtype=np.float64)[-1]), rest, length)
    vectors, rest = _split(columns - mean, LANES)
    lanes = np.zeros_like(vectors[0])
    for vector in vectors:
        lanes = fma(vector, vector, lanes)
    size = deviation(sum_of_squares(list(lanes), rest, fma), length, options.epsilon)
    return result_in_lanes(rows - mean, 1 / size, scale, bias, fma)


def _split(columns: Array, lanes: int) -> tuple[Array, list[Array]]:
    whole = len(columns) // lanes * lanes
    return columns[:whole].reshape(-1, lanes, *columns.shape[1:]), list(columns[whole:])
