"""Sums from first to last: LiteRT's functions of float32 rows, and Cumsum."""

import math

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder, Variable, concatenate, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import pieces
from bittrue.native.kernels.reduction.softmax_f32 import largest_of
from bittrue.ops.operator import resolve_axis
from bittrue.ops.reduction.reduce import Cumsum
from bittrue.ops.rows import AlongSummedRows
from bittrue.sizes import minimum

# Each sum waits for its last addition, so a few rows take turns.
_ROWS = 4


def write_summed_rows(b: Builder, isa: Isa, kernel: AlongSummedRows, call: Call) -> None:
    length, rows, steps = call.input.shape[-1], math.prod(call.input.shape[:-1]), kernel.steps
    band = minimum(rows, _ROWS)
    terms, largest, factors = (b.scratch(np.float32, x) for x in (band * length, band, _ROWS))
    for first in pieces(b, rows, band):
        values, results = (x.window(first * length, band * length) for x in (b.input(), b.output))
        for row in b.loop(band):
            largest.store(row, largest_of(b, values.window(row * length, length), 4 * isa.lanes))
            for offset, lanes in b.vectors(length, isa.lanes):
                place = row * length + offset
                terms.store(place, traced(steps.term, values.load(place, lanes), largest.load(row)))
        sums = [Variable(b.full(0, np.float32)) for _ in range(_ROWS)]
        for offset in b.loop(length):
            for number, acc in enumerate(sums):
                acc.value += terms.load(minimum(number, band - 1) * length + offset)
        factors.store(0, traced(steps.factor, concatenate([each.value for each in sums])))
        for row in b.loop(band):
            for offset, lanes in b.vectors(length, isa.lanes):
                place = row * length + offset
                value, term = values.load(place, lanes), terms.load(place, lanes)
                results.store(
                    place, traced(steps.finish, value, largest.load(row), term, factors.load(row))
                )


def write_cumsum(b: Builder, isa: Isa, _kernel: Cumsum, call: Call) -> None:
    if call.input.dtype.itemsize < 4:
        raise Unsupported(f"the native kernel takes no {call.input.dtype}")
    shape, axis = call.input.shape, resolve_axis(int(call.inputs[1].constant.flat[0]), call.input)
    length, inner = shape[axis], math.prod(shape[axis + 1 :])
    for outer in b.parts(math.prod(shape[:axis])):
        for offset, lanes in b.vectors(inner, isa.lanes):
            acc = Variable(b.full(0, call.input.dtype, lanes))
            for step in b.loop(length):
                position = length - 1 - step if call.attributes.reverse else step
                place, before = (outer * length + position) * inner + offset, acc.value
                acc.value = before + b.input().load(place, lanes)
                b.output.store(place, before if call.attributes.exclusive else acc.value)


LOWERINGS = (Lowering(AlongSummedRows, write_summed_rows), Lowering(Cumsum, write_cumsum))
