"""DepthwiseConv2D, on the same dot product as the other convolutions.

For one block of channels, the input rows under a band of output rows are interleaved in groups,
so that each 32-bit lane holds one channel's values from several rows. One dot product then covers
that many taps of a filter's column. Both rows of a band share the groups; their weights differ
only in where the zeros are.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Vec, least
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.input_rows import Rows
from bittrue.native.kernels.products.gemm.layers import Layer, Row, layer_of
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.native.kernels.products.line_buffer import LineBuffer
from bittrue.ops.products.convolution import DepthwiseConvolution, HybridDepthwise
from bittrue.ops.products.float_sum import FloatDepthwise
from bittrue.ops.window import Axis, Window, convolution_window
from bittrue.sizes import ceil_div, estimate, is_fixed, maximum, minimum
from bittrue.tensor import Array

Terms: TypeAlias = list[tuple[int, Buffer]]

# The code grows with the filter's height, and with its width as far as that is unrolled.
_TALLEST_FILTER = 128
_WIDEST_UNROLLED_FILTER = 5


@dataclass(frozen=True)
class _Band:
    """`groups` lists input rows, counted from the band's first. `terms` lists, for each output
    row, the groups that it reads and the filter's row (or None) for each member."""

    groups: list[list[int]]
    terms: list[list[tuple[int, list[int | None]]]]

    @classmethod
    def of(cls, rows: Axis, height: int, depth: int) -> "_Band":
        taps = [
            {row * rows.stride + tap * rows.dilation: tap for tap in range(rows.taps)}
            for row in range(height)
        ]
        read = sorted(set().union(*taps))
        groups = [read[first : first + depth] for first in range(0, len(read), depth)]
        terms = [
            [
                (number, [*map(tap_at.get, group), *[None] * (depth - len(group))])
                for number, group in enumerate(groups)
                if not tap_at.keys().isdisjoint(group)
            ]
            for tap_at in taps
        ]
        return cls(groups, terms)

    @property
    def height(self) -> int:
        return len(self.terms)

    def cost(self, window: Window) -> float:
        staging = 2 * len(self.groups) * window.columns.stride
        products = window.columns.taps * sum(map(len, self.terms))
        return ceil_div(estimate(window.rows.outputs), self.height) * (
            staging + products + 5 * self.height
        )


def write_depthwise(
    b: Builder, isa: Isa, kernel: Any, call: Call, tail: Tail | None = None
) -> None:
    layer = layer_of(b, isa, kernel, call, tail)
    convolve_depthwise(layer, layer.weights[0])


