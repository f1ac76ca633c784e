"""TOSA's reference model, on what tosa-converter-for-tflite makes of a TFLite operator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.activation import FLOAT_LIMITS, quantized_activation_limits
from bittrue.arithmetic.elementwise.rectifiers import leaky_relu, relu
from bittrue.arithmetic.fixed_point import float64_ratio
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.rules import INT8_BINARY, INT8_UNARY, Elementwise, Formula, Pool, Profile
from bittrue.call import Call
from bittrue.errors import Unsupported


def _limits(call: Call) -> tuple[int, int]:
    """The converter divides by the scale in float64, which moves a limit that is near a tie."""
    return quantized_activation_limits(FLOAT_LIMITS[call.activation], call.output, np.float64)


def _unlimited(pool: Callable[[Call], Formula]) -> Pool:
    """The converter drops a pooling's fused activation."""

    def derive(call: Call) -> Formula:
        plain = call.attributes.model_copy(update={"activation": "NONE"})
        return pool(replace(call, attributes=plain))

    return Pool(derive)


def _leaky_relu(call: Call) -> Formula:
    if (alpha := call.attributes.alpha) < 0:
        raise Unsupported(f"alpha is {alpha:g}; TOSA has no result for a negative multiplier")
    return leaky_relu(call)


_AS_LITERT = "Mean Softmax Tanh Logistic Relu HardSwish Quantize"
# RESCALE with DOUBLE_ROUND equals TFLite's two roundings.
_WEIGHTED_SUM = fixed_point.weighted_sum(float64_ratio, double_rounded, _limits)

TOSA = Profile(
    name="tosa",
    follows="TOSA's reference model, after tosa-converter-for-tflite",
    checked_against="tosa-tools 2026.11.0, tosa-converter-for-tflite 2026.2.0",
    rules={
        "Conv2D": {INT8_BINARY: replace(_WEIGHTED_SUM, takes_groups=True)},
        "DepthwiseConv2D": {INT8_BINARY: _WEIGHTED_SUM},
        "FullyConnected": {INT8_BINARY: _WEIGHTED_SUM},
        "TransposeConv": {("int32", *INT8_BINARY): _WEIGHTED_SUM},
        "Add": {INT8_BINARY: fixed_point.aligned_sum(1, limits=_limits)},
        "Sub": {INT8_BINARY: fixed_point.aligned_sum(-1, limits=_limits)},
        "Mul": {INT8_BINARY: fixed_point.product(float64_ratio, double_rounded, _limits)},
        "AveragePool2D": {INT8_UNARY: _unlimited(fixed_point.quantized_average)},
        "MaxPool2D": {INT8_UNARY: _unlimited(fixed_point.largest_quantized)},
        "Relu6": {INT8_UNARY: relu(FLOAT_LIMITS["RELU6"], np.float64)},
        "LeakyRelu": {INT8_UNARY: Elementwise(_leaky_relu)},
        **{op: {INT8_UNARY: LITERT.rules[op][INT8_UNARY]} for op in _AS_LITERT.split()},
    },
)

PROFILES = (TOSA,)
