"""Operators that make a tensor from a shape, a few values or a diagonal."""

import itertools
import math
from contextlib import suppress
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.movement.rules import AddInTurn
from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.attributes import AnyCase, Attributes
from bittrue.ops.examples import FLOAT_MATRIX, MATRIX, Example, codes, int8, plain
from bittrue.ops.index_operands import (
    DATA,
    SAME_TYPE,
    always,
    axis_count,
    require_least_rank,
    require_one_value,
    require_shape,
    sizes_in,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.movement.copying import Arrays, Copies, Copying
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot, same_shape
from bittrue.sizes import minimum
from bittrue.sizes.assumptions import derived
from bittrue.tensor import Array, Shape, TensorSpec


class ShapeAttributes(Attributes):
    out_type: Annotated[Literal["INT32", "INT64"], AnyCase] | None = Field(
        None, description="If given, the output's datatype"
    )


class ShapeOf(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        return np.array(call.input.shape)


def _one_per_axis(call: Call) -> Shape:
    if (stated := call.attributes.out_type) not in (None, call.output.dtype.name.upper()):
        raise call.output.invalid(f"is {call.output.dtype}, but attribute 'out_type' is {stated}")
    return (len(call.input.shape),)


class Rank(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        return np.array(len(call.input.shape))


class BroadcastArgs(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        first, second = (each.tolist() for each in inputs)
        pairs = list(itertools.zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
        if any(len({*pair} - {1}) > 1 for pair in pairs):
            raise InvalidInput(f"the shapes {first} and {second} do not broadcast together")
        return np.array([other if size == 1 else size for size, other in pairs])


class Fill(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        return [(outputs[0], inputs[1].reshape(()))]


def _filled(call: Call) -> Shape:
    require_one_value(call.inputs[1])
    return sizes_in(call.input)


def _cleared(output: Array) -> tuple[Array, Array]:
    return output, np.zeros((), output.dtype)


class ZerosLike(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        return [_cleared(outputs[0])]


class Range(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        start, _, delta = (each.reshape(()) for each in inputs)
        terms = np.full(call.output.shape, delta)
        terms[0] = start
        return np.add.accumulate(terms, dtype=terms.dtype, out=terms)


def _range_length(call: Call) -> Shape:
    for operand in call.inputs:
        require_one_value(operand)
    start, limit, delta = (each.constant.item() for each in call.inputs)
    if call.output.dtype.kind == "f":
        # Symbols compare as integers do, so floats are judged once they are known.
        with suppress(OverflowError, ValueError):
            return (derived("float steps", _float_steps, start, limit, delta),)
    elif _leads(start, limit, delta):
        return (-((start - limit) // delta),)
    raise call.inputs[2].invalid(f"is {delta}; such steps do not lead from {start} to {limit}")


def _leads(start: float, limit: float, delta: float) -> bool:
    return (delta > 0 and start <= limit) or (delta < 0 and start >= limit)


def _float_steps(start: float, limit: float, delta: float) -> int:
    if not _leads(start, limit, delta):
        raise ValueError
    with np.errstate(all="ignore"):
        return math.ceil((np.float32(limit) - np.float32(start)) / np.float32(delta))


def _diagonal(matrices: Array) -> Array:
    *batch, rows, columns = matrices.shape
    return matrices.reshape(*batch, -1)[..., :: columns + 1][..., : minimum(rows, columns)]


class MatrixDiag(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        return [_cleared(outputs[0]), (_diagonal(outputs[0]), inputs[0])]


def _squared(call: Call) -> Shape:
    require_least_rank(call.input, 1)
    return call.input.shape + call.input.shape[-1:]


class MatrixSetDiag(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        return [(outputs[0], inputs[0]), (_diagonal(outputs[0]), inputs[1])]


def _with_diagonal(call: Call) -> Shape:
    require_least_rank(call.input, 2)
    shape = call.input.shape
    require_shape(call.inputs[1], (*shape[:-2], minimum(*shape[-2:])))
    return shape


_STEPPED = (*INDEXES, "float32")

OPERATORS = (
    Operator(
        "Shape",
        (DATA,),
        Slot("output", INDEXES),
        _one_per_axis,
        {Move: ShapeOf},
        ShapeAttributes,
        work=lambda call: call.output.size,
        reads_only_shapes=True,
    ),
    Operator(
        "Rank",
        (DATA,),
        Slot("output", ("int32",)),
        lambda _call: (),
        {Move: Rank},
        work=lambda _call: 1,
        reads_only_shapes=True,
    ),
    Operator(
        "BroadcastArgs",
        (Slot("first", INDEXES), Slot("second", INDEXES, like_input=True)),
        Slot("output", INDEXES, like_input=True),
        lambda call: (max(map(axis_count, call.inputs)),),
        {Move: BroadcastArgs},
    ),
    Operator(
        "Fill",
        (Slot("shape", INDEXES), Slot("value", ANY_TYPE)),
        SAME_TYPE,
        _filled,
        {Move: Fill},
        keyed_inputs=2,
        main_input=1,
        keeps_quantization=True,
    ),
    Operator("ZerosLike", (DATA,), SAME_TYPE, same_shape, {Move: ZerosLike}),
    Operator(
        "Range",
        tuple(Slot(name, _STEPPED, like_input=True) for name in ("start", "limit", "delta")),
        Slot("output", _STEPPED, like_input=True),
        _range_length,
        {AddInTurn: Range},
        mixes_samples=always,
    ),
    Operator(
        "MatrixDiag", (DATA,), SAME_TYPE, _squared, {Move: MatrixDiag}, keeps_quantization=True
    ),
    Operator(
        "MatrixSetDiag",
        (DATA, Slot("diagonal", ANY_TYPE, like_input=True)),
        SAME_TYPE,
        _with_diagonal,
        {Move: MatrixSetDiag},
        keeps_quantization=True,
        mixes_samples=lambda call: len(call.input.shape) == 2,
    ),
)

_INT32 = TensorSpec("int32")

EXAMPLES = {
    "Shape": Example([MATRIX], _INT32),
    "Rank": Example([MATRIX], _INT32),
    "BroadcastArgs": Example([plain([2, 1, 3]), plain([4, 1])], _INT32),
    "Fill": Example([plain([2, 3]), codes(7)], int8()),
    "ZerosLike": Example([FLOAT_MATRIX], TensorSpec("float32")),
    "Range": Example([plain(2), plain(11), plain(3)], _INT32),
    "MatrixDiag": Example([codes([1, 2, 5])], int8()),
    "MatrixSetDiag": Example([MATRIX, codes([8, 9])], int8()),
}
