"""Runs a cell through time, in one direction or in both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bittrue.arithmetic.recurrent.cell import Cell, FloatCells, IntegerGates, Recurrent
from bittrue.arithmetic.rules import Rule
from bittrue.call import Call, Operand
from bittrue.ops.kernel import ReferenceKernel
from bittrue.tensor import Array

SIDES = ("forward_", "backward_")
_STEPS_AT_ONCE = 64
# A step in time, and one cell's roundings in it, take about as long as this many multiply-adds.
_WORK_PER_STEP = 2**19
_WORK_PER_STATE_ELEMENT = 2**9


@dataclass(frozen=True)
class Direction:
    """One cell's part of an operator, with the `call` that this cell alone would have."""

    call: Call
    # By role: where its operand stands among the operator's inputs.
    positions: Mapping[str, int]
    is_backward: bool = False
    # The output that it writes, and the one that takes its first new state.
    output: int = 0
    first_state: int = 1

    @property
    def sources(self) -> list[int]:
        return [n for role, n in self.positions.items() if role in ("input", "aux_input")]

    @property
    def states(self) -> list[int]:
        return [self.positions[each.role] for each in self.call.inputs if is_state(each)]

    @property
    def weights(self) -> list[Operand]:
        varying = self.sources + self.states
        return [each for each in self.call.inputs if self.positions[each.role] not in varying]

    def columns(self, call: Call) -> tuple[int, int]:
        """Where it begins in a row of its output, and how much of the row it fills."""
        total = call.outputs[self.output].shape[-1]
        if not getattr(call.attributes, "merge_outputs", False):
            return 0, total
        width = call.inputs[self.states[0]].shape[-1]
        return (total - width if self.is_backward else 0), width


def directions_of(call: Call) -> list[Direction]:
    everything = {each.role: position for position, each in enumerate(call.inputs)}
    if not hasattr(call.attributes, "merge_outputs"):
        return [Direction(call, everything)]
    directions: list[Direction] = []
    results = 1 if call.attributes.merge_outputs else 2
    for number, side in enumerate(SIDES):
        own = {x.removeprefix(side): n for x, n in everything.items() if x.startswith(side)}
        positions, aux = {"input": 0, **own}, everything.get("aux_input")
        # With no weights of its own, the auxiliary input is the backward cell's only input.
        if aux and any(role.startswith("aux") for role in own):
            positions["aux_input"] = aux
        elif aux and number:
            positions["input"] = aux
        inputs = tuple(replace(call.inputs[n], role=role) for role, n in positions.items())
        alone = replace(call, inputs=inputs, outputs=call.outputs[:1])
        first_state = results + sum(len(each.states) for each in directions)
        directions.append(Direction(alone, positions, number > 0, number % results, first_state))
    return directions


class Steps(ReferenceKernel):
    def __init__(self, call: Call, rule: Recurrent) -> None:
        self._rule, directions = rule, directions_of(call)
        # Weights that the model computes are checked now, and used anew on each run.
        self.is_fixed = all(x.data is not None for each in directions for x in each.weights)
        with np.errstate(all="ignore"):
            self.cells = [
                rule.cell(each.call, {x.role: _data_or_zeros(x) for x in each.weights})
                for each in directions
            ]

    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        directions = directions_of(call)
        results = [np.empty(x.shape, x.dtype) for x in call.outputs[: directions[0].first_state]]
        for direction, cell in zip(directions, self.cells, strict=True):
            if not self.is_fixed:
                by_role = {role: inputs[n] for role, n in direction.positions.items()}
                cell = self._rule.cell(direction.call, by_role)
            start, width = direction.columns(call)
            rows = *(inputs[n] for n in direction.sources), results[direction.output]
            *sources, outputs = (_by_time(call, x)[:: 1 - 2 * direction.is_backward] for x in rows)
            states = [inputs[n] for n in direction.states]
            results += _run(cell, sources, states, outputs[..., start : start + width])
        return results[: len(call.outputs)]


def _run(cell: Cell, sources: Sequence[Array], states: list[Array], outputs: Array) -> list[Array]:
    for start in range(0, len(outputs), _STEPS_AT_ONCE):
        block = cell.weigh(*(each[start : start + _STEPS_AT_ONCE] for each in sources))
        for time, weighed in enumerate(block, start):
            outputs[time], *states = cell.step(weighed, *states)
    return states


class IntegerLstmSteps(Steps):
    """The native backend tells the cells that it covers by these classes."""


class FloatSteps(Steps):
    pass


KERNELS: Mapping[type[Rule], type[Steps]] = {
    Recurrent: Steps,
    IntegerGates: IntegerLstmSteps,
    FloatCells: FloatSteps,
}


def is_state(operand: Operand) -> bool:
    return operand.role.endswith("state")


def _data_or_zeros(operand: Operand) -> Array:
    return np.zeros(operand.shape, operand.dtype) if operand.data is None else operand.data


def _by_time(call: Call, values: Array) -> Array:
    if values.ndim == 2:
        return values[None]
    return values if call.attributes.time_major else values.swapaxes(0, 1)


def sequence_sizes(call: Call) -> tuple[int, int, int]:
    """Steps, batch and features."""
    if not hasattr(call.attributes, "time_major"):
        call.input.require_rank(2, "batch, features")
        return 1, call.input.shape[0], call.input.shape[1]
    time_major = call.attributes.time_major
    call.input.require_rank(3, "time, batch, features" if time_major else "batch, time, features")
    first, second, features = call.input.shape
    return (first, second, features) if time_major else (second, first, features)


def work_of_steps(call: Call) -> int:
    (steps, batch, _), directions = sequence_sizes(call), directions_of(call)
    products = batch * sum(x.size for each in directions for x in each.weights)
    elements = sum(each.size for each in call.inputs if is_state(each))
    return steps * (
        len(directions) * _WORK_PER_STEP + products + _WORK_PER_STATE_ELEMENT * elements
    )
