"""InstanceNorm and RmsNorm, as Samsung ONE's .circle files have them."""

import numpy as np
from pydantic import Field

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.call import Call
from bittrue.ops.attributes import Activated, Attributes, Real
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, IMAGE, Example, plain
from bittrue.ops.index_operands import require_least_rank
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.rows import is_one_row
from bittrue.tensor import Array, Shape

_FLOAT32 = ("float32",)


class RmsNormAttributes(Attributes):
    epsilon: Real = Field(0.0, description="Added under the square root")


class InstanceNormAttributes(RmsNormAttributes, Activated):
    pass


class Normalization(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        values, gamma, *beta = (each.astype(np.float64) for each in inputs)
        axes: tuple[int, ...] = (-1,)
        if call.op == "InstanceNorm":
            axes = (1, 2)
            values -= values.mean(axes, keepdims=True)
        mean_square = np.square(values).mean(axes, keepdims=True)
        scaled = values / np.sqrt(mean_square + call.attributes.epsilon) * gamma.reshape(-1)
        result = scaled + beta[0].reshape(-1) if beta else scaled
        return limited(result, *FLOAT_LIMITS[call.activation])


def _normalized_shape(call: Call) -> Shape:
    source = call.input
    require_least_rank(source, 1)
    if call.op == "InstanceNorm":
        source.require_rank(4, "batch, height, width, channels")
    if 0 in source.shape[1:] or 0 in source.shape[-1:]:
        raise source.invalid(f"has shape {list(source.shape)}; only the batch may be empty")
    for operand in call.inputs[1:]:
        if operand.size not in (1, source.shape[-1]):
            raise operand.invalid(f"has {operand.size} values for {source.shape[-1]} channels")
    return source.shape


OPERATORS = tuple(
    Operator(
        name,
        (Slot("input", _FLOAT32), Slot("gamma", _FLOAT32), Slot("beta", _FLOAT32, optional=True)),
        Slot("output", _FLOAT32),
        _normalized_shape,
        {Float64Sum: Normalization},
        attributes,
        mixes_samples=is_one_row,
    )
    for name, attributes in (
        ("InstanceNorm", InstanceNormAttributes),
        ("RmsNorm", RmsNormAttributes),
    )
)

_GAMMA, _EPSILON = plain([2], "float32"), {"epsilon": 1e-5}
EXAMPLES = {
    "InstanceNorm": Example([plain(IMAGE.data, "float32"), _GAMMA, _GAMMA], FLOAT32, _EPSILON),
    "RmsNorm": Example([FLOAT_MATRIX, _GAMMA], FLOAT32, _EPSILON),
}
