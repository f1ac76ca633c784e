"""Pooling, resizing, reductions and normalizations."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats import layers
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mnn import casts
from bittrue.formats.mnn.operation import Converter, Converters, Operation, always, keeps_scale
from bittrue.formats.mnn.schema import NHWC
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Array

_POOL: Fields = {
    "padX": (0, "i4"),
    "padY": (1, "i4"),
    "isGlobal": (2, "?"),
    "kernelX": (3, "i4"),
    "kernelY": (4, "i4"),
    "strideX": (5, "i4"),
    "strideY": (6, "i4"),
    "type": (7, "i1"),
    "padType": (8, "i1"),
    "ceilModel": (10, "?", True),
    "pads": (11, ["i4"]),
    "countType": (12, "i1"),
}
_INTERP: Fields = {
    "widthScale": (0, "f4"),
    "heightScale": (1, "f4"),
    "outputWidth": (2, "i4"),
    "outputHeight": (3, "i4"),
    "resizeType": (4, "i4"),
    "alignCorners": (5, "?"),
    "halfPixelCenters": (6, "?"),
    "ctm": (10, "i1"),
}
_CAFFE, _VALID, _SAME = range(3)
_INCLUDE_PADDING = 1
_NEAREST, _BILINEAR, _ROUNDED = 1, 2, 4
_ALIGN_CORNERS, _HALF_PIXELS, _PYTORCH, _ASYMMETRIC, _TENSORFLOW = range(1, 6)
# The int8 bilinear kernel's weights have 7 fraction bits.
_UNIT_WEIGHT = 128


def _pool_axis(given: Any, axis: int, size: int) -> tuple[int, int, list[int]]:
    """The window's size, its stride and the padding, for axis 0 (height) or 1 (width)."""
    if given.isGlobal:
        return size, 1, [0, 0]
    taps, stride, before = (
        getattr(given, name + "YX"[axis]) for name in ("kernel", "stride", "pad")
    )
    after = before
    if given.pads.size:
        before, after = given.pads.reshape(2, 2)[:, axis].tolist()
    taps = min(taps, size + before + after)
    room = size + before + after - taps
    outputs = (
        -(-room // stride) if given.padType == _CAFFE and given.ceilModel else room // stride
    ) + 1
    if given.padType == _SAME:
        outputs = -(-size // stride)
        before = max((outputs - 1) * stride + taps - size, 0) // 2
    return taps, stride, layers.pooling_margins(size, taps, stride, before, outputs)


def _pooling(x: Operation) -> Value:
    builder, given, image = x.builder, x.parameters, x.image()
    op = chosen({0: "MaxPool2D", 1: "AveragePool2D"}, given.type, "the type")
    axes = [_pool_axis(given, axis, image.shape[1 + axis]) for axis in range(2)]
    taps, strides, padding = zip(*axes, strict=True)
    is_float32_average = op == "AveragePool2D" and image.dtype == np.float32
    if is_float32_average and taps == image.shape[1:3] and not np.any(padding):
        # The runtime scales each cell before it adds it, which the next FloatToInt8 can tell.
        shares = builder.elementwise("Mul", image, float(np.float32(1) / math.prod(taps)))
        return x.like_input(layers.reduced(builder, "Sum", shares, [1, 2], True))
    window: dict[str, Any] = {"filter_size": taps, "strides": strides, "padding": padding}
    if op == "MaxPool2D" and image.dtype == np.int8:
        # On x86 the runtime compares its uint8 form as signed, so negative values rank highest.
        largest = builder.emit(op, builder.emit("Bitcast", image, dtype=np.uint8), **window)
        as_before: dict[str, Any] = {"dtype": np.int8, "quantization": image.stored.quantization}
        return x.like_input(builder.emit("Bitcast", largest, **as_before))
    result = builder.emit(op, image, **window)
    by_default = not given.countType and given.padType == _CAFFE and not given.pads.size
    if is_float32_average and (by_default or given.countType == _INCLUDE_PADDING):
        for axis, (count, stride, (before, _)) in enumerate(axes, 1):
            if before:
                size, starts = image.shape[axis], np.arange(result.shape[axis]) * stride - before
                inside = np.minimum(starts + count, size) - np.maximum(starts, 0)
                share = inside / (np.minimum(starts + count, size + before) - starts)
                factors = layers.along(builder, share.astype(np.float32), result, axis)
                result = builder.elementwise("Mul", result, factors)
    return x.like_input(result)


def _new_size(x: Operation, image: Value) -> tuple[list[int], list[float] | None]:
    """The height and width, and their factors if an operand gives those."""
    given, old = x.parameters, np.array(image.shape[1:3], np.float32)
    if not x.inputs[1:]:
        sizes, factors = (
            [given.outputHeight, given.outputWidth],
            [given.heightScale, given.widthScale],
        )
        return sizes if all(sizes) else list(map(int, old * np.array(factors, np.float32))), None
    target = x.inputs[1].constant.reshape(-1)
    if target.size == 2:
        return list(map(int, target)), None
    if target.size != 4:
        raise InvalidInput(f"its new size has {target.size} entries; it must have 2 or 4")
    spatial = target[1:3] if x.layout == NHWC else target[2:]
    if target.dtype.kind == "f":
        return list(map(int, old * spatial)), spatial.tolist()
    return spatial.tolist(), None


def _positions(given: Any, source: int, result: int, factor: float | None) -> Array:
    mode = given.ctm
    if not mode:
        is_centered = given.halfPixelCenters and given.resizeType != _NEAREST
        mode = (
            _HALF_PIXELS if is_centered else _ALIGN_CORNERS if given.alignCorners else _ASYMMETRIC
        )
    step = np.float32(source) / result if factor is None else 1 / np.float32(factor)
    if mode == _ALIGN_CORNERS and (given.ctm or factor is None):
        step = np.float32(source - 1) / (result - 1) if result > 1 else np.float32(0)
    half = step / 2
    offsets: dict[int, Any] = {_ALIGN_CORNERS: 0, _ASYMMETRIC: 0, _TENSORFLOW: half}
    offsets[_HALF_PIXELS] = half - 0.5
    offsets[_PYTORCH] = (half - 0.5) * (result > 1)
    positions: Array = np.arange(result, dtype=np.float32) * step
    positions += np.float32(chosen(offsets, mode, "the coordinate mode"))
    return positions


def _interp(x: Operation) -> Value:
    builder, given, image = x.builder, x.parameters, x.image()
    sizes, factors = _new_size(x, image)

    def positions(axis: int) -> Array:
        factor = factors[axis - 1] if factors else None
        return _positions(given, image.shape[axis], sizes[axis - 1], factor)

    def int8_taps(axis: int) -> layers.Taps:
        return [(at, np.trunc(w * _UNIT_WEIGHT)) for at, w in layers.linear_taps(positions(axis))]

    nudges = {_NEAREST: 0, _BILINEAR: None, _ROUNDED: 0.499}
    nudge = chosen(nudges, given.resizeType, "the resize type", "0 NEAREST BILINEAR CUBIC")
    if nudge is not None:
        result = layers.nearest(
            builder, image, sizes, lambda axis: np.floor(positions(axis) + nudge)
        )
        # In int8 the runtime copies quantized values, whatever the output's scale.
        result = builder.quantized(result, x.info.quantization) if x.info else result
    elif x.info:
        acc = layers.blended(builder, casts.centered(builder, image), sizes, int8_taps)
        info = replace(x.info, low=-128, high=127)
        result = casts.quantized(builder, acc, info, _UNIT_WEIGHT**-2, rounds_first=True)
    else:
        result = layers.blended(
            builder, image, sizes, lambda axis: layers.linear_taps(positions(axis))
        )
    return x.like_input(result)


def _resize(x: Operation) -> Value:
    """Caffe's bilinear resize. Its two factors have the slots of Interp's."""
    parameters = x.access.read(None, _INTERP)
    vars(parameters).update(vars(x.parameters), resizeType=_BILINEAR)
    return _interp(replace(x, op=replace(x.op, parameters=parameters)))


def _reduction(x: Operation) -> Value:
    builder, given, value = x.builder, x.parameters, x.input
    ops = {0: "Sum", 3: "Mean", 4: "ReduceMax", 5: "ReduceMin", 6: "ReduceProd"}
    names = "SUM ASUM SUMSQ MEAN MAXIMUM MINIMUM PROD ANY ALL"
    op = chosen(ops, given.operation, "the operation", names)
    axes = layers.integers(x.inputs[1]) if x.inputs[1:] else given.dim.tolist()
    return layers.reduced(builder, op, value, axes, given.keepDims)


def _in_float32(x: Operation) -> Value:
    return casts.decoded(x.builder, x.input) if x.info else x.input


def _as_output(x: Operation, value: Value) -> Value:
    return casts.quantized(x.builder, value, x.info) if x.info else value


def _softmax(x: Operation) -> Value:
    return _as_output(x, layers.over_axis(x.builder, "Softmax", _in_float32(x), x.parameters.axis))


def _layer_norm(x: Operation) -> Value:
    """Only the number of listed axes counts: they are the last ones."""
    builder, given, shape = x.builder, x.parameters, x.input.shape
    if given.group > 1 or given.external.size:
        raise Unsupported("groups, and weights in another file, are not supported")
    axes = range(len(shape) - given.axis.size, len(shape))
    value = layers.normalized(builder, _in_float32(x), axes, given.epsilon, not given.useRMSNorm)
    for op, values in (("Mul", given.gamma), ("Add", given.beta)):
        if given.gamma.size and given.beta.size:
            value = builder.elementwise(
                op, value, builder.constant(values.reshape(shape[axes[0] :]))
            )
    return _as_output(x, value)


def _arg_extreme(x: Operation) -> Value:
    given = x.parameters
    if x.layout > NHWC or given.outMaxVal or given.topK > 1:
        raise Unsupported("Caffe's form is not supported")
    return x.builder.emit(x.op.kind, x.input, np.int32(given.axis), dtype=np.int32)


CONVERTERS: Converters = {
    "Pooling": Converter(_pooling, _POOL, has_int8_kernel=keeps_scale),
    "Interp": Converter(_interp, _INTERP, has_int8_kernel=always),
    "Resize": Converter(
        _resize, {"widthScale": (0, "f4"), "heightScale": (1, "f4")}, has_int8_kernel=always
    ),
    "Reduction": Converter(
        _reduction, {"operation": (0, "i1"), "dim": (1, ["i4"]), "keepDims": (3, "?")}
    ),
    "Softmax": Converter(_softmax, {"axis": (0, "i4")}, has_int8_kernel=always),
    "LayerNorm": Converter(
        _layer_norm,
        {
            "axis": (0, ["i4"]),
            "epsilon": (1, "f4"),
            "gamma": (2, ["f4"]),
            "beta": (3, ["f4"]),
            "group": (4, "i4", 1),
            "external": (5, ["i8"]),
            "useRMSNorm": (6, "?"),
        },
        has_int8_kernel=always,
    ),
    **dict.fromkeys(
        ("ArgMax", "ArgMin"),
        Converter(_arg_extreme, {"outMaxVal": (0, "i4"), "topK": (1, "i4"), "axis": (2, "i4")}),
    ),
}
