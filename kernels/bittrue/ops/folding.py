"""Constant folding, for the readers and the planner alike. Values may follow the free sizes."""

import math
import operator as python
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput
from bittrue.memory import require_room
from bittrue.ops.elementwise.base import broadcast_sizes
from bittrue.ops.operator import Operator
from bittrue.ops.reduction.reduce import reduced_axes
from bittrue.registry import Kernel
from bittrue.sizes import Dim, at_least, is_fixed, maximum, minimum, provably
from bittrue.sizes.assumptions import derived
from bittrue.spill import kept_like
from bittrue.tensor import Array

_WORK_PER_ELEMENT = 64
# Shapes, pads and the like. Larger tensors that follow the sizes are computed in each run.
MAX_SYMBOLIC_ELEMENTS = 64
_LONGEST_EXPRESSION = 400


def is_foldable(operator: Operator, call: Call) -> bool:
    """Whether the results follow from constants and shapes alone, and have fixed shapes."""
    is_known = operator.reads_only_shapes or all(each.is_known for each in call.inputs)
    return is_known and all(is_fixed(*each.shape) for each in call.outputs)


def fold(operator: Operator, call: Call, kernel: Kernel, max_elements: int) -> list[Operand] | None:
    """A foldable call's outputs with their values, unless they are too large or slow to compute."""
    elements = sum(each.size for each in call.outputs)
    if any(each.symbolic is not None or not is_fixed(*each.shape) for each in call.inputs):
        return _fold_sizes(call, kernel) if elements <= MAX_SYMBOLIC_ELEMENTS else None
    if elements > max_elements or operator.work(call) > _WORK_PER_ELEMENT * max_elements:
        return None
    results = zip(call.outputs, _computed(call, kernel), strict=True)
    sources = [each.data for each in call.inputs]
    return [replace(output, data=kept_like(values, *sources)) for output, values in results]


def _computed(call: Call, kernel: Kernel) -> list[Array]:
    task = kernel.resize(call)
    # A result may be made apart, and then copied.
    require_room(2 * sum(each.nbytes for each in call.outputs))
    outputs = [np.empty(each.shape, each.dtype) for each in call.outputs]
    task.run(list(map(_values_or_blank, call.inputs)), outputs, range(task.parts))
    return outputs


def _values_or_blank(operand: Operand) -> Array:
    if operand.data is None:
        return np.broadcast_to(np.zeros((), operand.dtype), operand.shape)
    return operand.data


def _fold_sizes(call: Call, kernel: Kernel) -> list[Operand]:
    if call.op == "Shape":
        return [call.output.holding(call.input.shape)]
    if call.op == "Rank":
        return [call.output.holding([len(call.input.shape)])]
    results = _moved(call, kernel) or _in_closed_form(call)
    if results is None or any(len(str(x)) > _LONGEST_EXPRESSION for each in results for x in each):
        results = _by_kernel(call, kernel)
    return [output.holding(values) for output, values in zip(call.outputs, results, strict=True)]


def _sizes_read_by(call: Call) -> list[int]:
    values = (x for each in call.inputs if each.symbolic is not None for x in each.symbolic.flat)
    shapes = (size for each in call.inputs for size in each.shape)
    return list({x: None for x in (*values, *shapes) if isinstance(x, Dim)})


