"""Lays kernels and their operands out in the driver's tables, in terms of the free sizes."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bittrue.native.arena import address, aligned_size
from bittrue.native.jit import MachineCode
from bittrue.native.memory_planner import Lifetime, plan_arena
from bittrue.native.routine import Routine
from bittrue.sizes import estimate
from bittrue.sizes.evaluation import Evaluator
from bittrue.tensor import Array

# The driver's bases.
ARENA, SCRATCH, NO_BASE, FIRST_ARGUMENT = range(4)


@dataclass(frozen=True)
class InArena:
    tensor: Hashable


@dataclass(frozen=True)
class Argument:
    """One of the caller's arrays. `stride` bytes part its samples."""

    position: int
    stride: int


@dataclass(frozen=True, eq=False)
class Fixed:
    values: Array


@dataclass(frozen=True)
class Sized:
    """One of the arrays that follow from the sizes."""

    position: int


Place: TypeAlias = InArena | Argument | Fixed | Sized


@dataclass(frozen=True)
class Invocation:
    """A routine, and where its operands are."""

    routine: Routine
    places: Sequence[Place]
    # Something that its cost is proportional to.
    work: int = 1


class Linked:
    """Its tables hold slots of the `evaluator`'s values, which a `Program` looks up all at once."""

    def __init__(
        self,
        code: MachineCode,
        invocations: Sequence[Invocation],
        lifetimes: Mapping[Hashable, Lifetime],
    ) -> None:
        self.code, self.invocations = code, invocations
        self.evaluator = evaluator = Evaluator()
        slot = evaluator.slot
        self._offsets: dict[Hashable, int] = {}
        ends: dict[Hashable, int] = {}

        def highest(slots: set[int]) -> int:
            return (
                evaluator.applied(max, sorted(slots)) if len(slots) > 1 else min(slots or {slot(0)})
            )

        for tensor, below in plan_arena(lifetimes).items():
            self._offsets[tensor] = offset = highest({ends[each] for each in below})
            ends[tensor] = evaluator.applied(_end, [offset, slot(lifetimes[tensor].size)])
        self.tensor_bytes = highest(set(ends.values()))
        routines = [each.routine for each in invocations]
        self.scratch_size = highest({slot(each.scratch_size) for each in routines})
        self.parts = np.array([slot(each.parts) for each in routines])
        self.works = np.array([slot(each.work) for each in invocations])
        self.cost_per_work = np.array(
            [x.routine.cost / max(estimate(x.work), 1) for x in invocations]
        )
        self.operands = np.array([self._row(x) for each in invocations for x in each.places])
        counts = [len(each.places) for each in invocations]
        firsts = itertools.accumulate(counts, initial=0)
        # The address of an item's operands is counted from that of the whole table.
        self.items = np.array(
            [
                (code.address(x.name), address(x.constants), first * _OPERAND_BYTES, count, 0, 0)
                for x, first, count in zip(routines, firsts, counts, strict=False)
            ],
            np.int64,
        )

    def _row(self, place: Place) -> tuple[int, int, int]:
        """The slots of the base, offset and stride. Those of sized arrays count from the end."""
        slot = self.evaluator.slot
        match place:
            case InArena(tensor):
                return slot(ARENA), self._offsets[tensor], slot(0)
            case Fixed(values):
                return slot(NO_BASE), slot(address(values)), slot(0)
            case Sized(position):
                return slot(NO_BASE), -1 - position, slot(0)
        return slot(FIRST_ARGUMENT + place.position), slot(0), slot(place.stride)


_OPERAND_BYTES = 3 * 8


def _end(offset: int, size: int) -> int:
    return offset + aligned_size(size)
