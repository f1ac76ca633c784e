"""MatMul of float32, with numpy's rules for vectors and batches, as ONNX has it."""

import math
from dataclasses import replace

from bittrue.arithmetic.products.matmul_fma import FmaProduct, depth_block, fma_product
from bittrue.call import Call
from bittrue.ops.elementwise.base import broadcast_shape
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example, plain
from bittrue.ops.index_operands import require_least_rank
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.sizes import provably
from bittrue.tensor import Array, Shape


class MatMul(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        a, b = (x.reshape(shape) for x, shape in zip(inputs, matrix_shapes(call), strict=True))
        return fma_product(a, b, depth_block(call.inputs[1].shape)).reshape(call.output.shape)


def matrix_shapes(call: Call) -> tuple[Shape, Shape]:
    """As in numpy, a vector is a row on the left and a column on the right.

    Matrices that all meet the same one are joined into one.
    """
    a, b = (each.shape for each in call.inputs)
    a, b = a if a[1:] else (1, *a), b if b[1:] else (*b, 1)
    return ((math.prod(a[:-1]), a[-1]), b[-2:]) if provably(math.prod(b[:-2]) == 1) else (a, b)


def _product_shape(call: Call) -> Shape:
    a, b = call.inputs
    for operand in call.inputs:
        require_least_rank(operand, 1)
    if a.shape[-1] != b.shape[-2:][0]:
        raise a.invalid(f"has shape {list(a.shape)}, which does not multiply {list(b.shape)}")
    batches = tuple(replace(each, shape=each.shape[:-2]) for each in call.inputs)
    return *broadcast_shape(replace(call, inputs=batches)), *a.shape[-2:-1], *b.shape[1:][-1:]


_FLOAT32 = ("float32",)
# numpy has no FMA, and takes several passes for one.
_FMA_WORK = 4

OPERATORS = (
    Operator(
        "MatMul",
        (Slot("a", _FLOAT32), Slot("b", _FLOAT32)),
        Slot("output", _FLOAT32),
        _product_shape,
        {FmaProduct: MatMul},
        keyed_inputs=2,
        work=lambda call: call.output.size * max(_FMA_WORK * call.input.shape[-1], 1),
    ),
)

EXAMPLES = {
    "MatMul": Example([FLOAT_MATRIX, plain([[1, 0], [2, -1], [4, 3]], "float32")], FLOAT32),
}
