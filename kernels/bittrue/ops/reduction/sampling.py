"""GridSample and RoiAlign: they read images between their pixels. Channels come last."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Count, Positive, Real
from bittrue.ops.examples import FLOAT32, IMAGE, Example, plain
from bittrue.ops.index_operands import (
    always,
    check_coordinates,
    require_least_rank,
    require_shape,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_CUBIC = -0.75
# Float32 has no fractions out here, and int64 holds every place.
_FARTHEST = 2.0**40
# Along one side of a region.
_MOST_SAMPLES = 2**14


class GridSampleAttributes(Attributes):
    mode: Literal["nearest", "linear", "cubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = Field(False, description="-1 and 1 are the outer pixels' centers")


class RoiAlignAttributes(Attributes):
    output_size: tuple[Positive, Positive] = Field((1, 1), description="[height, width]")
    sampling_ratio: Count = Field(0, description="Samples along a bin's side; 0 is one per pixel")
    spatial_scale: Real = 1.0
    half_pixel: bool = True


class GridSample(ReferenceKernel):
    """An entry of the grid names the innermost axis first."""

    def compute(self, call: Call, *inputs: Array) -> Array:
        image, grid = inputs
        batch = np.arange(len(image)).reshape(-1, *[1] * (grid.ndim - 2))
        taps = (
            list(_taps(call.attributes, grid[..., -1 - axis], size))
            for axis, size in enumerate(image.shape[1:-1])
        )
        acc = np.zeros(call.output.shape, np.float32)
        for corner in itertools.product(*taps):
            places, weights = zip(*corner, strict=True)
            weight = np.prod(weights, 0)[..., None]
            acc += np.where(weight == 0, 0, weight * image[(batch, *places)])
        return acc


def _taps(given: GridSampleAttributes, unit: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """The places and the weights of the neighbours along one axis."""
    at = (unit + 1) / 2 * (size - 1) if given.align_corners else ((unit + 1) * size - 1) / 2
    at = np.clip(np.nan_to_num(at, nan=-_FARTHEST), -_FARTHEST, _FARTHEST)
    count = _TAPS[given.mode]
    first = np.rint(at) if count == 1 else np.floor(at)
    for offset in range(1 - count // 2 if count > 1 else 0, count // 2 + 1):
        place, distance = first.astype(np.int64) + offset, np.abs(at - first - offset)
        weight = (
            np.ones_like(at) if count == 1 else 1 - distance if count == 2 else _cubic(distance)
        )
        if given.padding_mode == "zeros":
            weight = weight * ((place >= 0) & (place < size))
        elif given.padding_mode == "reflection":
            period = max(2 * (size - given.align_corners), 1)
            place %= period
            place = np.where(place < size, place, period - place - (not given.align_corners))
        yield np.clip(place, 0, size - 1), weight


def _cubic(x: Array) -> Array:
    near = ((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1
    return np.where(x <= 1, near, ((_CUBIC * x - 5 * _CUBIC) * x + 8 * _CUBIC) * x - 4 * _CUBIC)


def _require_pixels(call: Call) -> None:
    if any(size < 1 for size in call.input.shape[1:-1]):
        raise call.input.invalid(f"has shape {list(call.input.shape)}, and so no pixels")


def _sampled(call: Call) -> Shape:
    image, grid = call.inputs
    require_least_rank(image, 3)
    grid.require_rank(len(image.shape), f"like {image.label}")
    require_shape(grid, (image.shape[0], *grid.shape[1:-1], len(image.shape) - 2))
    _require_pixels(call)
    return *grid.shape[:-1], image.shape[-1]


def _sampling_work(call: Call) -> int:
    corners: int = _TAPS[call.attributes.mode] ** (len(call.input.shape) - 2)
    return corners * (8 * (call.output.size + call.inputs[1].size) + TAP_OVERHEAD)


class RoiAlign(ReferenceKernel):
    """A bin's mean is separable: a weight for each row, and one for each column."""

    def compute(self, call: Call, *inputs: Array) -> Array:
        images, regions, batches = inputs
        given, result = call.attributes, np.empty(call.output.shape, np.float32)
        check_coordinates(call.inputs[2], batches[:, None], images.shape[:1])
        corners = regions * np.float32(given.spatial_scale) - np.float32(given.half_pixel / 2)
        for number, (left, top, right, bottom) in enumerate(corners):
            (rows, down), (columns, across) = (
                _bin_weights(call, axis, *ends)
                for axis, ends in enumerate(((top, bottom), (left, right)))
            )
            patch = images[batches[number], rows, columns].astype(np.float64)
            result[number] = across @ np.tensordot(down, patch, 1)
        return result


