"""Weights that were dequantized at load. Their integers and scales are found again, and checked."""

from collections.abc import Iterator

import numpy as np

from bittrue.arithmetic.products import packed
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.spill import SLICE_SIZE
from bittrue.tensor import Array

_MOST_STEPS = 255


def scales_of(filters: Filters) -> Array | None:
    """For each row, a scale such that every weight is a rounded product of it and an integer."""
    scales, last = np.empty(len(filters), np.float32), np.float32(0)
    for number, row in enumerate(row for some in _slices(filters) for row in np.abs(some)):
        scale = next((x for x in _guesses(row, last) if _divides(row, x)), None)
        if scale is None:
            return None
        scales[number] = last = scale
    return scales


def as_packed(filters: Filters, scales: Array) -> tuple[Array, Array, int] | None:
    """The operands of a PackedMatMul: weights and zero points, and the bits that they need."""

    def steps() -> Iterator[Array]:
        first = 0
        for some in _slices(filters):
            yield np.rint(some / scales[first : (first := first + len(some)), None]).astype(
                np.int16
            )

    ends = [(-x.min(1, initial=0), x.max(1, initial=0)) for x in steps()]
    zero_points, highest = map(np.concatenate, zip(*ends, strict=True))
    if (span := int((highest + zero_points).max())) > _MOST_STEPS:
        return None
    bits = 4 if span < 16 else 8
    weights = [packed.pack(x - x.min(1, keepdims=True, initial=0), bits) for x in steps()]
    return np.concatenate(weights), zero_points.astype(np.uint8), bits


def _slices(filters: Filters) -> Iterator[Array]:
    step = max(SLICE_SIZE // filters.shape[1], 1)
    return (filters[first : first + step] for first in range(0, len(filters), step))


def _guesses(magnitudes: Array, last: np.float32) -> Iterator[np.float32]:
    """The row before's, one step, and what a symmetric quantizer would make of the largest."""
    yield last
    least = magnitudes.min(where=magnitudes > 0, initial=np.inf)
    yield from (least, least / 2) if least < np.inf else (np.float32(1),)
    for steps in (127, 128, 64, 7):
        near = magnitudes.max() / np.float32(steps)
        yield from (near, *np.nextafter(near, np.array([0, np.inf], np.float32)))


def _divides(magnitudes: Array, scale: np.float32) -> bool:
    with np.errstate(all="ignore"):
        steps = np.rint(magnitudes / scale)
        return bool(steps.max() <= _MOST_STEPS and (steps * scale == magnitudes).all())
