"""PackedMatMul as LiteRT does it: a whole row is quantized, and each block's sum is scaled."""

from functools import partial

import numpy as np

from bittrue.arithmetic.products.hybrid import from_blocks, plus_block
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder, Position, Variable, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded
from bittrue.native.kernels.common.row_quantizer import fit_row, quantize_vector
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
)
from bittrue.ops.products.packed_matmul import HybridPackedMatMul, block_size_of, sums_by_block
from bittrue.sizes import ceil_div, is_fixed

_BAND_ROWS, _STEP = 48, RUNS * RUN
# Up to here, a block's sum fits an int32.
_LONGEST_BLOCK = 2**15


class _Band:
    """Some rows' quantized values, with each row's scale and zero point."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        kernel: HybridPackedMatMul,
        call: Call,
        channels: Channels,
        height: int,
    ) -> None:
        self._b, self._isa, self._quantizer = b, isa, kernel.rule.quantize
        self._depth, self._size = call.input.shape[-1], block_size_of(call)
        self._blocks, self._runs = self._depth // self._size, RunDot(isa, call.attributes.bits)
        self._middle = 2 ** (call.attributes.bits - 1)
        self._values = b.scratch(self._runs.dot.weight_type, height * self._depth)
        # Where each block's sum starts, so that the unsigned weights count as signed.
        self._starts = b.scratch(np.int32, height * self._blocks)
        self._grids = [b.scratch(each, height) for each in (np.float32, np.int32)]
        weights, scales = (
            call.inputs[1].constant,
            kernel.rule.weight_scales(call.inputs[2].constant),
        )
        sums = sums_by_block(call, np.ones((1, self._depth)), weights, scales).T
        positions = np.arange(self._depth).reshape(-1, _STEP)
        self._words = ByColumn(
            b, channels, weights, partial(in_words, call.attributes.bits, positions, True)
        )
        self._scales, *self._finish = (
            ByColumn(b, channels, x) for x in (scales, sums, bias_of(call)[:, None])
        )

    def quantize(self, row: Position, number: Position) -> None:
        """The input's row `number` becomes the band's `row`."""
        b, source = self._b, self._b.input().window(number * self._depth, self._depth)
        gain, *grid = fit_row(b, self._isa, self._quantizer, source)
        for buffer, value in zip(self._grids, grid, strict=True):
            buffer.store(row, value)
        for block in b.loop(self._blocks):
            total = Variable(b.full(0, np.int32, _STEP))
            for step in b.unrolled(self._size // _STEP, 4):
                at = block * self._size + step * _STEP
                values = source.load(at, _STEP)
                codes = quantize_vector(b, self._quantizer, self._depth, values, gain, grid[1])
                self._values.store(row * self._depth + at, codes.astype(self._values.dtype))
                total.value += codes
            start = traced(folded, np.add, total.value) * -self._middle
            self._starts.store(row * self._blocks + block, start)

    def results(self, columns: Block, rows: list[Position]) -> list[Vec]:
        b, lanes, steps = self._b, self._isa.lanes, self._size // _STEP
        totals = [Variable(b.full(0, np.float32, lanes)) for _ in rows]
        for block in b.loop(self._blocks):
            starts = (self._starts.load(row * self._blocks + block) for row in rows)
            accs = [Variable(each.repeated(lanes)) for each in starts]
            for step in b.unrolled(steps, 4):
                weights = self._runs.weights(self._words, columns, block * steps + step)
                for row, acc in zip(rows, accs, strict=True):
                    at = row * self._depth + block * self._size + step * _STEP
                    acc.value = self._runs.add(acc.value, weights, self._values, (at, at + RUN))
                b.barrier()
            scales = self._scales.load(columns, block)
            for total, acc in zip(totals, accs, strict=True):
                total.value = traced(plus_block, total.value, acc.value, scales)
        constants = [each.load(columns, 0) for each in self._finish]
        return [
            traced(from_blocks, total.value, *(each.load(row) for each in self._grids), *constants)
            for row, total in zip(rows, totals, strict=True)
        ]


def write_hybrid_blocks(b: Builder, isa: Isa, kernel: HybridPackedMatMul, call: Call) -> None:
    depth, columns, size = call.input.shape[-1], call.output.shape[-1], block_size_of(call)
    if not is_fixed(depth) or size % _STEP or depth % size or size > _LONGEST_BLOCK:
        raise Unsupported(f"the native kernel takes whole blocks of a multiple of {_STEP} weights")
    rows, channels = call.input.size // depth, Channels(columns, isa.lanes, 1, is_interleaved=False)
    height, most = even_share(rows, _BAND_ROWS), isa.registers // 4
    band = _Band(b, isa, kernel, call, channels, height)
    for number, blocks in channels.parts(b, ceil_div(rows, height)):
        top = least(number * height, rows - height)
        for row in b.loop(height):
            band.quantize(row, top + row)
        for block in blocks:
            for tile in tiles_of(b, height, even_share(height, most) if is_fixed(height) else most):
                own = [tile.first + n for n in range(tile.pixels)]
                for row, result in zip(own, band.results(block, own), strict=True):
                    place = (top + row) * columns + block.start
                    b.output.store(place, result.take(range(block.channels)))


LOWERINGS = (Lowering(HybridPackedMatMul, write_hybrid_blocks),)
