"""InterpolateFixedPoint: ONNX Runtime's linear Resize of bytes that have their channels last."""

from dataclasses import replace

import numpy as np

from bittrue.arithmetic.reduction.interpolate import Resample
from bittrue.arithmetic.reduction.interpolate_fixed import (
    FRACTION_BITS,
    FixedPointResample,
    fixed_taps,
)
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.examples import Example, plain
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.reduction.interpolate import OPERATORS as _INTERPOLATE
from bittrue.ops.reduction.interpolate import Interpolate, changed_axes
from bittrue.registry import Task
from bittrue.tensor import Array, TensorSpec


def keeps_height(call: Call) -> bool:
    """The runtime then takes the image for one with its channels first, and blends in float32."""
    return len(call.input.shape) == 4 and 1 not in changed_axes(call)


def as_channels_first(call: Call) -> Call:
    return replace(call, attributes=call.attributes.model_copy(update={"plane": (2, 3)}))


class FixedPointInterpolate(ReferenceKernel):
    def __init__(self, call: Call, _rule: FixedPointResample) -> None:
        if call.attributes.mode != "linear" or len(call.input.shape) > 4:
            raise Unsupported("the mode must be 'linear', and the rank at most 4")

    def resize(self, call: Call) -> Task:
        if keeps_height(call):
            return Interpolate(call, Resample()).resize(as_channels_first(call))
        return super().resize(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        acc, changed = inputs[0].astype(np.int64), changed_axes(call)
        # Sums are exact, so the axes can take turns. Those that shrink go first.
        for axis, (size, scale) in sorted(changed.items(), key=lambda each: each[1][1]):
            shape = -1, *[1] * (acc.ndim - 1 - axis)
            taps = fixed_taps(call.attributes, acc.shape[axis], size, scale)
            low, high = (acc.take(at, axis) * weight.reshape(shape) for at, weight in taps)
            acc = low + high
        return np.asarray(np.sign(acc) * (np.abs(acc) >> FRACTION_BITS * len(changed)))


OPERATORS = (
    replace(
        _INTERPOLATE[0],
        name="InterpolateFixedPoint",
        kernels={FixedPointResample: FixedPointInterpolate},
    ),
)

EXAMPLES = {
    "InterpolateFixedPoint": Example(
        [plain([[0, 10, 255]], "uint8"), plain([7], "int64")],
        TensorSpec("uint8"),
        {"axes": [1], "mode": "linear"},
    )
}
