"""MatVec: a MatMul of float32 whose left operand has one row, or whose right one has one column."""

from dataclasses import replace

from bittrue.arithmetic.products import vector_product
from bittrue.arithmetic.products.vector_product import VectorProduct
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example, plain
from bittrue.ops.index_operands import require_least_rank
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.products import matmul_f32
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape

(_MATMUL,) = matmul_f32.OPERATORS


class MatVec(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        if call.input.shape[-2] == 1:
            return vector_product.row_times_matrix(*inputs)
        return vector_product.matrix_times_column(*inputs)


def _shape(call: Call) -> Shape | list[Shape]:
    for operand in call.inputs:
        require_least_rank(operand, 2)
    if call.input.shape[-2] != 1 and call.inputs[1].shape[-1] != 1:
        raise InvalidInput("a must have one row, or b one column")
    return _MATMUL.output_shape(call)


OPERATORS = (
    replace(
        _MATMUL,
        name="MatVec",
        output_shape=_shape,
        kernels={VectorProduct: MatVec},
        work=lambda call: _MATMUL.work(call) + call.input.shape[-1] * TAP_OVERHEAD // 8,
    ),
)

EXAMPLES = {"MatVec": Example([FLOAT_MATRIX, plain([[1], [2], [4]], "float32")], FLOAT32)}
