"""The 8-bit operators that most networks are made of."""

from dataclasses import replace

from bittrue.arithmetic import fixed_point, quantize
from bittrue.arithmetic.elementwise import lookup
from bittrue.arithmetic.reduction.softmax import FIXED_POINT_SOFTMAX
from bittrue.arithmetic.rescale import double_rounded, double_rounded_on_x86, float64_rounded
from bittrue.arithmetic.rules import (
    BYTES,
    Accumulate,
    Elementwise,
    Formula,
    Reduce,
    Table,
    binary,
    unary,
)
from bittrue.call import Call

_CONVOLUTION = fixed_point.weighted_sum(fixed_point.float64_ratio, double_rounded)
_FULLY_CONNECTED = fixed_point.weighted_sum(fixed_point.float64_ratio, float64_rounded)


def unless_sparse(rule: Accumulate) -> Accumulate:
    """LiteRT has one kernel for sparse weights, whichever kernels are asked for."""

    def derive(call: Call) -> Formula:
        is_sparse = getattr(call.attributes, "sparse_weights", False)
        return (_CONVOLUTION if is_sparse else rule).derive(call)

    return replace(rule, derive=derive)


RULES: Table = {
    "Conv2D": binary(replace(_CONVOLUTION, takes_groups=True)),
    "DepthwiseConv2D": binary(_CONVOLUTION),
    "FullyConnected": binary(unless_sparse(_FULLY_CONNECTED)),
    "Add": binary(fixed_point.without_gain(fixed_point.aligned_sum(1))),
    "Sub": binary(fixed_point.without_gain(fixed_point.aligned_sum(-1))),
    "Mul": binary(fixed_point.product(fixed_point.float64_ratio, double_rounded_on_x86)),
    "AveragePool2D": unary(fixed_point.AVERAGE_POOL),
    "MaxPool2D": unary(fixed_point.MAX_POOL),
    "Mean": unary(Reduce(fixed_point.mean)),
    "Softmax": unary(FIXED_POINT_SOFTMAX),
    "Tanh": unary(lookup.tabulated(lookup.litert_tanh)),
    "Logistic": unary(lookup.tabulated(lookup.litert_logistic)),
    "Quantize": {
        **{("float32", to): Elementwise(quantize.quantize_away) for to in BYTES},
        **{(of, to): fixed_point.rescaled(double_rounded) for of in BYTES for to in BYTES},
    },
    "Dequantize": {(of, "float32"): Elementwise(quantize.dequantize) for of in BYTES},
}
