"""MatMulInteger and ConvInteger, with constant weights.

The raw values are multiplied first. The zero point, which may be computed at run time, then comes
off as a multiple of each filter's sum.
"""

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.convolution import convolve
from bittrue.native.kernels.products.depthwise import convolve_depthwise
from bittrue.native.kernels.products.gemm.layers import Layer, QuantizedLayer
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.native.kernels.products.matmul import multiply_by_constant
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.ops.qlinear.adapter import Adapter
from bittrue.ops.qlinear.convolution import IntegerConvolution
from bittrue.ops.qlinear.matmul import IntegerProduct


def write_integer_product(b: Builder, isa: Isa, kernel: IntegerProduct, call: Call) -> None:
    weights = call.inputs[1]
    if len(weights.shape) != 2 or not weights.size:
        raise Unsupported(f"the native kernel needs {weights.label} to be one matrix, not empty")
    multiply_by_constant(_layer(b, isa, kernel, call, None))


def write_integer_convolution(
    b: Builder, isa: Isa, kernel: IntegerConvolution, call: Call, tail: Tail | None = None
) -> None:
    if not call.attributes.channels_last:
        raise Unsupported("the native kernel takes images with their channels last")
    layer = _layer(b, isa, kernel, call, tail)
    if layer.filters.shape[3] == 1 < call.attributes.group:
        convolve_depthwise(layer, layer.weights[..., 0].transpose(1, 2, 0))
    else:
        convolve(layer)


def _layer(b: Builder, isa: Isa, kernel: Adapter, call: Call, tail: Tail | None) -> Layer:
    own, of_weights = (call.find(f"{each.role}_zero_point") for each in call.inputs[:2])
    for operand in filter(None, (call.inputs[1], of_weights)):
        if operand.data is None:
            raise Unsupported(f"the native kernel needs {operand.label} to be a constant")
    zero_point = None
    if own and own.data is None:
        if own.size != 1:
            raise Unsupported(f"the native kernel takes one value in {own.label}")
        zero_point = b.input(call.inputs.index(own)).load(0).astype(np.int32)
    translation = kernel.translate(call)
    product = kernel.prepare(translation)
    assert isinstance(product, WeightedSum)
    return QuantizedLayer(b, isa, product, translation.call(), tail, zero_point)


LOWERINGS = (
    Lowering(IntegerProduct, write_integer_product),
    Lowering(IntegerConvolution, write_integer_convolution),
)
