"""RNN, GRU and LSTM: a scan whose body is one step of every direction, in the runtime's order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bittrue.arithmetic.elementwise.float32_fma import TANH_ABOVE, TANH_BELOW
from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.conversion import converters
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.composites import polynomial
from bittrue.formats.onnx.converters.indexing import sliced_along
from bittrue.formats.onnx.converters.products import product
from bittrue.formats.onnx.converters.quantized import dynamic_product
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.nesting import scan
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Shape

_QUANTIZED = "com.microsoft.DynamicQuantizeLSTM"
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_TANH_REACH = 10
# The positions of the inputs.
_WEIGHTS, _RECURRENT, _BIAS, _LENGTHS, _STATES, _PEEPHOLES, _SCALES = 1, 2, 3, 4, 5, 7, 8
# Each activation, and the attributes that it takes from the node's lists.
_ACTIVATIONS = {
    **dict.fromkeys(("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}


@dataclass(frozen=True)
class _Direction:
    """One direction's share of a node. Rows have the gates side by side."""

    builder: Builder
    node: SourceNode
    inputs: Inputs
    number: int
    activations: Sequence[SourceNode]

    @property
    def units(self) -> int:
        return self.inputs[_RECURRENT].shape[1 if self.node.op == _QUANTIZED else 2]

    def own(self, position: int) -> Value:
        return self.builder.emit("Gather", self.inputs[position], self.number)

    def gate(self, rows: Value, first: int, count: int = 1) -> Value:
        return sliced_along(
            self.builder, rows, -1, first * self.units, (first + count) * self.units
        )

    def times(
        self, rows: Value, position: int, acc: Value | None, gates: tuple[int, int] | None = None
    ) -> Value:
        """`acc` plus the rows times the input's weights or the recurrent ones."""
        if self.node.op == _QUANTIZED:
            first = _SCALES + 2 * (position - _WEIGHTS)
            operands = Inputs([rows, *map(self.own, (position, first, first + 1))])
            return self.plus(dynamic_product(self.builder, self.node, operands), acc)
        weights = self.own(position).transposed((1, 0))
        weights = self.gate(weights, *gates) if gates else weights
        ordered = replace(self.node, has_packed_weights=True, is_in_quantized_graph=True)
        return product(self.builder, ordered, rows, weights, 1, acc)

    def plus(self, value: Value, other: Value | None) -> Value:
        return self.builder.elementwise("Add", value, other) if other else value

    def bias(self, *gates: int) -> Value | None:
        """The sum of some of the input's and the recurrent biases, which are numbered as one."""
        if not self.inputs.get(_BIAS):
            return None
        first, *other = (self.gate(self.own(_BIAS), gate) for gate in gates)
        return self.plus(first, other[0] if other else None)

    def activate(
        self, which: int, value: Value, is_clipped: bool = True, is_plain: bool = False
    ) -> Value:
        """With `is_plain`, as the runtime's GRU does in places: with no FMA."""
        apply, limit = self.builder.elementwise, self.node.real("clip", np.inf)
        if is_clipped and limit < np.inf:
            value = apply("Minimum", apply("Maximum", value, -limit), limit)
        function = self.activations[which]
        if is_plain and function.op == "Tanh":
            return _plain_tanh(self.builder, value)
        if is_plain and function.op == "Sigmoid":
            return apply(
                "Mul", apply("Add", _plain_tanh(self.builder, apply("Mul", value, 0.5)), 1), 0.5
            )
        result = converters()[function.op](self.builder, function, Inputs([value]))
        assert isinstance(result, Value)
        return result


def _plain_tanh(builder: Builder, value: Value) -> Value:
    apply = builder.elementwise
    x = apply("Minimum", apply("Maximum", value, -_TANH_REACH), _TANH_REACH)
    above, below = (polynomial(builder, y, apply("Mul", x, x)) for y in (TANH_ABOVE, TANH_BELOW))
    return apply("Div", apply("Mul", x, above), below)


