"""ArgMax and ArgMin."""

import math
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded
from bittrue.native.kernels.reduction.reduce import comparable
from bittrue.ops.reduction.ranking import ArgExtreme, searched_axis
from bittrue.sizes import ceil_div, is_fixed, provably
from bittrue.tensor import Shape

# A byte and its position share one int32 key.
_POSITION_BITS = 23
# In a short row they share 16 bits, and several rows share the work of folding their lanes.
_LONGEST_SHORT_ROW = 64
_MAX_ROWS_AT_ONCE = 16


def write_arg_extreme(b: Builder, isa: Isa, kernel: ArgExtreme, call: Call) -> None:
    if call.input.dtype == np.float16:
        raise Unsupported("there is no native kernel for float16")
    axis, shape, source = searched_axis(call), call.input.shape, comparable(b.input())
    length, inner, largest = shape[axis], math.prod(shape[axis + 1 :]), call.op == "ArgMax"
    by_keys = provably(inner == 1) and source.dtype.itemsize == 1
    by_keys = by_keys and is_fixed(length) and length <= 2**_POSITION_BITS
    rows = math.prod(shape[:axis])
    spare = rows - _MAX_ROWS_AT_ONCE if by_keys and 2 <= length <= _LONGEST_SHORT_ROW else -1
    for _ in b.when_nonnegative(spare):
        _in_short_rows(b, source, length, largest)
    # Where free sizes give too few rows for that, there is one part.
    for _ in b.when_nonnegative(-1 - spare):
        outers = b.parts(rows) if is_fixed(spare) else b.loop(rows)
        _one_by_one(b, isa, outers, (length, inner), largest, by_keys)


def _one_by_one(
    b: Builder, isa: Isa, outers: Iterator[Position], shape: Shape, largest: bool, by_keys: bool
) -> None:
    source, (length, inner) = comparable(b.input()), shape
    for outer in outers:
        block = source.window(outer * length * inner, length * inner)
        if by_keys:
            b.output.store(outer, _in_row(b, isa, block, largest).astype(b.output.dtype))
            continue
        for column, lanes in b.vectors(inner, isa.lanes):
            best, found = Variable(block.load(column, lanes)), Variable(b.full(0, np.int32, lanes))
            for position in b.loop(length):
                value, held = block.load(position * inner + column, lanes), best.value
                wins = value > held if largest else value < held
                if source.dtype.kind == "f":
                    wins = wins | (traced(np.isnan, held) & ~traced(np.isnan, value))
                best.value = traced(np.where, wins, value, held)
                found.value = traced(np.where, wins, b.as_vector(position), found.value)
            b.output.store(outer * inner + column, found.value.astype(b.output.dtype))


def _in_row(b: Builder, isa: Isa, row: Buffer, largest: bool) -> Vec:
    """The smallest key holds the wanted byte in its high bits, and its first position below."""
    lanes = min(isa.lanes, 1 << (row.size.bit_length() - 1))
    lane_numbers = b.constant(np.arange(lanes, dtype=np.int32)).load(0, lanes)
    smallest = Variable(b.full(np.iinfo(np.int32).max, np.int32, lanes))
    for start in b.tiles(row.size, lanes):
        quantized = row.load(start, lanes).astype(np.int32) << _POSITION_BITS
        positions = lane_numbers + b.as_vector(start)
        keys = positions - quantized if largest else positions + quantized
        smallest.value = traced(np.minimum, smallest.value, keys)
    position: Vec = traced(folded, np.minimum, smallest.value) & (2**_POSITION_BITS - 1)
    return position


def _in_short_rows(b: Builder, source: Buffer, length: int, largest: bool) -> None:
    """Keys as in `_in_row`. As many rows as a vector has lanes end with one lane each."""
    lanes, rows = min(_MAX_ROWS_AT_ONCE, 1 << (length.bit_length() - 1)), b.output.size
    # Flipping these bits makes the wanted byte the smallest unsigned one.
    flipped = (0x80 if source.dtype == np.int8 else 0) ^ (0xFF if largest else 0)
    marks = b.constant((np.arange(length) | flipped << 8).astype(np.uint16))
    starts = [min(start, length - lanes) for start in range(0, length, lanes)]

    def smallest(block: Buffer, row: int, step: int) -> Vec:
        """Lane `n` is a candidate for the row `row + n // step * step`."""
        if step == lanes:
            quantized = (block.load(row * length + at, lanes).astype(np.uint16) for at in starts)
            keys = (x << 8 ^ marks.load(at, lanes) for x, at in zip(quantized, starts, strict=True))
            least_keys: Vec = reduce(partial(traced, np.minimum), keys)
            return least_keys
        return _merged(smallest(block, row, 2 * step), smallest(block, row + step, 2 * step), step)

    for tile in b.parts(ceil_div(rows, lanes)):
        first = least(tile * lanes, rows - lanes)
        block = source.view(np.uint8).window(first * length, lanes * length)
        b.output.store(first, (smallest(block, 0, 1) & 0xFF).astype(b.output.dtype))


def _merged(first: Vec, second: Vec, step: int) -> Vec:
    """Folds lanes that are `step` apart. Those of `second` end up in the higher of each two."""
    count = first.lanes
    own = first.take([n + count * bool(n & step) for n in range(count)], second)
    other = first.take([(n ^ step) + count * bool(n & step) for n in range(count)], second)
    merged: Vec = traced(np.minimum, own, other)
    return merged


LOWERINGS = (Lowering(ArgExtreme, write_arg_extreme),)
