"""The LSTM on int8. A sequence of the batch is a part, and its states stay in scratch memory."""

from collections.abc import Iterator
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
from bittrue.ops.recurrent.cells import IntegerLstmSteps, sequence_sizes
from bittrue.sizes import provably
from bittrue.tensor import Array

_MAX_ACCUMULATORS = 8
# Beyond these a product saturates whatever it is added to, and within them no sum wraps.
_RESULT_LIMITS = -(2**16), 2**16


def write_lstm(b: Builder, isa: Isa, kernel: IntegerLstmSteps, call: Call) -> None:
    lstm = kernel.cell
    assert isinstance(lstm, IntegerLstm)
    if not kernel.is_fixed:
        raise Unsupported("the native kernel needs constant weights")
    steps, batch, features = sequence_sizes(call)
    roles = [each.role for each in call.inputs]
    old_state, old_cell = (b.input(roles.index(role)) for role in ("output_state", "cell_state"))
    width, cells = old_state.size // batch, old_cell.size // batch
    if lstm.peepholes and width < cells and not provably(batch <= 1) and lstm.time_major:
        raise Unsupported("with this projection, peepholes see into other sequences of the batch")
    if provably(call.input.size == 0):
        raise Unsupported("the native kernel needs an input that is not empty")
    step = _Step(b, isa, lstm, cells, width)
    states = step.state.window(0, width), step.cell.window(0, cells)

    for sequence in b.parts(batch):
        b.fill(step.cell, 0)
        for held, old in zip(states, (old_state, old_cell), strict=True):
            _copy(b, isa, old.window(sequence * held.size, held.size), held)
        for time in b.loop(steps):
            row = time * batch + sequence if lstm.time_major else sequence * steps + time
            step.write(b.input().window(row * features, features))
            _copy(b, isa, states[0], b.output.window(row * width, width))
        for held, new in zip(states, b.outputs[1:], strict=False):
            _copy(b, isa, held, new.window(sequence * held.size, held.size))


def _copy(b: Builder, isa: Isa, source: Buffer, target: Buffer) -> None:
    for offset, lanes in b.vectors(source.size, isa.lanes):
        target.store(offset, source.load(offset, lanes).astype(target.dtype))


