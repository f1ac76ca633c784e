"""Convolutions and matrix products."""

from typing import Any

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats import layers
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mindspore.operation import Converter, Converters, Operation
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Quantization

_WINDOW: Fields = {"stride": (2, ["i8"]), "dilation": (3, ["i8"]), "pad_mode": (4, "i1")}
_SAME, _VALID = 1, 2


def _window(given: Any) -> dict[str, Any]:
    stated = given.pad_list.reshape(2, 2).tolist() if given.pad_list.size else "VALID"
    return {
        "padding": {_SAME: "SAME", _VALID: "VALID"}.get(given.pad_mode, stated),
        "strides": given.stride.tolist()[-2:],
        "dilations": given.dilation.tolist()[-2:] or [1, 1],
    }


def _convolution(x: Operation) -> Value:
    builder, image, filters = x.builder, x.image(), x.inputs[1]
    if x.is_int8 and any(each.multiplier != 1 for each in x.source.quantParams):
        raise Unsupported(
            "its input asks for a single-precision multiplier, which is not supported"
        )
    is_depthwise = filters.shape[3] == 1 and image.shape[3] > 1
    if is_depthwise:
        scales, filters = filters.stored.quantization, builder.quantized(filters, None)
        filters = builder.arranged(filters, (3, 1, 2, 0))
        if scales:
            filters = builder.quantized(filters, Quantization(scales.scale, scales.zero_point, 3))
    return builder.emit(
        "DepthwiseConv2D" if is_depthwise else "Conv2D",
        image,
        filters,
        x.optional(2),
        quantization=x.quantization,
        activation=x.activation,
        **_window(x.parameters),
    )


def _activated(x: Operation, value: Value) -> Value:
    if x.activation == "NONE":
        return value
    return layers.clipped(x.builder, value, 0, 6 if x.activation == "RELU6" else np.inf)


def _transposed_convolution(x: Operation) -> Value:
    image, filters, window = x.image(), x.inputs[1], _window(x.parameters)
    padding, crops = window.pop("padding"), []
    if window["dilations"] != [1, 1]:
        raise Unsupported("dilation is not supported: the runtime's output shape leaves it out")
    if filters.rank != 4:
        raise InvalidInput(f"its weights have the shape {list(filters.shape)}")
    for axis, extra in enumerate(x.parameters.output_paddings.tolist() or [0, 0]):
        before, after = (0, 0) if isinstance(padding, str) else padding[axis]
        if padding == "SAME":
            excess = filters.shape[1 + axis] - window["strides"][axis]
            before = int((excess - extra) / 2)
            after = excess - before
        crops.append((before, after - extra))
    options = {**window, "groups": x.parameters.group or 1, "crops": crops}
    return _activated(
        x, x.builder.emit("ConvTranspose2D", image, filters, x.optional(2), **options)
    )


def _full_connection(x: Operation) -> Value:
    builder, given, weights = x.builder, x.parameters, x.inputs[1]
    bias = x.optional(2) if given.has_bias else None
    if x.is_int8:
        options: dict[str, Any] = {"quantization": x.quantization, "activation": x.activation}
        result = builder.emit("FullyConnected", x.input, weights, bias, **options)
    else:
        rows = layers.reshaped(builder, x.input, [-1, weights.shape[1]])
        operands = [rows, weights, bias] if bias else [rows, weights]
        result = _activated(x, layers.matrix_product(builder, operands, (False, True)))
    if given.use_axis:
        return layers.reshaped(builder, result, [*x.input.shape[: given.axis], weights.shape[0]])
    return result


def _matrix_product(x: Operation) -> Value:
    flips = x.parameters.transpose_a, x.parameters.transpose_b
    return _activated(x, layers.matrix_product(x.builder, x.inputs, flips))


def _matrix_scale_axis(given: Any, position: int) -> int:
    """That of the rows of the left operand, or the columns of the right."""
    return (-1 if given.transpose_a else -2, -2 if given.transpose_b else -1, 0)[position]


CONVERTERS: Converters = {
    "Conv2DFusion": Converter(
        _convolution,
        {**_WINDOW, "pad_list": (5, ["i8"]), "activation_type": (10, "i1")},
        takes_int8=True,
    ),
    "Conv2dTransposeFusion": Converter(
        _transposed_convolution,
        {
            **_WINDOW,
            "pad_list": (6, ["i8"]),
            "group": (8, "i8"),
            "activation_type": (11, "i1"),
            "output_paddings": (12, ["i8"]),
        },
        scale_axis=lambda given, _position: 0 if given.group > 1 else -1,
    ),
    "FullConnection": Converter(
        _full_connection,
        {
            "has_bias": (0, "?"),
            "use_axis": (1, "?"),
            "axis": (2, "i8"),
            "activation_type": (3, "i1"),
        },
        takes_int8=True,
    ),
    "MatMulFusion": Converter(
        _matrix_product,
        {"transpose_a": (0, "?"), "transpose_b": (1, "?"), "activation_type": (2, "i1")},
        scale_axis=_matrix_scale_axis,
    ),
}
