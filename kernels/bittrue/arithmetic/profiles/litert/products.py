"""Convolutions and matrix products, but for the 8-bit ones of `core`."""

from dataclasses import replace

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.products.float_sum import FloatSum
from bittrue.arithmetic.products.hybrid import (
    HybridBlocks,
    HybridSteps,
    HybridSum,
    asymmetric,
    scaled_once,
    scaled_twice,
    symmetric,
)
from bittrue.arithmetic.products.weighted_sum import int16_sum, short_rounded
from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.arithmetic.rescale import double_rounded, float64_rounded
from bittrue.arithmetic.rules import (
    INT8_BINARY,
    Accumulate,
    Datatypes,
    Formula,
    Rule,
    Table,
    binary,
)
from bittrue.call import Call
from bittrue.errors import Unsupported

_INT16X8 = ("int16", "int8", "int16")
_HYBRID = ("float32", "int8", "float32")
_FLOAT32 = ("float32", "float32", "float32")

_FLOAT_SUM = FloatSum(tolerance=1e-5)
SUM_16 = int16_sum(fixed_point.float64_ratio, double_rounded, short_rounded)


def _hybrid_convolution(call: Call) -> HybridSteps:
    weights = call.inputs[1]
    if np.unique(weights.scales).size > 1 or call.input.shape[3] != weights.shape[3]:
        return HybridSteps(asymmetric, scaled_twice)
    _refuse_lowest_weight(call)
    return HybridSteps(symmetric, scaled_once)


def _refuse_lowest_weight(call: Call) -> None:
    weights = call.inputs[1]
    if weights.data is not None and (weights.data == -128).any():
        raise Unsupported(
            f"{weights.label} holds -128; with float32 inputs the runtime gives its products the "
            "wrong sign, so the weights must be -127 to 127"
        )


def _hybrid_matrix_product(call: Call) -> HybridSteps:
    if call.op == "FullyConnected":
        _refuse_lowest_weight(call)
    quantize = asymmetric if call.attributes.asymmetric_quantize_inputs else symmetric
    return HybridSteps(quantize, scaled_once)


def with_one_scale(rule: Accumulate) -> Accumulate:
    def derive(call: Call) -> Formula:
        if (count := call.inputs[1].scales.size) > 1:
            raise Unsupported(f"{call.inputs[1].label} has {count} scales; the runtime takes one")
        return rule.derive(call)

    return replace(rule, derive=derive)


_TRANSPOSED: dict[Datatypes, Rule] = {
    **binary(fixed_point.weighted_sum(fixed_point.float64_ratio, double_rounded)),
    _INT16X8: SUM_16,
    _HYBRID: HybridSum(lambda _call: HybridSteps(asymmetric, scaled_twice)),
    _FLOAT32: _FLOAT_SUM,
}
# With a scale for each column, LiteRT takes the scale for zero. Each is applied here.
MATRIX_PRODUCT = fixed_point.weighted_sum(fixed_point.float64_ratio, double_rounded)

RULES: Table = {
    "Conv2D": {
        _INT16X8: replace(SUM_16, takes_groups=True),
        _HYBRID: HybridSum(_hybrid_convolution),
        _FLOAT32: _FLOAT_SUM,
    },
    "Conv3D": {_FLOAT32: Float64Sum(tolerance=_FLOAT_SUM.tolerance)},
    "DepthwiseConv2D": {
        _INT16X8: SUM_16,
        _HYBRID: HybridSum(lambda _call: HybridSteps(asymmetric, scaled_once)),
        _FLOAT32: _FLOAT_SUM,
    },
    "FullyConnected": {
        _INT16X8: int16_sum(fixed_point.float64_ratio, float64_rounded, float64_rounded),
        # From int8 to int16 the runtime has no result: it reads the quantized values as unsigned.
        ("uint8", "uint8", "int16"): fixed_point.weighted_sum(
            fixed_point.float64_ratio, float64_rounded
        ),
        _HYBRID: HybridSum(_hybrid_matrix_product),
        _FLOAT32: _FLOAT_SUM,
    },
    # Only its optimized kernels take blocks.
    "PackedMatMul": {("float32", "float32"): HybridBlocks()},
    # Its operands are the output's shape, the weights and then the input.
    "TransposeConv": {
        ("int32", weights, values, output): rule
        for (values, weights, output), rule in _TRANSPOSED.items()
    },
    "BatchMatMul": {
        INT8_BINARY: MATRIX_PRODUCT,
        ("int8", "int8", "int32"): Accumulate(
            lambda _call: Formula(lambda acc: acc), ignores_zero_points=True
        ),
        _INT16X8: SUM_16,
        ("int16", "int16", "int16"): SUM_16,
        _HYBRID: HybridSum(_hybrid_matrix_product),
        _FLOAT32: _FLOAT_SUM,
    },
}
