"""MNN's CPU backend on x86-64 with AVX2, and its lowering for Huawei's NPU."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import fixed_point, quantize, unquantized
from bittrue.arithmetic.activation import FLOAT_LIMITS
from bittrue.arithmetic.profiles.vendor_floats import unquantized_rules
from bittrue.arithmetic.rounding import INT32_MIN, clamp, round_away, to_integer
from bittrue.arithmetic.rules import (
    INT8_BINARY,
    INT8_UNARY,
    Accumulate,
    Elementwise,
    Formula,
    Pool,
    Profile,
    Table,
    merged,
)
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array

_QUANTIZED_LIMITS = (-127, 127)
# On x86 the kernels work on quantized values that are stored this much higher, as uint8.
_UNSIGNED_OFFSET = 128
_SMALLEST_DEPTHWISE_SCALE = np.float32(1e-6)
_AVERAGE_BITS = 24
_FUNCTION_TOLERANCE = 2e-4


def _nearest_quantized(value: Array, low: int, high: int) -> Array:
    """Adds a signed half and truncates, which carries 0.49999997 up to 1. NaN gives `high`."""
    value = np.where(value < high, value, np.full_like(value, high))
    value = np.where(value > low, value, np.full_like(value, low))
    quantized: Array = (value + np.copysign(np.full_like(value, 0.5), value)).astype(np.int32)
    return quantized


def _truncated(value: Array) -> Array:
    """As x86 converts: whatever int32 cannot hold becomes its lowest value. Still float32."""
    return np.where(np.abs(value) < 2.0**31, np.trunc(value), np.float32(INT32_MIN))


def _reciprocal_scale(operand: Operand) -> np.float32:
    with np.errstate(over="ignore"):
        return np.float32(1) / operand.scale


def _quantize(call: Call) -> Formula:
    reciprocal, zero_point = _reciprocal_scale(call.output), call.output.zero_point
    return Formula(
        lambda value: _nearest_quantized(value * reciprocal + zero_point, *_QUANTIZED_LIMITS)
    )


def _float_to_int8(call: Call) -> Formula:
    zero_point, limits = call.output.zero_point, _stated_limits(call)

    def encode(value: Array, multiplier: Array) -> Array:
        if call.attributes.rounds_first:
            return _rounded_then_offset(value * multiplier, zero_point, *limits)
        return _nearest_quantized(value * multiplier + zero_point, *limits)

    return Formula(encode)


def _rounded_then_offset(steps: Array, zero_point: int, low: int, high: int) -> Array:
    return clamp(to_integer(round_away(steps)) + zero_point, low, high)


def _stated_limits(call: Call) -> tuple[int, int]:
    """MNN's own operators have the attributes. Its converter gives the others -127 and 127."""
    low, high = _QUANTIZED_LIMITS
    low, high = getattr(call.attributes, "min", low), getattr(call.attributes, "max", high)
    if low > high:
        raise InvalidInput(f"attribute 'min' is {low}, which is above 'max', {high}")
    return low, high


def _convolution_limits(call: Call) -> tuple[int, int]:
    """RELU6 is only RELU: the kernels count on the output's scale for the upper limit."""
    if call.activation == "RELU1":
        raise Unsupported("attribute 'activation' is 'RELU1'; the runtime has RELU and RELU6 only")
    low, high = _stated_limits(call)
    return low if call.activation == "NONE" else call.output.zero_point, high


def _bias(call: Call) -> Array:
    return call.inputs[2].constant.reshape(-1) if len(call.inputs) > 2 else np.zeros(1, np.int32)


def _float32_bias(call: Call, scales: Array) -> Array:
    converted: Array = _bias(call).astype(np.float32) * scales
    return converted + call.inputs[3].constant if call.inputs[3:] else converted


def _is_old_form(call: Call) -> bool:
    """MNN's own operators without a float32 bias. They ignore the scales of their tensors."""
    return hasattr(call.attributes, "min") and not call.inputs[3:]


def _convolution(call: Call) -> Formula:
    """The runtime sums `(x + 128) * w`, and takes both zero points off in its float32 bias."""
    source, weights, output = call.input, call.inputs[1], call.output
    limits, scales = _convolution_limits(call), weights.scales.reshape(-1)
    stored_zero = source.zero_point + _UNSIGNED_OFFSET
    weight_sums = weights.constant.sum(axis=(1, 2, 3), dtype=np.int64)
    with np.errstate(all="ignore"):
        if _is_old_form(call):
            ratio, lowered = np.float32(1), _bias(call) - _UNSIGNED_OFFSET * weight_sums
            quantized_bias = lowered.astype(np.int32).astype(np.float32) * scales
        else:
            ratio = source.scale / output.scale
            float_bias = _float32_bias(call, source.scale * scales)
            zero_share = weight_sums.astype(np.float32) * scales * stored_zero * source.scale
            quantized_bias = (float_bias - zero_share) / output.scale + output.zero_point
    to_stored_sum = (weight_sums * stored_zero - _bias(call)).astype(np.int32)

    def requantize(acc: Array, offset: Array, scale: Array, bias: Array) -> Array:
        return _nearest_quantized((acc + offset).astype(np.float32) * scale * ratio + bias, *limits)

    return Formula(requantize, (to_stored_sum, scales, quantized_bias))


