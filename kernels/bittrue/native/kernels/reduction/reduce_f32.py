"""Mean and Sum of float32. The order of the additions is the reference kernel's."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bittrue.arithmetic.reduction.float32_sums import (
    LANES,
    Float32Reduction,
    first_aligned,
    fold_lanes,
)
from bittrue.call import Call
from bittrue.native.builder import (
    Builder,
    Position,
    Variable,
    Vec,
    concatenate,
    greatest,
    least,
    traced,
)
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import one_by_one
from bittrue.native.kernels.common.strided import (
    Dimension,
    dimensions,
    is_one,
    lanes_within,
    strides_of,
)
from bittrue.ops.reduction.reduce import Float32Sum, reduced_axes
from bittrue.sizes import at_least, ceil_div, is_fixed, maximum, provably
from bittrue.tensor import Shape

# The two vectors that accumulate in turn.
_PAIR = 2 * LANES
_MAX_STAGED = 2**16


def write_sum(b: Builder, isa: Isa, kernel: Float32Sum, call: Call) -> None:
    if provably(call.input.size == 0):
        b.fill(b.output, 0)
    else:
        _write(b, isa, kernel.rule, call.input.shape, reduced_axes(call))


def _write(b: Builder, isa: Isa, rule: Float32Reduction, shape: Shape, axes: Sequence[int]) -> None:
    kept, terms = _loops(shape, axes)
    count = math.prod(each.size for each in terms)
    is_row = len(terms) == 1 and is_one(terms[0].strides[0])
    if rule.in_lanes and is_row and is_fixed(count) and count >= _PAIR:
        _along_rows(b, rule, count)
    else:
        _across_outputs(b, isa, rule, kept, terms)


def _loops(shape: Shape, axes: Sequence[int]) -> tuple[list[Dimension], list[Dimension]]:
    """How to walk through the input: from output to output, and through the terms of one."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    summed = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return dimensions(kept, strides_of(shape)), dimensions(summed, strides_of(shape))


def _offset(loops: Sequence[Dimension], number: Position) -> Position:
    offset: Position = 0
    for loop in loops[:0:-1]:
        number, index = divmod(number, loop.size)
        offset += index * loop.strides[0]
    return offset + number * loops[0].strides[0]


def _along_rows(b: Builder, rule: Float32Reduction, count: int) -> None:
    """Four rows at a time, after which their alignment repeats."""
    groups, rest = divmod(b.output.size, LANES)
    for group in b.parts(maximum(groups, 1)):
        for _ in b.when_nonnegative(groups - 1):
            _sum_rows(b, rule, count, group * LANES, LANES)
        for number in b.fitting(rest, range(LANES - 1, 0, -1)):
            for _ in b.when(b.within(group, 1)):
                _sum_rows(b, rule, count, groups * LANES, number)


