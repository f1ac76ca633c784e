"""Computes an output in slices, so that a kernel's temporaries do not grow with it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from bittrue.call import Call
from bittrue.registry import Task
from bittrue.tensor import Array, Shape

# A range on each of some leading axes.
Box: TypeAlias = tuple[slice, ...]
# The call that computes one box, and how its inputs are cut from the whole call's.
Crop: TypeAlias = tuple[Call, Callable[[Sequence[Array]], Sequence[Array]]]

SLICE_ELEMENTS = 2**18
# Enough for eight 64-bit temporaries of every operand at once.
BYTES_PER_ELEMENT = 64


def operand_elements(call: Call) -> int:
    return sum(each.size for each in (*call.inputs, *call.outputs))


def working_bytes(task: Task, call: Call) -> int:
    """The most that one thread allocates while it runs the task, beside the operands.

    A task may state it as `working_bytes`. The default suits any formula over whole operands.
    """
    stated: int | None = getattr(task, "working_bytes", None)
    return BYTES_PER_ELEMENT * operand_elements(call) if stated is None else stated


class Boxes:
    """Covers `shape` with boxes of about SLICE_ELEMENTS, where a position costs `weight` of them.

    `least` makes them larger, for a kernel that has so much to prepare for each.
    """

    def __init__(self, shape: Shape, weight: int = 1, least: int = 0) -> None:
        room, sizes = max(max(SLICE_ELEMENTS, least) // max(weight, 1), 1), []
        for size in reversed(shape):
            sizes.append(max(min(size, room), 1))
            room = max(room // max(size, 1), 1)
        self._shape, self._sizes = shape, sizes[::-1]
        self._counts = [-(-size // step) for size, step in zip(shape, self._sizes, strict=True)]
        self.count = math.prod(self._counts)
        self.largest = math.prod(self._sizes)

    def __getitem__(self, number: int) -> Box:
        box = []
        for size, step, count in reversed(
            [*zip(self._shape, self._sizes, self._counts, strict=True)]
        ):
            number, place = divmod(number, count)
            box.append(slice(place * step, min((place + 1) * step, size)))
        return tuple(box[::-1])


@dataclass(frozen=True)
class Sliced:
    """A task with a part for each box of the output."""

    boxes: Boxes
    compute: Callable[[Box, Sequence[Array]], Array]
    working_bytes: int

    @property
    def parts(self) -> int:
        return self.boxes.count

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        (output,) = outputs
        # Overflow to infinity and NaN are results that the formulas define.
        with np.errstate(all="ignore"):
            for part in parts if output.size else ():
                box = self.boxes[part]
                output[box] = self.compute(box, inputs)


@dataclass(frozen=True)
class Slicing:
    """How a call falls into smaller calls of the same operator."""

    boxes: Boxes
    crop: Callable[[Box], Crop]
    # The most that the operands of one of those come to.
    elements: int


def sizes_of(box: Box) -> Shape:
    return tuple(each.stop - each.start for each in box)


def cropped(call: Call, output: Box, inputs: dict[int, Box], **attributes: object) -> Crop:
    """Cuts the output, and the inputs at those positions. Changed attributes are not validated."""
    operands = list(call.inputs)
    for position, box in inputs.items():
        whole = operands[position]
        shape = *sizes_of(box), *whole.shape[len(box) :]
        operands[position] = replace(whole, shape=shape, data=None)
    result = call.output.with_shape((*sizes_of(output), *call.output.shape[len(output) :]))
    changed = call.attributes.model_copy(update=attributes) if attributes else call.attributes

    def cut(arrays: Sequence[Array]) -> list[Array]:
        return [x[inputs[n]] if n in inputs else x for n, x in enumerate(arrays)]

    return Call(call.op, tuple(operands), (result,), changed), cut


def by_rows(call: Call) -> Slicing:
    """For an operator that maps each row of its first input to a row of its output."""
    lengths = sum(math.prod(each.shape[-1:]) for each in (call.input, call.output))
    others = sum(each.size for each in call.inputs[1:])
    boxes = Boxes(call.output.shape[:-1], lengths, others)
    return Slicing(
        boxes, lambda box: cropped(call, box, {0: box}), boxes.largest * lengths + others
    )
