"""The operators that run one cell forward through time, and another backward."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from pydantic import Field

from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.attributes import Attributes, Real
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.recurrent import cells
from bittrue.ops.recurrent.steps import KERNELS, SIDES, directions_of, work_of_steps
from bittrue.tensor import Shape

_FLOAT32 = ("float32",)


class BidirectionalAttributes(cells.SequenceAttributes):
    merge_outputs: bool = Field(False, description="One output, with both results side by side")


class BidirectionalLstmAttributes(BidirectionalAttributes):
    cell_clip: Real = Field(0.0, ge=0, description="0 is none")
    projection_clip: Real = Field(0.0, ge=0, description="0 is none")


def _shapes(of_one: Callable[[Call], list[Shape]], call: Call) -> list[Shape]:
    if not call.find("aux_input") and any("_aux_" in each.role for each in call.inputs):
        raise InvalidInput("got auxiliary weights without aux_input")
    directions = directions_of(call)
    (forward,), (backward,) = (of_one(each.call) for each in directions)
    if forward[:-1] != backward[:-1]:
        raise InvalidInput(f"aux_input must begin with the input's sizes, {list(forward[:-1])}")
    merged = (*forward[:-1], forward[-1] + backward[-1])
    results = [merged] if call.attributes.merge_outputs else [forward, backward]
    states = [call.inputs[position].shape for each in directions for position in each.states]
    return results + states[: max(len(call.outputs) - len(results), 0)]


def _on_both_sides(slots: Sequence[Slot]) -> list[Slot]:
    """Only the weights may be integers."""
    return [
        Slot(side + x.name, cells.WEIGHTS if x.name.endswith("weights") else _FLOAT32, x.optional)
        for side in SIDES
        for x in slots
    ]


def _operator(
    name: str,
    slots: Sequence[Slot],
    aux_slots: Sequence[Slot],
    of_one: Callable[[Call], list[Shape]],
    attributes: type[Attributes],
) -> Operator:
    aux = [replace(each, optional=True) for each in _on_both_sides(aux_slots)]
    states = [f"new_{each.name}" for each in slots if each.name.endswith("state")]
    return Operator(
        name,
        (Slot("input", _FLOAT32), *slots, Slot("aux_input", _FLOAT32, optional=True), *aux),
        Slot("output", _FLOAT32),
        partial(_shapes, of_one),
        KERNELS,
        attributes,
        keyed_inputs=2,
        work=work_of_steps,
        # With merged outputs, the states move up by one.
        more_outputs=tuple(Slot(x, _FLOAT32, optional=True) for x in ("backward_output", *states)),
    )


OPERATORS = (
    _operator(
        "BidirectionalSequenceLSTM",
        _on_both_sides(cells.LSTM.inputs[1:18]) + _on_both_sides(cells.LSTM.inputs[18:20]),
        cells.per_gate("aux_to_{}_weights", cells.WEIGHTS),
        cells.lstm_shapes,
        BidirectionalLstmAttributes,
    ),
    _operator(
        "BidirectionalSequenceRNN",
        _on_both_sides(cells.RNN.inputs[1:]),
        [Slot("aux_weights")],
        cells.rnn_shapes,
        BidirectionalAttributes,
    ),
)

_SEQUENCE, _WEIGHTS, _RECURRENT, _BIAS, _STATE = (
    plain(each, "float32")
    for each in ([[[3, 1], [-2, 4]]], [[0.5, -0.25]], [[0.5]], [0.125], [[0.0]])
)
_GATES = [*[_WEIGHTS] * 4, *[_RECURRENT] * 4, *[None] * 3, *[_BIAS] * 4, None, None]

EXAMPLES = {
    "BidirectionalSequenceLSTM": Example([_SEQUENCE, *_GATES * 2, *[_STATE] * 4], [FLOAT32] * 2),
    "BidirectionalSequenceRNN": Example(
        [_SEQUENCE, *[_WEIGHTS, _RECURRENT, _BIAS, _STATE] * 2], [FLOAT32] * 2
    ),
}
