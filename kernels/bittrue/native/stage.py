"""A run of native kernels that is one foreign call, with its tensors placed in memory."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from bittrue.backend import Step, Workers, allocate
from bittrue.call import Operand
from bittrue.errors import prefixed
from bittrue.memory import require_room
from bittrue.native.compiled_graph import Entry
from bittrue.native.jit import MachineCode
from bittrue.native.kernel import lowerings
from bittrue.native.linking import Argument, Fixed, InArena, Invocation, Linked, Place, Sized
from bittrue.native.memory_planner import Lifetime
from bittrue.native.program import Program
from bittrue.native.routine import Routine, shared_constants
from bittrue.sizes import is_fixed
from bittrue.sizes.evaluation import value_of
from bittrue.spill import is_spilled, release
from bittrue.tensor import Array, as_array


class NativeStage:
    """Tensors that nothing outside needs live in the worker's arena."""

    def __init__(
        self,
        code: MachineCode,
        entries: Sequence[Entry],
        steps: Sequence[Step],
        needed_later: Set[int],
    ) -> None:
        self.steps = steps
        read = {i: x for step in steps for i, x in zip(step.inputs, step.call.inputs, strict=True)}
        made = {
            i: x for step in steps for i, x in zip(step.outputs, step.call.outputs, strict=True)
        }
        known = {index: operand for index, operand in read.items() if operand.is_known}
        written = dict.fromkeys(index for entry in entries for index in entry.outputs)
        # A step may be repeated in a chain here, while a kernel reads its result from before.
        inner = made.keys() - ({i for entry in entries for i in entry.inputs} - written.keys())
        self.reads = [index for index in read if index not in inner and index not in known]
        self.writes = [index for index in written if index in needed_later]
        self.arguments = [*self.reads, *self.writes]
        self._outputs = [(index, made[index]) for index in self.writes]
        # Each makes some of the program's sized arrays from the symbols. The first is their table.
        self._makers: list[Callable[[Sequence[Any]], Sequence[Array]]] = [_table_of_symbols]
        self._sized_count = 1

        entries, home = _without_copies(entries, {*self.arguments, *known})
        lifetimes = _lifetimes(entries, home)
        places: dict[int, Place] = {i: self._known(known[i]) for i in lifetimes if i in known}
        for position, index in enumerate(self.arguments):
            if index in lifetimes:
                places[index] = Argument(position, lifetimes[index].size)
        by_node, invocations = {step.node: step for step in steps}, []
        for each in entries:
            inputs, outputs = (
                [places.get(home(i)) or InArena(home(i)) for i in side]
                for side in (each.inputs, each.outputs)
            )
            sized = [Sized(0)] * each.routine.reads_sizes
            if count := len(each.routine.table_sizes):
                sized += self._sized(partial(_tables, by_node[each.nodes[-1]], each.routine), count)
            work = sum(by_node[node].work for node in each.nodes)
            invocations.append(
                Invocation(each.routine, [*inputs, *sized, *outputs], 1 if is_fixed(work) else work)
            )
        self.linked = Linked(
            code, invocations, {i: x for i, x in lifetimes.items() if i not in places}
        )

    def sized(self, symbols: Sequence[Any]) -> "_SizedStage":
        arrays = [array for make in self._makers for array in make(symbols)]
        size_of = cache(partial(value_of, symbols=symbols))
        outputs = [(index, operand.with_sizes(size_of)) for index, operand in self._outputs]
        return _SizedStage(Program(self.linked, symbols, arrays), self.arguments, outputs)

    def _known(self, operand: Operand) -> Place:
        if operand.data is not None:
            return Fixed(_resident(as_array(operand.data)))
        return self._sized(
            lambda x: [operand.with_sizes(partial(value_of, symbols=x)).constant], 1
        )[0]

    def _sized(self, make: Callable[[Sequence[Any]], Sequence[Array]], count: int) -> list[Sized]:
        self._makers.append(make)
        self._sized_count += count
        return list(map(Sized, range(self._sized_count - count, self._sized_count)))


@dataclass(frozen=True)
class _SizedStage:
    program: Program
    arguments: Sequence[int]
    outputs: Sequence[tuple[int, Operand]]

    def run(self, values: dict[int, Array], samples: int, workers: Workers) -> bool:
        allocate(values, self.outputs, samples)
        arrays, program = [values[index] for index in self.arguments], self.program
        return program.run_shared(arrays, workers) if samples == 1 else program.run(arrays, samples)


def _resident(values: Array) -> Array:
    """What a kernel reads in every run must not wait for the disk."""
    if not is_spilled(values):
        return values
    require_room(values.nbytes)
    kept = shared_constants(values.reshape(-1).view(np.uint8).data)
    release(values)
    return kept


def _table_of_symbols(symbols: Sequence[Any]) -> list[Array]:
    """Kernels read only those that are sizes, and no float is one."""
    return [
        np.array([x if isinstance(x, int) and abs(x) < 2**63 else 0 for x in symbols], np.int64)
    ]


def _tables(step: Step, routine: Routine, symbols: Sequence[Any]) -> list[Array]:
    size_of, make = partial(value_of, symbols=symbols), lowerings()[type(step.kernel)].tables
    assert make is not None
    with prefixed(step.label):
        tables = list(map(as_array, make(step.kernel, step.call.with_sizes(size_of))))
    if [each.nbytes for each in tables] != list(map(size_of, routine.table_sizes)):
        raise AssertionError("the tables are not those that the kernel was generated for")
    return tables


def _without_copies(
    entries: Sequence[Entry], outside: Set[int]
) -> tuple[Sequence[Entry], Callable[[int], int]]:
    """Drops each Reshape whose tensors can share memory. Also says whose memory a tensor has."""
    moved: dict[int, int] = {}

    def home(tensor: int) -> int:
        while tensor in moved:
            tensor = moved[tensor]
        return tensor

    kept = []
    for entry in entries:
        if not entry.is_copy:
            kept.append(entry)
        elif entry.outputs[0] not in outside:
            moved[entry.outputs[0]] = entry.inputs[0]
        elif home(entry.inputs[0]) not in outside:
            moved[home(entry.inputs[0])] = entry.outputs[0]
        else:
            kept.append(entry)
    return (kept, home) if kept else (entries, lambda tensor: tensor)


def _lifetimes(entries: Sequence[Entry], home: Callable[[int], int]) -> dict[int, Lifetime]:
    lifetimes: dict[int, Lifetime] = {}
    for moment, entry in enumerate(entries):
        operands = map(home, (*entry.inputs, *entry.outputs))
        for index, size in zip(operands, entry.routine.operand_sizes, strict=True):
            first = lifetimes[index].first if index in lifetimes else moment
            lifetimes[index] = Lifetime(size, first, moment)
    return lifetimes
