"""ArgMax and ArgMin."""

import math

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.reduction import across_lanes, comparable
from bittrue.ops.ranking import ArgExtreme, searched_axis

# A byte and its position share one int32 key.
_POSITION_BITS = 23


def write_arg_extreme(b: Builder, isa: Isa, kernel: ArgExtreme, call: Call) -> None:
    if call.input.dtype == np.float16:
        raise Unsupported("there is no native kernel for float16")
    axis, shape, source = searched_axis(call), call.input.shape, comparable(b.input())
    length, inner, largest = shape[axis], math.prod(shape[axis + 1 :]), call.op == "ArgMax"
    by_keys = inner == 1 and source.dtype.itemsize == 1 and length <= 2**_POSITION_BITS

    for outer in b.parts(math.prod(shape[:axis])):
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
        codes = row.load(start, lanes).astype(np.int32) << _POSITION_BITS
        positions = lane_numbers + b.as_vector(start)
        keys = positions - codes if largest else positions + codes
        smallest.value = traced(np.minimum, smallest.value, keys)
    position: Vec = across_lanes(np.minimum, smallest.value) & (2**_POSITION_BITS - 1)
    return position


LOWERINGS = (Lowering(ArgExtreme, write_arg_extreme),)
