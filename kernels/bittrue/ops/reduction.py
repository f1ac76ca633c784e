"""Mean."""

import math

import numpy as np

from bittrue.arithmetic.rules import Formula, Reduce
from bittrue.call import Call
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import (
    MATRIX,
    Example,
    int8,
    plain,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import INDEXES, Operator, Slot, resolve_axis
from bittrue.tensor import Array, Shape


class ReduceAttributes(Attributes):
    keep_dims: bool = False


def reduced_axes(call: Call) -> tuple[int, ...]:
    listed = np.unique(call.inputs[1].constant).tolist()
    return tuple(sorted({resolve_axis(axis, call.input) for axis in listed}))


class Mean(ReferenceKernel):
    def __init__(self, call: Call, rule: Reduce) -> None:
        self._rule = rule
        self.zero_point = call.input.zero_point
        self.to_code(call)

    def to_code(self, call: Call) -> Formula:
        count = math.prod(call.input.shape[axis] for axis in reduced_axes(call))
        return self._rule.derive(call, count)

    def compute(self, call: Call, *inputs: Array) -> Array:
        centered = inputs[0].astype(np.int32) - self.zero_point
        total = centered.sum(reduced_axes(call), np.int32, keepdims=call.attributes.keep_dims)
        return self.to_code(call)(np.asarray(total))


def _reduced_shape(call: Call) -> Shape:
    axes, shape = reduced_axes(call), call.input.shape
    if any(shape[axis] == 0 for axis in axes):
        raise call.input.invalid(f"has shape {list(shape)}; an empty axis has no mean")
    if call.attributes.keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


OPERATORS = (
    Operator(
        "Mean",
        (Slot("input"), Slot("axes", INDEXES)),
        Slot("output", like_input=True),
        _reduced_shape,
        {Reduce: Mean},
        ReduceAttributes,
    ),
)

EXAMPLES = {"Mean": Example([MATRIX, plain([1])], int8())}
