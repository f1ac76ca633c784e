"""The matrices of all gates times one vector, which is all that a step in time has to offer."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic.products.hybrid import scaled_once
from bittrue.arithmetic.recurrent.float_cells import FloatProduct
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernels.common.row_quantizer import fit_row, quantize_vector
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Channels
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.loops import multiply_step
from bittrue.native.kernels.products.gemm.pack_weights import PackedWeights, cheapest_dot
from bittrue.native.kernels.products.gemm.tiling import Tile
from bittrue.tensor import Array

_MAX_ACCUMULATORS = 8
# So many products of a byte's 255 steps with a weight fit an int32.
_LONGEST_HYBRID_ROW = 2**16


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Matrix:
    """Each gate's rows are filled up to whole vectors. A spare row has no weights."""

    def __init__(self, b: Builder, isa: Isa, weights: Array, gates: int, start: Array | int = 0):
        """The weights are int8 or float32, and their sums begin at `start`."""
        self._b, self._lanes, self._gates = b, isa.lanes, gates
        self._stride = rounded_up(len(weights) // gates, isa.lanes)
        vectors = gates * self._stride // isa.lanes
        per_block = -(-vectors // -(-vectors // _MAX_ACCUMULATORS))
        count = rounded_up(vectors, per_block) * isa.lanes
        self._channels = Channels(count, isa.lanes, per_block, is_interleaved=False)
        runs = Filters(self._spread(weights)[:, None])
        if weights.dtype.kind == "f":
            self._dot = isa.float_dot(is_fused=False)
            starts = np.full(len(weights), start, np.float32)
        else:
            _, self._dot = cheapest_dot(isa, weights.dtype, runs, pixels=1)
            encoding = self._dot.offset(weights.dtype) * weights.sum(1, np.int64)
            starts = (start - encoding).astype(np.int32)
        # Each weight is used once, so bytes stay bytes until they are loaded.
        self._weights = PackedWeights(b, runs, [(0, 0)], 0, self._dot, self._channels, compact=True)
        self._values = b.scratch(self._dot.value_type, self._weights.steps * self._dot.depth)
        self._starts, self._totals = self.by_row(starts), b.scratch(starts.dtype, count)

    def multiply(self, source: Buffer, convert: Callable[[Vec], Vec]) -> None:
        """`convert` gives the source's values the type of the weights."""
        b, dot, weights, values = self._b, self._dot, self._weights, self._values
        for offset, lanes in b.vectors(source.size, self._lanes):
            values.store(offset, dot.encode(convert(source.load(offset, lanes))))
        for block in self._channels.blocks(b):
            vectors = range(block.vectors)
            accs = [Accumulator(self._channels.load(self._starts, block, n)) for n in vectors]
            for step in b.loop(weights.steps):
                weights.fetch_ahead(block, 0, weights.steps, step, Tile(0, 1, 0, 1))
                multiply_step(dot, values, [step * dot.depth], weights.load(block, step), [accs])
            for vector, acc in enumerate(accs):
                for offset, extra in weights.extra_steps(block, vector):
                    multiply_step(dot, values, [offset], [extra], [[acc]])
                self._totals.store(block.start + vector * self._lanes, acc.value)

    def by_row(self, values: Array) -> Buffer:
        """A constant for each row of the weights, to `load` from."""
        return self._b.constant(self._spread(values))

    def load(self, by_row: Buffer, gate: int, at: Position) -> Vec:
        return by_row.load(gate * self._stride + at, self._lanes)

    def total(self, gate: int, at: Position) -> Vec:
        return self.load(self._totals, gate, at)

    def _spread(self, rows: Array) -> Array:
        spread = np.zeros((self._channels.count, *rows.shape[1:]), rows.dtype)
        firsts = np.arange(self._gates) * self._stride
        spread[np.add.outer(firsts, np.arange(len(rows) // self._gates)).reshape(-1)] = rows
        return spread


class FloatMatrix(Matrix):
    """It takes and gives float32. For weights of 8 bits it quantizes the vector."""

    def __init__(self, b: Builder, isa: Isa, product: FloatProduct) -> None:
        weights, self._isa, self._product = product.matrix, isa, product
        if not 0 < weights.shape[1] <= _LONGEST_HYBRID_ROW:
            raise Unsupported(f"the native kernel takes 1 to {_LONGEST_HYBRID_ROW:,} features")
        super().__init__(b, isa, weights, product.gates)
        if product.scales is not None:
            self._constants = self.by_row(weights.sum(1, np.int32)), self.by_row(product.scales)

    def weigh(self, source: Buffer) -> Callable[[int, Position], Vec]:
        """Multiplies, and gives a function of a gate and a place in it, for a vector of results."""
        b, quantizer = self._b, self._product.quantize
        if self._product.scales is None:
            self.multiply(source, lambda values: values)
            return self.total
        gain, scale, zero_point = fit_row(b, self._isa, quantizer, source)
        self.multiply(
            source, lambda x: quantize_vector(b, quantizer, source.size, x, gain, zero_point)
        )

        def result(gate: int, at: Position) -> Vec:
            sums, scales = (self.load(each, gate, at) for each in self._constants)
            acc = (self.total(gate, at) - sums * zero_point).astype(np.float32)
            value: Vec = traced(scaled_once, acc, scale, scales)
            return value

        return result