def convolve_depthwise(layer: Layer, weights: Array, producer: Layer | None = None) -> None:
    """The weights are [row][column][channel].

    With a `producer`, the input is that convolution's output, computed as it is needed.
    """
    b, isa, call, order = layer.b, layer.isa, layer.call, layer.order
    window = convolution_window(call)
    rows, columns, count = window.rows, window.columns, weights.shape[2]
    if rows.taps > _TALLEST_FILTER:
        raise Unsupported(f"the native kernel takes filters of at most {_TALLEST_FILTER} rows")
    dot = isa.float_dot(order.is_fused) if order else isa.dot_for(layer.value_type, weights)
    filters = Filters(weights.reshape(-1, count).T)
    heights = range(1, max(min(estimate(rows.outputs), 2), 1) + 1)
    band = min((_Band.of(rows, h, dot.depth) for h in heights), key=lambda x: x.cost(window))
    bands = ceil_div(rows.outputs, band.height)
    channels = Channels(count, isa.lanes, max(dot.depth, 2), is_interleaved=not order)
    epilogue = layer.epilogue(filters, dot, channels, b.output)
    packed = [
        [(group, b.constant(_pack(weights, taps, dot, channels))) for group, taps in terms]
        for terms in band.terms
    ]
    lines = LineBuffer(producer, rows.span(band.height)) if producer else None
    stager = _Stager(layer, dot, channels, band, lines)
    unroll = columns.taps if columns.taps <= _WIDEST_UNROLLED_FILTER else 1
    chunks = layer.chunks(filters)
    is_chained = order is not None and order.has_chains(filters.shape[1])
    if is_chained and filters.shape[1] > _TALLEST_FILTER:
        raise Unsupported(f"the native kernel chains at most {_TALLEST_FILTER} taps")

    def carries(term: int, tap: Position) -> bool:
        if order and is_chained and isinstance(tap, int):
            return order.ends_chain(term * columns.taps + tap, filters.shape[1])
        return chunks is not None

    def products(terms: Terms) -> Iterator[tuple[int, Position]]:
        """A loop over each group of rows, by its place among the `terms`, and each column."""
        if order and order.by_columns:
            return ((n, tap) for tap in range(columns.taps) for n in range(len(terms)))
        if is_chained:
            return itertools.product(range(len(terms)), range(columns.taps))
        return ((n, tap) for n in range(len(terms)) for tap in b.unrolled(columns.taps, unroll))

    def multiply(
        accs: list[Accumulator], terms: Terms, left: Position, block: Block, vector: int
    ) -> None:
        """For one vector of channels in each pixel of a tile."""
        for term, tap in products(terms):
            group, packed = terms[term]
            lane = tap * (packed.size // columns.taps) + block.start + vector * isa.lanes
            weight = packed.load(lane, isa.lanes)
            for pixel, acc in enumerate(accs):
                column = (left + pixel) * columns.stride + tap * columns.dilation
                acc.value = dot.accumulate(acc.value, stager.load(group, column, vector), weight)
                if carries(term, tap):
                    acc.carry()

    for part, blocks in channels.parts(b, call.input.shape[0] * bands, by_block=not lines):
        image, number = divmod(part, bands)
        top = least(number * band.height, maximum(rows.outputs - band.height, 0))
        if lines:
            lines.fill(image, top * rows.stride - rows.before)
        sources = stager.sources(image, top)
        for block in blocks:
            stager.stage(sources, block)
            widths = _tile_widths(isa, columns.outputs, block.vectors)
            for left, pixels in b.covering(columns.outputs, widths):
                for row, terms in _rows_inside(b, packed, rows.outputs):
                    accs = epilogue.start(block, pixels)
                    for vector in range(block.vectors):
                        multiply([each[vector] for each in accs], terms, left, block, vector)
                    first = (image * rows.outputs + top + row) * columns.outputs + left
                    epilogue.finish(accs, block, first)


def _rows_inside(b: Builder, packed: Sequence[Terms], height: int) -> Iterator[tuple[int, Terms]]:
    """A free height may be less than a band's."""
    for row, terms in enumerate(packed):
        yield from ((row, terms) for _ in b.when_nonnegative(height - 1 - row))


def _tile_widths(isa: Isa, width: int, vectors: int) -> list[int]:
    # Half of the registers are left for weights, values and the rescale.
    most = min(isa.registers // 2 // vectors, 8)
    if not is_fixed(width):
        return sorted({most, 1}, reverse=True)
    fitting = range(min(most, width), 0, -1)
    return [min(fitting, key=lambda pixels: ceil_div(width, pixels) * (pixels + 0.5))]


def _pack(weights: Array, taps: list[int | None], dot: Dot, channels: Channels) -> Array:
    """One group's weights as [filter column][lane], each lane holding the group's rows."""
    filter_rows = [np.zeros_like(weights[0]) if tap is None else weights[tap] for tap in taps]
    by_lane = channels.arrange(np.stack(filter_rows).transpose(2, 1, 0)).astype(dot.weight_type)
    return np.ascontiguousarray(by_lane.transpose(1, 0, 2)).view(np.int32)


class _Stager:
    """Holds one block's interleaved rows as [group][column][lane], with the padding columns."""

    def __init__(
        self, layer: Layer, dot: Dot, channels: Channels, band: _Band, lines: LineBuffer | None
    ) -> None:
        b, call, self._layer = layer.b, layer.call, layer
        self._b, self._dot, self._channels, self._band = b, dot, channels, band
        self._window, depth = convolution_window(call), call.input.shape[3]
        self._multiplier = channels.count // depth
        columns = self._window.columns
        self._rows = Rows(
            layer, self._window.rows, columns.size * depth, lines.row if lines else None
        )
        self._width = columns.span(columns.outputs)
        self._block_lanes = max(channels.widths) * channels.lanes
        self._staged = b.scratch(np.int32, len(band.groups) * self._width * self._block_lanes)
        self._fill_padding()

    def sources(self, image: Position, top: Position) -> list[list[Row]]:
        """The input rows of each group, with one value for each output channel."""
        for _ in self._layer.begin(image):
            self._fill_padding()
        first = top * self._window.rows.stride - self._window.rows.before
        return [[self._row(image, first + row) for row in group] for group in self._band.groups]

    def stage(self, sources: list[list[Row]], block: Block) -> None:
        columns, channels = self._window.columns, self._channels
        for column in self._b.loop(minimum(columns.size, self._width - columns.before)):
            for group, rows in enumerate(sources):
                offset = column * channels.count + block.start
                quantized = [row.load(offset, block.channels) for row in rows]
                for vector, values in enumerate(self._interleave(quantized, block.vectors)):
                    self._staged.store(self._offset(group, column + columns.before, vector), values)

    def load(self, group: int, column: Position, vector: int) -> Vec:
        return self._staged.load(self._offset(group, column, vector), self._channels.lanes)

    def _fill_padding(self) -> None:
        if self._window.columns.is_padded:
            encoded_zero = self._layer.zero + self._dot.offset(self._layer.value_type)
            self._b.fill(self._staged.view(self._dot.value_type), encoded_zero)

    def _offset(self, group: int, column: Position, vector: int) -> Position:
        return (group * self._width + column) * self._block_lanes + vector * self._channels.lanes

    def _row(self, image: Position, number: Position) -> Row:
        b, row, multiplier = self._b, self._rows.at(image, number), self._multiplier
        if multiplier == 1:
            return row
        repeated = b.scratch(self._layer.value_type, row.stored.size * multiplier)
        for index in b.loop(row.stored.size):
            for offset, lanes in b.vectors(multiplier, 32):
                repeated.store(index * multiplier + offset, row.load(index, 1).repeated(lanes))
        return Row(repeated)

    def _interleave(self, quantized: list[Vec], vectors: int) -> list[Vec]:
        """Zips rows in pairs until a lane is 32 bits wide. Spare lanes and rows hold anything."""
        lanes = vectors * self._channels.lanes
        whole = [row.take([min(n, row.lanes) for n in range(lanes)]) for row in quantized]
        if self._dot.depth == 1:
            parts = np.arange(lanes).reshape(vectors, -1).tolist()
            return [whole[0].take(each).view(np.int32) for each in parts]
        rows = [[self._dot.encode(row)] for row in whole]
        rows += rows[-1:] * (self._dot.depth - len(rows))
        while len(rows) > 1:
            rows = [
                [
                    zipped
                    for low, high in zip(*rows[first : first + 2], strict=True)
                    for zipped in _zip_lanes(low, high, 4 * self._channels.lanes)
                ]
                for first in range(0, len(rows), 2)
            ]
        return [each.view(np.int32) for each in rows[0]]


def _zip_lanes(low: Vec, high: Vec, register_bytes: int) -> list[Vec]:
    """Lanes twice as wide, with one of each vector. Two full registers give two, as the CPU's
    unpack instructions do: the lower halves of every 16 bytes, then the upper halves."""
    size = low.dtype.itemsize
    narrow, wide = np.dtype(f"u{size}"), np.dtype(f"u{2 * size}")
    if low.lanes * size < register_bytes:
        return [low.astype(narrow).astype(wide) | high.astype(narrow).astype(wide) << 8 * size]
    halves = np.arange(low.lanes).reshape(-1, 2, 8 // size).transpose(1, 0, 2).reshape(2, -1)
    pairs = np.stack([halves, halves + low.lanes], axis=-1).reshape(2, -1)
    return [low.take(half.tolist(), high).view(wide) for half in pairs]


LOWERINGS = tuple(
    Lowering(kernel, write_depthwise)
    for kernel in (DepthwiseConvolution, FloatDepthwise, HybridDepthwise)
)
