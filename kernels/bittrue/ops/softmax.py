"""Softmax over the last axis."""

import numpy as np
from pydantic import Field

from bittrue.arithmetic.rules import TabulatedSoftmax
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Real
from bittrue.ops.examples import (
    MATRIX,
    Example,
    int8,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.tensor import Array, Shape


class SoftmaxAttributes(Attributes):
    beta: Real = Field(1.0, gt=0, description="Multiplies the inputs")


class Softmax(ReferenceKernel):
    def __init__(self, call: Call, rule: TabulatedSoftmax) -> None:
        self.steps = rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        codes = inputs[0].astype(np.int32)
        distance = codes.max(-1, keepdims=True) - codes
        # A running sum fixes the order of the additions, which matters for float terms.
        total = np.cumsum(self.steps.terms[distance], -1)[..., -1:]
        return self.steps.normalize(
            self.steps.exponentials[distance], *self.steps.reciprocal(total)
        )


def _softmax_shape(call: Call) -> Shape:
    if not call.input.shape:
        raise call.input.invalid("is a scalar; softmax needs at least one axis")
    return call.input.shape


OPERATORS = (
    Operator(
        "Softmax",
        (Slot("input"),),
        Slot("output"),
        _softmax_shape,
        {TabulatedSoftmax: Softmax},
        SoftmaxAttributes,
        mixes_samples=lambda call: len(call.input.shape) == 1,
    ),
)

EXAMPLES = {"Softmax": Example([MATRIX], int8(1 / 256, -128))}
