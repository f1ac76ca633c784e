"""Softmax and LogSoftmax, over the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from bittrue.arithmetic.elementwise import float32_fma
from bittrue.arithmetic.elementwise.float32_fma import FmaSoftmax
from bittrue.arithmetic.rows import RowFunction, Rowwise, SummedRows
from bittrue.arithmetic.rules import SoftmaxSteps, TabulatedSoftmax
from bittrue.call import Call
from bittrue.ops.attributes import Integer, Multipliers, Real
from bittrue.ops.examples import (
    MATRIX,
    Example,
    int8,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.rows import AlongRows, AlongSummedRows, is_one_row, shape_of_rows
from bittrue.registry import Task
from bittrue.tensor import Array

# A part's temporaries stay in the cache.
_PART_ELEMENTS = 2**15


class SoftmaxAttributes(Multipliers):
    beta: Real = Field(1.0, gt=0, description="Multiplies the inputs")
    diff_min: Integer | None = Field(
        None, le=0, description="On bytes: an input further below its row's largest counts as 0"
    )


class Softmax(ReferenceKernel):
    def __init__(self, call: Call, rule: TabulatedSoftmax) -> None:
        self._rule, self._length = rule, call.input.shape[-1]
        self._steps = rule.derive(call)

    def steps(self, call: Call) -> SoftmaxSteps:
        """A rule's tables may depend on the length of a row."""
        return self._steps if call.input.shape[-1] == self._length else self._rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        steps, quantized = self.steps(call), inputs[0].astype(np.int32)
        distance = quantized.max(-1, keepdims=True) - quantized
        # A running sum fixes the order of the additions, which matters for float terms.
        acc = np.cumsum(steps.terms[distance], -1)[..., -1:]
        return steps.normalize(steps.exponentials[distance], *steps.reciprocal(acc))


class Float32Softmax:
    def __init__(self, call: Call, rule: FmaSoftmax) -> None:
        """The rule has no constants."""

    def resize(self, call: Call) -> Task:
        length = max(call.input.shape[-1], 1)
        rows = -(-_PART_ELEMENTS // length)
        function = partial(float32_fma.softmax, beta=call.attributes.beta)
        return _Bands(function, rows, parts=max(-(-call.input.size // (rows * length)), 1))


@dataclass(frozen=True)
class _Bands:
    function: RowFunction
    rows: int
    parts: int

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        if not inputs[0].size:
            return
        source, target = (each.reshape(-1, each.shape[-1]) for each in (*inputs, *outputs))
        with np.errstate(all="ignore"):
            for part in parts:
                band = slice(part * self.rows, (part + 1) * self.rows)
                target[band] = self.function(source[band])


OPERATORS = (
    Operator(
        "Softmax",
        (Slot("input"),),
        Slot("output"),
        shape_of_rows,
        {
            TabulatedSoftmax: Softmax,
            FmaSoftmax: Float32Softmax,
            SummedRows: AlongSummedRows,
            Rowwise: AlongRows,
        },
        SoftmaxAttributes,
        mixes_samples=is_one_row,
    ),
    Operator(
        "LogSoftmax",
        (Slot("input"),),
        Slot("output", like_input=True),
        shape_of_rows,
        {Rowwise: AlongRows, SummedRows: AlongSummedRows},
        mixes_samples=is_one_row,
    ),
)

EXAMPLES = {
    "Softmax": Example([MATRIX], int8(1 / 256, -128)),
    "LogSoftmax": Example([MATRIX], int8(1 / 16, 127)),
}
