"""DynamicQuantizeLinear: quantizes a tensor over its own range."""

from collections.abc import Sequence

import numpy as np

from bittrue.arithmetic.qlinear import FittedQuantize
from bittrue.call import Call
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.tensor import Array, TensorSpec


class DynamicQuantize(ReferenceKernel):
    def __init__(self, call: Call, rule: FittedQuantize) -> None:
        self.rule = rule

    def fit(self, values: Array) -> tuple[Array, Array]:
        """The scale and the zero point. NaN plays no part in the range."""
        lowest, highest = (fold.reduce(values, None, initial=0) for fold in (np.fmin, np.fmax))
        return self.rule.fit(lowest, highest)

    def compute(self, call: Call, *inputs: Array) -> Sequence[Array]:
        scale, zero_point = self.fit(inputs[0])
        return [self.rule.encode(inputs[0], scale, zero_point), scale, zero_point]


OPERATORS = (
    Operator(
        "DynamicQuantizeLinear",
        (Slot("x", ("float32",)),),
        Slot("y", ("uint8",)),
        lambda call: [call.input.shape, (), ()],
        {FittedQuantize: DynamicQuantize},
        more_outputs=(Slot("y_scale", ("float32",)), Slot("y_zero_point", ("uint8",))),
        mixes_samples=lambda _call: True,
    ),
)

_UINT8 = TensorSpec("uint8")
EXAMPLES = {"DynamicQuantizeLinear": Example([FLOAT_MATRIX], [_UINT8, FLOAT32, _UINT8])}
