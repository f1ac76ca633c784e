"""ONNX's Loop, and the scans that recurrent operators come to."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.limits import MODEL_LIMITS
from bittrue.memory import SMALL_BYTES, empty, reserved
from bittrue.runtime import budget
from bittrue.tensor import Array, Shape, TensorSpec

_ARRAY_BYTES, _RESERVED_AT_ONCE = 512, 2**20


def run_loop(
    body: Callable[[Sequence[Array]], Sequence[Array]],
    operands: Sequence[Array],
    outputs: Sequence[TensorSpec],
    axes: Sequence[int | None],
    is_scan: bool,
) -> list[Array]:
    """Arrays have a leading axis for one sample.

    The operands are the most iterations, a condition, the carried values, and what the body only
    reads. The body takes the iteration in place of the first. It gives the next condition and
    carried values, and then one row of each of the other outputs. Rows are joined along their
    output's entry in `axes`, or stacked if that is None.

    A scan takes a step for each row of a tensor, so it has the limit of any other node.
    """
    carried = len(outputs) - len(axes)
    most, state, fixed = operands[0].item(), operands[1 : 2 + carried], operands[2 + carried :]
    collected = list(map(_Rows, outputs[carried:], axes))
    unreserved, limit = 0, budget.of_scan() if is_scan else budget.of_loop(MODEL_LIMITS.work)
    with limit, ExitStack() as memory:
        for iteration in range(most):
            if not state[0].item():
                break
            budget.spend(nodes=1, iterations=not is_scan)
            results = body([np.array([iteration], np.int64), *state, *fixed])
            state = results[: 1 + carried]
            for rows, row in zip(collected, results[1 + carried :], strict=True):
                rows.add(row)
                # The row as an object. Small arrays are not counted where they are made.
                unreserved += _ARRAY_BYTES + row.nbytes * (row.nbytes < SMALL_BYTES)
            if unreserved > _RESERVED_AT_ONCE:
                memory.enter_context(reserved(unreserved))
                unreserved = 0
        return [*state[1:], *(rows.whole() for rows in collected)]


class _Rows:
    def __init__(self, spec: TensorSpec, axis: int | None) -> None:
        self._spec, self._is_stacked, self._axis = spec, axis is None, 1 + (axis or 0)
        self._label, self._length = f"output {spec.name!r:.200}", 0
        self._rows: list[Array] = []

    def add(self, row: Array) -> None:
        self._rows.append(row := row[None] if self._is_stacked else row)
        self._length += row.shape[self._axis]
        if (shape := self._shape_with(row)) != self._shape_with(self._rows[0]):
            first, last = (list(x.shape[1 + self._is_stacked :]) for x in (self._rows[0], row))
            raise InvalidInput(f"the rows of {self._label} have the shapes {first} and {last}")
        if math.prod(shape) > MODEL_LIMITS.elements:
            MODEL_LIMITS.check_shape(self._label, shape)

    def _shape_with(self, row: Array) -> Shape:
        return *row.shape[1 : self._axis], self._length, *row.shape[self._axis + 1 :]

    def whole(self) -> Array:
        if not self._rows:
            sizes = (max(size, 0) for size in self._spec.shape_signature or ())
            return np.empty((1, *sizes), self._spec.dtype)
        result = empty((1, *self._shape_with(self._rows[0])), self._spec.dtype)
        return np.concatenate(self._rows, self._axis, out=result)
