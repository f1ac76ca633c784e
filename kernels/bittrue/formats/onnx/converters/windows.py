"""Convolutions and pooling, in up to three dimensions, and resizing. All run with channels last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.source import RESIZE_CHANNELS_LAST, SourceNode
from bittrue.formats.onnx.values import Order, Value, channels_last
from bittrue.tensor import Quantization

_NHWC = channels_last(4)


def _as_image(builder: Builder, value: Value, order: Order = _NHWC) -> Value:
    """A signal is an image of one row."""
    if value.rank not in (3, 4):
        raise Unsupported(f"{value.stored.label!r:.200} has rank {value.rank}; only 3 and 4 run")
    return builder.arranged(unsqueezed(builder, value, [2] * (4 - value.rank)), order)


def _like(builder: Builder, image: Value, source: Value) -> Value:
    if source.rank == 3:
        image = builder.emit("Squeeze", image, squeeze_dims=[1])
    return image.standing_for(channels_last(source.rank))


def per_axis(node: SourceNode, name: str, rank: int, neutral: int = 1) -> list[int]:
    """One entry for each spatial axis. A signal counts as an image of one row."""
    given = node.integers(name, [neutral] * (rank - 2))
    if len(given) != rank - 2:
        raise InvalidInput(f"attribute {name!r} is {given!s:.80}; it needs {rank - 2} entries")
    return [neutral] * (4 - rank) + given


def _stated_padding(node: SourceNode, rank: int) -> list[list[int]]:
    pads = np.reshape(node.integers("pads", [0] * 2 * (rank - 2)), (2, rank - 2))
    return [[0, 0]] * (4 - rank) + list(pads.T.tolist())


def padding_of(node: SourceNode, value: Value, reach: Sequence[int]) -> list[list[int]]:
    mode, strides = node.text("auto_pad", "NOTSET"), per_axis(node, "strides", value.rank)
    if mode in ("NOTSET", ""):
        return _stated_padding(node, value.rank)
    if mode == "VALID":
        return [[0, 0]] * len(strides)
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        raise InvalidInput(f"attribute 'auto_pad' is {mode!r:.80}, which is no kind of padding")
    if value.stored.is_free and max(strides) > 1:
        raise Unsupported(f"auto_pad {mode} with strides needs an input of fixed shape here")
    sizes = (1, *value.shape[2:])[-len(strides) :]
    totals = [max(k - 1 - (n - 1) % s, 0) for n, k, s in zip(sizes, reach, strides, strict=True)]
    return [[t // 2, t - t // 2][:: 1 if mode == "SAME_UPPER" else -1] for t in totals]


def _is_same(node: SourceNode) -> bool:
    return node.text("auto_pad", "NOTSET") == "SAME_UPPER"


def reach_of(taps: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(count - 1) * gap + 1 for count, gap in zip(taps, dilations, strict=True)]


def convolved(
    builder: Builder,
    node: SourceNode,
    operands: tuple[Value, Value, Value | None],
    filter_scales: Quantization | None = None,
    **options: Any,
) -> Value:
    value, weights, bias = operands
    if value.rank == 5 and value.dtype == np.float32:
        return _convolved_volume(builder, node, value, weights, bias)
    image, groups = _as_image(builder, value), node.integer("group", 1)
    check_channels(image.shape[3], groups, weights.shape[1])
    is_depthwise = groups > 1 and weights.shape[1] == 1
    filters = _as_image(builder, weights, (1, 2, 3, 0) if is_depthwise else _NHWC)
    if filter_scales:
        axis = 3 if is_depthwise else 0
        scales = Quantization(filter_scales.scale, filter_scales.zero_point, axis)
        filters = builder.quantized(filters, scales)
    dilations = per_axis(node, "dilations", value.rank)
    reach = reach_of(filters.shape[1:3], dilations)
    result = builder.emit(
        "DepthwiseConv2D" if is_depthwise else "Conv2D",
        image,
        filters,
        bias,
        padding="SAME" if _is_same(node) else padding_of(node, value, reach),
        strides=per_axis(node, "strides", value.rank),
        dilations=dilations,
        **options,
    )
    return _like(builder, result, value)


def _convolved_volume(
    builder: Builder, node: SourceNode, value: Value, weights: Value, bias: Value | None
) -> Value:
    check_channels(value.shape[1], node.integer("group", 1), weights.shape[1])
    dilations, order = per_axis(node, "dilations", 5), channels_last(5)
    reach = reach_of(weights.shape[2:], dilations)
    result = builder.emit(
        "Conv3D",
        builder.arranged(value, order),
        builder.arranged(weights, (2, 3, 4, 1, 0)),
        bias,
        padding="SAME" if _is_same(node) else padding_of(node, value, reach),
        strides=per_axis(node, "strides", 5),
        dilations=dilations,
    )
    return result.standing_for(order)


def check_channels(channels: int, groups: int, depth: int) -> None:
    if channels != groups * depth:
        raise InvalidInput(
            f"the input has {channels} channels, but {groups} groups of filters take {depth} each"
        )


def crops_of(node: SourceNode, value: Value, taps: Sequence[int]) -> list[tuple[int, int]]:
    """What a transposed convolution takes off each end of each axis. It may be negative."""
    rank = value.rank
    strides, dilations = (per_axis(node, name, rank) for name in ("strides", "dilations"))
    extra, crops = per_axis(node, "output_padding", rank, 0), _stated_padding(node, rank)
    mode, reach = node.text("auto_pad", "NOTSET"), reach_of(taps, dilations)
    totals = np.add(reach, extra) - strides
    if wanted := node.integers("output_shape", []):
        if value.stored.is_free:
            raise Unsupported("attribute 'output_shape' needs an input of fixed shape")
        sizes, wished = ((1, *x)[-len(strides) :] for x in (value.shape[2:], wanted[2 - rank :]))
        totals += np.multiply(sizes, strides) - wished
    if wanted or mode.startswith("SAME"):
        firsts = np.maximum(totals // 2 if mode == "SAME_UPPER" else totals - totals // 2, 0)
        crops = np.stack([firsts, totals - firsts], 1).tolist()
    return [(first, last - more) for (first, last), more in zip(crops, extra, strict=True)]


def transposed_convolution(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, rank = inputs[0], inputs[0].rank
    image, filters = _as_image(builder, value), _as_image(builder, inputs[1], (0, 2, 3, 1))
    strides, dilations = (per_axis(node, name, rank) for name in ("strides", "dilations"))
    result = builder.emit(
        "ConvTranspose2D",
        image,
        filters,
        inputs.get(2),
        strides=strides,
        dilations=dilations,
        groups=node.integer("group", 1),
        crops=crops_of(node, value, filters.shape[1:3]),
    )
    return _like(builder, result, value)


def pooled(builder: Builder, op: str, node: SourceNode, value: Value, **options: Any) -> Value:
    node.require_default(dilations=[1] * (value.rank - 2))
    if value.rank == 5 and (op == "MaxPool2D" or value.dtype == np.float32):
        return _pooled_volume(builder, op, node, value, **options)
    image = _as_image(builder, value)
    taps, strides = (per_axis(node, name, value.rank) for name in ("kernel_shape", "strides"))
    counts_padding = node.integer("count_include_pad", 0)
    padding: Any = "SAME"
    if counts_padding or not _is_same(node):
        padding = stated = np.array(padding_of(node, value, taps))
        if node.integer("ceil_mode", 0):
            # Room for one more window, as long as that starts before the padding at the end.
            room = np.minimum(stated[:, 1] + strides - 1, np.subtract(taps, 1))
            padding = np.stack([stated[:, 0], np.maximum(room, stated[:, 1])], 1)
        if counts_padding and stated.any():
            image = builder.emit("Pad", image, np.pad(stated, ((1, 1), (0, 0))))
            padding = padding - stated
        padding = padding.tolist()
    result = builder.emit(op, image, filter_size=taps, strides=strides, padding=padding, **options)
    return _like(builder, result, value)


def _pooled_volume(
    builder: Builder, op: str, node: SourceNode, value: Value, **options: Any
) -> Value:
    """A box is separable: each layer is pooled as an image, and then the layers."""
    given = {name: per_axis(node, name, 5) for name in ("kernel_shape", "strides")}
    pads = np.array(_stated_padding(node, 5))
    shared = {name: node.integer(name, 0) for name in ("ceil_mode", "count_include_pad")}

    def over(axes: slice, cells: Value, shape: Sequence[Value]) -> Value:
        attributes: dict[str, Any] = {name: each[axes] for name, each in given.items()} | shared
        attributes["pads"] = pads[axes].T.reshape(-1).tolist()
        attributes["auto_pad"] = node.text("auto_pad", "NOTSET")
        cells = builder.emit("Reshape", cells, builder.emit("Pack", *shape))
        part, order = node.turned_into(node.op, [], **attributes), channels_last(cells.rank)
        result = pooled(builder, op, part, cells.standing_for(order), **options)
        return builder.arranged(result, order)

    apply = builder.elementwise
    batch, channels, depth, *plane = (builder.sizes(value, axis) for axis in range(5))
    volume = builder.arranged(value, channels_last(5))
    layers = over(slice(1, 3), volume, [apply("Mul", batch, depth), *plane, channels])
    height, width = (builder.sizes(layers, axis) for axis in (1, 2))
    per_layer = apply("Mul", apply("Mul", height, width), channels)
    result = over(slice(0, 1), layers, [batch, depth, per_layer])
    shape = builder.emit("Pack", batch, builder.sizes(result, 1), height, width, channels)
    return builder.emit("Reshape", result, shape).standing_for(channels_last(5))


def _resize(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(antialias=0, keep_aspect_ratio_policy="stretch")
    value, sizes = inputs[0], inputs.get(3)
    target = sizes if sizes and sizes.shape != (0,) else inputs[2]
    coordinates = node.text("coordinate_transformation_mode", "half_pixel")
    if coordinates == "tf_crop_and_resize":
        raise Unsupported(
            "the coordinate_transformation_mode 'tf_crop_and_resize' is not supported"
        )
    if node.text("nearest_mode", "") == "by_direction":
        raise Unsupported("before opset 11, the scales must be constants on one side of 1")
    is_fixed_point = (
        node.op == RESIZE_CHANNELS_LAST and value.rank == 4 and value.dtype.itemsize == 1
    )
    blended = [-2, -1] if value.rank in (2, 4) else []
    # The runtime takes three axes for a volume. That is slow, but a quantizer sees how it rounds.
    is_linear = node.text("mode", "nearest") == "linear"
    if is_linear and value.rank == 3 and node.is_in_quantized_graph and value.dtype == np.float32:
        value, blended = builder.plain(value), [0, 1, 2]
    result = builder.emit(
        "InterpolateFixedPoint" if is_fixed_point else "Interpolate",
        value.as_stored,
        target,
        axes=[value.place(axis) for axis in node.integers("axes", list(range(value.rank)))],
        mode=node.text("mode", "nearest"),
        coordinates=coordinates,
        rounding=node.text("nearest_mode", "round_prefer_floor"),
        cubic_coefficient=node.real("cubic_coeff_a", -0.75),
        plane=[value.place(axis) for axis in blended] if is_linear else [],
        exclude_outside=bool(node.integer("exclude_outside", 0)),
    )
    return result.standing_for(value.order)


CONVERTERS: Converters = {
    "MaxPool": lambda b, node, x: pooled(b, "MaxPool2D", node, x[0]),
    "Resize": _resize,
    RESIZE_CHANNELS_LAST: _resize,
}
