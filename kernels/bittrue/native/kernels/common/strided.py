"""Loops over several tensors at once, each with strides of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bittrue.native.builder import Builder, Position, least
from bittrue.sizes import ceil_div, estimate, is_fixed, maximum, minimum, provably, same_shape
from bittrue.sizes.dim import common_factor
from bittrue.tensor import Shape

_PART_BYTES = 2**13
_MAX_PARTS = 16


@dataclass(frozen=True)
class Dimension:
    size: int
    # For each tensor, the elements from one position to the next. Zero repeats a value.
    strides: tuple[int, ...]


def strides_of(shape: Shape, within: Shape | None = None) -> list[int]:
    """Row-major strides, for a tensor that may be broadcast to the shape `within`."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(0 if provably(size <= 1) else step)
        step *= size
    return [0] * (len(within or shape) - len(shape)) + strides[::-1]


def dimensions(shape: Shape, *strides: Sequence[int]) -> list[Dimension]:
    """The fewest loops that visit `shape`, and at least one: neighbours merge where they can."""
    merged: list[Dimension] = []
    for axis, size in enumerate(shape):
        steps = tuple(each[axis] for each in strides)
        if merged and same_shape(merged[-1].strides, [size * step for step in steps]):
            size *= merged.pop().size
        if not provably(size == 1):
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


def parts_for(nbytes: int) -> int:
    """For a kernel that does little with each byte."""
    return minimum(maximum(nbytes // _PART_BYTES, 1), _MAX_PARTS)


def share(b: Builder, count: int, parts: int) -> Iterator[Position]:
    """`loop(count)`, assigned to `parts` parts. A kernel may have several, with as many parts
    each."""
    each = ceil_div(count, parts)
    for part in b.parts(parts):
        yield from b.loop(least((part + 1) * each, count), part * each, usually=each)


def shared_nest(
    b: Builder, loops: Sequence[Dimension], offsets: Sequence[Position], parts: int
) -> Iterator[Sequence[Position]]:
    """`nest`, where the parts share the first loop that is long enough, or else the longest."""
    if is_fixed(parts, *(each.size for each in loops)):
        shared = max(range(len(loops)), key=lambda n: min(loops[n].size, parts))
    else:
        # The outermost free size is mostly a batch of one.
        shared = max(range(len(loops)), key=lambda n: (min(estimate(loops[n].size), 8), n > 0, -n))
    others = [*loops[:shared], *loops[shared + 1 :]]
    for index in share(b, loops[shared].size, parts):
        yield from nest(b, others, advanced(offsets, loops[shared], index))


def pieces(b: Builder, count: int, length: int) -> Iterator[Position]:
    """Parts that are each `length` of `count` items. Gives their starts; the last steps back."""
    for part in b.parts(ceil_div(count, length)):
        yield least(part * length, count - length)


def even_share(count: int, most: int) -> int:
    """The length that cuts `count` items into as few equal pieces as `most` at a time would."""
    return ceil_div(count, ceil_div(count, most))


def is_one(size: int) -> bool:
    return provably(size == 1)


def lanes_within(count: int, most: int) -> int:
    """A power of two up to `most` that `count` is sure to reach."""
    return (
        min(most, 1 << (count.bit_length() - 1))
        if is_fixed(count)
        else math.gcd(common_factor(count), most)
    )


def matrix_number(matrix: Position, batch: Shape, shape: Shape) -> Position:
    """Which of an operand's matrices goes into that one of the product."""
    if same_shape(shape[:-2], batch):
        return matrix
    number: Position = 0
    stride = 1
    for size, own in zip(batch[::-1], shape[-3::-1], strict=False):
        matrix, index = divmod(matrix, size)
        number += index * (0 if provably(own == 1) else stride)
        stride *= own
    return number
