"""A run of native kernels that is one foreign call, with its tensors placed in memory."""

from collections.abc import Callable, Sequence, Set

from bittrue.backend import Step, Workers, allocate
from bittrue.native.compiled_graph import Entry
from bittrue.native.jit import MachineCode
from bittrue.native.memory_planner import Lifetime, plan_arena
from bittrue.native.program import Argument, Fixed, InArena, Invocation, Place, Program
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
        constants = {index: x.data for index, x in read.items() if x.data is not None}
        written = dict.fromkeys(index for entry in entries for index in entry.outputs)
        self.reads = [index for index in read if index not in made and index not in constants]
        self.writes = [index for index in written if index in needed_later]
        self._arguments = [*self.reads, *self.writes]
        self._outputs = [(index, made[index]) for index in self.writes]

        entries, home = _without_copies(entries, {*self._arguments, *constants})
        lifetimes = _lifetimes(entries, home)
        places: dict[int, Place] = {}
        for index in lifetimes.keys() & constants.keys():
            places[index] = Fixed(as_array(constants[index]))
        for position, index in enumerate(self._arguments):
            if index in lifetimes:
                places[index] = Argument(position, lifetimes[index].size)
        offsets, arena_size = plan_arena({i: x for i, x in lifetimes.items() if i not in places})
        places |= {index: InArena(offset) for index, offset in offsets.items()}
        invocations = [
            Invocation(each.routine, [places[home(i)] for i in (*each.inputs, *each.outputs)])
            for each in entries
        ]
        self.program = Program(code, invocations, arena_size)

    def run(self, values: dict[int, Array], samples: int, workers: Workers) -> bool:
        allocate(values, self._outputs, samples)
        arrays, program = [values[index] for index in self._arguments], self.program
        return program.run_shared(arrays, workers) if samples == 1 else program.run(arrays, samples)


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
