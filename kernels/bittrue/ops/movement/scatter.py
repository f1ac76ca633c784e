"""Operators that write to the places that a tensor of indexes names."""

import math

import numpy as np
from pydantic import Field

from bittrue.arithmetic.movement.rules import AddInTurn
from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Integer
from bittrue.ops.examples import MATRIX, Example, codes, int8, plain
from bittrue.ops.index_operands import (
    SAME_TYPE,
    always,
    flat_positions,
    one_integer,
    require_least_rank,
    require_one_value,
    require_shape,
    sizes_in,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.movement.reshape import new_axis, with_axis
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot
from bittrue.tensor import Array, Shape


class SparseToDenseAttributes(Attributes):
    validate_indices: bool = Field(False, description="No effect: indexes may come in any order")


class OneHotAttributes(Attributes):
    axis: Integer = -1


class ScatterNd(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        (indexes, updates, _), shape = inputs, call.output.shape
        depth = indexes.shape[-1]
        positions = flat_positions(call.input, indexes, shape[:depth]).reshape(-1)
        rows = np.zeros((math.prod(shape[:depth]), math.prod(shape[depth:])), updates.dtype)
        np.add.at(rows, positions, updates.reshape(positions.size, rows.shape[1]))
        return rows.reshape(shape)


def _scattered(call: Call) -> Shape:
    (indexes, updates, _), shape = call.inputs, sizes_in(call.inputs[2])
    require_least_rank(indexes, 1)
    if (depth := indexes.shape[-1]) > len(shape):
        raise indexes.invalid(f"has {depth} indexes per entry, for the shape {list(shape)}")
    require_shape(updates, indexes.shape[:-1] + shape[depth:])
    return shape


class SparseToDense(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        (indexes, _, values, default), shape = inputs, call.output.shape
        positions = flat_positions(call.input, indexes.reshape(_entries(call)), shape)
        # Of several values for one place, the last one stays.
        places, from_end = np.unique(positions[::-1], return_index=True)
        dense = np.full(call.output.size, default.reshape(()))
        dense[places] = np.broadcast_to(values, positions.shape)[::-1][from_end]
        return dense.reshape(shape)


def _entries(call: Call) -> Shape:
    """The shape of the indexes as a matrix, with one row for each value."""
    return (*call.input.shape, 1, 1)[:2]


def _dense(call: Call) -> Shape:
    (indexes, _, values, default), shape = call.inputs, sizes_in(call.inputs[1])
    count, depth = _entries(call)
    if len(indexes.shape) > 2 or depth != len(shape):
        raise indexes.invalid(f"has shape {list(indexes.shape)}; it must be [N, {len(shape)}]")
    if values.shape:
        require_shape(values, (count,))
    require_one_value(default)
    return shape


class OneHot(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        (indexes, _, on, off), axis = inputs, new_axis(call.attributes.axis, call)
        hot = indexes[..., None] == np.arange(call.output.shape[axis], dtype=np.int32)
        return np.moveaxis(np.where(hot, on.reshape(()), off.reshape(())), -1, axis)


def _one_hot(call: Call) -> Shape:
    _, depth, on, off = call.inputs
    require_one_value(on)
    require_one_value(off)
    if (size := one_integer(depth)) < 0:
        raise depth.invalid(f"is {size}; it must not be negative")
    return with_axis(call, call.attributes.axis, size)


_INDEXES, _SHAPE = Slot("indexes", INDEXES), Slot("shape", INDEXES)

OPERATORS = (
    Operator(
        "ScatterNd",
        (_INDEXES, Slot("updates", ANY_TYPE), _SHAPE),
        SAME_TYPE,
        _scattered,
        {AddInTurn: ScatterNd},
        keyed_inputs=2,
        main_input=1,
        keeps_quantization=True,
        mixes_samples=always,
    ),
    Operator(
        "SparseToDense",
        (_INDEXES, _SHAPE, Slot("values", ANY_TYPE), Slot("default", ANY_TYPE, like_input=True)),
        SAME_TYPE,
        _dense,
        {Move: SparseToDense},
        SparseToDenseAttributes,
        keyed_inputs=3,
        main_input=2,
        keeps_quantization=True,
        mixes_samples=always,
    ),
    Operator(
        "OneHot",
        (
            _INDEXES,
            Slot("depth", ("int32",)),
            Slot("on", ANY_TYPE),
            Slot("off", ANY_TYPE, like_input=True),
        ),
        SAME_TYPE,
        _one_hot,
        {Move: OneHot},
        OneHotAttributes,
        keyed_inputs=3,
        main_input=2,
        keeps_quantization=True,
    ),
)

EXAMPLES = {
    "ScatterNd": Example([plain([[2], [0]]), MATRIX, plain([3, 3])], int8()),
    "SparseToDense": Example([plain([3, 1]), plain([5]), codes([7, 8]), codes(-1)], int8()),
    "OneHot": Example([plain([2, 0]), plain(3), codes(2), codes(0)], int8()),
}
