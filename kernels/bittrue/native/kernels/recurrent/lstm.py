"""The LSTM on int8."""

from functools import partial

import numpy as np

from bittrue.arithmetic.high_product import as_high_product
from bittrue.arithmetic.recurrent.integer_cells import IntegerLstm, LayerNorm, Product
from bittrue.arithmetic.rescale import requantize
from bittrue.arithmetic.rounding import saturate_int16
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded
from bittrue.native.kernels.recurrent.matrix import Matrix
from bittrue.native.kernels.recurrent.sequence import WholeVectors, check_steps, write_sequences
from bittrue.ops.recurrent.steps import IntegerLstmSteps, is_state, sequence_sizes
from bittrue.sizes import provably

# Beyond these a product saturates whatever it is added to, and within them no sum wraps.
_RESULT_LIMITS = -(2**16), 2**16


def write_lstm(b: Builder, isa: Isa, kernel: IntegerLstmSteps, call: Call) -> None:
    (lstm,), batch = kernel.cells, sequence_sizes(call)[1]
    assert isinstance(lstm, IntegerLstm)
    check_steps(kernel, call)
    width, cells = (each.shape[-1] for each in call.inputs if is_state(each))
    if lstm.peepholes and width < cells and not provably(batch <= 1) and lstm.time_major:
        raise Unsupported("with this projection, peepholes see into other sequences of the batch")
    write_sequences(b, isa, call, [_Step(b, isa, lstm, cells, width)])


class _Step(WholeVectors):
    """A spare cell has no weights, so its sums are 0."""

    def __init__(self, b: Builder, isa: Isa, lstm: IntegerLstm, cells: int, width: int) -> None:
        super().__init__(b, isa)
        self._lstm, self._cells, self._width = lstm, cells, width
        self.state, self.cell = self.states = [
            self._row(np.int32, n) for n in (max(cells, width), cells)
        ]
        self._sums = {gate: self._row(np.int32, cells) for gate in lstm.gates}
        self._from_input = _Matrix(b, isa, lstm.from_input, len(lstm.gates))
        self._from_state = _Matrix(b, isa, lstm.from_state, len(lstm.gates))
        self._projection = lstm.projection and _Matrix(b, isa, lstm.projection, 1)
        self._hidden = _Rescale(isa, lstm.hidden, -(2**30), 2**30)
        self._curves = [b.constant(each.astype(np.int16)) for each in lstm.curves]

    def write(self, *sources: Buffer) -> Buffer:
        lstm, lanes = self._lstm, self._lanes
        logistic, gate_tanh, cell_tanh = (partial(self._curve, each) for each in self._curves)
        self._from_input.weigh(sources[0])
        self._from_state.weigh(self.state.window(0, self._width))

        for gate in lstm.gates[:-1]:
            self._sum_gate(gate)
        for at in self._vectors(self._cells):
            forget = logistic(self._sums["forget"], at)
            admit = logistic(self._sums["input"], at) if "input" in self._sums else None
            candidate = gate_tanh(self._sums["cell"], at)
            cell = traced(lstm.new_cell, self.cell.load(at, lanes), forget, admit, candidate)
            self.cell.store(at, cell)

        self._sum_gate("output")
        for at in self._vectors(self._cells):
            self.state.store(
                at, self._hidden(logistic(self._sums["output"], at) * cell_tanh(self.cell, at))
            )
        if self._projection:
            self._projection.weigh(self.state.window(0, self._cells))
            for at in self._vectors(self._width):
                projected = self._projection.result(0, at)
                self.state.store(at, traced(lstm.projected_value, projected))
        return self.state

    def _sum_gate(self, gate: str) -> None:
        lstm, sums, number = self._lstm, self._sums[gate], self._lstm.gates.index(gate)
        peephole = lstm.peepholes.get(gate)
        constants = (
            [self._constant(each, self._cells) for each in peephole.constants] if peephole else []
        )
        for at in self._vectors(self._cells):
            weighed = traced(saturate_int16, self._from_input.result(number, at))
            acc = traced(saturate_int16, weighed + self._from_state.result(number, at))
            if peephole:
                operands = (each.load(at, self._lanes) for each in (self.cell, *constants))
                acc = traced(saturate_int16, acc + traced(peephole, *operands))
            sums.store(at, acc.astype(np.int32))
        if gate in lstm.norms:
            self._normalize(lstm.norms[gate], sums)

    def _normalize(self, norm: LayerNorm, sums: Buffer) -> None:
        lanes = self._lanes
        acc, squares = (Variable(self._b.full(0, np.int64, lanes)) for _ in range(2))
        for at in self._vectors(self._cells):
            values = sums.load(at, lanes)
            acc.value += values
            squares.value += values * values
        moments = (traced(folded, np.add, each.value) for each in (acc, squares))
        statistics = traced(norm.statistics, *moments)
        constants = [self._constant(each, self._cells) for each in norm.constants]
        for at in self._vectors(self._cells):
            values, weights, bias = (each.load(at, lanes) for each in (sums, *constants))
            normal = traced(norm.normalize, values, statistics, weights, bias)
            sums.store(at, normal.astype(np.int32))

    def _curve(self, table: Buffer, arguments: Buffer, at: Position) -> Vec:
        keys = arguments.load(at, self._lanes).astype(np.uint16)
        return table.look_up(keys).astype(np.int32)


class _Matrix(Matrix):
    def __init__(self, b: Builder, isa: Isa, product: Product, gates: int) -> None:
        super().__init__(b, isa, product.weights, gates, product.offset)
        # All rows of a gate have one ratio.
        reach = 128 * np.abs(product.weights.astype(np.int16)).sum(1) + np.abs(product.offset)
        self._rescales, rows = [], len(reach) // gates
        for first in range(0, len(reach), rows):
            constants = tuple(np.ravel(each)[first] for each in product.rescale.constants)
            rescale = requantize(Formula(product.rescale.function, constants), 0, _RESULT_LIMITS)
            most = int(reach[first : first + rows].max())
            self._rescales.append(_Rescale(isa, rescale, -most, most))

    def weigh(self, quantized: Buffer) -> None:
        self.multiply(quantized, lambda values: values.astype(np.int8))

    def result(self, gate: int, at: Position) -> Vec:
        return self._rescales[gate](self.total(gate, at))


class _Rescale:
    """A requantization by one ratio, of int32 values within known bounds."""

    def __init__(self, isa: Isa, formula: Formula, lowest: int, highest: int) -> None:
        self._isa, self._formula = isa, formula
        self._fast = as_high_product(formula, np.array([lowest]), np.array([highest]))

    def __call__(self, values: Vec) -> Vec:
        isa, fast = self._isa, self._fast
        if not fast:
            result: Vec = traced(self._formula, values)
            return result
        if fast.left is not None:
            values = values << fast.left
        multipliers = Vec.full(values.code, fast.multiplier, np.uint32, values.lanes)
        high = isa.multiply_high(values + fast.lift.astype(np.int32), multipliers, multipliers)
        order = [lane & ~3 | isa.high_order.index(lane & 3) for lane in range(high.lanes)]
        quantized: Vec = traced(np.clip, traced(fast.finish, high.take(order)), *fast.limits)
        return quantized


LOWERINGS = (Lowering(IntegerLstmSteps, write_lstm),)
