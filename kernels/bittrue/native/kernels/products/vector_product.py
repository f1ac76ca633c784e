"""MatVec, for a right operand of one column."""

import math
import operator
from functools import reduce

import numpy as np

from bittrue.arithmetic.products.vector_product import LANES, fold, runs_of
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import one_by_one
from bittrue.native.kernels.common.strided import is_one, matrix_number
from bittrue.ops.products.vector_product import MatVec
from bittrue.sizes import is_fixed


def write_vector_product(b: Builder, isa: Isa, _kernel: MatVec, call: Call) -> None:
    (rows, depth), batch = call.input.shape[-2:], call.output.shape[:-2]
    if not (is_fixed(rows, depth) and is_one(call.output.shape[-1])):
        raise Unsupported("the native kernel takes a matrix of fixed size, and one column")
    for number in b.parts(math.prod(batch)):
        matrix, column = (
            b.input(n).window(matrix_number(number, batch, call.inputs[n].shape) * size, size)
            for n, size in enumerate((rows * depth, depth))
        )
        if rows == 1:
            b.output.store(number, _in_runs(b, matrix, column))
            continue
        for first, run, count in runs_of(rows):
            for group in b.loop(count):
                own = [first + group * run + n for n in range(run)]
                for row, lanes in zip(own, _in_lanes(b, matrix, own, column), strict=True):
                    b.output.store(number * rows + row, traced(fold, one_by_one(lanes), run))


def _in_runs(b: Builder, row: Buffer, column: Buffer) -> Vec:
    acc = Variable(b.full(0, np.float32))
    for first, run, count in runs_of(column.size):
        for group in b.loop(count):
            products = row.load(first + group * run, run) * column.load(first + group * run, run)
            acc.value += reduce(operator.add, one_by_one(products))
    return acc.value


def _in_lanes(b: Builder, matrix: Buffer, rows: list[Position], column: Buffer) -> list[Vec]:
    depth = column.size
    accs = [Variable(b.full(0, np.float32, LANES)) for _ in rows]

    def add(start: Position, lanes: int) -> None:
        for row, acc in zip(rows, accs, strict=True):
            products = matrix.load(row * depth + start, lanes) * column.load(start, lanes)
            acc.value += products.take([min(lane, lanes) for lane in range(LANES)])

    for vector in b.loop(depth // LANES):
        add(vector * LANES, LANES)
    if depth % LANES:
        add(depth - depth % LANES, depth % LANES)
    return [each.value for each in accs]


LOWERINGS = (Lowering(MatVec, write_vector_product),)
