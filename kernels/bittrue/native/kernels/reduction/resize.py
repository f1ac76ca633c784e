"""ResizeBilinear and ResizeNearestNeighbor: a row of the output is a part."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.reduction.resize import Bilinear, Taps, in_16_bits, nearest_positions
from bittrue.call import Call
from bittrue.memory import reserved
from bittrue.native.builder import Buffer, Builder, Index, Position, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.byte_vectors import saturated
from bittrue.ops.reduction.resize import ResizeBilinear, ResizeNearestNeighbor
from bittrue.ops.slicing import BYTES_PER_ELEMENT
from bittrue.sizes import estimate, is_fixed, maximum
from bittrue.tensor import Array

# The two neighbours' positions and the weight, by the output's position on an axis.
_Taps: TypeAlias = tuple[Callable[[Position], Position], Callable[[Position], Position], Buffer]


def write_bilinear(b: Builder, isa: Isa, kernel: ResizeBilinear, call: Call) -> None:
    is_free = not is_fixed(call.input.size, call.output.size)
    rule, source = (not is_free and in_16_bits(kernel.rule, call)) or kernel.rule, b.input()
    images, height, width, depth = call.input.shape
    _, output_height, output_width, _ = call.output.shape
    example, length = call.with_sizes(estimate), width * depth
    with _making_tables(example):
        top_at, bottom_at, row_weights = _taps(b, rule.taps(example, 1), output_height, height)
        columns = _taps(b, rule.taps(example, 2), output_width, width)
    # Many output pixels share a column of the source, so its terms are worked out once a row.
    blank = np.zeros(1, source.dtype)
    terms = [
        b.scratch(each.dtype, length + 2 * isa.lanes)
        for each in rule.vertical(blank, blank, np.zeros(1, row_weights.dtype))
    ]
    for term in terms:
        b.fill(term.window(length, 2 * isa.lanes), 0)

    for part in b.parts(images * output_height):
        image, row = divmod(part, output_height)
        neighbours = [
            source.window((image * height + at(row)) * length, length) for at in (top_at, bottom_at)
        ]
        weight = row_weights.load(row)
        for index, lanes in b.vectors(length, _lanes(isa, terms[0])):
            top, bottom = (each.load(index, lanes) for each in neighbours)
            for term, value in zip(terms, traced(rule.vertical, top, bottom, weight), strict=True):
                term.store(index, value)
        target = b.output.window(part * output_width * depth, output_width * depth)
        _blend_columns(b, isa, rule, columns, depth, terms, target)


def _blend_columns(
    b: Builder,
    isa: Isa,
    rule: Bilinear,
    taps: _Taps,
    depth: int,
    terms: Sequence[Buffer],
    target: Buffer,
) -> None:
    starts, weights = taps[:2], taps[2]
    count, is_bytes = weights.size, target.dtype.itemsize == 1
    vector, block = _lanes(isa, terms[0]), isa.lanes * (4 if is_bytes else 1)
    whole, rest = divmod(depth, block)

    def blend(column: Position, channel: Position, channels: int, stored: int) -> None:
        lanes = -(-channels // vector) * vector
        left, right = (
            [t.load(at(column) * depth + channel, lanes) for t in terms] for at in starts
        )
        result = traced(rule.horizontal, left, right, weights.load(column))
        if is_bytes and result.dtype.itemsize > 2:
            result = saturated(isa, result.astype(np.int32), target.dtype)
        kept = result.astype(target.dtype).take([min(lane, lanes) for lane in range(stored)])
        target.store(column * depth + channel, kept)

    # A power of two is one store. It spills into the next pixels, which are written later.
    padded = 1 << (rest - 1).bit_length() if rest else 0
    roomy = maximum(count - math.ceil((padded - rest) / depth), 0)
    for first, stop, stored in ((0, roomy, padded), (roomy, count, rest)):
        for column in b.loop(stop, first):
            for number in b.loop(whole):
                blend(column, number * block, block, block)
            if rest:
                blend(column, whole * block, rest, stored)


def _lanes(isa: Isa, terms: Buffer) -> int:
    return 2 * isa.lanes if terms.dtype.itemsize == 2 else isa.lanes


def write_nearest(b: Builder, isa: Isa, kernel: ResizeNearestNeighbor, call: Call) -> None:
    source, target = b.input().view(np.uint8), b.output.view(np.uint8)
    images, height, width, depth = call.input.shape
    _, output_height, output_width, _ = call.output.shape
    rows, columns = _nearest_tables(kernel, call.with_sizes(estimate))
    row_at = _positions(b, rows, output_height, height)
    column_at = _positions(b, columns, output_width, width)
    pixel = depth * call.input.dtype.itemsize

    for part in b.parts(images * output_height):
        image, row = divmod(part, output_height)
        first_pixel = (image * height + row_at(row)) * width
        for column in b.loop(output_width):
            read, written = first_pixel + column_at(column), part * output_width + column
            for offset, lanes in b.vectors(pixel, 4 * isa.lanes, unroll=2):
                target.store(written * pixel + offset, source.load(read * pixel + offset, lanes))


def _taps(b: Builder, example: Taps, count: int, size: int) -> _Taps:
    first, second = (_positions(b, each, count, size) for each in (example.first, example.second))
    return first, second, b.table(example.weight, count)


def _positions(b: Builder, example: Array, count: int, size: int) -> Callable[[Position], Position]:
    """Reads from a table of `count` positions on an axis of `size`."""
    entries = b.table(example, count)
    if not 0 <= example.min() <= example.max() < estimate(size):
        raise AssertionError("a position lies outside its axis")

    def read(index: Position) -> Position:
        if not is_fixed(count, size):
            return b.index(entries.load(index), 0, size - 1)
        name = b.code.value(f"extractelement {entries.load(index).astype(np.int64)}, i32 0")
        return Index.of(b.code, name, 0, size - 1)

    return read


def _bilinear_tables(kernel: ResizeBilinear, call: Call) -> Sequence[Array]:
    with _making_tables(call):
        return *kernel.rule.taps(call, 1), *kernel.rule.taps(call, 2)


def _nearest_tables(_kernel: ResizeNearestNeighbor, call: Call) -> Sequence[Array]:
    with _making_tables(call):
        return nearest_positions(call, 1), nearest_positions(call, 2)


def _making_tables(call: Call) -> AbstractContextManager[None]:
    return reserved(BYTES_PER_ELEMENT * sum(call.output.shape[1:3]))


LOWERINGS = (
    Lowering(ResizeBilinear, write_bilinear, _bilinear_tables),
    Lowering(ResizeNearestNeighbor, write_nearest, _nearest_tables),
)
