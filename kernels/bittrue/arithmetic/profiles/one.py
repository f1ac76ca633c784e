"""Samsung ONE: the cpu backend of onert, and neurun, its interpreter of 2019."""

import numpy as np

from bittrue.arithmetic import fixed_point, quantize
from bittrue.arithmetic.activation import FLOAT_LIMITS
from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.arithmetic.reduction.softmax import float32_softmax
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.rounding import INT32_MAX, INT32_MIN
from bittrue.arithmetic.rules import (
    BYTES,
    INT8_BINARY,
    UINT8_BINARY,
    Accumulate,
    Datatypes,
    Elementwise,
    Formula,
    Pool,
    Profile,
    Rule,
    TabulatedSoftmax,
)
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _clamped_sum(lowest: float, highest: float) -> Elementwise:
    """Add in the tensors' own type, where int32 wraps. The activation narrows the limits."""

    def derive(call: Call) -> Formula:
        limits = np.clip(FLOAT_LIMITS[call.activation], lowest, highest)
        low, high = limits.astype(call.output.dtype)

        def add(a: Array, b: Array) -> Array:
            acc = a + b
            # Comparisons let NaN and -0.0 through, where a maximum might not.
            return np.where(acc < low, low, np.where(acc > high, high, acc))

        return Formula(add)

    return Elementwise(derive)


def _without_broadcasting(rule: Elementwise) -> Elementwise:
    def derive(call: Call) -> Formula:
        first, second = call.inputs
        if first.shape != second.shape:
            raise Unsupported(
                f"{first.label} has shape {list(first.shape)} and {second.label} has shape "
                f"{list(second.shape)}; neurun does not broadcast, but the profile 'one' does"
            )
        return rule.derive(call)

    return Elementwise(derive)


def _convolution(call: Call) -> Formula:
    """Only uint8 weights with one scale have the product of the scales rounded to float32."""
    weights = call.inputs[1]
    is_rounded = weights.dtype == np.uint8 and weights.scales.size == 1
    ratio = fixed_point.float32_product_ratio if is_rounded else fixed_point.float64_ratio
    return fixed_point.weighted_sum(ratio, double_rounded).derive(call)


def _fully_connected(call: Call) -> Formula:
    """onert reads only the first channel's quantization. Where zero points differ, no other
    profile has a result, so each channel gets its own, as in the convolutions."""
    if np.ptp(call.inputs[1].zero_points) == 0:
        _refuse_channel_scales(call.inputs[1])
    return _convolution(call)


def _dequantize(call: Call) -> Formula:
    _refuse_channel_scales(call.input)
    return quantize.dequantize(call)


def _refuse_channel_scales(operand: Operand) -> None:
    if (count := operand.scales.size) > 1:
        raise Unsupported(f"{operand.label} has {count} scales; onert would read only the first")


_INT32, _FLOAT32 = ("int32",) * 3, ("float32",) * 3
_BINARY = (INT8_BINARY, UINT8_BINARY)
_CONVOLUTIONS: dict[Datatypes, Rule] = {
    INT8_BINARY: Accumulate(_convolution),
    UINT8_BINARY: Accumulate(_convolution, takes_any_zero_points=True),
}
_INT32_SUM = _clamped_sum(INT32_MIN, INT32_MAX)

ONE = Profile(
    name="one",
    follows="Samsung ONE's onert, on its cpu backend",
    checked_against="onert 0.2.0.dev250922",
    rules={
        "Conv2D": _CONVOLUTIONS,
        "DepthwiseConv2D": _CONVOLUTIONS,
        "FullyConnected": {UINT8_BINARY: Accumulate(_fully_connected, takes_any_zero_points=True)},
        **{
            op: {_FLOAT32[1:]: Float64Sum(tolerance=1e-5)}
            for op in ("InstanceNorm", "RmsNorm", "GRU")
        },
        "Add": {
            **dict.fromkeys(_BINARY, fixed_point.without_gain(fixed_point.aligned_sum(1))),
            _INT32: _INT32_SUM,
            _FLOAT32: _clamped_sum(-np.inf, np.inf),
        },
        "Sub": dict.fromkeys(_BINARY, fixed_point.without_gain(fixed_point.aligned_sum(-1))),
        "Mul": dict.fromkeys(
            _BINARY, fixed_point.product(fixed_point.float32_ratio, double_rounded)
        ),
        "AveragePool2D": {(of, of): Pool(fixed_point.quantized_average) for of in BYTES},
        "MaxPool2D": {("uint8", "uint8"): Pool(fixed_point.largest_quantized)},
        "Softmax": {(of, of): TabulatedSoftmax(float32_softmax) for of in BYTES},
        "Dequantize": {(of, "float32"): Elementwise(_dequantize) for of in BYTES},
    },
)

NEURUN = Profile(
    name="neurun",
    follows="Samsung ONE's interpreter of 2019",
    checked_against=None,
    rules={
        "Add": {
            _INT32: _without_broadcasting(_INT32_SUM),
            _FLOAT32: _without_broadcasting(_clamped_sum(-_FLOAT32_MAX, _FLOAT32_MAX)),
        }
    },
)

PROFILES = (ONE, NEURUN)
