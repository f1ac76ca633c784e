"""Lays out a run's intermediate tensors in one arena, reusing the space of dead ones."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from bittrue.native.arena import aligned_size

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Lifetime:
    """`size` bytes that are needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(lifetimes: Mapping[Name, Lifetime]) -> tuple[dict[Name, int], int]:
    """Returns each buffer's offset, and the arena's size.

    The largest goes first, each into the lowest gap left by those that live at the same time.
    That is not optimal, but close for networks that are mostly chains.
    """
    offsets: dict[Name, int] = {}
    end = 0
    for name, life in sorted(lifetimes.items(), key=lambda entry: -entry[1].size):
        taken = sorted(
            (offset, offset + aligned_size(lifetimes[other].size))
            for other, offset in offsets.items()
            if lifetimes[other].first <= life.last and life.first <= lifetimes[other].last
        )
        offset = 0
        for start, stop in taken:
            if offset + life.size <= start:
                break
            offset = max(offset, stop)
        offsets[name] = offset
        end = max(end, offset + life.size)
    return offsets, end
