"""GRU, as Samsung ONE's .circle files have it: Keras's cell, giving the last state."""

import numpy as np

from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.call import Call
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.index_operands import always, require_shape
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape

_FLOAT32 = ("float32",)
# The update gate, the reset gate and the candidate.
_GATES = 3


class Gru(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        given = {
            x.role: values.astype(np.float64) for x, values in zip(call.inputs, inputs, strict=True)
        }
        from_inputs = given["input"] @ given["input_weights"].T + given.get("input_bias", 0)
        state: Array = given["state"].reshape(call.input.shape[1], -1)
        for step in from_inputs:
            from_state = state @ given["state_weights"].T + given.get("state_bias", 0)
            gates, recurrent = np.split(step, _GATES, 1), np.split(from_state, _GATES, 1)
            update, reset = (1 / (1 + np.exp(-gates[n] - recurrent[n])) for n in range(2))
            state = update * state + (1 - update) * np.tanh(gates[2] + reset * recurrent[2])
        return state.reshape(call.output.shape)


def _state_shape(call: Call) -> Shape:
    call.input.require_rank(3, "time, batch, features")
    (_, batch, features), state = call.input.shape, call.inputs[-1]
    units = state.shape[-1] if state.shape else 1
    if not state.size or state.size != batch * units:
        raise state.invalid(f"has shape {list(state.shape)}; it must hold {batch} rows of units")
    widths = {"input_weights": (features,), "state_weights": (units,)}
    for operand in call.inputs[1:-1]:
        require_shape(operand, (_GATES * units, *widths.get(operand.role, ())))
    return state.shape


def _work(call: Call) -> int:
    steps, batch, _ = call.input.shape
    return steps * (batch * sum(each.size for each in call.inputs[1:-1]) + 4 * TAP_OVERHEAD)


OPERATORS = (
    Operator(
        "GRU",
        (
            Slot("input", _FLOAT32),
            Slot("input_weights", _FLOAT32),
            Slot("input_bias", _FLOAT32, optional=True),
            Slot("state_weights", _FLOAT32),
            Slot("state_bias", _FLOAT32, optional=True),
            Slot("state", _FLOAT32),
        ),
        Slot("output", _FLOAT32),
        _state_shape,
        {Float64Sum: Gru},
        work=_work,
        mixes_samples=always,
    ),
)

_WEIGHTS, _BIAS = plain([[0.5], [-1.0], [2.0]], "float32"), plain([0, 1, 0], "float32")
_STEPS, _STATE = plain([[[1.0]], [[-0.5]]], "float32"), plain([[0]], "float32")
EXAMPLES = {"GRU": Example([_STEPS, _WEIGHTS, _BIAS, _WEIGHTS, _BIAS, _STATE], FLOAT32)}