def _bin_weights(call: Call, axis: int, start: Array, end: Array) -> tuple[slice, Array]:
    """The pixels that a region covers along one axis, and each bin's weights for them."""
    given, size = call.attributes, call.input.shape[1 + axis]
    bins, length = given.output_size[axis], end - start
    width = (length if given.half_pixel else np.maximum(length, 1)) / np.float32(bins)
    count = given.sampling_ratio or np.ceil(width)
    if not (count * bins <= _MOST_SAMPLES and np.isfinite(width)):
        raise call.inputs[1].invalid(
            f"holds a region from {start:g} to {end:g}; at most {_MOST_SAMPLES:,} samples fit"
        )
    count = max(int(count), 0)
    within = (np.arange(count, dtype=np.float32) + 0.5) * width / max(count, 1)
    at = start + np.arange(bins, dtype=np.float32)[:, None] * width + within
    share = ((at >= -1) & (at <= size)) / max(count, 1)
    at = np.clip(at, 0, size - 1)
    low = at.astype(np.int64)
    first, last = int(low.min(initial=size - 1)), int(low.max(initial=0))
    weights, each_bin = np.zeros((bins, max(last - first, 0) + 2)), np.arange(bins)[:, None]
    np.add.at(weights, (each_bin, low - first), share * (1 - (at - low)))
    np.add.at(weights, (each_bin, low - first + 1), share * (at - low))
    return slice(first, first + weights.shape[1]), weights[:, : size - first]


def _pooled(call: Call) -> Shape:
    image, regions, batches = call.inputs
    image.require_rank(4, "batch, height, width, channels")
    batches.require_rank(1, "one image per region")
    require_shape(regions, (batches.size, 4))
    _require_pixels(call)
    return batches.size, *call.attributes.output_size, image.shape[3]


def _pooling_work(call: Call) -> int:
    regions, height, width, _ = call.output.shape
    # BLAS takes some sixteen products in the time of one other operation.
    per_region = math.prod(call.input.shape[1:]) * (1 + height * (1 + width // 16) // 16)
    return regions * (per_region + 16 * TAP_OVERHEAD) + call.output.size


_FLOAT32 = ("float32",)
_INPUT, _OUTPUT = Slot("input", _FLOAT32), Slot("output", _FLOAT32)

OPERATORS = (
    Operator(
        "GridSample",
        (_INPUT, Slot("grid", _FLOAT32)),
        _OUTPUT,
        _sampled,
        {Float64Sum: GridSample},
        GridSampleAttributes,
        work=_sampling_work,
    ),
    Operator(
        "RoiAlign",
        (_INPUT, Slot("regions", _FLOAT32), Slot("batches", ("int64",))),
        _OUTPUT,
        _pooled,
        {Float64Sum: RoiAlign},
        RoiAlignAttributes,
        work=_pooling_work,
        mixes_samples=always,
    ),
)

_IMAGE = plain(IMAGE.data, "float32")
EXAMPLES = {
    "GridSample": Example([_IMAGE, plain([[[[0.5, -0.25], [1.0, 1.0]]]], "float32")], FLOAT32),
    "RoiAlign": Example(
        [_IMAGE, plain([[0.5, 0, 3, 2]], "float32"), plain([0], "int64")],
        FLOAT32,
        {"output_size": [2, 2]},
    ),
}
