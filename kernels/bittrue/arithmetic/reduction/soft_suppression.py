"""LiteRT's non-maximum suppression. In its soft form, an overlap lowers a box's score."""

from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.reduction.detection import lift, sink
from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array


@dataclass(frozen=True)
class SoftSuppress(Rule):
    """Follows `selected_boxes`."""


def selected_boxes(
    boxes: Array, scores: Array, limit: int, overlap: Array, floor: Array, sigma: Array
) -> list[tuple[int, float]]:
    """Indexes and scores, best first. Equal scores come in the order of LiteRT's priority queue.

    A selected box returns to the queue, until it meets itself. So one with no area comes again.
    """
    (candidates,) = np.nonzero(scores > floor)
    corners = boxes[candidates].T
    sides = np.concatenate([_lower(corners[:2], corners[2:]), _higher(corners[:2], corners[2:])])
    keys: list[float] = (-scores[candidates]).tolist()
    queue = [0] * len(keys)
    for entry in range(len(keys)):
        lift(queue, keys, 0, entry, entry)
    selected: list[tuple[int, float]] = []
    is_dropped = np.zeros(len(keys), bool)
    # A row of factors for each selected box, and how many of those rows each score has taken.
    decays: list[Array] = []
    taken = [0] * len(keys)
    while queue and len(selected) < min(limit, len(keys)):
        best, last = queue[0], queue.pop()
        if queue:
            sink(queue, keys, 0, len(queue), last)
        if is_dropped[best]:
            continue
        score = original = np.float32(-keys[best])
        for row in reversed(decays[taken[best] :]):
            score *= row[best]
        keys[best], taken[best] = -float(score), len(decays)
        if score == original:
            selected.append((int(candidates[best]), float(score)))
            shares = _intersection_over_union(sides, sides[:, best, None])
            is_dropped |= shares >= overlap
            if sigma > 0:
                steepness = np.float32(-0.5 / float(sigma))
                decays.append(exponential.in_float32(steepness * shares * shares))
        if score > floor:
            queue.append(best)
            lift(queue, keys, 0, len(queue) - 1, best)
    return selected


def _intersection_over_union(boxes: Array, kept: Array) -> Array:
    """Both are `ymin, xmin, ymax, xmax` along their first axis."""
    area, kept_area = ((each[2] - each[0]) * (each[3] - each[1]) for each in (boxes, kept))
    extent = _lower(boxes[2:], kept[2:]) - _higher(boxes[:2], kept[:2])
    height, width = _higher(extent, np.zeros((), np.float32))
    shared = height * width
    return np.where((area <= 0) | (kept_area <= 0), 0, shared / (area + kept_area - shared))


def _lower(first: Array, second: Array) -> Array:
    """As in C++, a NaN counts only if it comes first."""
    return np.where(second < first, second, first)


def _higher(first: Array, second: Array) -> Array:
    return np.where(first < second, second, first)
