"""The 8-bit operators that most networks are made of."""

from dataclasses import replace

from bittrue.arithmetic import curves, integer, real
from bittrue.arithmetic.rescale import double_rounded, double_rounded_on_x86, float64_rounded
from bittrue.arithmetic.rules import (
    BYTES,
    Elementwise,
    Pool,
    Reduce,
    Table,
    TabulatedSoftmax,
    binary,
    unary,
)
from bittrue.arithmetic.softmax import fixed_point_softmax

_CONVOLUTION = integer.weighted_sum(integer.float64_ratio, double_rounded)

RULES: Table = {
    "Conv2D": binary(replace(_CONVOLUTION, takes_groups=True)),
    "DepthwiseConv2D": binary(_CONVOLUTION),
    "FullyConnected": binary(integer.weighted_sum(integer.float64_ratio, float64_rounded)),
    "Add": binary(integer.without_gain(integer.aligned_sum(1))),
    "Sub": binary(integer.without_gain(integer.aligned_sum(-1))),
    "Mul": binary(integer.product(integer.float64_ratio, double_rounded_on_x86)),
    "AveragePool2D": unary(Pool(integer.average_of_codes)),
    "MaxPool2D": unary(Pool(integer.largest_code)),
    "Mean": unary(Reduce(integer.mean)),
    "Softmax": unary(TabulatedSoftmax(fixed_point_softmax)),
    "Tanh": unary(curves.tabulated(curves.litert_tanh)),
    "Logistic": unary(curves.tabulated(curves.litert_logistic)),
    "Quantize": {
        **{("float32", to): Elementwise(real.quantize_away) for to in BYTES},
        **{(of, to): integer.rescaled(double_rounded) for of in BYTES for to in BYTES},
    },
    "Dequantize": {(of, "float32"): Elementwise(real.dequantize) for of in BYTES},
}
