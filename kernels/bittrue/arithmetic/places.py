"""Kernels whose vector loop rounds one way, and whose scalar loop for the remainder another."""

from dataclasses import replace

import numpy as np

from bittrue.arithmetic.rescale import Requantize
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.tensor import Array, Shape


def in_vectors(shape: Shape, run: int, lanes: int) -> Array:
    """Marks what a loop takes `lanes` at a time, when it starts afresh every `run` elements."""
    marks = np.arange(run) < run - run % lanes
    axes = next(n for n in range(len(shape) + 1) if np.prod(shape[len(shape) - n :]) == run)
    return marks.reshape(shape[len(shape) - axes :])


def by_place(marks: Array, vector: Formula, scalar: Formula) -> Formula:
    """The two formulas have the same constants."""
    if marks.all() or not marks.any():
        return vector if marks.all() else scalar
    first, second = vector.function, scalar.function
    if isinstance(first, Requantize) and isinstance(second, Requantize):
        rounding = by_place(marks, Formula(first.rounding), Formula(second.rounding)).function
        chosen = Requantize(rounding, first.zero_point, first.low, first.high)
        return Formula(chosen, (*vector.constants, marks.astype(np.int32)))

    def choose(*operands: Array) -> Array:
        return np.where(operands[-1] > 0, first(*operands[:-1]), second(*operands[:-1]))

    return Formula(choose, (*vector.constants, marks.astype(np.int32)))


def elementwise(call: Call, run: int, lanes: int, vector: Formula, scalar: Formula) -> Formula:
    """On bytes the two often agree on every input, and then the place plays no part."""
    if all(each.dtype.itemsize == 1 for each in call.inputs):
        every = np.ix_(*(np.arange(256).astype(each.dtype) for each in call.inputs))
        with np.errstate(all="ignore"):
            if np.array_equal(vector(*every), scalar(*every)):
                return scalar
    marks = in_vectors(call.output.shape, run, lanes) if call.output.size else np.array(False)
    return replace(by_place(marks, vector, scalar), follows_shape=True)
