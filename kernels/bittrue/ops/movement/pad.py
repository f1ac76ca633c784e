"""Operators that put a border around a tensor."""

from typing import Annotated, Literal

import numpy as np

from bittrue.arithmetic.rules import Move
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.ops.attributes import AnyCase, Attributes
from bittrue.ops.examples import MATRIX, Example, codes, int8, plain
from bittrue.ops.index_operands import DATA, SAME_TYPE, margins_in, require_one_value
from bittrue.ops.movement.copying import Arrays, Copies, Copying, along, box
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot
from bittrue.sizes import maximum
from bittrue.tensor import Array, Shape


class MirrorPadAttributes(Attributes):
    mode: Annotated[Literal["REFLECT", "SYMMETRIC"], AnyCase] = "REFLECT"


def margins(call: Call) -> list[list[int]]:
    """How much is added before and after each axis."""
    return margins_in(call.inputs[1], len(call.input.shape))


def quantized_zero(operand: Operand) -> Array:
    """What stands for the float value zero."""
    quantized = operand.quantization and operand.dtype.name in ("int8", "uint8", "int16")
    return np.array(operand.zero_point if quantized else 0, operand.dtype)


def _interior(call: Call, output: Array) -> Array:
    return box(output, [before for before, _ in margins(call)], call.input.shape)


class Pad(Copying):
    def __init__(self, call: Call, rule: Move) -> None:
        self._zero, value, output = quantized_zero(call.output), call.find("value"), call.output
        own = value.quantization if value and value.dtype.kind in "iu" else None
        if value and own not in (None, output.quantization):
            raise Unsupported(f"{value.label} is quantized unlike {output.label}")

    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        yield outputs[0], inputs[2].reshape(()) if inputs[2:] else self._zero
        yield _interior(call, outputs[0]), inputs[0]


def _padded(call: Call) -> Shape:
    if value := call.find("value"):
        require_one_value(value)
    pairs = zip(call.input.shape, margins(call), strict=True)
    return tuple(size + sum(pair) for size, pair in pairs)


def _skipped_edge(call: Call) -> int:
    return int(call.attributes.mode == "REFLECT")


class MirrorPad(Copying):
    """Grows the filled region of the output, from the last axis to the first."""

    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        yield _interior(call, outputs[0]), inputs[0]
        shape, skip, pairs = call.input.shape, _skipped_edge(call), margins(call)
        for axis in reversed(range(len(shape))):
            region = box(outputs[0], [before for before, _ in pairs[:axis]], shape[:axis])
            # The far side is the near side of the flipped region.
            for side, width in zip((region, np.flip(region, axis)), pairs[axis], strict=True):
                inside = along(side, axis, slice(width + skip, 2 * width + skip))
                yield along(side, axis, slice(width)), np.flip(inside, axis)


def _mirrored(call: Call) -> Shape:
    for size, pair in zip(call.input.shape, margins(call), strict=True):
        if maximum(*pair) > (most := maximum(size - _skipped_edge(call), 0)):
            raise call.inputs[1].invalid(
                f"adds {pair} to an axis of size {size}; {call.attributes.mode} allows {most}"
            )
    return _padded(call)


_PAD_INPUTS = (
    DATA,
    Slot("paddings", (*INDEXES, "int8", "int16", "bool")),
    Slot("value", ANY_TYPE, optional=True, like_input=True),
)

OPERATORS = (
    *(
        Operator(name, _PAD_INPUTS, SAME_TYPE, _padded, {Move: Pad}, keeps_quantization=True)
        for name in ("Pad", "PadV2")
    ),
    Operator(
        "MirrorPad",
        (DATA, Slot("paddings", INDEXES)),
        SAME_TYPE,
        _mirrored,
        {Move: MirrorPad},
        MirrorPadAttributes,
        keeps_quantization=True,
    ),
)

_SIDES = plain([[0, 0], [1, 1]])

EXAMPLES = {
    "Pad": Example([MATRIX, _SIDES], int8()),
    "PadV2": Example([MATRIX, _SIDES, codes(-128)], int8()),
    "MirrorPad": Example([MATRIX, _SIDES], int8(), {"mode": "REFLECT"}),
}
