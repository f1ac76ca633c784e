"""Gather, GatherNd and EmbeddingLookup: copies of the rows that indexes name."""

import math

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import parts_for, share
from bittrue.ops.movement.gather import EmbeddingLookup, Gather, GatherKernel, GatherNd
from bittrue.sizes import is_fixed, minimum, provably
from bittrue.tensor import Shape


def write_gather(b: Builder, isa: Isa, kernel: GatherKernel, call: Call) -> None:
    at, formula = kernel.lookup(call), kernel.formula
    table, indexes, output = b.input(kernel.table), b.input(kernel.indexes), b.output
    if provably(table.size == 0) or (formula and output.dtype != np.float32):
        raise Unsupported("the native kernel takes no empty table, and decodes only to float32")
    if (known := call.inputs[kernel.indexes].data) is not None and is_fixed(table.size):
        kernel.positions(call, known)
    if formula is None:
        table, output = (each.view(f"u{each.dtype.itemsize}") for each in (table, output))
    constants = [b.constant(each) for each in formula.constants] if formula else []
    parts = minimum(at.count, parts_for(call.output.nbytes))
    for batch in b.loop(at.batches):
        for outer in b.loop(at.outer):
            plane = batch * at.outer + outer
            for entry in share(b, at.count, parts):
                row = _row(b, indexes, (batch * at.count + entry) * len(at.sizes), at.sizes)
                read = (plane * math.prod(at.sizes) + row) * at.row
                by_row = [each.load(row if each.size > 1 else 0) for each in constants]
                for offset, lanes in b.vectors(at.row, 4 * isa.lanes // output.dtype.itemsize):
                    values = table.load(read + offset, lanes)
                    if formula:
                        values = traced(formula.function, values, *by_row)
                    output.store((plane * at.count + entry) * at.row + offset, values)


def _row(b: Builder, indexes: Buffer, first: Position, sizes: Shape) -> Position:
    """An index outside the table is left to the reference kernel, which wraps or refuses it."""
    row: Position = 0
    for axis, size in enumerate(sizes):
        index = indexes.load(first + axis).astype(np.int64)
        b.fall_back_if((index < 0) | (index >= size))
        row = row * size + b.index(index, 0, size - 1)
    return row


LOWERINGS = tuple(Lowering(each, write_gather) for each in (Gather, GatherNd, EmbeddingLookup))
