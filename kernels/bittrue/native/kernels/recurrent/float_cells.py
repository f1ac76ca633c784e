"""LSTM, RNN and SVDF on float32, with float32 or 8-bit weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bittrue.arithmetic.recurrent.float_cells import (
    FloatLstm,
    FloatRnn,
    FloatSvdf,
    WeighingCell,
    normalized,
)
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.recurrent.matrix import FloatMatrix
from bittrue.native.kernels.recurrent.sequence import WholeVectors, check_steps, write_sequences
from bittrue.ops.recurrent.steps import FloatSteps


def write_float_cells(b: Builder, isa: Isa, kernel: FloatSteps, call: Call) -> None:
    check_steps(kernel, call)
    write_sequences(b, isa, call, [_STEPS[type(cell)](b, isa, cell) for cell in kernel.cells])


def _ordered_sum(b: Builder, count: int, term: Callable[[Position], Vec]) -> Vec:
    acc = Variable(b.full(0, np.float32))
    for position in b.loop(count):
        acc.value += term(position)
    return acc.value


class _Weighing(WholeVectors):
    def __init__(self, b: Builder, isa: Isa, cell: WeighingCell) -> None:
        super().__init__(b, isa)
        self._matrices = [FloatMatrix(b, isa, x) for x in (*cell.from_inputs, cell.from_state)]
        self._bias = self._matrices[0].by_row(cell.bias)
        rows, self._width = cell.from_state.matrix.shape
        self._cells = rows // cell.from_state.gates
        self._state = self._row(np.float32, max(self._cells, self._width))

    def _weigh(self, sources: Sequence[Buffer]) -> Callable[[int, Position], Vec]:
        """Gives a gate's sums at a place."""
        rows = *sources, self._state.window(0, self._width)
        products = [matrix.weigh(row) for matrix, row in zip(self._matrices, rows, strict=True)]
        return lambda gate, at: sum(
            (each(gate, at) for each in products), self._matrices[0].load(self._bias, gate, at)
        )


class _RnnStep(_Weighing):
    def __init__(self, b: Builder, isa: Isa, rnn: FloatRnn) -> None:
        super().__init__(b, isa, rnn)
        self._rnn, self.states = rnn, [self._state]

    def write(self, *sources: Buffer) -> Buffer:
        sums = self._weigh(sources)
        for at in self._vectors(self._cells):
            self._state.store(at, traced(self._rnn.activation, sums(0, at)))
        return self._state


class _LstmStep(_Weighing):
    def __init__(self, b: Builder, isa: Isa, lstm: FloatLstm) -> None:
        super().__init__(b, isa, lstm)
        self._lstm, self._cell = lstm, self._row(np.float32, self._cells)
        self._projection = lstm.projection and FloatMatrix(b, isa, lstm.projection)
        self.states = [self._state, self._cell]

    def write(self, *sources: Buffer) -> Buffer:
        lstm, cell, lanes, sums = self._lstm, self._cell, self._lanes, self._weigh(sources)
        gates = {gate: self._gate(gate, sums) for gate in lstm.gates[:-1]}
        for at in self._vectors(self._cells):
            vectors = {gate: load(at) for gate, load in gates.items()}
            cell.store(at, traced(lstm.new_cell, cell.load(at, lanes), vectors))
        output = self._gate("output", sums)
        for at in self._vectors(self._cells):
            self._state.store(at, traced(lstm.hidden, output(at), cell.load(at, lanes)))
        if self._projection:
            projected = self._projection.weigh(self._state.window(0, self._cells))
            bias = self._constant(lstm.projection_bias)
            for at in self._vectors(self._width):
                self._state.store(
                    at, traced(lstm.projected, projected(0, at), bias.load(at, lanes))
                )
        return self._state

    def _gate(self, gate: str, sums: Callable[[int, Position], Vec]) -> Callable[[Position], Vec]:
        """Gives what goes into the gate's curve, at a place."""
        lstm, lanes = self._lstm, self._lanes
        peephole = self._constant(lstm.peepholes[gate]) if gate in lstm.peepholes else None

        def acc(at: Position) -> Vec:
            own = sums(lstm.gates.index(gate), at)
            return own + peephole.load(at, lanes) * self._cell.load(at, lanes) if peephole else own

        if gate not in lstm.norms:
            return acc
        row = self._row(np.float32, self._cells)
        for at in self._vectors(self._cells):
            row.store(at, acc(at))
        mean = self._mean(row.load)
        variance = self._mean(lambda at: (row.load(at) - mean) * (row.load(at) - mean))
        constants = [self._constant(each) for each in lstm.norms[gate]]
        return lambda at: traced(
            normalized,
            row.load(at, lanes) - mean,
            variance,
            *(x.load(at, lanes) for x in constants),
        )

    def _mean(self, term: Callable[[Position], Vec]) -> Vec:
        mean: Vec = _ordered_sum(self._b, self._cells, term) / np.float32(self._cells)
        return mean


class _SvdfStep(WholeVectors):
    def __init__(self, b: Builder, isa: Isa, svdf: FloatSvdf) -> None:
        super().__init__(b, isa)
        self._svdf, self._matrix = svdf, FloatMatrix(b, isa, svdf.weigh)
        # The room after it lets the last vector move down too.
        self.states = [self._row(np.float32, svdf.time.size + isa.lanes)]

    def write(self, *sources: Buffer) -> Buffer:
        b, svdf, lanes, (memory,) = self._b, self._svdf, self._lanes, self.states
        (filters, length), weighed = svdf.time.shape, self._matrix.weigh(sources[0])
        features, result = (self._row(np.float32, n) for n in (filters, len(svdf.bias)))
        for at in self._vectors(filters):
            features.store(at, weighed(0, at))
        for at in self._vectors(svdf.time.size):
            memory.store(at, memory.load(at + 1, lanes))
        for number in b.loop(filters):
            memory.store((number + 1) * length - 1, features.load(number))
        time, bias = b.constant(svdf.time), self._constant(svdf.bias)

        def filtered(first: Position, number: Position) -> Vec:
            held, weights = (x.window((first + number) * length, length) for x in (memory, time))
            return _ordered_sum(b, length, lambda at: held.load(at) * weights.load(at))

        b.fill(result, 0)
        for unit in b.loop(len(svdf.bias)):
            result.store(unit, _ordered_sum(b, svdf.rank, partial(filtered, unit * svdf.rank)))
        for at in self._vectors(len(svdf.bias)):
            result.store(at, traced(svdf.activation, result.load(at, lanes) + bias.load(at, lanes)))
        return result


_STEPS: dict[type, Any] = {FloatLstm: _LstmStep, FloatRnn: _RnnStep, FloatSvdf: _SvdfStep}

LOWERINGS = (Lowering(FloatSteps, write_float_cells),)