_MOVES = {
    *("Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "ReverseV2", "Tile"),
    *("BroadcastTo", "Concatenation", "Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice"),
    *("Gather", "GatherNd", "SelectV2"),
}


def _moved(call: Call, kernel: Kernel) -> list[list[Any]] | None:
    """The kernel moves numbers that occur nowhere else, in place of the symbolic values."""
    moving = [each for each in call.inputs if each.symbolic is not None]
    if call.op not in _MOVES or not all(
        each.role in ("input", "a", "b") and each.dtype.itemsize >= 4 for each in moving
    ):
        return None
    if sum(each.size for each in call.inputs) > MAX_SYMBOLIC_ELEMENTS**2:
        return None
    taken = {x for each in call.inputs for x in each.constant.flat if is_fixed(x)}
    sizes = _sizes_read_by(call)
    unused = (x for x in range(len(taken) + len(sizes)) if x not in taken)
    marks = dict(zip(sizes, unused, strict=False))
    meant = {mark: size for size, mark in marks.items()}
    results = _computed(call.with_sizes(lambda size: marks.get(size, size)), kernel)
    return [[meant.get(x, x) for x in each.reshape(-1).tolist()] for each in results]


def _floored(a: int, b: int) -> int | None:
    return a // b if (b != 0 if is_fixed(b) else provably(b > 0)) else None


def _equal(a: int, b: int) -> int:
    return at_least(a, b) * at_least(b, a)


# Booleans are 0 and 1. None means that there is no closed form.
_INTEGER_FORMULAS: dict[str, Callable[..., int | None]] = {
    "Add": python.add,
    "Sub": python.sub,
    "Mul": python.mul,
    "Neg": python.neg,
    "Abs": lambda a: maximum(a, -a),
    "Maximum": maximum,
    "Minimum": minimum,
    "FloorDiv": _floored,
    "FloorMod": lambda a, b: None if _floored(a, b) is None else a % b,
    "Div": lambda a, b: a // b if provably(a >= 0) and provably(b > 0) else None,
    "TruncateMod": lambda a, b: a % b if provably(a >= 0) and provably(b > 0) else None,
    "Cast": lambda a: a,
    "Equal": _equal,
    "NotEqual": lambda a, b: 1 - _equal(a, b),
    "GreaterEqual": at_least,
    "Greater": lambda a, b: at_least(a, b + 1),
    "LessEqual": lambda a, b: at_least(b, a),
    "Less": lambda a, b: at_least(b, a + 1),
    "LogicalNot": lambda a: 1 - a,
    "LogicalAnd": python.mul,
    "LogicalOr": maximum,
    "SelectV2": lambda chosen, a, b: b + chosen * (a - b),
}


def _in_closed_form(call: Call) -> list[list[Any]] | None:
    operands = (*call.inputs, call.output)
    if call.activation != "NONE" or any(
        x.dtype.name not in ("int32", "int64", "bool") for x in operands
    ):
        return None
    inputs = [each.constant.astype(object) for each in call.inputs]
    if call.op == "BroadcastArgs":
        shape = broadcast_sizes(*map(tuple, inputs))
        if shape is None:
            raise InvalidInput("the shapes do not broadcast together")
        return [list(shape)]
    if call.op in ("ReduceProd", "Sum") and len(reduced_axes(call)) == inputs[0].ndim:
        values = [(math.prod if call.op == "ReduceProd" else sum)(inputs[0].flat)]
    elif call.op in _INTEGER_FORMULAS and (call.op, call.output.dtype.name) != ("Cast", "bool"):
        columns = (each.flat for each in np.broadcast_arrays(*inputs))
        values = list(map(_INTEGER_FORMULAS[call.op], *columns))
    else:
        return None
    if any(each is None for each in values):
        return None
    # Machine integers wrap. Asking makes it a guard that these do not.
    low, high = (-1, 1) if call.output.dtype == bool else call.output.type_range
    return [values] if all(low <= x <= high for x in values) else None


def _by_kernel(call: Call, kernel: Kernel) -> list[list[Any]]:
    """Each value is a symbol of its own, which the kernel computes when the sizes are known."""
    sizes = _sizes_read_by(call)

    @lru_cache(maxsize=1)
    def results(*values: Any) -> list[Array]:
        given = dict(zip(sizes, values, strict=True))
        return _computed(call.with_sizes(lambda size: given.get(size, size)), kernel)

    def element(output: int, position: int, *values: Any) -> Any:
        return results(*values)[output].item(position)

    operands = [(x.dtype, x.shape, x.is_known and x.constant.tolist()) for x in call.inputs]
    key = repr((call.op, call.attributes, operands, [x.dtype for x in call.outputs]))
    return [
        [derived((key, n, at), partial(element, n, at), *sizes) for at in range(output.size)]
        for n, output in enumerate(call.outputs)
    ]
