"""LiteRT's reference kernels (the BUILTIN_REF resolver)."""

from bittrue.arithmetic import integer, real
from bittrue.arithmetic.rescale import double_rounded, float64_rounded
from bittrue.arithmetic.rules import (
    INT8_BINARY,
    INT8_UNARY,
    Elementwise,
    Pool,
    Profile,
    Reduce,
    TabulatedSoftmax,
)
from bittrue.arithmetic.softmax import fixed_point_softmax

_BYTES = ("int8", "uint8")
_CONVOLUTION = integer.weighted_sum(integer.float64_ratio, double_rounded)

LITERT = Profile(
    name="litert",
    follows="LiteRT's reference kernels",
    checked_against="LiteRT 2.4.1",
    rules={
        "Conv2D": {INT8_BINARY: _CONVOLUTION},
        "DepthwiseConv2D": {INT8_BINARY: _CONVOLUTION},
        "FullyConnected": {
            INT8_BINARY: integer.weighted_sum(integer.float64_ratio, float64_rounded)
        },
        "Add": {INT8_BINARY: integer.without_gain(integer.aligned_sum(1))},
        "Sub": {INT8_BINARY: integer.without_gain(integer.aligned_sum(-1))},
        "Mul": {INT8_BINARY: integer.product(integer.float64_ratio, double_rounded)},
        "AveragePool2D": {INT8_UNARY: Pool(integer.average_of_codes)},
        "MaxPool2D": {INT8_UNARY: Pool(integer.largest_code)},
        "Mean": {INT8_UNARY: Reduce(integer.mean)},
        "Softmax": {INT8_UNARY: TabulatedSoftmax(fixed_point_softmax)},
        "Quantize": {
            **{("float32", to): Elementwise(real.quantize_away) for to in _BYTES},
            **{(of, to): integer.rescaled(double_rounded) for of in _BYTES for to in _BYTES},
        },
        "Dequantize": {(of, "float32"): Elementwise(real.dequantize) for of in _BYTES},
    },
)

PROFILES = (LITERT,)
