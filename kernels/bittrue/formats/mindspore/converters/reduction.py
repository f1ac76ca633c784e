"""Pooling, resizing, reductions and normalizations."""

from functools import partial

import numpy as np

from bittrue.errors import Unsupported
from bittrue.formats import layers
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mindspore.operation import Converter, Converters, Operation
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Array

_POOL: Fields = {
    "kernel_size": (0, ["i8"]),
    "strides": (1, ["i8"]),
    "pad": (2, ["i8"]),
    "pad_mode": (3, "i1"),
    "round_mode": (4, "i1"),
    "is_global": (6, "?"),
    "activation_type": (7, "i1"),
}
_SAME = 1
_ALIGN_CORNERS, _HALF_PIXEL = 1, 2


def _pooling(op: str, x: Operation) -> Value:
    given, image = x.parameters, x.image()
    taps = image.shape[1:3] if given.is_global else given.kernel_size.tolist()
    strides, margins = given.strides.tolist() or [1, 1], []
    for axis, (before, after) in enumerate(
        np.reshape(given.pad.tolist() or [0] * 4, (2, 2)).tolist()
    ):
        size, stride = image.shape[1 + axis], strides[axis]
        room = size + before + after - taps[axis]
        outputs = (-(-room // stride) if given.round_mode else room // stride) + 1
        margins.append(layers.pooling_margins(size, taps[axis], stride, before, outputs))
    return x.builder.emit(
        op,
        image,
        quantization=x.quantization,
        filter_size=taps,
        strides=strides,
        padding="SAME" if given.pad_mode == _SAME else margins,
        activation=x.activation,
    )


def _resize(x: Operation) -> Value:
    given, image = x.parameters, x.image()
    sizes = [given.new_height, given.new_width]
    if target := x.optional(1):
        entries = target.constant.reshape(-1)
        spatial = entries[1:3] if entries.size == 4 else np.resize(entries, 2)
        sizes = list(map(int, spatial * image.shape[1:3] if target.dtype.kind == "f" else spatial))
    mode, is_linear = (
        given.coordinate_transform_mode,
        chosen({0: True, 1: False}, given.method, "the method", "LINEAR NEAREST CUBIC"),
    )

    def positions(axis: int) -> Array:
        source, result = image.shape[axis], sizes[axis - 1]
        steps: Array = np.arange(result, dtype=np.float32)
        if mode == _ALIGN_CORNERS:
            return steps * (np.float32(source - 1) / max(result - 1, 1))
        step = np.float32(result) / source
        return np.maximum((steps + 0.5) / step - 0.5, 0) if mode == _HALF_PIXEL else steps / step

    if is_linear:
        return layers.blended(
            x.builder, image, sizes, lambda axis: layers.linear_taps(positions(axis))
        )
    nudge = 0.5 if mode == _ALIGN_CORNERS else 0
    return layers.nearest(x.builder, image, sizes, lambda axis: np.floor(positions(axis) + nudge))


def _reduce(x: Operation) -> Value:
    builder, given, value = x.builder, x.parameters, x.input
    ops = dict(enumerate(("Mean", "ReduceMax", "ReduceMin", "ReduceProd", "Sum", "Sum", "Sum")))
    op, axes = (
        chosen(ops, given.mode, "the mode"),
        layers.integers(x.inputs[1]) if x.inputs[1:] else [],
    )
    if given.reduce_to_end:
        axes = list(range(value.axis(axes[0]), value.rank))
    if first := {5: "Square", 6: "Abs"}.get(given.mode):
        value = builder.elementwise(first, value)
    result = layers.reduced(builder, op, value, axes, given.keep_dims)
    is_scaled = given.reduce_to_end and given.coeff not in (0, 1)
    return builder.elementwise("Mul", result, given.coeff) if is_scaled else result


def _softmax(x: Operation) -> Value:
    (axis,) = x.parameters.axis.tolist()
    return layers.over_axis(x.builder, "Softmax", x.input, axis, quantization=x.quantization)


def _layer_norm(x: Operation) -> Value:
    builder, (value, gain, offset) = x.builder, x.inputs
    axes = range(value.axis(x.parameters.begin_norm_axis), value.rank)
    value = layers.normalized(builder, value, axes, x.parameters.epsilon)
    return builder.elementwise("Add", builder.elementwise("Mul", value, gain), offset)


def _arg_extreme(op: str, x: Operation) -> Value:
    given = x.parameters
    if given.top_k > 1 or given.out_max_value:
        raise Unsupported("top_k and out_max_value are not supported")
    result = x.builder.emit(op, x.input, np.int32(x.input.axis(given.axis)), dtype=np.int32)
    return layers.unsqueezed(x.builder, result, [given.axis] * given.keep_dims)


_ARG: Fields = {
    "axis": (0, "i8"),
    "top_k": (1, "i8"),
    "keep_dims": (2, "?"),
    "out_max_value": (3, "?"),
}

CONVERTERS: Converters = {
    "AvgPoolFusion": Converter(partial(_pooling, "AveragePool2D"), _POOL, takes_int8=True),
    "MaxPoolFusion": Converter(partial(_pooling, "MaxPool2D"), _POOL, takes_int8=True),
    "Resize": Converter(
        _resize,
        {
            "method": (1, "i1"),
            "new_height": (2, "i8"),
            "new_width": (3, "i8"),
            "coordinate_transform_mode": (5, "i1"),
        },
    ),
    "ReduceFusion": Converter(
        _reduce,
        {"keep_dims": (0, "?"), "mode": (1, "i1"), "reduce_to_end": (2, "?"), "coeff": (3, "f4")},
    ),
    "Softmax": Converter(_softmax, {"axis": (0, ["i8"])}, takes_int8=True),
    "LogSoftmax": Converter(
        lambda x: layers.over_axis(x.builder, "LogSoftmax", x.input, x.parameters.axis),
        {"axis": (0, "i8")},
    ),
    "LayerNormFusion": Converter(
        _layer_norm, {"begin_norm_axis": (0, "i8"), "epsilon": (1, "f4", 1e-5)}
    ),
    "ArgMaxFusion": Converter(partial(_arg_extreme, "ArgMax"), _ARG),
    "ArgMinFusion": Converter(partial(_arg_extreme, "ArgMin"), _ARG),
}
