"""Links compiled kernels into a program that runs them all in one foreign call."""

import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from bittrue.backend import Workers
from bittrue.native.arena import address, aligned_bytes, aligned_size, arena_address
from bittrue.native.driver import JOB_CLAIMS, JOB_DONE, JOB_FAILED, driver
from bittrue.native.isa import Isa
from bittrue.native.jit import MachineCode
from bittrue.native.routine import Routine, Source, compiled
from bittrue.tensor import Array

# In instructions: what is worth waking a thread for, and what is worth handing to one that waits.
_MIN_SHARED_PROGRAM = 6_000_000
_MIN_SHARE = 60_000
# Several shares for each thread let the quicker one take more.
_SHARES_PER_THREAD = 4
_ARENA, _SCRATCH, _NO_BASE, _FIRST_ARGUMENT = range(4)
_STAYS = np.zeros(1, np.int64)


@dataclass(frozen=True)
class InArena:
    offset: int


@dataclass(frozen=True)
class Argument:
    """One of the caller's arrays. `stride` bytes part its samples."""

    position: int
    stride: int


@dataclass(frozen=True, eq=False)
class Fixed:
    values: Array


Place: TypeAlias = InArena | Argument | Fixed


@dataclass(frozen=True)
class Invocation:
    """A routine, and where its operands are."""

    routine: Routine
    places: Sequence[Place]


class Program:
    """The arena holds `tensor_bytes` of tensors, then the scratch memory of one kernel.

    Its runs return False if a kernel gave up. The outputs then hold anything.
    """

    def __init__(
        self, code: MachineCode, invocations: Sequence[Invocation], tensor_bytes: int
    ) -> None:
        self.code, self.invocations, self.tensor_bytes = code, invocations, tensor_bytes
        self._scratch_offset = aligned_size(tensor_bytes)
        self._scratch_size = max(each.routine.scratch_size for each in invocations)
        self.arena_size = self._scratch_offset + self._scratch_size
        self._operands = [np.array(list(map(_operand, x.places)), np.int64) for x in invocations]
        self._alone = self._schedule(1)
        self._together: dict[int, _Schedule] = {}
        divisible = sum(each.routine.cost for each in invocations if each.routine.parts > 1)
        self.max_threads = 1 + divisible // _MIN_SHARED_PROGRAM
        self._run = driver().run

    def run(self, arguments: Sequence[Array], samples: int) -> bool:
        """The arrays must be contiguous, and hold `samples` samples each."""
        return not self._run(self._alone.address, self._bases(arguments), samples)

    def bind(self, arguments: Sequence[Array]) -> Callable[[], int]:
        """A run of one sample in these arrays and an arena of its own. It gives 0 on success."""
        arena = aligned_bytes(self.arena_size)
        call = partial(self._run, self._alone.address, self._bases(arguments, address(arena)), 1)
        vars(call)["kept_alive"] = self, arena, arguments
        return call

    def run_shared(self, arguments: Sequence[Array], workers: Workers) -> bool:
        """One sample, with each kernel's parts spread over the threads that are idle."""
        most = min(self.max_threads, workers.threads)
        if most == 1:
            return self.run(arguments, 1)
        schedule = self._together.get(most) or self._together.setdefault(most, self._schedule(most))
        # A helper that wakes after the end finds every item claimed, and touches no operand.
        bases, job = self._bases(arguments), np.zeros(JOB_CLAIMS + len(schedule.items), np.int64)

        def work(thread: int, threads: int) -> bool:
            if thread:
                scratch, leave = arena_address(self._scratch_size), workers.shortage
            else:
                scratch, leave = arena_address(self.arena_size) + self._scratch_offset, _STAYS
            tables = schedule.address, bases, scratch, address(job)
            driver().share(*tables, thread, threads, address(leave), driver().yield_cpu)
            return bool(job[JOB_DONE] == len(schedule.items))

        try:
            with workers.lending(most, work) as threads:
                if threads == 1:
                    return self.run(arguments, 1)
                work(0, threads)
        except BaseException:
            # Helpers may have begun, and the arrays must outlive their work.
            work(0, 1)
            raise
        return not job[JOB_FAILED]

    def _bases(self, arguments: Sequence[Array], arena: int = 0) -> bytes:
        arena = arena or arena_address(self.arena_size)
        return struct.pack(
            f"{_FIRST_ARGUMENT + len(arguments)}P",
            arena,
            arena + self._scratch_offset,
            0,
            *map(address, arguments),
        )

    def _schedule(self, threads: int) -> "_Schedule":
        stages = []
        for each, operands in zip(self.invocations, self._operands, strict=True):
            routine, shares = each.routine, _shares(each.routine, threads)
            kernel = self.code.address(routine.name), address(routine.constants)
            ends = [routine.parts * share // shares for share in range(shares + 1)]
            stages.append(
                [(*kernel, address(operands), len(operands), *x) for x in itertools.pairwise(ends)]
            )
        return _Schedule(stages)


def lone_program(source: Source, isa: Isa) -> Program:
    """One kernel whose operands are all arguments, to test or time it."""
    places = [Argument(position, 0) for position in range(len(source.routine.operand_sizes))]
    return Program(compiled([source], isa), [Invocation(source.routine, places)], 0)


class _Schedule:
    def __init__(self, stages: Sequence[Sequence[tuple[int, ...]]]) -> None:
        self.items = np.array([item for stage in stages for item in stage], np.int64)
        firsts = itertools.accumulate(map(len, stages), initial=0)
        self._words = np.array([address(self.items), len(stages), *firsts], np.int64)
        self.address = address(self._words)


def _shares(routine: Routine, threads: int) -> int:
    most = min(routine.parts, routine.cost // _MIN_SHARE)
    if threads == 1 or most <= threads:
        return max(min(most, threads), 1)
    return threads * min(max(most // (4 * threads), 1), _SHARES_PER_THREAD)


def _operand(place: Place) -> tuple[int, int, int]:
    if isinstance(place, InArena):
        return _ARENA, place.offset, 0
    if isinstance(place, Fixed):
        return _NO_BASE, address(place.values), 0
    return _FIRST_ARGUMENT + place.position, 0, place.stride
