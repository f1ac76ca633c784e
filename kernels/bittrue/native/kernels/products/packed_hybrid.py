"""Hybrid products whose weights keep four bits each: blockwise ones, and those of a dense layer."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bittrue.arithmetic.products import packed
from bittrue.arithmetic.products.hybrid import RowQuantizer, from_blocks, plus_block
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
from bittrue.ops.products.weighted_sum import HybridWeightedSum
from bittrue.sizes import ceil_div, is_fixed
from bittrue.tensor import Array

_BAND_ROWS, _STEP = 48, RUNS * RUN
# Up to here, a block's sum fits an int32.
_LONGEST_BLOCK = 2**15


class _Band:
    """Some rows' quantized values, and their integer sums with each block of the weights."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        call: Call,
        depth: int,
        size: int,
        bits: int,
        convert: Callable[[Array], Array],
    ) -> None:
        """`convert` gives some of the call's rows of weights in PackedMatMul's form."""
        self._b, self._isa, self._depth, self._size = b, isa, depth, size
        self._blocks, self._runs, self._middle = depth // size, RunDot(isa, bits), 2 ** (bits - 1)
        self._rows = call.input.size // depth
        self._height = height = even_share(self._rows, _BAND_ROWS)
        self.channels = Channels(call.output.shape[-1], isa.lanes, 1, is_interleaved=False)
        self._values = b.scratch(self._runs.dot.weight_type, height * depth)
        # Where each block's sum starts, so that the unsigned weights count as signed.
        self._starts = b.scratch(np.int32, height * self._blocks)
        self._grids = [b.scratch(each, height) for each in (np.float32, np.int32)]
        words = partial(in_words, bits, np.arange(depth).reshape(-1, _STEP), True)
        self._words = ByColumn(
            b, self.channels, call.inputs[1].constant, lambda x: words(convert(x))
        )

    def write(
        self, quantizer: RowQuantizer, results: Callable[[Block, list[Position]], list[Vec]]
    ) -> None:
        """`results` are those of some of the band's rows."""
        b, height, most = self._b, self._height, self._isa.registers // 4
        for number, blocks in self.channels.parts(b, ceil_div(self._rows, height)):
            top = least(number * height, self._rows - height)
            for row in b.loop(height):
                self._quantize(quantizer, row, top + row)
            for block in blocks:
                for tile in tiles_of(
                    b, height, even_share(height, most) if is_fixed(height) else most
                ):
                    own = [tile.first + n for n in range(tile.pixels)]
                    for row, result in zip(own, results(block, own), strict=True):
                        place = (top + row) * self.channels.count + block.start
                        b.output.store(place, result.take(range(block.channels)))

    def grid(self, row: Position) -> list[Vec]:
        """Its scale and zero point."""
        return [each.load(row) for each in self._grids]

    def sums(self, columns: Block, rows: list[Position]) -> Iterator[tuple[Position, list[Vec]]]:
        """A loop over the blocks, with each row's sums."""
        b, steps = self._b, self._size // _STEP
        for block in b.loop(self._blocks):
            starts = (self._starts.load(row * self._blocks + block) for row in rows)
            accs = [Variable(each.repeated(self._isa.lanes)) for each in starts]
            for step in b.unrolled(steps, 4):
                weights = self._runs.weights(self._words, columns, block * steps + step)
                for row, acc in zip(rows, accs, strict=True):
                    at = row * self._depth + block * self._size + step * _STEP
                    acc.value = self._runs.add(acc.value, weights, self._values, (at, at + RUN))
                b.barrier()
            yield block, [each.value for each in accs]

    def _quantize(self, quantizer: RowQuantizer, row: Position, number: Position) -> None:
        """The input's row `number` becomes the band's `row`."""
        b, source = self._b, self._b.input().window(number * self._depth, self._depth)
        gain, *grid = fit_row(b, self._isa, quantizer, source)
        for buffer, value in zip(self._grids, grid, strict=True):
            buffer.store(row, value)
        for block in b.loop(self._blocks):
            total = Variable(b.full(0, np.int32, _STEP))
            for step in b.unrolled(self._size // _STEP, 4):
                at = block * self._size + step * _STEP
                codes = quantize_vector(
                    b, quantizer, self._depth, source.load(at, _STEP), gain, grid[1]
                )
                self._values.store(row * self._depth + at, codes.astype(self._values.dtype))
                total.value += codes
            start = traced(folded, np.add, total.value) * -self._middle
            self._starts.store(row * self._blocks + block, start)


def write_hybrid_blocks(b: Builder, isa: Isa, kernel: HybridPackedMatMul, call: Call) -> None:
    depth, size = call.input.shape[-1], block_size_of(call)
    if not is_fixed(depth) or size % _STEP or depth % size or size > _LONGEST_BLOCK:
        raise Unsupported(f"the native kernel takes whole blocks of a multiple of {_STEP} weights")
    band = _Band(b, isa, call, depth, size, call.attributes.bits, lambda rows: rows)
    by_block = kernel.rule.weight_scales(call.inputs[2].constant)
    weight_sums = sums_by_block(call, np.ones((1, depth)), call.inputs[1].constant, by_block).T
    scales, *finish = (
        ByColumn(b, band.channels, x) for x in (by_block, weight_sums, bias_of(call)[:, None])
    )

    def results(columns: Block, rows: list[Position]) -> list[Vec]:
        totals = [Variable(b.full(0, np.float32, isa.lanes)) for _ in rows]
        for block, sums in band.sums(columns, rows):
            factors = scales.load(columns, block)
            for total, own in zip(totals, sums, strict=True):
                total.value = traced(plus_block, total.value, own, factors)
        constants = [each.load(columns, 0) for each in finish]
        pairs = zip(totals, rows, strict=True)
        return [traced(from_blocks, x.value, *band.grid(row), *constants) for x, row in pairs]

    band.write(kernel.rule.quantize, results)


def has_four_bits(weights: Array) -> bool:
    """Whether `write_four_bit_layer` takes a matrix. Its first row often tells."""
    fits = (each.min() >= -8 and each.max() <= 7 for each in (weights[0], weights))
    return weights.shape[1] % _STEP == 0 and weights.shape[1] <= _LONGEST_BLOCK and all(fits)


def write_four_bit_layer(b: Builder, isa: Isa, kernel: HybridWeightedSum, call: Call) -> None:
    weights, *bias = (each.constant for each in call.inputs[1:])
    depth = weights.shape[1]
    band = _Band(b, isa, call, depth, depth, 4, lambda rows: packed.pack(rows + 8, 4))
    by_column = weights.sum(1, np.int32), kernel.weight_scales, *bias
    finish = [ByColumn(b, band.channels, each.reshape(-1, 1)) for each in by_column]

    def results(columns: Block, rows: list[Position]) -> list[Vec]:
        ((_, sums),) = band.sums(columns, rows)
        constants, pairs = [each.load(columns, 0) for each in finish], zip(sums, rows, strict=True)
        return [traced(kernel.finish, call, x, *band.grid(row), *constants) for x, row in pairs]

    band.write(kernel.steps.quantize, results)


LOWERINGS = (Lowering(HybridPackedMatMul, write_hybrid_blocks),)
