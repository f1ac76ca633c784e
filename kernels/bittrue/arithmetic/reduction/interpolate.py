"""Which source positions an interpolated axis reads, and their weights, as ONNX defines them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

_HALF = np.float32(0.5)


@dataclass(frozen=True)
class Resample(Rule):
    """Positions and sums are in float32. An integer result is cut toward zero."""


def taps(
    options: Any, source: int, result: int, scale: np.float32, part: slice = slice(None)
) -> list[tuple[Array, Array]]:
    """For each neighbour: its position and its weight, for the output positions in `part`."""
    steps = np.arange(*part.indices(result)).astype(np.float32)
    position = (
        steps if scale == 1 else _positions(options.coordinates, steps, source, result, scale)
    )
    if options.mode == "nearest":
        found = [(_rounded(options.rounding, position), np.ones_like(position))]
    elif options.mode == "linear":
        position = np.clip(position, 0, source - 1)
        low = np.floor(position)
        # The runtime takes half of the last position twice, which rounds differently.
        shares = np.where(low == source - 1, _HALF, [low + 1 - position, position - low])
        found = [(low, shares[0]), (low + 1, shares[1])]
    else:
        places = np.floor(position) + np.arange(-1, 3, dtype=np.float32)[:, None]
        weights = _cubic(np.abs(places - position), options.cubic_coefficient)
        if options.exclude_outside:
            weights *= (places >= 0) & (places < source)
            weights /= weights.sum(0)
        found = list(zip(places, weights, strict=True))
    return [(np.clip(at.astype(np.int64), 0, source - 1), weight) for at, weight in found]


def _positions(
    coordinates: str, steps: Array, source: int, result: int, scale: np.float32
) -> Array:
    if coordinates == "asymmetric":
        return steps / scale
    if coordinates == "tf_half_pixel_for_nn":
        return (steps + _HALF) / scale
    if result == 1 and coordinates in ("align_corners", "pytorch_half_pixel"):
        return steps
    if coordinates == "align_corners":
        return steps * np.float32(source - 1) / np.float32(result - 1)
    centred = (steps + _HALF) / scale
    if coordinates == "half_pixel_symmetric":
        centred += np.float32(source / 2) * (1 - np.float32(result) / (scale * np.float32(source)))
    return centred - _HALF


def _rounded(rounding: str, position: Array) -> Array:
    shift = _HALF if rounding.startswith("round") else 0
    if rounding in ("ceil", "round_prefer_floor"):
        return np.asarray(np.ceil(position - shift))
    return np.asarray(np.floor(position + shift))


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, far)
