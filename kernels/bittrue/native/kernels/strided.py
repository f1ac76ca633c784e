"""Loops over several tensors at once, each with strides of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bittrue.native.builder import Builder, Position
from bittrue.tensor import Shape


@dataclass(frozen=True)
class Dimension:
    size: int
    # For each tensor, the elements from one position to the next. Zero repeats a value.
    strides: tuple[int, ...]


def strides_of(shape: Shape, within: Shape | None = None) -> list[int]:
    """Row-major strides, for a tensor that may be broadcast to the shape `within`."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step if size > 1 else 0)
        step *= size
    return [0] * (len(within or shape) - len(shape)) + strides[::-1]


def dimensions(shape: Shape, *strides: Sequence[int]) -> list[Dimension]:
    """The fewest loops that visit `shape`, and at least one: neighbours merge where they can."""
    merged: list[Dimension] = []
    for axis, size in enumerate(shape):
        steps = tuple(each[axis] for each in strides)
        if merged and merged[-1].strides == tuple(size * step for step in steps):
            size *= merged.pop().size
        if size != 1:
            merged.append(Dimension(size, steps))
    return merged or [Dimension(1, (1,) * len(strides))]


def nest(
    b: Builder, loops: Sequence[Dimension], offsets: Sequence[Position]
) -> Iterator[Sequence[Position]]:
    """Yields each tensor's offset inside the nested loops."""
    if not loops:
        yield offsets
        return
    for index in b.loop(loops[0].size):
        yield from nest(b, loops[1:], advanced(offsets, loops[0], index))


def advanced(offsets: Sequence[Position], along: Dimension, index: Position) -> list[Position]:
    return [start + index * step for start, step in zip(offsets, along.strides, strict=True)]