def _rnn(cell: _Direction, projected: Value, states: Sequence[Value]) -> list[Value]:
    return [
        cell.activate(0, cell.times(states[0], _RECURRENT, cell.plus(projected, cell.bias(0, 1))))
    ]


def _gru(cell: _Direction, projected: Value, states: Sequence[Value]) -> list[Value]:
    apply, (hidden,) = cell.builder.elementwise, states
    gates = cell.times(hidden, _RECURRENT, cell.gate(projected, 0, 2), (0, 2))
    update, reset = (
        cell.activate(0, cell.plus(cell.gate(gates, n), cell.bias(n, n + 3)), is_plain=n == 1)
        for n in range(2)
    )
    if cell.node.integer("linear_before_reset", 0):
        recurrent = apply("Mul", reset, cell.times(hidden, _RECURRENT, cell.bias(5), (2, 1)))
        candidate = cell.plus(apply("Add", cell.gate(projected, 2), recurrent), cell.bias(2))
    else:
        sums = cell.times(apply("Mul", reset, hidden), _RECURRENT, cell.gate(projected, 2), (2, 1))
        candidate = cell.plus(sums, cell.bias(2, 5))
    new = apply("Mul", apply("Sub", 1, update), cell.activate(1, candidate, is_plain=True))
    return [apply("Add", new, apply("Mul", update, hidden))]


def _lstm(cell: _Direction, projected: Value, states: Sequence[Value]) -> list[Value]:
    apply, (hidden, memory) = cell.builder.elementwise, states
    gates = cell.times(hidden, _RECURRENT, projected)

    def gate(number: int, activation: int, seen: Value | None) -> Value:
        """They are the input, output and forget gates, and the candidate."""
        sums = cell.gate(gates, number)
        if seen and cell.inputs.get(_PEEPHOLES):
            sums = apply("Add", sums, apply("Mul", seen, cell.gate(cell.own(_PEEPHOLES), number)))
        return cell.activate(activation, cell.plus(sums, cell.bias(number, number + 4)))

    let_in = gate(0, 0, memory)
    kept = apply("Sub", 1, let_in) if cell.node.integer("input_forget", 0) else gate(2, 0, memory)
    memory = apply("Add", apply("Mul", memory, kept), apply("Mul", let_in, gate(3, 1, None)))
    return [apply("Mul", gate(1, 0, memory), cell.activate(2, memory, is_clipped=False)), memory]


@dataclass(frozen=True)
class _Kind:
    step: Callable[[_Direction, Value, Sequence[Value]], list[Value]]
    gates: int
    states: int
    activations: list[str]


