"""The arithmetic of a single-shot detector's last step: boxes, their overlap and their order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array


@dataclass(frozen=True)
class Detect(Rule):
    """Boxes are decoded in float64 and compared in float32."""

    takes_several_classes: bool = True


@dataclass(frozen=True)
class Suppress(Rule):
    """Follows `suppress_among` below, for the scores that are above their threshold."""


def decode_boxes(encodings: Array, anchors: Array, scales: Array) -> Array:
    """From float32 `(y, x, h, w)` relative to the anchors, to `(ymin, xmin, ymax, xmax)`."""
    relative = encodings.astype(np.float64) / scales
    center = box_center(relative[:, :2], anchors[:, :2], anchors[:, 2:])
    half_size = half_box_size(np.exp(relative[:, 2:]), anchors[:, 2:]).astype(np.float32)
    return np.concatenate([center - half_size, center + half_size], axis=1)


def box_center(offset: Array, anchor_center: Array, anchor_size: Array) -> Array:
    center: Array = (offset * anchor_size + anchor_center).astype(np.float32)
    return center


def half_box_size(growth: Array, anchor_size: Array) -> Array:
    """Still in float64."""
    half: Array = 0.5 * growth * anchor_size
    return half


def overlaps(boxes: Sequence[Array], kept: Sequence[Array], limit: float) -> Array:
    """Whether intersection over union is above the limit. Both are `ymin, xmin, ymax, xmax`."""
    height, width = (
        np.maximum(np.minimum(boxes[n + 2], kept[n + 2]) - np.maximum(boxes[n], kept[n]), 0)
        for n in (0, 1)
    )
    area, kept_area = ((each[2] - each[0]) * (each[3] - each[1]) for each in (boxes, kept))
    shared = height * width
    is_over: Array = shared / (kept_area + area - shared) > np.float32(limit)
    return is_over


def suppress(boxes: Array, scores: Array, floor: float, overlap: float, limit: int) -> list[int]:
    """Keeps boxes from the best down, dropping those that overlap a kept one by over `overlap`."""
    return suppress_among(
        np.flatnonzero(scores >= np.float32(floor)), boxes, scores, overlap, limit
    )


def suppress_among(
    candidates: Array, boxes: Array, scores: Array, overlap: float, limit: int
) -> list[int]:
    """Of equal scores, the first goes first."""
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    sides = np.ascontiguousarray(boxes[candidates].T)
    kept: list[int] = []
    while len(kept) < limit and len(candidates):
        kept.append(int(candidates[0]))
        is_left = ~overlaps(list(sides), list(sides[:, 0]), overlap)
        is_left[0] = False
        candidates, sides = candidates[is_left], sides.compress(is_left, 1)
    return kept


def best_classes(scores: list[float], count: int) -> list[int]:
    """The classes with the highest scores, best first.

    Quantized scores often tie. Which class then wins follows from the heap that the GNU C++
    library's `partial_sort` keeps, with the worst class at its root, so that heap is kept here too.
    """
    heap = list(range(count))
    for root in reversed(range(count // 2)):
        sink(heap, scores, root, count, heap[root])
    for entry in range(count, len(scores)):
        if scores[entry] > scores[heap[0]]:
            sink(heap, scores, 0, count, entry)
    for size in reversed(range(1, count)):
        entry, heap[size] = heap[size], heap[0]
        sink(heap, scores, 0, size, entry)
    return heap


def sink(heap: list[int], keys: list[float], root: int, size: int, entry: int) -> None:
    """Replaces a root, in a heap with the lowest key on top, as the GNU C++ library does."""
    hole = root
    while (child := 2 * hole + 1) < size:
        if child + 1 < size and not keys[heap[child + 1]] > keys[heap[child]]:
            child += 1
        heap[hole], hole = heap[child], child
    lift(heap, keys, root, hole, entry)


def lift(heap: list[int], keys: list[float], root: int, hole: int, entry: int) -> None:
    while hole > root and keys[heap[parent := (hole - 1) // 2]] > keys[entry]:
        heap[hole], hole = heap[parent], parent
    heap[hole] = entry
