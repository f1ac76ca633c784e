"""Operators that give a tensor with some of its entries replaced, or combined with others."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.movement.rules import AddInTurn
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Integer
from bittrue.ops.examples import MATRIX, Example, codes, int8, plain
from bittrue.ops.index_operands import (
    DATA,
    SAME_TYPE,
    always,
    flat_positions,
    require_least_rank,
    require_shape,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.movement.gather import picked_shape
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot, resolve_axis
from bittrue.tensor import Array, Shape

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class UpdateAttributes(Attributes):
    reduction: Literal["none", "add", "mul", "max", "min"] = Field(
        "none", description="With none, the last of several updates to one place stays"
    )


class ElementsAttributes(UpdateAttributes):
    axis: Integer = 0


def _positions(call: Call, coordinates: Array, sizes: Shape) -> Array:
    """Negative indexes count from the end."""
    ends = np.array(sizes, np.int64)
    wrapped = np.where((coordinates < 0) & (coordinates >= -ends), coordinates + ends, coordinates)
    return flat_positions(call.inputs[1], wrapped, sizes)


def _updated(call: Call, whole: Array, depth: int, positions: Array, updates: Array) -> Array:
    rows = whole.reshape(math.prod(whole.shape[:depth]), math.prod(whole.shape[depth:])).copy()
    positions, updates = positions.reshape(-1), updates.reshape(positions.size, rows.shape[1])
    if call.attributes.reduction in _REDUCTIONS:
        _REDUCTIONS[call.attributes.reduction].at(rows, positions, updates)
    else:
        places, from_end = np.unique(positions[::-1], return_index=True)
        rows[places] = updates[::-1][from_end]
    return rows.reshape(whole.shape)


class ScatterInto(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        whole, indexes, updates = inputs
        depth = indexes.shape[-1]
        return _updated(call, whole, depth, _positions(call, indexes, whole.shape[:depth]), updates)


def _with_rows_updated(call: Call) -> Shape:
    whole, indexes, updates = call.inputs
    require_least_rank(indexes, 1)
    require_least_rank(whole, depth := indexes.shape[-1])
    require_shape(updates, indexes.shape[:-1] + whole.shape[depth:])
    return whole.shape


class ScatterElements(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        (whole, indexes, updates), axis = inputs, resolve_axis(call.attributes.axis, call.input)
        coordinates: list[Array] = list(np.indices(indexes.shape, sparse=True))
        coordinates[axis] = _positions(call, indexes[..., None], whole.shape[axis : axis + 1])
        positions = np.ravel_multi_index(coordinates, whole.shape)
        return _updated(call, whole, whole.ndim, np.asarray(positions), updates)


def _with_elements_updated(call: Call) -> Shape:
    require_shape(call.inputs[2], picked_shape(call))
    return call.input.shape


OPERATORS = tuple(
    Operator(
        kernel.__name__,
        (DATA, Slot("indexes", INDEXES), Slot("updates", ANY_TYPE, like_input=True)),
        SAME_TYPE,
        shape,
        {AddInTurn: kernel},
        attributes,
        work=lambda call: call.input.size + 32 * (call.inputs[1].size + call.inputs[2].size),
        keeps_quantization=True,
        mixes_samples=always,
    )
    for kernel, shape, attributes in (
        (ScatterInto, _with_rows_updated, UpdateAttributes),
        (ScatterElements, _with_elements_updated, ElementsAttributes),
    )
)

EXAMPLES = {
    "ScatterInto": Example([MATRIX, plain([[1, 2], [0, 0]]), codes([8, 9])], int8()),
    "ScatterElements": Example([MATRIX, plain([[2], [0]]), codes([[8], [9]])], int8(), {"axis": 1}),
}
