"""Arm NN's reference backend (CpuRef). It decodes to float32, computes there, and encodes."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import quantize
from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.rounding import INT32_MAX, INT32_MIN, clamp, round_away
from bittrue.arithmetic.rules import (
    BYTES,
    INT8_BINARY,
    UINT8_BINARY,
    Check,
    Codec,
    Datatypes,
    Elementwise,
    Formula,
    OrderedSum,
    Pool,
    Profile,
    Rule,
)
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array

# Up to here no sum of products can overflow float32. Beyond, Arm NN may abort on a NaN.
_MAX_SCALE = 2.0**40
_BIAS_SCALE_TOLERANCE = np.float32(1e-6)


def _decoder(operand: Operand) -> Formula:
    if operand.scales.max() > _MAX_SCALE:
        raise Unsupported(
            f"{operand.label} has scale {operand.scales.max():g}; float32 arithmetic may "
            "overflow unless it is at most 2^40"
        )
    return Formula(quantize.decode, (operand.scales, operand.zero_points))


def _encoder(call: Call) -> Formula:
    """An activation is a layer of its own, on encoded values: that comes to a clamp of quantized
    values."""
    encode, (low, high) = quantize.quantize_away(call), quantized_limits(call)
    return Formula(lambda *values: clamp(encode.function(*values), low, high), encode.constants)


def _in_float32(operation: Callable[..., Array]) -> Elementwise:
    def derive(call: Call) -> Formula:
        _require_one_scale(*call.inputs, call.output)
        decoders, encode = [_decoder(each) for each in call.inputs], _encoder(call)

        def compute(*inputs: Array) -> Array:
            pairs = zip(decoders, inputs, strict=True)
            return encode(operation(*(decode(quantized) for decode, quantized in pairs)))

        return Formula(compute)

    return Elementwise(derive)


def _require_one_scale(*operands: Operand) -> None:
    for operand in operands:
        if operand.scales.ndim:
            raise Unsupported(f"{operand.label} has {operand.scales.size} scales; Arm NN takes one")


def _weighted_sum(call: Call) -> Codec:
    values, weights, *bias = call.inputs
    _require_one_scale(values, call.output)
    if call.op == "FullyConnected":
        _require_one_scale(weights)
    decoders = _decoder(values), _decoder(weights)
    products = values.scale * weights.scales.reshape(-1)
    return Codec((*decoders, *(_bias_decoder(each, products) for each in bias)), _encoder(call))


def _bias_decoder(bias: Operand, products: Array) -> Formula:
    """The bias's own scale counts. Without one, it is the input's scale times the weights'."""
    scales = products
    if bias.quantization is not None:
        scales, products = np.broadcast_arrays(bias.scales.reshape(-1), products)
        if (misfits := np.abs(scales - products) > _BIAS_SCALE_TOLERANCE).any():
            raise Unsupported(
                f"{bias.label} has scale {scales[misfits][0]:g}; Arm NN needs it within 1e-6 of "
                f"the input's scale times the weights', {products[misfits][0]:g}"
            )
        # To Arm NN, a lone scale of zero marks plain integers.
        if bias.scales.ndim == 0 and bias.scale == 0:
            scales = np.ones_like(products)
    return Formula(
        lambda quantized: quantize.decode(quantized.reshape(-1), scales, np.zeros((), np.int32))
    )


def _largest(call: Call) -> Formula:
    """Decoding keeps the order of quantized values, so the largest quantized value gives the
    largest value."""
    requantize = _REQUANTIZE.derive(call)
    return Formula(lambda largest, _count: requantize(largest))


def _fake_quantize(call: Call) -> Formula:
    """Gives the quantized value itself, as a float32. The offset is truncated, and may lie outside
    0..255."""
    low, high = np.float32(call.attributes.min), np.float32(call.attributes.max)
    given = f"attribute 'min' is {low!s} and 'max' is {high!s}"
    if low >= high:
        raise InvalidInput(f"{given}; min must be less than max, as float32 values")
    with np.errstate(all="ignore"):
        scale, offset = (high - low) / np.float32(255), -low * np.float32(255) / (high - low)
    if not 0 < scale < np.inf:
        raise InvalidInput(
            f"{given}, so the scale (max - min) / 255 is {scale:g} in float32; "
            "it must be finite and positive"
        )
    if not INT32_MIN <= float(offset) <= INT32_MAX:
        raise InvalidInput(
            f"{given}, so the offset -min * 255 / (max - min) is {offset:g} in float32; "
            "it must fit an int32"
        )
    # By way of an integer, which has no -0. A sum that lands in 0..255 is exact in float32.
    whole_offset = np.float32(int(offset))
    return Formula(lambda value: clamp(round_away(value / scale) + whole_offset, 0, 255))


_NAN_CHECK = Check(0, lambda _, values: np.isnan(values), "Arm NN has no code for NaN")
_BINARY = (INT8_BINARY, UINT8_BINARY)
_REQUANTIZE = _in_float32(lambda value: value)
_WEIGHTED_SUMS: dict[Datatypes, Rule] = dict.fromkeys(_BINARY, OrderedSum(_weighted_sum))

ARMNN = Profile(
    name="armnn",
    follows="Arm NN's reference backend",
    checked_against="Arm NN 20.08",
    rules={
        "Conv2D": _WEIGHTED_SUMS,
        "DepthwiseConv2D": _WEIGHTED_SUMS,
        "FullyConnected": _WEIGHTED_SUMS,
        "Add": dict.fromkeys(_BINARY, _in_float32(np.add)),
        "Sub": dict.fromkeys(_BINARY, _in_float32(np.subtract)),
        "Mul": dict.fromkeys(_BINARY, _in_float32(np.multiply)),
        "MaxPool2D": {(of, of): Pool(_largest) for of in BYTES},
        "Quantize": {
            **{("float32", to): Elementwise(quantize.quantize_away, _NAN_CHECK) for to in BYTES},
            **{(of, to): _REQUANTIZE for of in BYTES for to in BYTES},
        },
        "Dequantize": {(of, "float32"): Elementwise(quantize.dequantize) for of in BYTES},
        "FakeQuantize": {("float32", "float32"): Elementwise(_fake_quantize, _NAN_CHECK)},
    },
)

PROFILES = (ARMNN,)
