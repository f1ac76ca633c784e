"""Lays out a run's intermediate tensors in one arena, reusing the space of dead ones."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from bittrue.native.arena import aligned_size
from bittrue.sizes import estimate

Name = TypeVar("Name", bound=Hashable)

# Gaps are looked for among this many of a list's highest edges, which bounds a buffer's time.
_EDGES_SEARCHED = 32


@dataclass(frozen=True)
class Lifetime:
    """`size` bytes that are needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(lifetimes: Mapping[Name, Lifetime]) -> dict[Name, list[Name]]:
    """For each buffer, from the lowest up, those that it rests on. It begins where they all end.

    The largest goes first, each into the lowest gap left by those that live at the same time.
    That is not optimal, but close for networks that are mostly chains. The order is found for
    typical sizes, and keeps buffers apart for any.
    """
    sizes = {name: aligned_size(max(estimate(x.size), 1)) for name, x in lifetimes.items()}
    taken = _Occupancy(1 + max((each.last for each in lifetimes.values()), default=0))
    largest_first = sorted(lifetimes, key=lambda name: -sizes[name])
    offsets = {name: taken.place(lifetimes[name], sizes[name]) for name in largest_first}
    # From each of these steps to the next, the highest buffer so far, if any.
    steps: list[int] = [0]
    highest: list[list[Name]] = [[]]
    below = {}
    for name in sorted(offsets, key=offsets.__getitem__):
        first, end = lifetimes[name].first, lifetimes[name].last + 1
        left, right = bisect_right(steps, first) - 1, bisect_left(steps, end)
        below[name] = [other for each in highest[left:right] for other in each]
        covered = slice(bisect_left(steps, first), bisect_right(steps, end))
        highest[covered], steps[covered] = [[name], highest[covered.stop - 1]], [first, end]
    return below


class _Occupancy:
    """The bytes in use, in a binary tree over the steps. Node n has the children 2n and 2n + 1.

    A set of bytes is the sorted edges of its stretches: a start, an end, a start, and so on.
    """

    def __init__(self, steps: int) -> None:
        self._first_leaf = 1 << steps.bit_length()
        # By node: what is in use at all of its steps, and at any of them.
        self._throughout: defaultdict[int, list[int]] = defaultdict(list)
        self._sometimes: defaultdict[int, list[int]] = defaultdict(list)

    def place(self, life: Lifetime, size: int) -> int:
        inside, across = self._nodes(life)
        in_use = [*(self._sometimes[x] for x in inside), *(self._throughout[x] for x in across)]
        offset = _lowest_gap(filter(None, in_use), size)
        for node in inside:
            _add_stretch(self._throughout[node], offset, offset + size)
        for node in (*inside, *across):
            _add_stretch(self._sometimes[node], offset, offset + size)
        return offset

    def _nodes(self, life: Lifetime) -> tuple[list[int], set[int]]:
        """The fewest that make up the lifetime, and their ancestors."""
        inside, across = [], set()
        left, right = self._first_leaf + life.first, self._first_leaf + life.last + 1
        while left < right:
            inside += [left] * (left % 2) + [right - 1] * (right % 2)
            left, right = (left + 1) // 2, right // 2
        for node in inside:
            while (node := node // 2) and node not in across:
                across.add(node)
        return inside, across


def _lowest_gap(in_use: Iterable[list[int]], size: int) -> int:
    stretches: list[tuple[int, int]] = []
    for edges in in_use:
        if len(edges) > _EDGES_SEARCHED:
            edges = [0, *edges[1 - _EDGES_SEARCHED :]]
        stretches += zip(edges[::2], edges[1::2], strict=True)
    offset = 0
    for start, end in sorted(stretches):
        if offset + size <= start:
            break
        offset = max(offset, end)
    return offset


def _add_stretch(edges: list[int], start: int, end: int) -> None:
    """An edge that falls in a stretch, or touches it, merges with it."""
    left, right = bisect_left(edges, start), bisect_right(edges, end)
    edges[left:right] = [start] * (1 - left % 2) + [end] * (1 - right % 2)
