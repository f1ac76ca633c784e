"""Operators that give the same elements another shape or order. They belong to every profile."""

import math

import numpy as np
from pydantic import Field

from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.limits import MAX_RANK
from bittrue.ops.attributes import Attributes, Integer
from bittrue.ops.examples import FLOAT_MATRIX, MATRIX, Example, codes, int8, plain
from bittrue.ops.index_operands import (
    DATA,
    SAME_TYPE,
    axis_count,
    one_integer,
    require_shape,
    sizes_in,
)
from bittrue.ops.movement.copying import Arrays, Copies, Copying, Viewing
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot, resolve_axis, same_shape
from bittrue.sizes import provably
from bittrue.tensor import Array, Shape, TensorSpec


class ReshapeAttributes(Attributes):
    new_shape: tuple[Integer, ...] | None = Field(
        None, max_length=MAX_RANK, description="Used when there is no shape operand"
    )


class SqueezeAttributes(Attributes):
    squeeze_dims: tuple[Integer, ...] = Field(
        (), max_length=MAX_RANK, description="The axes to drop; if empty, all of size 1"
    )


class Reshape(Copying):
    """The same bytes, under another shape or datatype."""

    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        return [(outputs[0].reshape(-1).view(np.uint8), inputs[0].reshape(-1).view(np.uint8))]


def _reshaped(call: Call) -> Shape:
    if len(call.inputs) > 1:
        axis_count(call.inputs[1])
        target = call.inputs[1].constant.tolist()
    elif call.attributes.new_shape is not None:
        target = list(call.attributes.new_shape)
    else:
        raise InvalidInput("give the shape as the second input or as the attribute 'new_shape'")
    is_open = [provably(size == -1) for size in target]
    known = math.prod(size for size, opens in zip(target, is_open, strict=True) if not opens)
    rest = call.input.size // known if any(is_open) and known > 0 else call.input.size
    shape = tuple(rest if opens else size for size, opens in zip(target, is_open, strict=True))
    if sum(is_open) > 1 or any(size < 0 for size in shape) or math.prod(shape) != call.input.size:
        raise call.input.invalid(
            f"has shape {list(call.input.shape)}, whose {call.input.size} elements do not "
            f"fill the shape {target}"
        )
    return shape


def _squeezed(call: Call) -> Shape:
    shape = call.input.shape
    named = {resolve_axis(axis, call.input) for axis in call.attributes.squeeze_dims}
    for axis in named:
        if shape[axis] != 1:
            raise call.input.invalid(f"has shape {list(shape)}; axis {axis} must have size 1")
    return tuple(n for axis, n in enumerate(shape) if (axis not in named if named else n != 1))


def new_axis(axis: int, call: Call) -> int:
    """The place of an axis that is added to the first input."""
    rank = len(call.input.shape)
    if not -rank - 1 <= axis <= rank:
        raise call.input.invalid(f"has rank {rank}, so a new axis cannot go at {axis}")
    return axis % (rank + 1)


def with_axis(call: Call, axis: int, size: int) -> Shape:
    place, shape = new_axis(axis, call), call.input.shape
    return *shape[:place], size, *shape[place:]


