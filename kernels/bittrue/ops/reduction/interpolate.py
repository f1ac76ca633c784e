"""Interpolate: resizes any axes of a tensor, in the ways of ONNX's Resize."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.reduction.interpolate import Resample, taps
from bittrue.call import Call
from bittrue.limits import MAX_RANK
from bittrue.ops.attributes import Attributes, Integer, Real
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example, plain
from bittrue.ops.index_operands import require_shape
from bittrue.ops.operator import Operator, Slot, resolve_axis
from bittrue.ops.slicing import BYTES_PER_ELEMENT, Box, Boxes, Sliced
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.registry import Task
from bittrue.sizes import is_fixed
from bittrue.sizes.assumptions import derived
from bittrue.tensor import Array, Shape

NEIGHBOURS = {"nearest": 1, "linear": 2, "cubic": 4}


class InterpolateAttributes(Attributes):
    axes: tuple[Integer, ...] = Field(max_length=MAX_RANK, description="One per entry of `target`")
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinates: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
    ] = "half_pixel"
    rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    )
    cubic_coefficient: Real = -0.75
    exclude_outside: bool = False
    plane: tuple[Integer, ...] = Field(
        (), max_length=3, description="If only some of these axes change, the rest are blended too"
    )


def changed_axes(call: Call) -> dict[int, tuple[int, np.float32]]:
    """The new size and the scale of each axis that is resized."""
    source, target = call.inputs
    require_shape(target, (len(call.attributes.axes),))
    changed = {}
    for named, entry in zip(call.attributes.axes, target.constant.tolist(), strict=True):
        axis = resolve_axis(named, source)
        old = source.shape[axis]
        if target.dtype.kind == "f" and not is_fixed(entry):
            # Symbols compare as integers do, so a scale is judged once it is known.
            changed[axis] = derived("scaled", _scaled, old, entry), np.float32(np.nan)
            continue
        if not 0 < entry < 2**31 or old == 0:
            raise target.invalid(f"holds {entry}, which does not resize an axis of size {old}")
        if target.dtype.kind == "f":
            size, scale = _scaled(old, entry), np.float32(entry)
        elif is_fixed(old, entry):
            size, scale = entry, np.float32(entry) / np.float32(old)
        else:
            # Only the shape is asked for, and the scale is not known yet.
            size, scale = entry, np.float32(np.nan)
        if scale != 1:
            changed[axis] = size, scale
    return dict(sorted(changed.items()))


def blended_axes(call: Call) -> dict[int, tuple[int, np.float32]]:
    """Blending an axis that keeps its size only changes how its last position rounds."""
    changed = changed_axes(call)
    plane = {resolve_axis(each, call.input) for each in call.attributes.plane}
    kept = plane - changed.keys() if changed and plane >= changed.keys() else ()
    return dict(sorted((changed | {x: (call.input.shape[x], np.float32(1)) for x in kept}).items()))


def _scaled(size: int, scale: float) -> int:
    # Float32 holds whole numbers exactly up to there.
    if float(scale).is_integer() and size * int(scale) <= 2**24:
        return size * int(scale)
    return derived(scale, lambda known: int(np.float32(known) * np.float32(scale)), size)


class Interpolate:
    def __init__(self, call: Call, rule: Resample) -> None:
        """The rule has no constants."""

    def resize(self, call: Call) -> Task:
        boxes = Boxes(call.output.shape)
        # Along one long axis, the cubic weights of four neighbours outweigh the values.
        working_bytes = 3 * BYTES_PER_ELEMENT * boxes.largest + 2 * call.input.nbytes
        return Sliced(boxes, partial(self._compute, call), working_bytes)

    def _compute(self, call: Call, box: Box, inputs: Sequence[Array]) -> Array:
        changed, read, neighbours = blended_axes(call), list(box), []
        for axis, (size, scale) in changed.items():
            found = taps(call.attributes, call.input.shape[axis], size, scale, box[axis])
            first = min(positions.min() for positions, _ in found)
            read[axis] = slice(first, max(positions.max() for positions, _ in found) + 1)
            neighbours.append([(axis, positions - first, weights) for positions, weights in found])
        source = np.asarray(inputs[0][tuple(read)])
        acc = np.zeros((), np.float32)
        for corner in itertools.product(*neighbours):
            values, weight = source, np.ones((), np.float32)
            # Axes that shrink go first, so that nothing in between outgrows both ends.
            for axis, positions, _ in sorted(
                corner, key=lambda tap: len(tap[1]) / source.shape[tap[0]]
            ):
                values = values.take(positions, axis)
            for axis, _, weights in sorted(corner, key=lambda tap: changed[tap[0]][1]):
                weight = weight * weights.reshape(-1, *[1] * (source.ndim - 1 - axis))
            if call.attributes.mode == "nearest":
                return values
            acc = acc + weight * values.astype(np.float32)
        return acc if source.dtype.kind == "f" else np.clip(acc, *call.output.type_range)


def _interpolated(call: Call) -> Shape:
    sizes = {axis: size for axis, (size, _) in changed_axes(call).items()}
    return tuple(sizes.get(axis, size) for axis, size in enumerate(call.input.shape))


def _work(call: Call) -> int:
    corners = math.prod(NEIGHBOURS[call.attributes.mode] for _ in blended_axes(call))
    return corners * (4 * (call.input.size + call.output.size) + TAP_OVERHEAD)


OPERATORS = (
    Operator(
        "Interpolate",
        (Slot("input"), Slot("target", ("int64", "float32"))),
        Slot("output", like_input=True),
        _interpolated,
        {Resample: Interpolate},
        InterpolateAttributes,
        work=_work,
        keeps_quantization=True,
        mixes_samples=lambda call: 0 in changed_axes(call),
    ),
)

EXAMPLES = {
    "Interpolate": Example(
        [FLOAT_MATRIX, plain([6], "int64")], FLOAT32, {"axes": [1], "mode": "linear"}
    )
}
