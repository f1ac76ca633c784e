"""PackedMatMul with rows that are quantized to int8, block by block.

Each of the runtime's eight lanes is a chain of its own here, since our lanes hold columns.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bittrue.arithmetic.products import packed
from bittrue.call import Call
from bittrue.native.builder import (
    Buffer,
    Builder,
    Position,
    Variable,
    Vec,
    least,
    traced,
)
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.common.lanes import folded, higher
from bittrue.native.kernels.common.strided import even_share
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.native.kernels.products.gemm.tiling import tiles_of
from bittrue.native.kernels.products.packed_table import (
    RUN,
    RUNS,
    ByColumn,
    RunDot,
    bias_of,
    in_words,
    zero_points_of,
)
from bittrue.ops.products.packed_matmul import block_size_of
from bittrue.sizes import ceil_div, is_fixed
from bittrue.tensor import Array

_BAND_ROWS = 48


class _Rows:
    """A band's quantized values, with the scale and the scaled sum of each block."""

    def __init__(self, b: Builder, call: Call, dot: Dot, height: int) -> None:
        self._b, self._depth, self._size = b, call.input.shape[-1], block_size_of(call)
        self.blocks = ceil_div(self._depth, self._size)
        self.pitch = self.blocks * self._size
        self.values = b.scratch(dot.weight_type, height * self.pitch + RUNS * RUN)
        self.scales, self.sums = (b.scratch(np.float32, height * self.blocks) for _ in range(2))
        self._filled_up = b.scratch(np.float32, self.pitch * (self.pitch > self._depth))
        b.fill(self._filled_up, 0)

    def quantize(self, row: Position, source: Buffer) -> None:
        b, size = self._b, self._size
        if self.pitch > self._depth:
            for offset, lanes in b.vectors(self._depth, 32):
                self._filled_up.store(offset, source.load(offset, lanes))
            source = self._filled_up
        for block in b.loop(self.blocks):
            values = [source.load(block * size + at, 16) for at in range(0, size, 16)]
            largest = b.full(0, np.float32, 16)
            for each in values:
                largest = higher(largest, traced(np.abs, each))
                b.fall_back_if(traced(np.isnan, each))
            largest = folded(higher, largest)
            gain, scale = traced(packed.row_gain, largest), traced(packed.row_scale, largest)
            codes = [traced(packed.quantized_row, each, gain) for each in values]
            for number, each in enumerate(codes):
                place = row * self.pitch + block * size + 16 * number
                self.values.store(place, each.astype(self.values.dtype))
            total = folded(lambda x, y: x + y, sum(codes[1:], codes[0]))
            self.scales.store(row * self.blocks + block, scale)
            self.sums.store(row * self.blocks + block, scale * total.astype(np.float32))


def _positions(depth: int, call: Call) -> tuple[Array, Array]:
    """[lane][step][8] in the depth, and whether each counts. A last step may take fewer."""
    steps = packed.lane_steps(depth, block_size_of(call), call.attributes.bits)
    places = np.arange(RUNS * RUN)
    whole = [x if x.shape[1] == len(places) else x[:, :1] + places for x in steps]
    counts = [np.broadcast_to(places < x.shape[1], (packed.LANES, len(places))) for x in steps]
    return np.stack(whole, 1), np.stack(counts, 1)


