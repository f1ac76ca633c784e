"""The neutral operators on codes."""

from dataclasses import replace

from bittrue.arithmetic import integer, qlinear, real
from bittrue.arithmetic.movement import Join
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
    integer.weighted_sum(qlinear.product_ratio, float32_rounded, qlinear.code_limits),
    takes_any_zero_points=True,
    takes_groups=True,
)
REAL_SUM = Accumulate(qlinear.real_total, takes_any_zero_points=True)
AVERAGE = qlinear.DecodedAverage(qlinear.average, qlinear.mean)
_EVERY_PAIRING: dict[Datatypes, Rule] = {
    (of, weights, of): WEIGHTED_SUM for of in BYTES for weights in BYTES
}
_TO_REAL: dict[Datatypes, Rule] = {
    (of, weights, "float32"): REAL_SUM for of in BYTES for weights in BYTES
}
_RECODE = Elementwise(lambda call: qlinear.recoding(call.input, call.output))

RULES: Table = {
    "Conv2D": _EVERY_PAIRING,
    "DepthwiseConv2D": _EVERY_PAIRING,
    "FullyConnected": _EVERY_PAIRING | _TO_REAL,
    "BatchMatMul": _EVERY_PAIRING | _TO_REAL,
    "Add": binary(Elementwise(qlinear.add)),
    "Mul": binary(Elementwise(qlinear.multiply)),
    "AveragePool2D": unary(AVERAGE),
    "MaxPool2D": unary(Pool(qlinear.largest_code)),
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
        (of, "float32"): Elementwise(real.dequantize) for of in (*BYTES, "int16", "int32")
    },
}
