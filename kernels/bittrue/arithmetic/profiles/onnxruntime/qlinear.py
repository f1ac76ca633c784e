"""ONNX's own quantized operators. Each has the rule of the neutral operator that it runs as."""

from bittrue.arithmetic import qlinear, quantize
from bittrue.arithmetic.profiles.onnxruntime import quantized
from bittrue.arithmetic.rules import BYTES, Accumulate, Elementwise, Formula, Rule, Table, unary

_EXACT_SUM = Accumulate(
    lambda _call: Formula(lambda total: total), takes_any_zero_points=True, takes_groups=True
)
_QUANTIZED = (*BYTES, "int16", "uint16")


def _like(op: str) -> Rule:
    return next(iter(quantized.RULES[op].values()))


RULES: Table = {
    "QuantizeLinear": {("float32", to): Elementwise(qlinear.quantize) for to in _QUANTIZED},
    "DequantizeLinear": {
        (of, "float32"): Elementwise(quantize.dequantize) for of in (*_QUANTIZED, "int32")
    },
    "DynamicQuantizeLinear": {
        ("float32", "uint8"): qlinear.FittedQuantize(qlinear.fit_uint8, qlinear.encoder(0, 255))
    },
    "QLinearConv": unary(quantized.WEIGHTED_SUM),
    "ConvInteger": {(of, "int32"): _EXACT_SUM for of in BYTES},
    "QLinearMatMul": unary(quantized.WEIGHTED_SUM),
    "MatMulInteger": {(of, "int32"): _EXACT_SUM for of in BYTES},
    "QGemm": unary(quantized.WEIGHTED_SUM)
    | {(of, "float32"): quantized.FLOAT32_SUM for of in BYTES},
    "QLinearAdd": unary(_like("Add")),
    "QLinearMul": unary(_like("Mul")),
    "QLinearSigmoid": unary(_like("Logistic")),
    "QLinearLeakyRelu": unary(_like("LeakyRelu")),
    "QLinearSoftmax": unary(_like("Softmax")),
    "QLinearAveragePool": unary(quantized.AVERAGE),
    "QLinearGlobalAveragePool": unary(_like("Mean")),
    "QLinearConcat": {("float32", each, each): _like("Concatenation") for each in BYTES},
    "QLinearWhere": {("bool", each, each): Elementwise(qlinear.recoded_choice) for each in BYTES},
}
