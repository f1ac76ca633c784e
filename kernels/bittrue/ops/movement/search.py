"""NonZero and Unique. How many they find depends on values, so their results are padded."""

import math

import numpy as np

from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import MATRIX, Example, codes, plain
from bittrue.ops.index_operands import DATA, always, one_integer, require_least_rank
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import INDEXES, Operator, Slot
from bittrue.sizes import estimate
from bittrue.tensor import Array, Shape, TensorSpec


class UniqueAttributes(Attributes):
    sorted: bool = True


def _padded(values: Array, length: int) -> Array:
    result = np.zeros(length, np.int64)
    result[: len(values)] = values
    return result


class NonZero(ReferenceKernel):
    """The coordinates of the first `count`, with a row for each axis. Any that lack are zero."""

    bytes_per_element, bytes_per_input_element = 24, 10

    def compute(self, call: Call, *inputs: Array) -> Array:
        count, shape = call.output.shape[1], call.input.shape
        positions = _padded(np.flatnonzero(inputs[0])[:count], count)
        return np.array(np.unravel_index(positions, [max(size, 1) for size in shape]))


def _found(call: Call) -> Shape:
    require_least_rank(call.input, 1)
    if (count := one_integer(call.inputs[1])) < 0:
        raise call.inputs[1].invalid(f"is {count}; it must not be negative")
    return len(call.input.shape), count


class Unique(ReferenceKernel):
    """Compares the slices along the first axis."""

    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        length, *rest = call.input.shape
        rows = inputs[0].reshape(length, math.prod(rest))
        order = np.lexsort(rows.T[::-1]) if rows.size else np.arange(length)
        is_first = np.ones(length, bool)
        is_first[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
        firsts, groups = order[is_first], np.empty(length, np.int64)
        groups[order] = np.cumsum(is_first) - 1
        if not call.attributes.sorted:
            by_occurrence = np.argsort(firsts)
            firsts, groups = firsts[by_occurrence], np.argsort(by_occurrence)[groups]
        counts = np.bincount(groups, minlength=length)
        return [_padded(firsts, length), groups, counts, np.array(len(firsts))]


def _grouped(call: Call) -> list[Shape]:
    require_least_rank(call.input, 1)
    return [*[call.input.shape[:1]] * 3, ()]


def _sorting_work(call: Call) -> int:
    length, *rest = call.input.shape
    # Each column costs a pass of its own.
    return 16 * (call.input.size * estimate(length).bit_length() + 64 * math.prod(rest))


_INT64 = ("int64",)

OPERATORS = (
    Operator(
        "NonZero",
        (DATA, Slot("count", INDEXES)),
        Slot("output", _INT64),
        _found,
        {Move: NonZero},
        mixes_samples=always,
    ),
    Operator(
        "Unique",
        (DATA,),
        Slot("first_indexes", _INT64),
        _grouped,
        {Move: Unique},
        UniqueAttributes,
        work=_sorting_work,
        more_outputs=tuple(Slot(name, _INT64) for name in ("groups", "group_sizes", "count")),
        mixes_samples=always,
    ),
)

EXAMPLES = {
    "NonZero": Example([MATRIX, plain(4)], TensorSpec("int64")),
    "Unique": Example([codes([7, 2, 7, 4])], [TensorSpec("int64")] * 4),
}
