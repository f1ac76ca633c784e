"""Layers that several vendors' formats have, as neutral operators."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.values import Value, ending_in
from bittrue.limits import MODEL_LIMITS
from bittrue.tensor import Array, Quantization, TensorSpec

Taps = Sequence[tuple[Array, Array]]


def integers(value: Value) -> list[int]:
    """An operand that holds sizes or axes."""
    if value.dtype.kind != "i":
        raise InvalidInput(f"{value.stored.label!r:.200} is {value.dtype}; it must hold integers")
    return list(value.constant.reshape(-1).tolist())


def reshaped(builder: Builder, value: Value, shape: Sequence[int]) -> Value:
    return builder.emit("Reshape", value, new_shape=list(shape))


def flattened(builder: Builder, value: Value, axis: int) -> Value:
    """A matrix whose columns are the axes from `axis` on."""
    return reshaped(builder, value, [math.prod(value.shape[:axis]), math.prod(value.shape[axis:])])


def unsqueezed(builder: Builder, value: Value, axes: Sequence[int]) -> Value:
    rank = value.rank + len(axes)
    for axis in sorted(each + rank * (each < 0) for each in axes):
        value = builder.emit("ExpandDims", value, axis)
    return value


def along(builder: Builder, values: Array, like: Value, axis: int) -> Value:
    """A constant that broadcasts along one axis. Equal values become a scalar, which is faster."""
    if values.size not in (1, like.shape[like.axis(axis)]):
        raise InvalidInput(f"it has {values.size} values for {like.shape[axis]} channels")
    if (values == values.flat[0]).all():
        return builder.constant(values.flat[0])
    return builder.constant(values.reshape(-1, *[1] * (like.rank - 1 - like.axis(axis))))


def clipped(builder: Builder, value: Value, low: float, high: float) -> Value:
    return builder.elementwise("Minimum", builder.elementwise("Maximum", value, low), high)


def softplus(builder: Builder, value: Value) -> Value:
    """As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    apply = builder.elementwise
    tail = apply("Log", apply("Add", apply("Exp", apply("Neg", apply("Abs", value))), 1))
    return apply("Add", apply("Maximum", value, 0), tail)


def swish(builder: Builder, value: Value) -> Value:
    return builder.elementwise("Mul", value, builder.elementwise("Logistic", value))


def elu(builder: Builder, value: Value, alpha: float) -> Value:
    apply = builder.elementwise
    below = apply("Mul", apply("Elu", apply("Minimum", value, 0)), alpha)
    return apply("Add", apply("Maximum", value, 0), below)