def _bitcast_shape(call: Call) -> Shape:
    shape, old, new = call.input.shape, call.input.dtype.itemsize, call.output.dtype.itemsize
    if old >= new:
        return shape if old == new else (*shape, old // new)
    if shape[-1:] != (new // old,):
        raise call.input.invalid(
            f"has shape {list(shape)}; to give {call.output.dtype} it must end in {new // old}"
        )
    return shape[:-1]


def permutation(call: Call) -> tuple[int, ...]:
    require_shape(call.inputs[1], (len(call.input.shape),))
    return _distinct_axes(call)


def _distinct_axes(call: Call) -> tuple[int, ...]:
    named = call.inputs[1]
    axis_count(named)
    axes = tuple(resolve_axis(axis, call.input) for axis in named.constant.tolist())
    if len(set(axes)) != len(axes):
        raise named.invalid(f"is {named.constant.tolist()}; it must name each axis once")
    return axes


class Transpose(Viewing):
    def view(self, call: Call, *inputs: Array) -> Array:
        return inputs[0].transpose(permutation(call))


class Reverse(Viewing):
    def view(self, call: Call, *inputs: Array) -> Array:
        return np.flip(np.atleast_1d(inputs[0]), _distinct_axes(call))


def _reversed(call: Call) -> Shape:
    _distinct_axes(call)
    return call.input.shape


class Tile(Viewing):
    def view(self, call: Call, *inputs: Array) -> Array:
        pairs = zip(sizes_in(call.inputs[1]), call.input.shape, strict=True)
        spread = np.expand_dims(inputs[0], tuple(range(0, 2 * inputs[0].ndim, 2)))
        return np.broadcast_to(spread, [size for pair in pairs for size in pair])


def _tiled(call: Call) -> Shape:
    require_shape(call.inputs[1], (len(call.input.shape),))
    return tuple(map(math.prod, zip(sizes_in(call.inputs[1]), call.input.shape, strict=True)))


class BroadcastTo(Viewing):
    def view(self, call: Call, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], call.output.shape)


def _broadcast(call: Call) -> Shape:
    old, new = call.input.shape, sizes_in(call.inputs[1])
    pairs = zip(reversed(old), reversed(new), strict=False)
    if len(old) > len(new) or any(not provably(n == 1) and n != wanted for n, wanted in pairs):
        raise call.input.invalid(f"has shape {list(old)}, which does not broadcast to {list(new)}")
    return new


_BITS = tuple(name for name in ANY_TYPE if name != "bool")

OPERATORS = (
    # Reading and assigning a model's variables come to this.
    Operator("Identity", (DATA,), SAME_TYPE, same_shape, {Move: Reshape}, keeps_quantization=True),
    Operator(
        "Reshape",
        (DATA, Slot("shape", INDEXES, optional=True)),
        SAME_TYPE,
        _reshaped,
        {Move: Reshape},
        ReshapeAttributes,
        keeps_quantization=True,
    ),
    Operator(
        "Squeeze",
        (DATA,),
        SAME_TYPE,
        _squeezed,
        {Move: Reshape},
        SqueezeAttributes,
        keeps_quantization=True,
    ),
    Operator(
        "ExpandDims",
        (DATA, Slot("axis", INDEXES)),
        SAME_TYPE,
        lambda call: with_axis(call, one_integer(call.inputs[1]), 1),
        {Move: Reshape},
        keeps_quantization=True,
    ),
    Operator(
        "Bitcast", (Slot("input", _BITS),), Slot("output", _BITS), _bitcast_shape, {Move: Reshape}
    ),
    Operator(
        "Transpose",
        (DATA, Slot("permutation", INDEXES)),
        SAME_TYPE,
        lambda call: tuple(call.input.shape[axis] for axis in permutation(call)),
        {Move: Transpose},
        keeps_quantization=True,
    ),
    Operator(
        "ReverseV2",
        (DATA, Slot("axes", INDEXES)),
        SAME_TYPE,
        _reversed,
        {Move: Reverse},
        keeps_quantization=True,
        mixes_samples=lambda call: 0 in _distinct_axes(call),
    ),
    Operator(
        "Tile",
        (DATA, Slot("multiples", INDEXES)),
        SAME_TYPE,
        _tiled,
        {Move: Tile},
        keeps_quantization=True,
        mixes_samples=lambda call: call.input.shape[:1] != call.output.shape[:1],
    ),
    Operator(
        "BroadcastTo",
        (DATA, Slot("shape", INDEXES)),
        SAME_TYPE,
        _broadcast,
        {Move: BroadcastTo},
        keeps_quantization=True,
        mixes_samples=lambda call: len(call.input.shape) != len(call.output.shape),
    ),
)

EXAMPLES = {
    "Identity": Example([MATRIX], int8()),
    "Reshape": Example([MATRIX, plain([3, -1])], int8()),
    "Squeeze": Example([codes([[1, 2, 5]])], int8(), {"squeeze_dims": [0]}),
    "ExpandDims": Example([MATRIX, plain(1)], int8()),
    "Bitcast": Example([FLOAT_MATRIX], TensorSpec("int32")),
    "Transpose": Example([MATRIX, plain([1, 0])], int8()),
    "ReverseV2": Example([MATRIX, plain([1])], int8()),
    "Tile": Example([MATRIX, plain([1, 2])], int8()),
    "BroadcastTo": Example([MATRIX, plain([2, 2, 3])], int8()),
}
