"""A plan's stages: a lone node, or a run of native nodes that is one foreign call.

Stages work on several samples at once, so every array here has an extra leading axis for them.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from bittrue.graph import Node
from bittrue.native.program import Argument, InArena, Invocation, Place, Program, Routine
from bittrue.registry import Task
from bittrue.runtime.memory import Lifetime, plan_arena
from bittrue.runtime.pool import WorkerPool
from bittrue.runtime.prepare import present
from bittrue.runtime.step import SizedStep
from bittrue.tensor import Array


class Stage(Protocol):
    @property
    def reads(self) -> Sequence[int]:
        """The tensors that it needs from outside, constants apart."""

    @property
    def writes(self) -> Sequence[int]:
        """The tensors that it hands on. The caller allocates them."""

    def run(self, values: Mapping[int, Array], samples: int, pool: WorkerPool) -> None: ...


@dataclass(frozen=True)
class NodeStage:
    node: Node
    step: SizedStep
    constants: Mapping[int, Array]

    @property
    def reads(self) -> Sequence[int]:
        return [index for index in present(self.node.inputs) if index not in self.constants]

    @property
    def writes(self) -> Sequence[int]:
        return self.node.outputs

    def run(self, values: Mapping[int, Array], samples: int, pool: WorkerPool) -> None:
        for sample in range(samples):
            inputs = [
                self.constants[index] if index in self.constants else values[index][sample, ...]
                for index in present(self.node.inputs)
            ]
            self.step.run(inputs, [values[index][sample, ...] for index in self.writes], pool)


class NativeStage:
    """Tensors that nothing outside needs live in the worker's arena."""

    def __init__(
        self,
        constants: Mapping[int, Array],
        members: Sequence[tuple[Node, Routine]],
        needed_later: Set[int],
    ) -> None:
        written = [index for node, _ in members for index in node.outputs]
        sizes, lifetimes = _sizes_and_lifetimes(members)
        self._constants = constants
        self._arguments = [i for i in sizes if i not in written or i in needed_later]
        self.reads = [i for i in self._arguments if i not in written and i not in constants]
        self.writes = [index for index in written if index in needed_later]

        for index in self._arguments:
            del lifetimes[index]
        offsets, arena_size = plan_arena(lifetimes)
        places: dict[int, Place] = {index: InArena(offset) for index, offset in offsets.items()}
        for position, index in enumerate(self._arguments):
            places[index] = Argument(position, 0 if index in constants else sizes[index])
        self._program = Program(
            [
                Invocation(routine, [places[index] for index in _operands(node, routine)])
                for node, routine in members
            ],
            arena_size,
        )

    @property
    def tasks(self) -> Sequence[Task]:
        """The same compiled code, to be run node by node."""
        return self._program.tasks

    def run(self, values: Mapping[int, Array], samples: int, pool: WorkerPool) -> None:
        constants = self._constants
        arrays = [constants[i] if i in constants else values[i] for i in self._arguments]
        self._program.run(arrays, samples)


def _operands(node: Node, routine: Routine) -> list[int]:
    inputs = present(node.inputs)
    return [*(inputs[position] for position in routine.inputs), *node.outputs]


def _sizes_and_lifetimes(
    members: Sequence[tuple[Node, Routine]],
) -> tuple[dict[int, int], dict[int, Lifetime]]:
    lifetimes: dict[int, Lifetime] = {}
    for moment, (node, routine) in enumerate(members):
        for index, size in zip(_operands(node, routine), routine.operand_sizes, strict=True):
            first = lifetimes[index].first if index in lifetimes else moment
            lifetimes[index] = Lifetime(size, first, moment)
    return {index: life.size for index, life in lifetimes.items()}, lifetimes
