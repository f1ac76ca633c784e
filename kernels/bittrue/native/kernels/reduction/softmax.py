"""Softmax: three passes over each row, with the exponentials from a table."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from bittrue.arithmetic.reduction.softmax import TabulatedReciprocal
from bittrue.call import Call
from bittrue.native.builder import Builder, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.reduction.reduce import fold_row
from bittrue.ops.reduction.softmax import Softmax
from bittrue.sizes import estimate, is_fixed
from bittrue.tensor import Array


def write_softmax(b: Builder, isa: Isa, kernel: Softmax, call: Call) -> None:
    steps, length = kernel.steps(call.with_sizes(estimate)), call.input.shape[-1]
    by_length = b.constant if is_fixed(length) else lambda table: b.table(table, table.size)
    terms, exponential_table = by_length(steps.terms), by_length(steps.exponentials)
    exponentials = b.scratch(steps.exponentials.dtype, length)
    distance_type = np.dtype(f"u{call.input.dtype.itemsize}")
    invert = steps.reciprocal
    if isinstance(invert, TabulatedReciprocal):
        invert = partial(invert, look_up=b.constant(invert.table).look_up)

    for row in b.parts(math.prod(call.input.shape[:-1])):
        quantized, output = (each.window(row * length, length) for each in (b.input(), b.output))
        largest = fold_row(b, isa, np.maximum, quantized)
        acc = Variable(b.full(0, terms.dtype))
        for index in b.loop(length):
            distance: Vec = (largest - quantized.load(index)).astype(distance_type)
            acc.value = acc.value + terms.look_up(distance)
            exponentials.store(index, exponential_table.look_up(distance))

        reciprocal = traced(invert, acc.value)
        for index, lanes in b.vectors(length, isa.lanes):
            shares = traced(steps.normalize, exponentials.load(index, lanes), *reciprocal)
            output.store(index, shares.astype(output.dtype))


def _tables(kernel: Softmax, call: Call) -> Sequence[Array]:
    steps = kernel.steps(call)
    return steps.terms, steps.exponentials


LOWERINGS = (Lowering(Softmax, write_softmax, _tables),)
