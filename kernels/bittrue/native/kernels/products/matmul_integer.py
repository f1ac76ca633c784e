"""MatMulInteger with constant weights.

The raw values are multiplied first. The zero point, which may be computed at run time, then comes
off as a multiple of each column's sum.
"""

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.matmul import write_matrix_product
from bittrue.ops.products.matmul import MatrixProduct
from bittrue.ops.qlinear.matmul import IntegerProduct


def write_integer_product(b: Builder, isa: Isa, kernel: IntegerProduct, call: Call) -> None:
    _require_constant_matrix(call)
    given, zero_point = call.find("a_zero_point"), None
    if given and given.data is None:
        if given.size != 1:
            raise Unsupported(f"the native kernel takes one value in {given.label}")
        zero_point = b.input(call.inputs.index(given)).load(0).astype(np.int32)
    translation = kernel.translate(call)
    product = kernel.prepare(translation)
    assert isinstance(product, MatrixProduct)
    write_matrix_product(b, isa, product, translation.call(), zero_point)


def _require_constant_matrix(call: Call) -> None:
    weights = call.inputs[1]
    for operand in filter(None, (weights, call.find("b_zero_point"))):
        if operand.data is None:
            raise Unsupported(f"the native kernel needs {operand.label} to be a constant")
    if len(weights.shape) != 2 or not weights.size:
        raise Unsupported(f"the native kernel needs {weights.label} to be one matrix, not empty")


LOWERINGS = (Lowering(IntegerProduct, write_integer_product),)
