"""Lays out a run's intermediate tensors in one arena, reusing the space of dead ones."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from bittrue.native.arena import aligned_size
from bittrue.sizes import estimate

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Lifetime:
    """`size` bytes that are needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(lifetimes: Mapping[Name, Lifetime]) -> dict[Name, list[Name]]:
    """For each buffer, from the lowest up, the live ones below it. It begins where they all end.

    The largest goes first, each into the lowest gap left by those that live at the same time.
    That is not optimal, but close for networks that are mostly chains. The order is found for
    typical sizes, and keeps buffers apart for any.
    """
    sizes = {name: aligned_size(max(estimate(x.size), 1)) for name, x in lifetimes.items()}
    offsets: dict[Name, int] = {}
    placed: defaultdict[int, list[Name]] = defaultdict(list)

    def neighbours(name: Name) -> list[Name]:
        moments = range(lifetimes[name].first, lifetimes[name].last + 1)
        return sorted({x: None for at in moments for x in placed[at]}, key=offsets.__getitem__)

    for name in sorted(lifetimes, key=lambda each: -sizes[each]):
        offset = 0
        for other in neighbours(name):
            if offset + sizes[name] <= offsets[other]:
                break
            offset = max(offset, offsets[other] + sizes[other])
        offsets[name] = offset
        for moment in range(lifetimes[name].first, lifetimes[name].last + 1):
            placed[moment].append(name)
    return {
        name: [other for other in neighbours(name) if offsets[other] < offsets[name]]
        for name in sorted(offsets, key=offsets.__getitem__)
    }