_LSTM = _Kind(_lstm, 4, 2, ["Sigmoid", "Tanh", "Tanh"])
_KINDS = {
    "RNN": _Kind(_rnn, 1, 1, ["Tanh"]),
    "GRU": _Kind(_gru, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": _LSTM,
    _QUANTIZED: _LSTM,
}


def _directions(builder: Builder, node: SourceNode, inputs: Inputs, count: int) -> list[_Direction]:
    kind, known = _KINDS[node.op], {name.lower(): name for name in _ACTIVATIONS}
    lists = {x: list(node.attributes.get(f"activation_{x}", [])) for x in ("alpha", "beta")}
    activations, each = [], len(kind.activations)
    for name in node.attributes.get("activations") or kind.activations * count:
        if (op := known.get(str(name).lower())) is None:
            raise Unsupported(f"the activation {name!r:.80} is not supported")
        given = {x: lists[x].pop(0) for x in _ACTIVATIONS[op] if lists[x]}
        activations.append(node.turned_into(op, [], **given))
    cells = [_Direction(builder, node, inputs, n, activations[n * each :]) for n in range(count)]
    units, features = node.integer("hidden_size", cells[0].units), inputs[0].shape[2]
    order, width = -1 if node.op == _QUANTIZED else 1, kind.gates * units
    for position, sizes in (
        (_WEIGHTS, (width, features)[::order]),
        (_RECURRENT, (width, units)[::order]),
        (_BIAS, (2 * width,)),
        (_PEEPHOLES, (3 * units,)),
    ):
        if value := inputs.get(position):
            builder.assumptions.attempt(partial(_require_shape, value, (count, *sizes)))
    return cells


def _require_shape(value: Value, shape: Shape) -> None:
    if value.shape != shape:
        raise InvalidInput(
            f"{value.stored.label!r:.200} has shape {list(value.shape)}; it must be {list(shape)}"
        )


def _recurrent(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value | None]:
    kind, backward = _KINDS[node.op], _DIRECTIONS[node.text("direction", "forward")]
    cells, lengths = _directions(builder, node, inputs, len(backward)), inputs.get(_LENGTHS)
    by_time = (1, 0, 2) if node.integer("layout", 0) else (0, 1, 2)
    sequence = builder.plain(inputs[0].transposed(by_time))
    steps, batch = builder.sizes(sequence, 0), builder.sizes(sequence, [1])
    shape = builder.emit("Concatenation", batch, [cells[0].units])

    def in_turn(rows: Value, is_backward: bool) -> Value:
        if is_backward and lengths:
            return builder.emit("ReverseSequence", rows, lengths, seq_dim=0, batch_dim=1)
        return builder.emit("ReverseV2", rows, [0]) if is_backward else rows

    def first_state(number: int, state: int) -> Value:
        given = inputs.get(_STATES + state)
        rows = builder.emit("Gather", given.transposed(by_time), number) if given else np.float32(0)
        return builder.emit("BroadcastTo", rows, shape)

    ends = lengths and unsqueezed(builder, builder.cast(lengths, np.int64), [1])
    if ends and node.op == _QUANTIZED:
        # The range is that of the steps which some sequence has.
        times = unsqueezed(builder, builder.emit("Range", np.int64(0), steps, np.int64(1)), [1, 2])
        sequence = _while_below(builder, times, builder.emit("ReduceMax", ends, [0, 1]), sequence)
    projected = [
        in_turn(cell.times(sequence, _WEIGHTS, None), is_backward)
        for cell, is_backward in zip(cells, backward, strict=True)
    ]
    initial = [first_state(cell.number, state) for cell in cells for state in range(kind.states)]

    def step(inner: Builder, at: Value, states: Sequence[Value]) -> list[Value]:
        carried: list[Value] = []
        outputs = []
        for cell, rows in zip(cells, projected, strict=True):
            old = states[cell.number * kind.states :][: kind.states]
            # A sequence that has ended takes no part in a quantizer's range.
            was_going = ends and inner.elementwise("Add", ends, 1)
            hidden = _while_below(inner, at, was_going, old[0]) if node.op == _QUANTIZED else old[0]
            own = replace(cell, builder=inner)
            new = kind.step(own, inner.emit("Gather", rows, at), [hidden, *old[1:]])
            carried += (_while_below(inner, at, ends, *pair) for pair in zip(new, old, strict=True))
            outputs.append(_while_below(inner, at, ends, new[0]))
        return carried + outputs * bool(node.outputs[0])

    results = scan(builder, steps, initial, step)
    finals, outputs = results[: len(initial)], results[len(initial) :]
    finals = [_while_below(builder, 0, ends, each) for each in finals]
    stacked = [builder.emit("Pack", *finals[n :: kind.states]) for n in range(kind.states)]
    if not outputs:
        return [None, *(each.transposed(by_time) for each in stacked)]
    whole = builder.emit("Pack", *map(in_turn, outputs, backward), axis=1)
    whole = whole.transposed((2, 0, 1, 3)) if by_time[0] else whole
    return [whole, *(each.transposed(by_time) for each in stacked)]


def _while_below(
    builder: Builder, at: Value | int, ends: Value | None, value: Value, after: Value | None = None
) -> Value:
    """Past its end, a sequence has `after` in place of the value, or else zero."""
    if not ends:
        return value
    is_going = builder.elementwise("Less", at, ends, dtype=bool)
    return builder.elementwise(
        "SelectV2", is_going, value, after or builder.constant(0, value.dtype)
    )


CONVERTERS: Converters = dict.fromkeys(_KINDS, _recurrent)
