"""Operators that only move data. They belong to every profile."""

import math

import numpy as np
from pydantic import Field

from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.errors import InvalidInput, Unsupported
from bittrue.limits import MAX_RANK
from bittrue.ops.attributes import Attributes, Integer
from bittrue.ops.examples import (
    MATRIX,
    Example,
    int8,
    plain,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot, resolve_axis
from bittrue.tensor import Array, Shape


class ReshapeAttributes(Attributes):
    new_shape: tuple[Integer, ...] | None = Field(
        None, max_length=MAX_RANK, description="Used when there is no shape operand"
    )


class ConcatenationAttributes(Attributes):
    axis: Integer = 0


class Reshape(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        return inputs[0].reshape(call.output.shape)


def _reshaped(call: Call) -> Shape:
    if len(call.inputs) > 1:
        call.inputs[1].require_rank(1, "one size per axis")
        if call.inputs[1].size > MAX_RANK:
            raise call.inputs[1].invalid(f"has {call.inputs[1].size} sizes; at most {MAX_RANK} fit")
        target = call.inputs[1].constant.tolist()
    elif call.attributes.new_shape is not None:
        target = list(call.attributes.new_shape)
    else:
        raise InvalidInput("give the shape as the second input or as the attribute 'new_shape'")
    known = math.prod(size for size in target if size != -1)
    shape = tuple(call.input.size // max(known, 1) if size == -1 else size for size in target)
    if target.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != call.input.size:
        raise call.input.invalid(
            f"has shape {list(call.input.shape)}, whose {call.input.size} elements do not "
            f"fill the shape {target}"
        )
    return shape


def permutation(call: Call) -> tuple[int, ...]:
    order, rank = call.inputs[1], len(call.input.shape)
    if order.shape != (rank,):
        raise order.invalid(f"has shape {list(order.shape)}; it must be [{rank}], one per axis")
    axes = tuple(resolve_axis(axis, call.input) for axis in order.constant.tolist())
    if len(set(axes)) != rank:
        raise order.invalid(f"is {order.constant.tolist()}; it must name each axis once")
    return axes


class Transpose(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        return inputs[0].transpose(permutation(call))


def margins(call: Call) -> list[list[int]]:
    """How much Pad adds before and after each axis."""
    paddings, rank = call.inputs[1], len(call.input.shape)
    if paddings.shape != (rank, 2):
        raise paddings.invalid(f"has shape {list(paddings.shape)}; it must be [{rank}, 2]")
    pairs: list[list[int]] = paddings.constant.tolist()
    if any(amount < 0 for pair in pairs for amount in pair):
        raise paddings.invalid(f"is {pairs}; no amount may be negative")
    return pairs


class Pad(ReferenceKernel):
    """Pads with the code for the real value zero."""

    def __init__(self, call: Call, rule: Move) -> None:
        quantized = call.output.quantization and call.output.dtype.kind in "iu"
        self.value = np.array(call.output.zero_point if quantized else 0, call.output.dtype)

    def compute(self, call: Call, *inputs: Array) -> Array:
        if not call.input.shape:
            return inputs[0]
        return np.pad(inputs[0], margins(call), constant_values=self.value)


def _padded(call: Call) -> Shape:
    return tuple(
        size + sum(pair) for size, pair in zip(call.input.shape, margins(call), strict=True)
    )


class Concatenation(ReferenceKernel):
    def __init__(self, call: Call, rule: Move) -> None:
        if call.output.dtype.kind not in "iu":
            return
        for operand in call.inputs:
            if operand.quantization != call.output.quantization:
                raise Unsupported(
                    f"{operand.label} is quantized unlike {call.output.label}, "
                    "and Concatenation does not rescale"
                )

    def compute(self, call: Call, *inputs: Array) -> Array:
        return np.concatenate(inputs, call.attributes.axis)


def _concatenated(call: Call) -> Shape:
    axis, first = resolve_axis(call.attributes.axis, call.input), call.input.shape
    before, after = first[:axis], first[axis + 1 :]
    for operand in call.inputs:
        shape = operand.shape
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (before, after):
            raise operand.invalid(
                f"has shape {list(shape)}; off axis {axis} it must match {list(first)}"
            )
    return *before, sum(operand.shape[axis] for operand in call.inputs), *after


_INPUT = Slot("input", ANY_TYPE)
_OUTPUT = Slot("output", ANY_TYPE, like_input=True)

OPERATORS = (
    Operator(
        "Reshape",
        (_INPUT, Slot("shape", INDEXES, optional=True)),
        _OUTPUT,
        _reshaped,
        {Move: Reshape},
        ReshapeAttributes,
        keeps_quantization=True,
    ),
    Operator(
        "Transpose",
        (_INPUT, Slot("permutation", INDEXES)),
        _OUTPUT,
        lambda call: tuple(call.input.shape[axis] for axis in permutation(call)),
        {Move: Transpose},
        keeps_quantization=True,
    ),
    Operator(
        "Pad",
        (_INPUT, Slot("paddings", INDEXES)),
        _OUTPUT,
        _padded,
        {Move: Pad},
        keeps_quantization=True,
    ),
    Operator(
        "Concatenation",
        (Slot("input", ANY_TYPE, repeated=True, like_input=True),),
        _OUTPUT,
        _concatenated,
        {Move: Concatenation},
        ConcatenationAttributes,
        keeps_quantization=True,
    ),
)

EXAMPLES = {
    "Reshape": Example([MATRIX, plain([3, -1])], int8()),
    "Transpose": Example([MATRIX, plain([1, 0])], int8()),
    "Pad": Example([MATRIX, plain([[0, 0], [1, 1]])], int8()),
    "Concatenation": Example([MATRIX, MATRIX], int8(), {"axis": 1}),
}
