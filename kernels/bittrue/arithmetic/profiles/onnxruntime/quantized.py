"""The neutral operators on quantized values."""

from dataclasses import replace

from bittrue.arithmetic import fixed_point, qlinear, quantize
from bittrue.arithmetic.movement.rules import Join
from bittrue.arithmetic.rescale import float32_rounded
from bittrue.arithmetic.rules import (
    BYTES,
    Accumulate,
    Datatypes,
    Elementwise,
    Pool,
    Reduce,
    Rule,
    Table,
    TabulatedSoftmax,
    binary,
    unary,
)

WEIGHTED_SUM = replace(
    fixed_point.weighted_sum(qlinear.product_ratio, float32_rounded, qlinear.quantized_limits),
    takes_any_zero_points=True,
    takes_groups=True,
)
FLOAT32_SUM = Accumulate(qlinear.float32_reduction, takes_any_zero_points=True)
AVERAGE = qlinear.DecodedAverage(qlinear.average, qlinear.mean)
_EVERY_PAIRING: dict[Datatypes, Rule] = {
    (of, weights, of): WEIGHTED_SUM for of in BYTES for weights in BYTES
}
_TO_FLOAT32: dict[Datatypes, Rule] = {
    (of, weights, "float32"): FLOAT32_SUM for of in BYTES for weights in BYTES
}
_RECODE = Elementwise(lambda call: qlinear.recoding(call.input, call.output))

RULES: Table = {
    "Conv2D": _EVERY_PAIRING,
    "DepthwiseConv2D": _EVERY_PAIRING,
    "FullyConnected": _EVERY_PAIRING | _TO_FLOAT32,
    "BatchMatMul": _EVERY_PAIRING | _TO_FLOAT32,
    "Add": binary(Elementwise(qlinear.add)),
    "Mul": binary(Elementwise(qlinear.multiply)),
    "AveragePool2D": unary(AVERAGE),
    "MaxPool2D": unary(Pool(qlinear.largest_quantized)),
    "Mean": unary(Reduce(qlinear.mean)),
    "Concatenation": unary(Join(qlinear.recoding)),
    "Softmax": unary(TabulatedSoftmax(qlinear.softmax)),
    "Logistic": unary(qlinear.tabulated(lambda _call, real: qlinear.logistic(real))),
    "LeakyRelu": unary(qlinear.tabulated(qlinear.leaky_relu)),
    "Quantize": {
        **{("float32", to): Elementwise(qlinear.quantize) for to in (*BYTES, "int16")},
        **{(of, to): _RECODE for of in BYTES for to in BYTES},
    },
    "Dequantize": {
        (of, "float32"): Elementwise(quantize.dequantize) for of in (*BYTES, "int16", "int32")
    },
}