class _Product:
    def __init__(self, b: Builder, isa: Isa, call: Call, channels: Channels, height: int) -> None:
        self._b, self._isa, self._bits = b, isa, call.attributes.bits
        self._runs, self._columns = RunDot(isa, self._bits), channels.count
        self.rows = _Rows(b, call, self._runs.dot, height)
        positions, counts = _positions(self.rows.pitch, call)
        self._steps = positions.shape[1]
        # The second run lies equally far after the first in all whole steps.
        self._second = np.unique(positions[..., RUN] - positions[..., 0]).item()
        self._starts = b.constant(positions[..., 0].astype(np.int64))
        self._blocks = b.constant(positions[..., 0].astype(np.int64) // block_size_of(call))
        self._last_start = int(positions[..., 0].max())
        is_grouped = (
            np.arange(channels.count) < channels.count - channels.count % packed.FOLDED_TOGETHER
        )
        words = partial(in_words, self._bits, positions, counts)
        self._words = ByColumn(b, channels, call.inputs[1].constant, words)
        self._scales, self._zero_points, self._bias, self._is_grouped = (
            ByColumn(b, channels, each)
            for each in (
                call.inputs[2].constant,
                zero_points_of(call),
                bias_of(call)[:, None],
                is_grouped.astype(np.int32)[:, None],
            )
        )

    def tile(self, block: Block, rows: Sequence[Position], lanes: Buffer) -> list[Vec]:
        """`lanes` holds the chains' results until they are folded."""
        b, width = self._b, self._isa.lanes
        for lane in b.loop(packed.LANES):
            for row, acc in enumerate(self._chains(block, rows, lane)):
                lanes.store((row * packed.LANES + lane) * width, acc)
        results = []
        for row, correction in enumerate(self._corrections(block, rows)):
            own = [lanes.load((row * packed.LANES + n) * width, width) for n in range(packed.LANES)]
            acc = traced(packed.fold_grouped, own)
            if self._columns % packed.FOLDED_TOGETHER:
                is_grouped = self._is_grouped.load(block, 0)
                acc = traced(np.where, is_grouped, acc, traced(packed.fold_leftover, own))
            results.append(acc + self._bias.load(block, 0) + correction)
        return results

    def _chains(self, block: Block, rows: Sequence[Position], lane: Position) -> list[Vec]:
        b, staged, isa = self._b, self.rows, self._isa
        accs = [Variable(b.full(0, np.float32, isa.lanes)) for _ in rows]
        first_values = staged.values.window(
            rows[0] * staged.pitch, len(rows) * staged.pitch + RUNS * RUN
        )
        first_scales = staged.scales.window(rows[0] * staged.blocks, len(rows) * staged.blocks)
        for step in b.loop(self._steps):
            entry = lane * self._steps + step
            start = b.tabled_index(self._starts, entry, self._last_start)
            number = b.tabled_index(self._blocks, entry, staged.blocks - 1)
            weights, scales = (
                self._runs.weights(self._words, block, entry),
                self._scales.load(block, number),
            )
            for row, acc in enumerate(accs):
                first, zeros = start + row * staged.pitch, b.full(0, np.int32, isa.lanes)
                dots = self._runs.add(zeros, weights, first_values, (first, first + self._second))
                scale = first_scales.load(row * staged.blocks + number) * scales
                acc.value = isa.fused_multiply_add(dots.astype(np.float32), scale, acc.value)
        return [each.value for each in accs]

    def _corrections(self, block: Block, rows: Sequence[Position]) -> list[Vec]:
        b, staged = self._b, self.rows
        accs = [Variable(b.full(0, np.float32, self._isa.lanes)) for _ in rows]
        for number in b.loop(staged.blocks):
            zero_point = self._zero_points.load(block, number).astype(np.float32)
            offset = traced(packed.block_offset, zero_point, self._scales.load(block, number))
            for row, acc in zip(rows, accs, strict=True):
                total = staged.sums.load(row * staged.blocks + number).repeated(offset.lanes)
                acc.value = self._isa.fused_multiply_add(total, offset, acc.value)
        return [each.value for each in accs]


def write_with_int8_rows(b: Builder, isa: Isa, call: Call) -> None:
    depth, columns = call.input.shape[-1], call.output.shape[-1]
    rows, channels = call.input.size // depth, Channels(columns, isa.lanes, 1, is_interleaved=False)
    height, most = even_share(rows, _BAND_ROWS), 6 if isa.registers <= 16 else 8
    size = even_share(height, most) if is_fixed(height) else most
    product = _Product(b, isa, call, channels, height)
    lanes = b.scratch(np.float32, size * packed.LANES * isa.lanes)
    for band, blocks in channels.parts(b, ceil_div(rows, height)):
        top = least(band * height, rows - height)
        for row in b.loop(height):
            product.rows.quantize(row, b.input().window((top + row) * depth, depth))
        for block in blocks:
            for tile in tiles_of(b, height, size):
                own = [tile.first + n for n in range(tile.pixels)]
                for row, result in zip(own, product.tile(block, own, lanes), strict=True):
                    place = (top + row) * columns + block.start
                    b.output.store(place, result.take(range(block.channels)))
