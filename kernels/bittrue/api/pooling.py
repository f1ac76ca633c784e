"""Reduces a text's token vectors to one embedding.

Sums are in float64 and in a fixed order, and the result is rounded to float32 once, so that the
bits do not depend on the CPU.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bittrue.tensor import Array


def _sum(rows: Array) -> Array:
    # Over the outer axis of a contiguous array, numpy adds whole rows in order.
    return np.asarray(np.add.reduce(rows, axis=0))


def _weighted_mean(rows: Array) -> Array:
    count = len(rows)
    return _sum(rows * np.arange(1, count + 1)[:, None]) / (count * (count + 1) // 2)


# By sentence-transformers' names, in the order in which it concatenates them.
POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda rows: rows[0],
    "max": lambda rows: rows.max(axis=0),
    "mean": lambda rows: _sum(rows) / len(rows),
    "mean_sqrt_len_tokens": lambda rows: _sum(rows) / math.sqrt(len(rows)),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows: rows[-1],
}


def pool(tokens: Array, modes: Sequence[str], dimensions: int, normalize: bool) -> Array:
    """`tokens` is [length, width]. The vector is cut to `dimensions` before it is normalized."""
    rows = np.ascontiguousarray(tokens, np.float64)
    with np.errstate(all="ignore"):
        vector = np.concatenate([POOLINGS[mode](rows) for mode in modes])[:dimensions]
        if normalize:
            vector /= max(math.sqrt(math.fsum((vector * vector).tolist())), 1e-12)
        return vector.astype(np.float32)
