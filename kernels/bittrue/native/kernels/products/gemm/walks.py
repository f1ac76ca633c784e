"""The inner loop of a direct convolution: its steps, and where in the window each one reads."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol, TypeAlias

import numpy as np

from bittrue.arithmetic.products.float_sum import Order
from bittrue.native.builder import Builder, Position, least
from bittrue.native.builder.index import bounds
from bittrue.native.isa import Dot
from bittrue.native.kernels.products.gemm.accumulator import Chunks
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.sizes import ceil_div, is_fixed, minimum, provably
from bittrue.sizes.dim import common_factor

Steps: TypeAlias = Iterator[tuple[Position, Position]]

# Pixels this far apart, or a multiple, crowd a few sets of the cache. A gap of one line parts them.
_CROWDING_FLOATS, _GAP = 128, 16
_UNROLLED_TERMS = 4


class Walk(Protocol):
    # The steps, how many of them one pass of the loop takes, and the values that a window spans.
    count: int
    unit: int
    extent: int

    def steps(self, carry: Callable[[], None]) -> Steps:
        """A loop over each step's number and offset. `carry` ends a chunk of the accumulators."""


class RunByRun:
    """Integers are taken as they lie."""

    def __init__(self, b: Builder, geometry: Geometry, dot: Dot, chunks: Chunks | None) -> None:
        self._b, self._geometry, self._depth, self._chunks = b, geometry, dot.depth, chunks
        taps = geometry.window.columns.taps // geometry.runs_per_row
        self._per_run = ceil_div(taps * geometry.depth // geometry.groups, dot.depth)
        self.count = geometry.runs * self._per_run
        last_run = geometry.run_start(geometry.window.rows.taps - 1, geometry.runs_per_row - 1)
        self.unit, self.extent = 1, bounds(last_run)[1] + self._per_run * dot.depth

    def steps(self, carry: Callable[[], None]) -> Steps:
        geometry = self._geometry
        for row in self._b.loop(geometry.window.rows.taps):
            for run in self._b.loop(geometry.runs_per_row):
                for step in self._within_run(carry):
                    number = (row * geometry.runs_per_row + run) * self._per_run + step
                    yield number, geometry.run_start(row, run) + step * self._depth

    def _within_run(self, carry: Callable[[], None]) -> Iterator[Position]:
        b, count = self._b, self._per_run
        if self._chunks is None:
            yield from b.loop(count)
            return
        whole, rest = divmod(count, self._chunks.steps)
        for first, length, repeats in ((0, self._chunks.steps, whole), (count - rest, rest, 1)):
            for chunk in b.loop(0 if provably(length == 0) else repeats):
                yield from (first + chunk * length + step for step in b.unrolled(length, 2))
                carry()


class InOrder:
    """Floats are taken in their runtime's order, in units of terms that lie side by side.

    Unless the window is one pixel, a table has each unit's offset.
    """

    def __init__(
        self, b: Builder, order: Order, geometry: Geometry, unroll: int = _UNROLLED_TERMS
    ) -> None:
        rows, columns = geometry.window.rows, geometry.window.columns
        taps, depth = rows.taps * columns.taps, geometry.depth // geometry.groups
        self._b, self._order, self.count = b, order, taps * depth
        self._is_chained = order.has_chains(self.count)
        self.sequence = order.sequence(taps, depth)
        is_scattered = taps > 1 and (order.channels or depth) < depth
        if is_scattered and geometry.depth % _CROWDING_FLOATS == 0:
            geometry = replace(geometry, gap=_GAP)
        self.geometry = geometry
        tap, channel = np.divmod(self.sequence, depth)
        row, column = np.divmod(tap, columns.taps)
        within_row = column * columns.dilation * geometry.pixel_pitch + channel
        breaks = np.flatnonzero((np.diff(row) != 0) | (np.diff(within_row) != 1)) + 1
        chain = order.chain if self._is_chained and order.chain else 0
        side_by_side = math.gcd(
            *np.unique(breaks).tolist(), self.count, order.chained(self.count), common_factor(chain)
        )
        most = 2 * _UNROLLED_TERMS + 1 if taps > 1 else unroll
        self.unit = max(n for n in range(1, most + 1) if side_by_side % n == 0)
        self._table, self.extent = None, depth
        if taps > 1:
            by_row, rest = row[:: self.unit], within_row[:: self.unit]
            pitch = rows.dilation * geometry.pitch
            self.extent = (rows.taps - 1) * pitch + int(rest.max()) + self.unit
            if is_fixed(pitch):
                self._table = b.constant((by_row * pitch + rest).astype(np.int64))
                return
            self._table = b.scratch(np.int64, len(rest))
            first, second = (b.constant(each.astype(np.int64)) for each in (by_row, rest))
            for at, lanes in b.vectors(len(rest), 4):
                self._table.store(at, first.load(at, lanes) * pitch + second.load(at, lanes))

    def steps(self, carry: Callable[[], None]) -> Steps:
        b, units = self._b, self._order.chained(self.count) // self.unit
        length = units
        if self._is_chained and self._order.chain is not None:
            length = self._order.chain // self.unit
        for chain in b.loop(ceil_div(units, length)):
            first = chain * length
            for unit in b.loop(least(first + length, units), first, minimum(length, units)):
                yield from self._of_unit(unit)
            if self._is_chained:
                carry()
        if units * self.unit < self.count:
            yield from self._of_unit(units)
            carry()

    def _of_unit(self, unit: Position) -> Steps:
        start = unit * self.unit
        if self._table:
            start = self._b.tabled_index(self._table, unit, self.extent - self.unit)
        for term in range(self.unit):
            yield unit * self.unit + term, start + term
            self._b.barrier()
