"""Gather, GatherNd and EmbeddingLookup: copies of the rows that indexes name."""

import math
from dataclasses import dataclass

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Index, Position, greatest, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.copying import Arrays
from bittrue.ops.gathering import EmbeddingLookup, Gather, Gathering, GatherNd
from bittrue.registry import Task
from bittrue.tensor import Shape


def write_gathering(b: Builder, isa: Isa, kernel: Gathering, call: Call) -> None:
    at, formula = kernel.lookup(call), kernel.formula
    table, indexes, output = b.input(kernel.table), b.input(kernel.indexes), b.output
    if not table.size or (formula and output.dtype != np.float32):
        raise Unsupported("the native kernel takes no empty table, and decodes only to float32")
    if formula is None:
        table, output = (each.view(f"u{each.dtype.itemsize}") for each in (table, output))
    constants = [b.constant(each) for each in formula.constants] if formula else []
    for batch in b.loop(at.batches):
        for outer in b.loop(at.outer):
            plane = batch * at.outer + outer
            for entry in b.loop(at.count):
                row = _row(b, indexes, (batch * at.count + entry) * len(at.sizes), at.sizes)
                read = (plane * math.prod(at.sizes) + row) * at.row
                by_row = [each.load(row if each.size > 1 else 0) for each in constants]
                for offset, lanes in b.vectors(at.row, 4 * isa.lanes // output.dtype.itemsize):
                    values = table.load(read + offset, lanes)
                    if formula:
                        values = traced(formula.function, values, *by_row)
                    output.store((plane * at.count + entry) * at.row + offset, values)


def _row(b: Builder, indexes: Buffer, first: Position, sizes: Shape) -> Position:
    """Indexes are clamped, so the code is safe even if they change after their check."""
    row: Position = 0
    for axis, size in enumerate(sizes):
        lane = indexes.load(first + axis).astype(np.int32).astype(np.int64)
        index = Index.of(b.code, b.code.value(f"extractelement {lane}, i32 0"), -(2**31), 2**31)
        row = row * size + greatest(least(index, size - 1), 0)
    return row


@dataclass(frozen=True)
class _CheckedIndexes:
    kernel: Gathering
    call: Call
    routine: Task
    parts: int = 1

    def run(self, inputs: Arrays, outputs: Arrays, parts: range) -> None:
        self.kernel.positions(self.call, inputs[self.kernel.indexes])
        self.routine.run(inputs, outputs, parts)


def _checked(kernel: Gathering, call: Call, routine: Task) -> Task:
    if call.output.size:
        indexes = call.inputs[kernel.indexes].data
        if indexes is None:
            return _CheckedIndexes(kernel, call, routine)
        kernel.positions(call, indexes)
    return routine


LOWERINGS = tuple(
    Lowering(kernel, write_gathering, _checked) for kernel in (Gather, GatherNd, EmbeddingLookup)
)