def _depthwise(call: Call) -> Formula:
    """The bias goes to float32 and back, and takes in both zero points, in the sum's units."""
    source, weights, output = call.input, call.inputs[1], call.output
    limits, ratios = _convolution_limits(call), weights.scales.reshape(-1)
    weight_sums = weights.constant.sum(axis=(0, 1, 2), dtype=np.int64)
    offsets = weight_sums * source.zero_point
    if not _is_old_form(call):
        scales = np.maximum(ratios, _SMALLEST_DEPTHWISE_SCALE)
        stored_zero = source.zero_point + _UNSIGNED_OFFSET
        with np.errstate(all="ignore"):
            ratios = scales * (source.scale / output.scale)
            float_bias = _float32_bias(call, _depthwise_bias_scales(call))
            bias = _truncated(
                _truncated(float_bias / (source.scale * scales))
                - weight_sums.astype(np.float32) * stored_zero
                + _truncated(output.zero_point / ratios)
            )
        offsets = weight_sums * stored_zero - _bias(call) + bias.astype(np.int64)

    def requantize(acc: Array, offset: Array, ratio: Array) -> Array:
        return _nearest_quantized((acc + offset).astype(np.float32) * ratio, *limits)

    return Formula(requantize, (offsets.astype(np.int32), ratios))


def _depthwise_bias_scales(call: Call) -> Array:
    """Here the converter reads the bias's own scales, where for Conv2D it derives them."""
    if len(call.inputs) > 2 and call.inputs[2].quantization is not None:
        return call.inputs[2].scales.reshape(-1)
    return call.inputs[1].scales.reshape(-1) * call.input.scale


def _on_dequantized(operation: Callable[[Array, Array], Array]) -> Elementwise:
    def derive(call: Call) -> Formula:
        reciprocal, zero_point = _reciprocal_scale(call.output), call.output.zero_point
        # An activation is an operator of its own, whose result is quantized again.
        with np.errstate(all="ignore"):
            low, high = _quantize(call)(np.array(FLOAT_LIMITS[call.activation], np.float32))

        def combine(*quantized: Array) -> Array:
            a, b = (
                quantize.decode(each, np.asarray(x.scale), np.asarray(x.zero_point))
                for each, x in zip(quantized, call.inputs, strict=True)
            )
            steps = operation(a, b) * reciprocal
            return _rounded_then_offset(steps, zero_point, int(low), int(high))

        return Formula(combine)

    return Elementwise(derive)


def _truncated_average(call: Call) -> Formula:
    """Multiplies the sum of the uint8 values by a truncated reciprocal, and truncates again."""
    source, output = call.input, call.output
    if call.activation != "NONE":
        raise Unsupported(f"attribute 'activation' is {call.activation!r}; the runtime fuses none")
    if (source.scale, source.zero_point) != (output.scale, output.zero_point):
        raise Unsupported(
            f"{output.label} has scale {output.scale:g} and zero point {output.zero_point}; "
            f"the runtime's int8 kernel needs those of {source.label}"
        )

    def average(acc: Array, count: Array) -> Array:
        cells = count.astype(np.int64)
        scaled: Array = (acc + cells * _UNSIGNED_OFFSET) * (2**_AVERAGE_BITS // cells)
        return (scaled >> _AVERAGE_BITS) - _UNSIGNED_OFFSET

    return Formula(average)


def _clip_then_scale(call: Call) -> Formula:
    """The NPU's graph has no place for a zero point."""

    def decode(quantized: Array, scale: Array) -> Array:
        decoded: Array = clamp(quantized, *_QUANTIZED_LIMITS).astype(np.float32) * scale
        return decoded

    return Formula(decode, (call.input.scales,))


_QUANTIZED: Table = {
    "Conv2D": {INT8_BINARY: Accumulate(_convolution, input_limits=_QUANTIZED_LIMITS)},
    "DepthwiseConv2D": {INT8_BINARY: Accumulate(_depthwise, input_limits=_QUANTIZED_LIMITS)},
    "Add": {INT8_BINARY: _on_dequantized(np.add)},
    "Sub": {INT8_BINARY: _on_dequantized(np.subtract)},
    "Mul": {INT8_BINARY: _on_dequantized(np.multiply)},
    "AveragePool2D": {INT8_UNARY: Pool(_truncated_average)},
    "Quantize": {("float32", "int8"): Elementwise(_quantize)},
    "Dequantize": {("int8", "float32"): Elementwise(quantize.dequantize)},
    "ConvInt8": {INT8_BINARY: Accumulate(_convolution)},
    "DepthwiseConvInt8": {INT8_BINARY: Accumulate(_depthwise)},
    "FloatToInt8": {("float32", "float32", "int8"): Elementwise(_float_to_int8)},
    "MaxPool2D": {("uint8", "uint8"): Pool(fixed_point.largest_quantized)},
    "Maximum": {INT8_BINARY: unquantized.rule(unquantized.larger)},
}

MNN = Profile(
    name="mnn",
    follows="MNN's CPU backend",
    checked_against="MNN 3.6.1",
    rules=merged(_QUANTIZED, unquantized_rules(_FUNCTION_TOLERANCE)),
)

MNN_NPU = Profile(
    name="mnn-npu",
    follows="MNN's lowering for Huawei's NPU",
    checked_against=None,
    rules={"Dequantize": {("int8", "float32"): Elementwise(_clip_then_scale)}},
)

PROFILES = (MNN, MNN_NPU)
