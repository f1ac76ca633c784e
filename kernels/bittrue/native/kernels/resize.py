"""ResizeBilinear and ResizeNearestNeighbor: a row of the output is a part."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic.interpolation import nearest_positions
from bittrue.call import Call
from bittrue.native.builder import Builder, Index, Position, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.resize import ResizeBilinear, ResizeNearestNeighbor
from bittrue.tensor import Array


def write_bilinear(b: Builder, isa: Isa, kernel: ResizeBilinear, call: Call) -> None:
    rule, source = kernel.rule, b.input()
    images, height, width, depth = call.input.shape
    _, output_height, output_width, _ = call.output.shape
    rows, columns, length = rule.taps(call, 1), rule.taps(call, 2), width * depth
    row_tables = [_positions(b, each) for each in (rows.first, rows.second)]
    column_tables = [_positions(b, each) for each in (columns.first, columns.second)]
    row_weights, column_weights = b.constant(rows.weight), b.constant(columns.weight)
    # Many output pixels share a column of the source, so its terms are worked out once a row.
    blank = np.zeros(1, source.dtype)
    terms = [b.scratch(each.dtype, length) for each in rule.vertical(blank, blank, rows.weight[:1])]

    for part in b.parts(images * output_height):
        image, row = divmod(part, output_height)
        neighbours = [
            source.window((image * height + at(row)) * length, length) for at in row_tables
        ]
        weight = row_weights.load(row)
        for index, lanes in b.vectors(length, isa.lanes):
            top, bottom = (each.load(index, lanes) for each in neighbours)
            for term, value in zip(terms, traced(rule.vertical, top, bottom, weight), strict=True):
                term.store(index, value)
        for column in b.loop(output_width):
            starts, weight = (
                [at(column) * depth for at in column_tables],
                column_weights.load(column),
            )
            for channel, lanes in b.vectors(depth, isa.lanes, unroll=4):
                left, right = ([t.load(start + channel, lanes) for t in terms] for start in starts)
                result = traced(rule.horizontal, left, right, weight).astype(b.output.dtype)
                b.output.store((part * output_width + column) * depth + channel, result)


def write_nearest(b: Builder, isa: Isa, kernel: ResizeNearestNeighbor, call: Call) -> None:
    source, target = b.input().view(np.uint8), b.output.view(np.uint8)
    images, height, width, depth = call.input.shape
    _, output_height, output_width, _ = call.output.shape
    row_at, column_at = (_positions(b, nearest_positions(call, axis)) for axis in (1, 2))
    pixel = depth * call.input.dtype.itemsize

    for part in b.parts(images * output_height):
        image, row = divmod(part, output_height)
        first_pixel = (image * height + row_at(row)) * width
        for column in b.loop(output_width):
            read, written = first_pixel + column_at(column), part * output_width + column
            for offset, lanes in b.vectors(pixel, 4 * isa.lanes, unroll=2):
                target.store(written * pixel + offset, source.load(read * pixel + offset, lanes))


def _positions(b: Builder, table: Array) -> Callable[[Position], Position]:
    """Reads from a constant table of positions, whose extremes bound the result."""
    entries, low, high = b.constant(table), int(table.min()), int(table.max())

    def read(index: Position) -> Position:
        name = b.code.value(f"extractelement {entries.load(index).astype(np.int64)}, i32 0")
        return Index.of(b.code, name, low, high)

    return read


LOWERINGS = (
    Lowering(ResizeBilinear, write_bilinear),
    Lowering(ResizeNearestNeighbor, write_nearest),
)
