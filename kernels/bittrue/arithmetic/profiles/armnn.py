"""Arm NN's reference backend (CpuRef). It decodes to float32, computes there, and encodes."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential, quantize
from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.elementwise.lookup import nearest_tanh, tabulated
from bittrue.arithmetic.movement.rules import Join
from bittrue.arithmetic.reduction.decoded import DecodedBilinear, OrderedAverage
from bittrue.arithmetic.reduction.resize import IN_FLOAT32, Bilinear
from bittrue.arithmetic.reduction.softmax import softmax_of_floats
from bittrue.arithmetic.rounding import INT32_MAX, INT32_MIN, clamp, round_away
from bittrue.arithmetic.rows import RowFunction, Rowwise, ordered_mean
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
    unary,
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
    """A fused activation runs as a layer of its own, which amounts to a clamp of the result."""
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


def _curve(function: Callable[[Call, Array], Array]) -> Elementwise:
    def results(call: Call, quantized: Array) -> Array:
        return _in_float32(lambda value: function(call, value)).derive(call)(quantized)

    return tabulated(results)


def _leaky_relu(call: Call, value: Array) -> Array:
    return np.where(value > 0, value, value * np.float32(call.attributes.alpha))


def _along_rows(function: Callable[[Call], RowFunction]) -> Rowwise:
    def derive(call: Call) -> RowFunction:
        _require_one_scale(call.input, call.output)
        decode, compute, encode = _decoder(call.input), function(call), _encoder(call)
        return lambda rows: encode(compute(decode(rows)))

    return Rowwise(derive)


def _codec(call: Call) -> Codec:
    _require_one_scale(call.input, call.output)
    return Codec((_decoder(call.input),), _encoder(call))


def _bilinear(call: Call) -> Bilinear:
    """Blends along each of the two rows first, and then between them."""
    codec = _codec(call)

    def blend(first: Array, second: Array, weight: Array) -> Array:
        blended: Array = weight * second + (1 - weight) * first
        return blended

    def column(top: Array, bottom: Array, weight: Array) -> tuple[Array, ...]:
        return codec.decoders[0](top), codec.decoders[0](bottom), weight

    def pixel(left: tuple[Array, ...], right: tuple[Array, ...], weight: Array) -> Array:
        top, bottom = (blend(left[row], right[row], weight) for row in range(2))
        return codec.encode(blend(top, bottom, left[2]))

    return Bilinear(IN_FLOAT32.taps, column, pixel)


def _recoding(source: Operand, target: Operand) -> Formula:
    return _REQUANTIZE.derive(Call("Quantize", (source,), (target,), None))


def _largest(call: Call) -> Formula:
    """Decoding is monotonic, so the maximum can be taken before it."""
    requantize = _REQUANTIZE.derive(call)
    return Formula(lambda largest, _count: requantize(largest))


def _fake_quantize(call: Call) -> Formula:
    """Gives the quantized value as a float32. The offset is truncated, and need not be 0..255."""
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
_ACTIVATIONS: dict[str, Callable[[Call, Array], Array]] = {
    "Relu": lambda _, x: np.maximum(x, 0),
    "Relu6": lambda _, x: clamp(x, 0, 6),
    "LeakyRelu": _leaky_relu,
    "HardSwish": lambda _, x: x * clamp(x + 3, 0, 6) / 6,
    "Logistic": lambda _, x: 1 / (1 + exponential.in_float32(-x)),
    "Tanh": lambda _, x: nearest_tanh(x),
}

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
        "AveragePool2D": unary(OrderedAverage(_codec)),
        "ResizeBilinear": unary(DecodedBilinear(_bilinear)),
        "Mean": unary(_along_rows(lambda _call: ordered_mean)),
        "Softmax": unary(_along_rows(softmax_of_floats)),
        "Concatenation": unary(Join(_recoding)),
        **{op: unary(_curve(function)) for op, function in _ACTIVATIONS.items()},
        "Quantize": {
            **{("float32", to): Elementwise(quantize.quantize_away, _NAN_CHECK) for to in BYTES},
            **{(of, to): _REQUANTIZE for of in BYTES for to in BYTES},
        },
        "Dequantize": {(of, "float32"): Elementwise(quantize.dequantize) for of in BYTES},
        "FakeQuantize": {("float32", "float32"): Elementwise(_fake_quantize, _NAN_CHECK)},
    },
)

PROFILES = (ARMNN,)
