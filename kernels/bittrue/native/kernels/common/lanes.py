"""Small steps across the lanes of float vectors."""

from collections.abc import Callable

import numpy as np

from bittrue.native.builder import Vec, traced


def lower(held: Vec, new: Vec) -> Vec:
    """A new NaN is passed over. Unlike `np.minimum`, this is one instruction on x86."""
    chosen: Vec = traced(np.where, new < held, new, held)
    return chosen


def higher(held: Vec, new: Vec) -> Vec:
    chosen: Vec = traced(np.where, new > held, new, held)
    return chosen


def folded(fold: Callable[[Vec, Vec], Vec], values: Vec) -> Vec:
    """Folds a power of two of lanes into one, by halves."""
    while values.lanes > 1:
        half = values.lanes // 2
        values = fold(values.take(range(half)), values.take(range(half, 2 * half)))
    return values


def widened(values: Vec, lanes: int) -> Vec:
    """Repeats the lanes, for a fold that does not mind seeing a value twice."""
    return values.take([lane % values.lanes for lane in range(lanes)])


def one_by_one(values: Vec) -> list[Vec]:
    return [values.take([lane]) for lane in range(values.lanes)]