def _sum_rows(b: Builder, rule: Float32Reduction, count: int, first: Position, number: int) -> None:
    rows = [b.input().window((first + row) * count, count) for row in range(number)]
    starts = [first_aligned(row, count) for row in range(number)]
    pairs = [Variable(b.full(0, np.float32, _PAIR)) for _ in rows]
    common = (count - max(starts)) // _PAIR
    for step in b.unrolled(common, 2):
        for row, start, pair in zip(rows, starts, pairs, strict=True):
            pair.value += row.load(start + step * _PAIR, _PAIR)
    for index, (row, start, pair) in enumerate(zip(rows, starts, pairs, strict=True)):
        for step in range(common, (count - start) // _PAIR):
            pair.value += row.load(start + step * _PAIR, _PAIR)
        acc = _closed(one_by_one(pair.value), row.load, count, start)
        b.output.store(first + index, traced(rule.finish, acc, count))


def _across_outputs(
    b: Builder,
    isa: Isa,
    rule: Float32Reduction,
    kept: Sequence[Dimension],
    terms: Sequence[Dimension],
) -> None:
    """Each lane has an output of its own."""
    inner, count = kept[-1], math.prod(each.size for each in terms)
    (stride,) = inner.strides
    widest = isa.lanes * (1 if rule.in_lanes else 4) if is_one(stride) else 4
    width = lanes_within(inner.size, widest)
    tiles = ceil_div(inner.size, width)

    for part in b.parts(math.prod(each.size for each in kept[:-1]) * tiles):
        line, tile = divmod(part, tiles)
        column = least(tile * width, inner.size - width)
        first, read = line * inner.size + column, _offset(kept[:-1], line) if kept[1:] else 0

        def term(number: Position, read: Position = read + column * stride) -> Vec:
            place = read + _offset(terms, number)
            if is_one(stride):
                return b.input().load(place, width)
            return concatenate([b.input().load(place + lane * stride) for lane in range(width)])

        if rule.in_lanes:
            acc = _in_lanes(b, term, count, first, width)
        else:
            acc = _in_order(b, term, count, width)
        b.output.store(first, traced(rule.finish, acc, count))


def _in_order(b: Builder, term: Callable[[Position], Vec], count: int, width: int) -> Vec:
    acc = Variable(b.full(0, np.float32, width))
    for number in b.loop(count):
        acc.value += term(number)
    return acc.value


def _in_lanes(
    b: Builder, term: Callable[[Position], Vec], count: int, first: Position, width: int
) -> Vec:
    """The outputs differ in their alignment. Each one that occurs is summed, and a lane picks."""
    outputs = b.as_vector(first) + b.constant(np.arange(width, dtype=np.int32)).load(0, width)
    wanted = traced(first_aligned, outputs, count % LANES)
    if not is_fixed(count):
        return _in_lanes_of_any_count(b, term, count, wanted)
    acc = b.full(0, np.float32, width)
    starts = sorted({first_aligned(row, count) for row in range(LANES)})
    if starts[1:] and count * width <= _MAX_STAGED:
        term = _staged(b, term, count, width)
    for start in starts:
        if count - start < LANES:
            aligned = _in_order(b, term, count, width)
        else:
            pair = [Variable(b.full(0, np.float32, width)) for _ in range(_PAIR)]
            for step in b.loop((count - start) // _PAIR):
                for lane, each in enumerate(pair):
                    each.value += term(start + step * _PAIR + lane)
            aligned = _closed([each.value for each in pair], term, count, start)
        acc = traced(np.where, wanted == start, aligned, acc)
    return acc


def _in_lanes_of_any_count(
    b: Builder, term: Callable[[Position], Vec], count: int, wanted: Vec
) -> Vec:
    zero = b.full(0, np.float32, wanted.lanes)
    result = Variable(zero)
    for alignment in b.loop(1 + (LANES - 1) * at_least(count % LANES, 1)):
        start = least(alignment, count)
        vectors = divmod(greatest(count - start, 0), LANES)[0]
        pairs, odd = divmod(vectors, 2)

        def at(number: Position) -> Vec:
            # The bounds of these loops depend on each other, which a clamp spares proving.
            return term(least(number, count - 1))

        pair = [Variable(zero) for _ in range(_PAIR)]
        for step in b.loop(pairs):
            for lane, each in enumerate(pair):
                each.value += at(start + step * _PAIR + lane)
        lanes = [Variable(pair[n].value + pair[LANES + n].value) for n in range(LANES)]
        for _ in b.loop(odd):
            for lane, each in enumerate(lanes):
                each.value += at(start + pairs * _PAIR + lane)
        acc = Variable(traced(fold_lanes, [each.value for each in lanes]))
        for first, stop in ((0, start), (start + vectors * LANES, count)):
            for number in b.loop(stop, first, usually=1):
                acc.value += at(number)
        result.value = traced(np.where, wanted == b.as_vector(alignment), acc.value, result.value)
    return result.value


def _staged(
    b: Builder, term: Callable[[Position], Vec], count: int, width: int
) -> Callable[[Position], Vec]:
    """Terms that lie far apart drive one another out of the cache, so they are read only once."""
    staged = b.scratch(np.float32, count * width)
    for number in b.loop(count):
        staged.store(number * width, term(number))
    return lambda number: staged.load(number * width, width)


def _closed(pair: Sequence[Vec], term: Callable[[int], Vec], count: int, start: int) -> Vec:
    """Adds what the pairs of vectors have left: an odd vector, and the values at both ends."""
    lanes = [pair[lane] + pair[LANES + lane] for lane in range(LANES)]
    end = count - (count - start) % LANES
    if (end - start) % _PAIR:
        lanes = [each + term(end - LANES + lane) for lane, each in enumerate(lanes)]
    acc: Vec = traced(fold_lanes, lanes)
    for number in (*range(start), *range(end, count)):
        acc += term(number)
    return acc


LOWERINGS = (Lowering(Float32Sum, write_sum),)
