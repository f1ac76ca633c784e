"""ONNX Runtime's float32 average of a whole plane."""

from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.reduction.float32_sums import LANES, fold_lanes
from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array


@dataclass(frozen=True)
class PlaneAverage(Rule):
    """Follows `plane_average` below."""


def plane_average(cells: Array) -> Array:
    """Along the first axis. Four lanes each add every fourth cell, and leftover cells come last."""
    whole = len(cells) // LANES * LANES
    vectors = cells[:whole].reshape(-1, LANES, *cells.shape[1:])
    start = np.zeros((1, LANES, *cells.shape[1:]), np.float32)
    acc = fold_lanes(list(np.add.accumulate(np.concatenate([start, vectors]))[-1]))
    for cell in cells[whole:]:
        acc = acc + cell
    return acc / np.float32(len(cells))
