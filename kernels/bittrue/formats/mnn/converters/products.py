"""Convolutions and matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats import layers
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mnn.operation import Converter, Converters, Op, Operation, QuantInfo, always
from bittrue.formats.mnn.schema import DT_INT8, QUANTIZED_FLOAT
from bittrue.formats.mnn.weights import QUAN_PARAMETER, coded_weights, float32_weights
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Array, Quantization

_COMMON: Fields = {
    "padX": (0, "i4"),
    "padY": (1, "i4"),
    "kernelX": (2, "i4", 1),
    "kernelY": (3, "i4", 1),
    "strideX": (4, "i4", 1),
    "strideY": (5, "i4", 1),
    "dilateX": (6, "i4", 1),
    "dilateY": (7, "i4", 1),
    "padMode": (8, "i1"),
    "group": (9, "i4", 1),
    "outputCount": (10, "i4"),
    "relu": (12, "?"),
    "relu6": (13, "?"),
    "pads": (14, ["i4"]),
    "outPads": (15, ["i4"]),
    "hasOutputShape": (16, "?"),
}
_CONVOLUTION: Fields = {
    "common": (0, _COMMON),
    "weight": (1, ["f4"]),
    "bias": (2, ["f4"]),
    "quanParameter": (3, QUAN_PARAMETER),
    "symmetricQuan": (4, QUANTIZED_FLOAT),
    "sparseParameter": (5, {}),
    "external": (6, ["i8"]),
}
_VALID, _SAME = 1, 2


def _common(x: Operation) -> Any:
    common = x.parameters.common
    if common is None:
        raise InvalidInput("it has no parameters")
    if x.parameters.external.size:
        raise Unsupported("weights in another file are not supported")
    if min(common.outputCount, common.kernelY, common.kernelX, common.group) < 1:
        raise InvalidInput("its channels, groups and kernel size must be positive")
    return common


def _stated_padding(common: Any) -> list[list[int]]:
    if common.pads.size:
        return list(common.pads.reshape(2, 2).T.tolist())
    return [[common.padY] * 2, [common.padX] * 2]


def _window(common: Any) -> dict[str, Any]:
    named = {_VALID: "VALID", _SAME: "SAME"}
    return {
        "padding": named.get(common.padMode) or _stated_padding(common),
        "strides": [common.strideY, common.strideX],
        "dilations": [common.dilateY, common.dilateX],
    }


def _activation(common: Any) -> str:
    return "RELU6" if common.relu6 else "RELU" if common.relu else "NONE"


def _float32_weights(x: Operation) -> Array:
    quan = x.parameters.quanParameter
    if quan and (quan.buffer.size or quan.index.size):
        return float32_weights(x.access, quan)
    if not x.parameters.weight.size:
        raise InvalidInput("it has no weights; the models of MNN's benchmark are stripped of them")
    weights: Array = x.parameters.weight
    return weights


def _filters(x: Operation, weights: Array) -> Value:
    """From [out, in / group, height, width] to the neutral order."""
    common = x.parameters.common
    taps = common.outputCount * common.kernelY * common.kernelX
    if not weights.size or weights.size % taps:
        raise InvalidInput(f"it has {weights.size} weights, which is no multiple of {taps}")
    filters = weights.reshape(common.outputCount, -1, common.kernelY, common.kernelX)
    order = (1, 2, 3, 0) if "Depthwise" in x.op.kind else (0, 2, 3, 1)
    return x.builder.constant(filters.transpose(order))


def _float32_bias(x: Operation) -> Array:
    bias, channels = x.parameters.bias, x.parameters.common.outputCount
    return np.asarray(bias[:channels]) if bias.size else np.zeros(channels, np.float32)


def _convolution(x: Operation) -> Value:
    common = _common(x)
    if x.info:
        return _int8_convolution(x)
    bias: Value | Array | None
    if x.inputs[1:]:
        order = (1, 2, 3, 0) if "Depthwise" in x.op.kind else (0, 2, 3, 1)
        filters, bias = x.builder.arranged(x.inputs[1], order), (*x.inputs, None)[2]
    else:
        filters, bias = _filters(x, _float32_weights(x)), _float32_bias(x)
    op = "DepthwiseConv2D" if "Depthwise" in x.op.kind else "Conv2D"
    options: dict[str, Any] = _window(common) | {"activation": _activation(common)}
    return x.like_input(x.builder.emit(op, x.image(), filters, bias, **options))


def _int8_convolution(x: Operation) -> Value:
    builder, common, quan = x.builder, _common(x), x.parameters.quanParameter
    old = x.parameters.symmetricQuan or x.access.read(None, QUANTIZED_FLOAT)
    _refuse_other_kernels(x, old)
    weights, scales = old.weight, quan.alpha if quan else old.scale
    if quan and quan.buffer.size:
        coded = coded_weights(x.access, quan)
        if coded.offsets is not None or coded.scales.size != common.outputCount:
            raise Unsupported("in int8, only symmetric weights with a scale per channel run")
        weights, scales = coded.values, coded.scales
    filters = _filters(x, weights)
    if quan and x.parameters.bias.size:
        source, output = x.input_infos[0], x.info
        if not (source and output and source.scale and output.scale):
            limits = (output.low, output.high) if output else (-127, 127)
            source = QuantInfo(quan.scaleIn, old.zeroPoint, *limits)
            output = QuantInfo(quan.scaleOut, old.outputZeroPoint, *limits)
        biases = [np.zeros(common.outputCount, np.int32), _float32_bias(x)]
    else:
        # The old form's scales are the whole multiplier, and its tensors have none.
        source = QuantInfo(1, old.zeroPoint, old.clampMin, old.clampMax)
        output = QuantInfo(1, old.outputZeroPoint, old.clampMin, old.clampMax)
        biases, scales = [old.bias], old.scale
    is_depthwise = "Depthwise" in x.op.kind
    result = builder.emit(
        "DepthwiseConvInt8" if is_depthwise else "ConvInt8",
        builder.quantized(x.image(), source.quantization),
        builder.quantized(filters, Quantization(scales, 0, 3 if is_depthwise else 0)),
        *biases,
        quantization=output.quantization,
        activation=_activation(common),
        min=output.low,
        max=output.high,
        **_window(common),
    )
    return x.like_input(builder.quantized(result, (x.info or output).quantization))


def _refuse_other_kernels(x: Operation, old: Any) -> None:
    """The runtime has kernels of their own for these, which round in other ways."""
    for is_used, what in (
        (old.winogradAttr.size, "int8 Winograd convolutions"),
        (x.parameters.sparseParameter, "sparse int8 convolutions"),
        (old.nbits <= 4, f"int8 convolutions with {old.nbits}-bit weights"),
        (old.outputDataType != DT_INT8, "int8 convolutions with another output type"),
    ):
        if is_used:
            raise Unsupported(f"{what} are not supported")


def _has_int8_weights(op: Op, _inputs: Sequence[QuantInfo], _output: QuantInfo) -> bool:
    return len(op.inputs) == 1 and not op.parameters.weight.size


def _deconvolution(x: Operation) -> Value:
    builder, common, image = x.builder, _common(x), x.image()
    if len(x.inputs) > 1 + common.hasOutputShape:
        raise Unsupported("weights that are an operand are not supported")
    groups = image.shape[3] if "Depthwise" in x.op.kind else common.group
    taps, window = [common.kernelY, common.kernelX], _window(common)
    weights = _float32_weights(x).reshape(image.shape[3], common.outputCount // groups, *taps)
    wanted = layers.integers(x.inputs[-1])[1:3] if common.hasOutputShape else None
    crops = []
    for axis, (before, after) in enumerate(_stated_padding(common)):
        size, stride = image.shape[1 + axis], window["strides"][axis]
        full = (size - 1) * stride + (taps[axis] - 1) * window["dilations"][axis] + 1
        outputs = full - before - after + (common.outPads.tolist() or [0, 0])[axis]
        if wanted or common.padMode == _SAME:
            outputs = wanted[axis] if wanted else size * stride
        if common.padMode == _SAME:
            before = int(((size - 1) * stride + taps[axis] - outputs) / 2)
        crops.append((before, full - before - outputs))
    result = builder.emit(
        "ConvTranspose2D",
        image,
        weights.transpose(0, 2, 3, 1),
        _float32_bias(x),
        strides=window["strides"],
        dilations=window["dilations"],
        groups=groups,
        crops=crops,
    )
    if common.relu or common.relu6:
        result = layers.clipped(builder, result, 0, 6 if common.relu6 else np.inf)
    return x.like_input(result)


def _matrix_product(x: Operation) -> Value:
    flips = x.parameters.transposeA, x.parameters.transposeB
    return layers.matrix_product(x.builder, x.inputs, flips)


CONVERTERS: Converters = {
    **dict.fromkeys(
        ("Convolution", "ConvolutionDepthwise"),
        Converter(_convolution, _CONVOLUTION, has_int8_kernel=_has_int8_weights),
    ),
    **dict.fromkeys(
        ("ConvInt8", "DepthwiseConvInt8"),
        Converter(_int8_convolution, _CONVOLUTION, has_int8_kernel=always),
    ),
    **dict.fromkeys(
        ("Deconvolution", "DeconvolutionDepthwise"), Converter(_deconvolution, _CONVOLUTION)
    ),
    "MatMul": Converter(_matrix_product, {"transposeA": (1, "?"), "transposeB": (2, "?")}),
    "BatchMatMul": Converter(_matrix_product, {"transposeA": (0, "?"), "transposeB": (1, "?")}),
}