def concatenated(builder: Builder, values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    parts = [builder.arranged(each, first.order) for each in values]
    quantization = first.stored.quantization
    joined = builder.emit(
        "Concatenation", *parts, axis=first.place(axis), quantization=quantization
    )
    return joined.standing_for(first.order)


def split(builder: Builder, value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    outputs = [TensorSpec(value.dtype, value.stored.quantization)] * len(sizes)
    operands = value.as_stored, builder.integers(sizes), np.int32(value.place(axis))
    return [x.standing_for(value.order) for x in builder.emit_many("SplitV", operands, outputs)]


def unpacked(builder: Builder, value: Value, axis: int, count: int) -> list[Value]:
    outputs = [TensorSpec(value.dtype, value.stored.quantization)] * count
    return builder.emit_many("Unpack", [value], outputs, axis=axis)


def sliced(builder: Builder, value: Value, begin: Sequence[int], sizes: Sequence[int]) -> Value:
    if not len(begin) == len(sizes) == value.rank:
        raise InvalidInput(f"the slice has {len(begin)} starts for {value.rank} axes")
    window = (builder.integers([each[axis] for axis in value.order]) for each in (begin, sizes))
    return builder.emit("Slice", value.as_stored, *window).standing_for(value.order)


def strided_along(
    builder: Builder, value: Value, axes: Sequence[int], *bounds: Sequence[int]
) -> Value:
    """ONNX's Slice. `bounds` are the starts, the ends and the steps of the listed axes."""
    window: list[Sequence[int]] = [(0, size, 1) for size in value.stored.shape]
    for axis, *entry in zip(axes, *bounds, strict=True):
        window[value.place(axis)] = entry
    operands = map(builder.integers, zip(*window, strict=True))
    return builder.emit("StridedSlice", value.as_stored, *operands).standing_for(value.order)


def gathered(builder: Builder, value: Value, indexes: Value, axis: int) -> Value:
    """A negative constant index counts from the end."""
    if indexes.is_constant:
        size, listed = value.shape[value.axis(axis)], indexes.constant
        indexes = builder.constant(np.where(listed < 0, listed + size, listed))
    return builder.emit("Gather", value, indexes, axis=axis)


def cropped(builder: Builder, value: Value, like: Value, axis: int, offsets: list[int]) -> Value:
    """Caffe's Crop: from `axis` on, the sizes are those of `like`."""
    axis = value.axis(axis)
    starts = offsets * (value.rank - axis) if len(offsets) == 1 else offsets
    return sliced(builder, value, [0] * axis + starts, value.shape[:axis] + like.shape[axis:])


def padded(
    builder: Builder, value: Value, margins: Value, mode: str, fill: Value | None = None
) -> Value:
    pairs = np.reshape(integers(margins), (value.rank, 2))[list(value.order)]
    if mode == "CONSTANT":
        result = builder.emit("Pad", value.as_stored, pairs, fill)
    else:
        result = builder.emit("MirrorPad", value.as_stored, pairs, mode=mode)
    return result.standing_for(value.order)


def over_axis(builder: Builder, op: str, value: Value, axis: int, **options: Any) -> Value:
    """For an operator that works along the last axis."""
    order = ending_in(value, axis)
    return builder.emit(op, builder.arranged(value, order), **options).standing_for(order)


def reduced(
    builder: Builder,
    op: str,
    value: Value,
    axes: Sequence[int],
    keeps_axes: bool,
    quantization: Quantization | None = None,
) -> Value:
    """No axes means all of them."""
    named = sorted({value.axis(axis) for axis in axes or range(value.rank)})
    places = builder.integers([value.place(axis) for axis in named])
    result = builder.emit(op, value.as_stored, places, keep_dims=True, quantization=quantization)
    result = result.standing_for(value.order)
    if keeps_axes:
        return result
    return reshaped(builder, result, [n for axis, n in enumerate(value.shape) if axis not in named])


def normalized(
    builder: Builder, value: Value, axes: Sequence[int], epsilon: float, centers: bool = True
) -> Value:
    """Divides by the standard deviation, or without centering by the root mean square."""
    apply = builder.elementwise
    if centers:
        value = apply("Sub", value, reduced(builder, "Mean", value, axes, True))
    variance = reduced(builder, "Mean", apply("Square", value), axes, True)
    return apply("Div", value, apply("Sqrt", apply("Add", variance, epsilon)))


def matrix_product(builder: Builder, operands: Sequence[Value], flips: Sequence[int]) -> Value:
    """Of float32. `flips` says which of the two are transposed; a third operand is the bias."""
    a, b = (
        x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flip and x.rank > 1 else x
        for x, flip in zip(operands[:2], flips, strict=True)
    )
    product = builder.emit("MatMul", a, b)
    return builder.elementwise("Add", product, operands[2]) if operands[2:] else product


def pooling_margins(size: int, taps: int, stride: int, before: int, outputs: int) -> list[int]:
    """The padding on both sides of an axis that gives that many windows."""
    return [before, max((outputs - 1) * stride + taps - before - size, 0)]


def nearest(
    builder: Builder, image: Value, sizes: Sequence[int], source: Callable[[int], Array]
) -> Value:
    """Resizes an NHWC image. `source(axis)` gives the position that each output reads."""
    _check_resized(image, sizes)
    for axis in (2, 1):
        image = builder.emit("Gather", image, _inside(source(axis), image.shape[axis]), axis=axis)
    return image


def blended(
    builder: Builder, image: Value, sizes: Sequence[int], taps: Callable[[int], Taps]
) -> Value:
    """Resizes a float32 NHWC image, columns first. `taps(axis)` gives positions and weights."""
    _check_resized(image, sizes)
    for axis in (2, 1):
        acc = None
        for positions, weights in taps(axis):
            read = builder.emit("Gather", image, _inside(positions, image.shape[axis]), axis=axis)
            term = builder.elementwise("Mul", read, along(builder, weights, read, axis))
            acc = term if acc is None else builder.elementwise("Add", acc, term)
        image = acc or image
    return image


def linear_taps(positions: Array) -> Taps:
    first = np.floor(positions)
    return [(first, 1 - (positions - first)), (first + 1, positions - first)]


def _check_resized(image: Value, sizes: Sequence[int]) -> None:
    if min(sizes) < 1:
        raise InvalidInput(f"the new size is {list(sizes)}; it must be positive")
    # A position and a weight take more memory than an element does.
    MODEL_LIMITS.check_shape("the table of positions", (max(sizes), 2**10))
    MODEL_LIMITS.check_shape("the resized image", (image.shape[0], *sizes, image.shape[3]))


def _inside(positions: Array, size: int) -> Array:
    inside: Array = np.clip(np.nan_to_num(positions), 0, size - 1).astype(np.int32)
    return inside
