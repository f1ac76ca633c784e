"""Softmax: three passes over each row, with the exponentials from a table."""

from functools import partial

import numpy as np

from bittrue.arithmetic.reduction.softmax import TabulatedReciprocal
from bittrue.call import Call
from bittrue.native.builder import Builder, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.reduction.reduce import fold_row
from bittrue.ops.reduction.softmax import Softmax


def write_softmax(b: Builder, isa: Isa, kernel: Softmax, call: Call) -> None:
    steps, length = kernel.steps(call), call.input.shape[-1]
    terms, exponential_table = b.constant(steps.terms), b.constant(steps.exponentials)
    exponentials = b.scratch(steps.exponentials.dtype, length)
    distance_type = np.dtype(f"u{call.input.dtype.itemsize}")
    invert = steps.reciprocal
    if isinstance(invert, TabulatedReciprocal):
        invert = partial(invert, look_up=b.constant(invert.table).look_up)

    for row in b.parts(call.input.size // length):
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


LOWERINGS = (Lowering(Softmax, write_softmax),)
