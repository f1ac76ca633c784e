"""LayerNormalization: each row of float32 values gets the mean 0 and the variance 1."""

from pydantic import Field

from bittrue.arithmetic.reduction.layer_norm import RowNormalization, normalized
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Real
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example, plain
from bittrue.ops.index_operands import require_shape
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.rows import is_one_row, shape_of_rows
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape

_FLOAT32 = ("float32",)


class LayerNormalizationAttributes(Attributes):
    epsilon: Real = Field(1e-5, description="Added to the variance")
    centered: bool = Field(True, description="Subtract the mean. Without that it is an RMS norm")
    sequential: bool = Field(False, description="Sum in order, as SkipLayerNormalization does")
    two_passes: bool = Field(False, description="Sum in order, the mean first and then the squares")


class LayerNormalization(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        values, scale, bias = *inputs[:2], inputs[2] if inputs[2:] else None
        rows = values.reshape(-1, len(scale))
        return normalized(rows, scale, bias, call.attributes).reshape(values.shape)


def _shape(call: Call) -> Shape:
    shape = shape_of_rows(call)
    for operand in call.inputs[1:]:
        require_shape(operand, shape[-1:])
    return shape


OPERATORS = (
    Operator(
        "LayerNormalization",
        (Slot("input", _FLOAT32), Slot("scale", _FLOAT32), Slot("bias", _FLOAT32, optional=True)),
        Slot("output", _FLOAT32),
        _shape,
        {RowNormalization: LayerNormalization},
        LayerNormalizationAttributes,
        work=lambda call: 16 * call.input.size + call.input.shape[-1] * TAP_OVERHEAD // 4,
        mixes_samples=is_one_row,
    ),
)

EXAMPLES = {"LayerNormalization": Example([FLOAT_MATRIX, plain([1, 2, 3], "float32")], FLOAT32)}
