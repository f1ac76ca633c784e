"""Operators that read the places that a tensor of indexes names."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.movement.rules import DecodeRows
from bittrue.arithmetic.rules import Formula, Move
from bittrue.arithmetic.unquantized import refuse_any
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.attributes import Attributes, Count, Integer
from bittrue.ops.examples import FLOAT32, MATRIX, Example, int8, plain
from bittrue.ops.index_operands import (
    DATA,
    SAME_TYPE,
    flat_positions,
    require_least_rank,
    require_shape,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.movement.copying import box
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot, resolve_axis
from bittrue.tensor import Array, Shape


class GatherAttributes(Attributes):
    axis: Integer = 0
    batch_dims: Integer = 0


class ReverseSequenceAttributes(Attributes):
    seq_dim: Count = 1
    batch_dim: Count = 0


@dataclass(frozen=True)
class Lookup:
    """`output[b, o, n, :] = table[b, o, *indexes[b, n, :], :]`, once axes are merged."""

    batches: int
    outer: int
    count: int
    # The table's axes that one entry of the indexes covers.
    sizes: Shape
    row: int


class GatherKernel(ReferenceKernel):
    # Positions among the inputs.
    table, indexes = 0, 1
    formula: Formula | None = None

    @abstractmethod
    def lookup(self, call: Call) -> Lookup: ...

    def working_bytes(self, call: Call) -> int:
        """The table is only read, however large it is."""
        rows = self.bytes_per_element * call.output.size if self.formula else 2 * call.output.nbytes
        return self.bytes_per_element * call.inputs[self.indexes].size + rows

    def positions(self, call: Call, indexes: Array) -> Array:
        """Raises on an index outside the table."""
        at = self.lookup(call)
        coordinates = indexes.reshape(at.batches, at.count, len(at.sizes))
        return flat_positions(call.inputs[self.indexes], coordinates, at.sizes)

    def compute(self, call: Call, *inputs: Array) -> Array:
        at, positions = self.lookup(call), self.positions(call, inputs[self.indexes])
        table = inputs[self.table].reshape(at.batches, at.outer, math.prod(at.sizes), at.row)
        rows = table[np.arange(at.batches)[:, None], :, positions].swapaxes(1, 2)
        if self.formula:
            constants = self.formula.constants
            by_row = (each.take(positions[0], mode="clip")[:, None] for each in constants)
            rows = self.formula.function(rows, *by_row)
        return rows.reshape(call.output.shape)


def _gather_axes(call: Call) -> tuple[int, int]:
    """How many axes are batches, and the axis that the indexes count along."""
    (table, indexes), given = call.inputs, call.attributes.batch_dims
    axis = resolve_axis(call.attributes.axis, table)
    batch_dims = given + len(indexes.shape) if given < 0 else given
    most = min(axis, len(indexes.shape))
    if not 0 <= batch_dims <= most:
        raise InvalidInput(f"attribute 'batch_dims' is {given}; it must come to 0 to {most}")
    require_shape(indexes, table.shape[:batch_dims] + indexes.shape[batch_dims:])
    return batch_dims, axis


class Gather(GatherKernel):
    def lookup(self, call: Call) -> Lookup:
        (batch_dims, axis), shape = _gather_axes(call), call.input.shape
        return Lookup(
            batches=math.prod(shape[:batch_dims]),
            outer=math.prod(shape[batch_dims:axis]),
            count=math.prod(call.inputs[1].shape[batch_dims:]),
            sizes=(shape[axis],),
            row=math.prod(shape[axis + 1 :]),
        )


def _gathered(call: Call) -> Shape:
    (batch_dims, axis), shape = _gather_axes(call), call.input.shape
    return *shape[:axis], *call.inputs[1].shape[batch_dims:], *shape[axis + 1 :]


class GatherNd(GatherKernel):
    def lookup(self, call: Call) -> Lookup:
        shape, (*entries, depth) = call.input.shape, call.inputs[1].shape
        return Lookup(1, 1, math.prod(entries), shape[:depth], math.prod(shape[depth:]))


def _gathered_nd(call: Call) -> Shape:
    table, indexes = call.inputs
    require_least_rank(indexes, 1)
    require_least_rank(table, indexes.shape[-1])
    return indexes.shape[:-1] + table.shape[indexes.shape[-1] :]


class EmbeddingLookup(GatherKernel):
    table, indexes = 1, 0

    def __init__(self, call: Call, rule: Move | DecodeRows) -> None:
        self.formula = rule.derive(call) if isinstance(rule, DecodeRows) else None

    def lookup(self, call: Call) -> Lookup:
        shape = call.inputs[1].shape
        return Lookup(1, 1, call.input.size, shape[:1], math.prod(shape[1:]))


def _embedded(call: Call) -> Shape:
    indexes, table = call.inputs
    indexes.require_rank(1, "one index per row")
    require_least_rank(table, 2)
    return indexes.shape + table.shape[1:]


class _MayDecode(Operator):
    """The output may have another type than the table, but not under the rule `Move`."""

    def legal_datatypes(self) -> Iterator[tuple[str, ...]]:
        return (each for each in super().legal_datatypes() if each[1] == each[2])


class ReverseSequence(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        axes = call.attributes.batch_dim, call.attributes.seq_dim
        sequences, lengths = np.moveaxis(inputs[0], axes, (0, 1)), inputs[1][:, None]
        batches, steps = sequences.shape[:2]
        if (wrong := lengths[(lengths < 0) | (lengths > steps)]).size:
            raise call.inputs[1].invalid(f"holds the length {wrong[0]}; it must be 0 to {steps}")
        step = np.arange(steps, dtype=np.int32)
        taken = np.where(step < lengths, lengths - 1 - step, step)
        return np.moveaxis(sequences[np.arange(batches)[:, None], taken], (0, 1), axes)


def _reversed_sequences(call: Call) -> Shape:
    batch_axis = resolve_axis(call.attributes.batch_dim, call.input)
    if batch_axis == resolve_axis(call.attributes.seq_dim, call.input):
        raise InvalidInput(f"'batch_dim' and 'seq_dim' are both {batch_axis}; they must differ")
    require_shape(call.inputs[1], (call.input.shape[batch_axis],))
    return call.input.shape


class GatherElementsAttributes(Attributes):
    axis: Integer = 0


class GatherElements(ReferenceKernel):
    """Negative indexes count from the end."""

    def compute(self, call: Call, *inputs: Array) -> Array:
        (table, indexes), axis = inputs, resolve_axis(call.attributes.axis, call.input)
        size = table.shape[axis]
        is_outside = (indexes < -size) | (indexes >= size)
        refuse_any(call.inputs[1], indexes, is_outside, f"the axis has size {size}")
        reach = [size if each == axis else count for each, count in enumerate(indexes.shape)]
        return np.take_along_axis(box(table, [0] * table.ndim, reach), indexes, axis)


def picked_shape(call: Call) -> Shape:
    (table, indexes, *_), axis = call.inputs, resolve_axis(call.attributes.axis, call.input)
    indexes.require_rank(len(table.shape), f"like {table.label}")
    if any(n > table.shape[each] for each, n in enumerate(indexes.shape) if each != axis):
        raise indexes.invalid(
            f"has shape {list(indexes.shape)}; off axis {axis} it must fit {list(table.shape)}"
        )
    return indexes.shape


_INDEXES = Slot("indexes", (*INDEXES, "int16"))

OPERATORS = (
    Operator(
        "Gather",
        (DATA, _INDEXES),
        SAME_TYPE,
        _gathered,
        {Move: Gather},
        GatherAttributes,
        keeps_quantization=True,
        mixes_samples=lambda call: call.input.data is None and _gather_axes(call)[1] == 0,
    ),
    Operator(
        "GatherNd",
        (DATA, _INDEXES),
        SAME_TYPE,
        _gathered_nd,
        {Move: GatherNd},
        keeps_quantization=True,
        mixes_samples=lambda call: call.input.data is None,
    ),
    _MayDecode(
        "EmbeddingLookup",
        (Slot("indexes", ("int32",)), Slot("table", ANY_TYPE, allows_zero_scale=True)),
        Slot("output", ANY_TYPE),
        _embedded,
        {Move: EmbeddingLookup, DecodeRows: EmbeddingLookup},
        keyed_inputs=2,
        main_input=1,
        mixes_samples=lambda call: call.inputs[1].data is None,
    ),
    Operator(
        "ReverseSequence",
        (DATA, Slot("lengths", INDEXES)),
        SAME_TYPE,
        _reversed_sequences,
        {Move: ReverseSequence},
        ReverseSequenceAttributes,
        keeps_quantization=True,
        mixes_samples=lambda call: call.attributes.batch_dim != 0,
    ),
    Operator(
        "GatherElements",
        (DATA, Slot("indexes", INDEXES)),
        SAME_TYPE,
        picked_shape,
        {Move: GatherElements},
        GatherElementsAttributes,
        keeps_quantization=True,
        mixes_samples=lambda call: resolve_axis(call.attributes.axis, call.input) == 0,
    ),
)

EXAMPLES = {
    "GatherElements": Example([MATRIX, plain([[2, 0], [1, 1]])], int8(), {"axis": 1}),
    "Gather": Example([MATRIX, plain([2, 0])], int8(), {"axis": 1}),
    "GatherNd": Example([MATRIX, plain([[1, 2], [0, 0]])], int8()),
    "EmbeddingLookup": Example([plain([1, 1, 0]), MATRIX], FLOAT32),
    "ReverseSequence": Example([MATRIX, plain([3, 2])], int8(), {"seq_dim": 1, "batch_dim": 0}),
}
