"""The kind of rule that recurrent operators have: a cell that takes one step in time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.tensor import Array

# An operator's weights and biases, by the names of their slots.
Weights: TypeAlias = Mapping[str, Array]

GATES = ("input", "forget", "cell", "output")


class Cell(Protocol):
    @property
    def weigh(self) -> Callable[..., Array]:
        """The part that needs no state, for many steps at once: [time, batch, features].

        It takes the input, and the auxiliary input if the cell has one.
        """

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        """One step's output, followed by the new states."""


@dataclass(frozen=True)
class Recurrent(Rule):
    cell: Callable[[Call, Weights], Cell]


@dataclass(frozen=True)
class IntegerGates(Recurrent):
    """Its cell is an `IntegerLstm`, whose parts generated code can use."""


@dataclass(frozen=True)
class FloatCells(Recurrent):
    """Its cell is one of `float_cells`, whose parts generated code can use."""


def gates_of(call: Call) -> tuple[str, ...]:
    """An LSTM with no input gate couples it to the forget gate (CIFG)."""
    return GATES if call.find("input_to_input_weights") else GATES[1:]


def remember(state: Array, features: Array) -> Array:
    """An SVDF's memory, [batch, filters, steps], with the oldest step dropped and one added."""
    older = state.reshape(*features.shape, -1)[..., 1:]
    return np.concatenate([older, features[..., None].astype(state.dtype)], axis=2)
