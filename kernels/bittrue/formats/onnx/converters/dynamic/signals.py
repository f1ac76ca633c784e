"""Sampling of images, Fourier transforms and noise."""

import zlib

import numpy as np

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.nesting import one_value
from bittrue.formats.onnx.source import SourceNode, datatype
from bittrue.formats.onnx.values import Value, channels_last

# The weights of the cosines that a window is the sum of.
_WINDOWS = {
    "HannWindow": (0.5, -0.5),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _grid_sample(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    order = channels_last(inputs[0].rank)
    result = builder.emit(
        "GridSample",
        builder.arranged(inputs[0], order),
        inputs[1],
        mode=node.text("mode", "linear").removeprefix("bi"),
        padding_mode=node.text("padding_mode", "zeros"),
        align_corners=bool(node.integer("align_corners", 0)),
    )
    return result.standing_for(order)


def _roi_align(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(mode="avg")
    usual = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    result = builder.emit(
        "RoiAlign",
        builder.arranged(inputs[0], channels_last(4)),
        inputs[1],
        inputs[2],
        output_size=[node.integer(f"output_{side}", 1) for side in ("height", "width")],
        sampling_ratio=node.integer("sampling_ratio", 0),
        spatial_scale=node.real("spatial_scale", 1.0),
        half_pixel=node.text("coordinate_transformation_mode", usual) == "half_pixel",
    )
    return result.standing_for(channels_last(4))


def _count(builder: Builder, value: Value) -> Value:
    return builder.known(one_value(builder, builder.cast(value, np.int64), np.int64))


def _dft(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, apply = inputs[0], builder.elementwise
    named = node.integer("axis", 1) if node.opset < 20 else [*inputs.listed(2, node, ""), -2][0]
    axis, last = value.axis(named), value.rank - 1
    order = *(each for each in range(last) if each != axis), axis, last
    inverse, onesided = (bool(node.integer(name, 0)) for name in ("inverse", "onesided"))
    length = builder.sizes(value, axis)
    length = apply("Mul", apply("Sub", length, 1), 2) if inverse and onesided else length
    rows = builder.arranged(value, order)
    result = builder.emit("Dft", rows, inputs.get(1) or length, inverse=inverse, onesided=onesided)
    return result.standing_for(order)


def _stft(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    # PyTorch leaves out the last axis of a real signal.
    signal = unsqueezed(builder, inputs[0], [2] * (inputs[0].rank == 2))
    apply, window, zero = builder.elementwise, inputs.get(2), np.int64(0)
    length = builder.sizes(window, 0) if window else _count(builder, inputs[3])
    end = apply("Add", apply("Sub", builder.sizes(signal, 1), length), 1)
    starts = builder.emit("Range", zero, end, _count(builder, inputs[1]))
    within = builder.emit("Range", zero, length, np.int64(1))
    frames = builder.emit(
        "Gather", signal, apply("Add", unsqueezed(builder, starts, [1]), within), axis=1
    )
    frames = apply("Mul", frames, unsqueezed(builder, window, [1])) if window else frames
    return builder.emit("Dft", frames, length, onesided=bool(node.integer("onesided", 1)))


def _window(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    apply, size = builder.elementwise, _count(builder, inputs[0])
    period = builder.cast(apply("Sub", size, int(not node.integer("periodic", 1))), np.float32)
    steps = builder.cast(builder.emit("Range", np.int64(0), size, np.int64(1)), np.float32)
    angles, (first, *weights) = (
        apply("Mul", steps, apply("Div", 2 * np.pi, period)),
        _WINDOWS[node.op],
    )
    acc = builder.constant(first, np.float32)
    for multiple, weight in enumerate(weights, 1):
        acc = apply("Add", acc, apply("Mul", apply("Cos", apply("Mul", angles, multiple)), weight))
    return builder.cast(acc, datatype(node.integer("output_datatype", 1), "its output"))


def _random(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """The request's inputs are the seed, so the same request always gets the same noise."""
    apply, like, is_normal = builder.elementwise, inputs.get(0), "Normal" in node.op
    noise = builder.emit(
        "Random",
        builder.sizes(like) if like else builder.integers(node.integers("shape")),
        *builder.given,
        dtype=np.float32,
        distribution="normal" if is_normal else "uniform",
        seed=zlib.crc32(ascii((builder.label, node.real("seed", 0.0))).encode()) // 2,
    )
    if node.op == "Bernoulli":
        result = apply("Less", noise, builder.cast(inputs[0], np.float32), dtype=bool)
    else:
        offset = node.real("mean" if is_normal else "low", 0.0)
        scale = node.real("scale", 1.0) if is_normal else node.real("high", 1.0) - offset
        result = apply("Add", apply("Mul", noise, scale), offset)
    if like and "dtype" not in node.attributes:
        return builder.cast(result, like.dtype)
    return builder.cast(result, datatype(node.integer("dtype", 1), "its output"))


CONVERTERS: Converters = {
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
    "DFT": _dft,
    "STFT": _stft,
    **dict.fromkeys(_WINDOWS, _window),
    **{f"Random{x}{like}": _random for x in ("Normal", "Uniform") for like in ("", "Like")},
    "Bernoulli": _random,
}
