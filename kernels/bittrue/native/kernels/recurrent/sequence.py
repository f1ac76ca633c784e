"""The loop through time. A sequence of the batch is a part, and its states stay in scratch."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position
from bittrue.native.isa import Isa
from bittrue.ops.recurrent.steps import Steps, directions_of, sequence_sizes
from bittrue.sizes import provably
from bittrue.tensor import Array


class Step(Protocol):
    """The buffers may be longer than a row of the operands."""

    @property
    def states(self) -> Sequence[Buffer]: ...

    def write(self, *sources: Buffer) -> Buffer:
        """Changes the states, and gives the output."""


def check_steps(kernel: Steps, call: Call) -> None:
    if not kernel.is_fixed:
        raise Unsupported("the native kernel needs constant weights")
    if provably(call.input.size == 0):
        raise Unsupported("the native kernel needs an input that is not empty")


def write_sequences(b: Builder, isa: Isa, call: Call, steps: Sequence[Step]) -> None:
    """`steps` has one for each direction."""
    length, batch, _ = sequence_sizes(call)
    time_major = getattr(call.attributes, "time_major", True)

    def row(buffer: Buffer, size: int, number: Position) -> Buffer:
        return buffer.window(number * size, size)

    for part in b.parts(batch * len(steps)):
        sequence, side = divmod(part, len(steps))
        for number, (direction, step) in enumerate(zip(directions_of(call), steps, strict=True)):
            sizes = [call.inputs[position].shape[-1] for position in direction.states]
            (start, width), output = direction.columns(call), direction.output
            for _ in b.when(b.within(side - number, 1)) if steps[1:] else [None]:
                for held, size, position in zip(step.states, sizes, direction.states, strict=True):
                    b.fill(held, 0)
                    _copy(b, isa, row(b.input(position), size, sequence), held, size)
                for count in b.loop(length):
                    time = length - 1 - count if direction.is_backward else count
                    at = time * batch + sequence if time_major else sequence * length + time
                    result = step.write(
                        *(row(b.input(n), call.inputs[n].shape[-1], at) for n in direction.sources)
                    )
                    target = row(b.outputs[output], call.outputs[output].shape[-1], at)
                    _copy(b, isa, result, target.window(start, width), width)
                news = b.outputs[direction.first_state :]
                for held, size, new in zip(step.states, sizes, news, strict=False):
                    _copy(b, isa, held, row(new, size, sequence), size)


def _copy(b: Builder, isa: Isa, source: Buffer, target: Buffer, size: int) -> None:
    for offset, lanes in b.vectors(size, isa.lanes):
        target.store(offset, source.load(offset, lanes).astype(target.dtype))


class WholeVectors:
    """The base of a step whose rows are filled up to whole vectors."""

    def __init__(self, b: Builder, isa: Isa) -> None:
        self._b, self._lanes = b, isa.lanes

    def _row(self, dtype: type, size: int) -> Buffer:
        return self._b.scratch(dtype, size + -size % self._lanes)

    def _constant(self, values: Array, size: int = 0) -> Buffer:
        size = max(size, len(values))
        return self._b.constant(np.pad(values, (0, size + -size % self._lanes - len(values))))

    def _vectors(self, count: int) -> Iterator[Position]:
        return (vector * self._lanes for vector in self._b.loop(-(-count // self._lanes)))
