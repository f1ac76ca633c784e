"""Winograd's minimal filters in whole numbers, and the choice among them for a convolution.

Along one axis, `n` inputs and `r` taps give `n - r + 1` outputs with `n` products: inputs and taps
are transformed, multiplied place by place, and transformed back. A longer filter, or one with a
stride, is cut into pieces of `r` taps whose products are added before the way back.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.layers import Layer
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.ops.window import Axis
from bittrue.sizes import ceil_div, estimate, maximum
from bittrue.tensor import Array

Transform: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

# Reading a vector of weights from beyond the second-level cache, in instructions.
_READING_COST = 10
# Starting and storing one place's sums, and the transforms' loads and stores, for each place.
_PLACE_COST, _INPUT_COST, _OUTPUT_COST = 5, 6, 4
_MAX_PIECES = 9


@dataclass(frozen=True)
class Points:
    """A filter is a polynomial. It is evaluated at the `finite` points, and at infinity.

    The usual transform has fractions. With `factors` instead, sums are `gain` times as large.
    """

    finite: tuple[int, ...]
    factors: tuple[int, ...]
    gain: int
    # It multiplies the largest magnitude by at most 10, so bytes fit int16 after both axes.
    of_inputs: Transform
    of_products: Callable[[Sequence[Any], int], Sequence[Any]]

    def of_taps(self, count: int) -> Array:
        powers = np.vander(self.finite, count, increasing=True).astype(np.int32)
        rows: Array = np.vstack([powers, np.eye(count, dtype=np.int32)[-1]])
        return rows * np.array(self.factors, np.int32)[:, None]


def _six_inputs(d: Sequence[Any]) -> list[Any]:
    even, odd, near, far = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], d[3] - d[1]
    first, last = 4 * (d[0] - d[2]) + near, d[5] - d[3] - 4 * far
    return [first, even + odd, even - odd, near + 2 * far, near - 2 * far, last]


def _six_products(m: Sequence[Any], count: int) -> list[Any]:
    ones, twos = (m[1] + m[2], m[1] - m[2]), (m[3] + m[4], m[3] - m[4])
    outputs = [ones[power % 2] + 2**power * twos[power % 2] for power in range(count)]
    # This 3 would take the weights beyond int16, so it comes here.
    return [m[0] + outputs[0], *outputs[1:-1], outputs[-1] + 3 * m[5]]


def _four_inputs(d: Sequence[Any]) -> list[Any]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def _four_products(m: Sequence[Any], count: int) -> list[Any]:
    outputs = [m[1] - m[2] if power % 2 else m[1] + m[2] for power in range(count)]
    return [m[0] + outputs[0], *outputs[1:-1], outputs[-1] + m[3]]


_ONE = Points((), (1,), 1, list, lambda m, _count: m)
_FOUR = Points((0, 1, -1), (2, 1, 1, 2), 2, _four_inputs, _four_products)
_SIX = Points((0, 1, -1, 2, -2), (6, -4, -4, 1, 1, 8), 24, _six_inputs, _six_products)


@dataclass(frozen=True)
class Scheme:
    """For one axis. Each piece has `taps` taps, a stride apart, from one of the `starts` on."""

    points: Points
    taps: int
    starts: tuple[int, ...]

    @classmethod
    def all_for(cls, axis: Axis) -> Iterator["Scheme"]:
        yield cls(_ONE, 1, tuple(range(axis.taps)))
        for points in (_FOUR, _SIX):
            for taps in range(2, min(len(points.finite), ceil_div(axis.taps, axis.stride)) + 1):
                phases = range(min(axis.stride, axis.taps))
                starts = (x for n in phases for x in range(n, axis.taps, taps * axis.stride))
                yield cls(points, taps, tuple(starts))

    @property
    def places(self) -> int:
        return len(self.points.factors)

    @property
    def outputs(self) -> int:
        return self.places - self.taps + 1

    def filled_up(self, axis: Axis) -> Axis:
        """With whole pieces, and at least one whole patch."""
        taps = max(self.starts) + (self.taps - 1) * axis.stride + 1
        return replace(axis, taps=taps, outputs=maximum(axis.outputs, self.outputs))

    def of_filters(self, filters: Array, stride: int) -> Array:
        """From [tap]... to [place][piece]..."""
        transform = self.points.of_taps(self.taps)
        result = np.zeros((self.places, len(self.starts), *filters.shape[1:]), np.int32)
        for piece, start in enumerate(self.starts):
            for factors, tap in zip(transform.T, filters[start::stride], strict=False):
                for place in np.flatnonzero(factors):
                    result[place, piece] += factors[place] * tap
        return result


@dataclass(frozen=True)
class Schemes:
    rows: Scheme
    columns: Scheme

    @property
    def places(self) -> int:
        return self.rows.places * self.columns.places

    @property
    def pieces(self) -> int:
        return len(self.rows.starts) * len(self.columns.starts)

    @property
    def shift(self) -> int:
        """The bits that the gain takes from the top of a sum."""
        gain = self.rows.points.gain * self.columns.points.gain
        return (gain & -gain).bit_length() - 1

    def undo_gain(self, sums: Any) -> Any:
        """Sums wrap in 32 bits. That keeps a product with an odd number reversible."""
        odd = self.rows.points.gain * self.columns.points.gain >> self.shift
        inverse = np.array(pow(odd, -1, 2**32)).astype(np.int32)
        return (sums * inverse if odd > 1 else sums) >> self.shift

    def of_filters(self, weights: Filters, geometry: Geometry) -> Array:
        """As int16 [channel][place][piece and depth]."""
        rows, columns = geometry.window.rows, geometry.window.columns
        result = np.empty((len(weights), self.places, self.pieces * geometry.depth), np.int16)
        # A few filters at a time stay in the cache.
        for first in range(0, len(weights), step := max(2**14 // math.prod(weights.shape[1:]), 1)):
            some = (
                weights[first : first + step]
                .reshape(-1, rows.taps, columns.taps, geometry.depth)
                .transpose(1, 2, 0, 3)
            )
            by_rows = np.moveaxis(self.rows.of_filters(some, rows.stride), 2, 0)
            both = self.columns.of_filters(by_rows, columns.stride).transpose(4, 2, 0, 3, 1, 5)
            result[first : first + step] = both.reshape(-1, *result.shape[1:])
        return result

    def is_exact(self, largest_weight: int, largest_sum: int) -> bool:
        """Whether the transformed weights fit int16, and the sums what the gain leaves of int32."""
        growth = (np.abs(x.points.of_taps(x.taps)).sum(1).max() for x in (self.rows, self.columns))
        fits = math.prod(map(int, growth)) * largest_weight < 2**15
        return fits and largest_sum < 2 ** (31 - self.shift)

    def cost(self, layer: Layer, geometry: Geometry) -> float:
        """The instructions for one vector of outputs."""
        axes = geometry.window.rows, geometry.window.columns
        height, width = (max(estimate(each.outputs), 1) for each in axes)
        patches = ceil_div(height, self.rows.outputs) * ceil_div(width, self.columns.outputs)
        steps = self.pieces * geometry.depth / 2
        products = steps * (layer.isa.pair_dot().cost + _READING_COST / patches)
        inputs = _INPUT_COST * steps / len(layer.filters)
        return (
            self.places * (products + inputs + _PLACE_COST) * patches / (height * width)
            + _OUTPUT_COST
        )


def cheapest_schemes(layer: Layer, geometry: Geometry, limit: float) -> Schemes | None:
    """Those that are exact for the layer's weights, if any cost less than `limit`."""
    axes, weights = (geometry.window.rows, geometry.window.columns), layer.filters
    if layer.value_type.itemsize > 1 or geometry.groups > 1 or geometry.depth % 2:
        return None
    if any(x.dilation > 1 or x.taps > 2 * _MAX_PIECES for x in axes):
        return None
    pairs = itertools.starmap(Schemes, itertools.product(*map(Scheme.all_for, axes)))
    costs = {x: x.cost(layer, geometry) for x in pairs if x.places > 1 and x.pieces <= _MAX_PIECES}
    if not (cheaper := sorted((x for x in costs if costs[x] < limit), key=costs.__getitem__)):
        return None
    limits, above = np.iinfo(layer.value_type), (weights.magnitudes + weights.sums) // 2
    below = weights.sums - above
    ends = above * limits.max + below * limits.min, above * limits.min + below * limits.max
    largest = max(map(abs, weights.range)), int(np.abs(ends).max())
    return next((each for each in cheaper if each.is_exact(*largest)), None)
