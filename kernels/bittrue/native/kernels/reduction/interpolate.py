"""Interpolate along one or two axes. What follows the last of them lies in a run, for vectors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.arithmetic.reduction.interpolate import taps
from bittrue.arithmetic.reduction.interpolate_fixed import FRACTION_BITS, fixed_taps
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.memory import reserved
from bittrue.native.builder import Buffer, Builder, Position, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.operator import resolve_axis
from bittrue.ops.reduction.interpolate import NEIGHBOURS, Interpolate, changed_axes
from bittrue.ops.reduction.interpolate_fixed import FixedPointInterpolate
from bittrue.sizes import estimate, is_fixed, provably
from bittrue.tensor import Array

# While an axis's tables are made, for each neighbour of each output position.
_BYTES_PER_TAP = 64


def _resized_axes(call: Call) -> list[int]:
    by_sizes, old, new = call.inputs[1].dtype.kind != "f", call.input.shape, call.output.shape
    return [x for x in changed_axes(call) if not (by_sizes and provably(old[x] == new[x]))]


def _named_axes(call: Call) -> list[int]:
    named = *call.attributes.axes, *call.attributes.plane
    return sorted({resolve_axis(each, call.input) for each in named})


def _tables(kernel: Any, call: Call) -> Sequence[Array]:
    """For each axis that may change: positions and weights, as [output position][neighbour]."""
    is_fixed_point = isinstance(kernel, FixedPointInterpolate)
    changed, tables = changed_axes(call), []
    for axis in _named_axes(call):
        size, count = call.input.shape[axis], NEIGHBOURS[call.attributes.mode]
        with reserved(_BYTES_PER_TAP * count * call.output.shape[axis]):
            found = (fixed_taps if is_fixed_point else taps)(
                call.attributes, size, *changed.get(axis, (size, np.float32(1)))
            )
            positions, weights = (np.stack(each, 1) for each in zip(*found, strict=True))
            tables += [
                positions.astype(np.int32),
                weights.astype(np.int32 if is_fixed_point else np.float32),
            ]
    return tables


def write_interpolate(b: Builder, isa: Isa, kernel: Any, call: Call) -> None:
    old, new, count = call.input.shape, call.output.shape, NEIGHBOURS[call.attributes.mode]
    axes, named = _resized_axes(call), _named_axes(call)
    if axes and isinstance(kernel, FixedPointInterpolate) and len(old) == 4:
        if 1 not in axes:
            raise Unsupported("the native kernel needs the height to change")
        if not is_fixed(old[1], new[1]):
            b.fall_back_if(b.as_vector(old[1]) == b.as_vector(new[1]))
    plane = {resolve_axis(each, call.input) for each in call.attributes.plane}
    axes = sorted(plane) if axes and plane >= set(axes) else axes
    if not axes:
        for offset, lanes in b.vectors(b.output.size, 4 * isa.lanes):
            b.output.store(offset, b.input().load(offset, lanes))
        return
    if len(axes) > 2:
        raise Unsupported(f"the native kernel resizes one or two axes, not {len(axes)}")
    examples = iter(_tables(kernel, call.with_sizes(estimate)))
    tables = {x: [b.table(next(examples), new[x] * count) for _ in range(2)] for x in named}
    last, run = axes[-1], math.prod(old[axes[-1] + 1 :])

    def neighbours(axis: int, position: Position) -> list[tuple[Position, Vec | None]]:
        """Their offsets in the input, and their weights."""
        stride = math.prod(old[axis + 1 :])
        if axis not in axes:
            return [(position * stride, None)]
        places, weights = tables[axis]
        entries = [position * count + n for n in range(count)]
        return [
            (b.index(places.load(x), 0, old[axis] - 1) * stride, weights.load(x)) for x in entries
        ]

    for row in b.parts(math.prod(new[:last])):
        outer: list[list[tuple[Position, Vec | None]]] = []
        rest = row
        for axis in reversed(range(last)):
            rest, position = divmod(rest, new[axis])
            outer.insert(0, neighbours(axis, position))
        for column in b.loop(new[last]):
            corners = [
                (sum(start for start, _ in corner), [x for _, x in corner if x is not None])
                for corner in itertools.product(*outer, neighbours(last, column))
            ]
            weighed = [(start, x[0] * x[1] if x[1:] else x[0]) for start, x in corners]
            for offset, lanes in b.vectors(run, 4 * isa.lanes if count == 1 else 2 * isa.lanes):
                values = [(b.input().load(x + offset, lanes), weight) for x, weight in weighed]
                result = values[0][0] if count == 1 else _blended(b.output, values, len(axes))
                b.output.store((row * new[last] + column) * run + offset, result)


def _blended(output: Buffer, values: Sequence[tuple[Vec, Vec]], axes: int) -> Vec:
    acc: Any = 0
    for value, weight in values:
        acc = acc + weight * value.astype(weight.dtype)
    if acc.dtype.kind == "i":
        magnitude = np.abs(acc) >> FRACTION_BITS * axes
        acc = np.where(acc < 0, -magnitude, magnitude)
    elif output.dtype.itemsize == 1:
        acc = traced(np.clip, acc, np.iinfo(output.dtype).min, np.iinfo(output.dtype).max).astype(
            np.int32
        )
    elif output.dtype.kind != "f":
        raise Unsupported(f"the native kernel blends no {output.dtype}")
    result: Vec = acc.astype(output.dtype)
    return result


LOWERINGS = tuple(
    Lowering(x, write_interpolate, _tables) for x in (Interpolate, FixedPointInterpolate)
)