class _Step:
    """Rows are filled up to whole vectors. A spare cell has no weights, so its sums are 0."""

    def __init__(self, b: Builder, isa: Isa, lstm: IntegerLstm, cells: int, width: int) -> None:
        self._b, self._lanes, self._lstm = b, isa.lanes, lstm
        self._cells, self._width = cells, width
        row = _rounded_up(cells, isa.lanes)
        self.cell = b.scratch(np.int32, row)
        self.state = b.scratch(np.int32, _rounded_up(max(cells, width), isa.lanes))
        self._sums = {gate: b.scratch(np.int32, row) for gate in lstm.gates}
        self._from_input = _Matrix(b, isa, lstm.from_input, len(lstm.gates))
        self._from_state = _Matrix(b, isa, lstm.from_state, len(lstm.gates))
        self._projection = lstm.projection and _Matrix(b, isa, lstm.projection, 1)
        self._hidden = _Rescale(isa, lstm.hidden, -(2**30), 2**30)
        self._curves = [b.constant(each.astype(np.int16)) for each in lstm.curves]

    def write(self, source: Buffer) -> None:
        lstm, lanes = self._lstm, self._lanes
        logistic, gate_tanh, cell_tanh = (partial(self._curve, each) for each in self._curves)
        self._from_input.multiply(source)
        self._from_state.multiply(self.state.window(0, self._width))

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
            self._projection.multiply(self.state.window(0, self._cells))
            for at in self._vectors(self._width):
                projected = self._projection.result(0, at)
                self.state.store(at, traced(lstm.projected_value, projected))

    def _sum_gate(self, gate: str) -> None:
        lstm, sums, number = self._lstm, self._sums[gate], self._lstm.gates.index(gate)
        peephole = lstm.peepholes.get(gate)
        constants = [self._by_cell(each) for each in peephole.constants] if peephole else []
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
        constants = [self._by_cell(each) for each in norm.constants]
        for at in self._vectors(self._cells):
            values, weights, bias = (each.load(at, lanes) for each in (sums, *constants))
            normal = traced(norm.normalize, values, statistics, weights, bias)
            sums.store(at, normal.astype(np.int32))

    def _curve(self, table: Buffer, arguments: Buffer, at: Position) -> Vec:
        keys = arguments.load(at, self._lanes).astype(np.uint16)
        return table.look_up(keys).astype(np.int32)

    def _by_cell(self, values: Array) -> Buffer:
        return self._b.constant(np.pad(values, (0, self.cell.size - len(values))))

    def _vectors(self, count: int) -> Iterator[Position]:
        return (vector * self._lanes for vector in self._b.loop(-(-count // self._lanes)))


class _Matrix:
    """The rows of all gates times one vector. Each weight is used once, so it stays a byte."""

    def __init__(self, b: Builder, isa: Isa, product: Product, gates: int) -> None:
        self._b, self._isa = b, isa
        self._dot = dot = isa.dot(product.weights)
        self._rows, columns = len(product.weights) // gates, product.weights.shape[1]
        self._stride = _rounded_up(self._rows, isa.lanes)
        vectors = gates * self._stride // isa.lanes
        self._tiles = -(-vectors // _MAX_ACCUMULATORS)
        self._vectors = -(-vectors // self._tiles)
        self._values = b.scratch(dot.value_type, _rounded_up(columns, dot.depth))
        self._totals = b.scratch(np.int32, self._tiles * self._vectors * isa.lanes)

        places = np.add.outer(np.arange(gates) * self._stride, np.arange(self._rows)).reshape(-1)
        weights = np.zeros((self._totals.size, self._values.size), np.int8)
        weights[places, :columns] = product.weights
        tiled = weights.reshape(self._tiles, self._vectors * isa.lanes, -1, dot.depth)
        self._weights = b.constant(tiled.swapaxes(1, 2))
        offsets = np.zeros(self._totals.size, np.int64)
        offsets[places] = product.offset
        offsets -= dot.offset(np.dtype(np.int8)) * weights.sum(1, np.int64)
        self._offsets = b.constant(offsets.astype(np.int32))

        # All rows of a gate have one ratio.
        reach = 128 * np.abs(product.weights.astype(np.int16)).sum(1) + np.abs(product.offset)
        self._rescales = []
        for first in range(0, len(reach), self._rows):
            constants = tuple(np.ravel(each)[first] for each in product.rescale.constants)
            rescale = requantize(Formula(product.rescale.function, constants), 0, _RESULT_LIMITS)
            most = int(reach[first : first + self._rows].max())
            self._rescales.append(_Rescale(isa, rescale, -most, most))

    def multiply(self, quantized: Buffer) -> None:
        b, dot, lanes = self._b, self._dot, self._isa.lanes
        for offset, count in b.vectors(quantized.size, lanes):
            self._values.store(offset, dot.encode(quantized.load(offset, count).astype(np.int8)))
        groups, size = self._values.view(np.int32), lanes * dot.depth
        for tile in b.loop(self._tiles):
            places = [(tile * self._vectors + vector) * lanes for vector in range(self._vectors)]
            accs = [Variable(self._offsets.load(place, lanes)) for place in places]
            for group in b.loop(groups.size):
                values = groups.load(group).repeated(lanes)
                for vector, acc in enumerate(accs):
                    at = ((tile * groups.size + group) * self._vectors + vector) * size
                    weights = self._weights.load(at, size).astype(dot.weight_type).view(np.int32)
                    acc.value = dot.accumulate(acc.value, values, weights)
            for place, acc in zip(places, accs, strict=True):
                self._totals.store(place, acc.value)

    def result(self, gate: int, at: Position) -> Vec:
        return self._rescales[gate](self._totals.load(gate * self._stride + at, self._isa.lanes))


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


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


LOWERINGS = (Lowering(IntegerLstmSteps, write_lstm),)
