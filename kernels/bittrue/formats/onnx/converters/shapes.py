"""Operators that read or change shapes, or make a tensor from one."""

import math
from collections.abc import Sequence

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.sizes import provably
from bittrue.tensor import Array, Shape


def reshaped(builder: Builder, value: Value, target: Value) -> Value:
    """Where shapes are fixed, axes are split and merged in the layout that the value has."""
    if value.is_plain or value.stored.is_free or not target.is_constant or 0 in value.shape:
        return builder.emit("Reshape", value, target)
    sizes, count = target.constant.tolist(), math.prod(value.shape)
    shape = tuple(count // -math.prod(sizes) if size == -1 else size for size in sizes)
    if math.prod(shape) != count or min(shape, default=0) < 1:
        return builder.emit("Reshape", value, target)
    groups = _matching_axes(value.shape, shape)
    groups.sort(key=lambda group: min(value.places[axis] for axis in group[0]))
    source = builder.arranged(value, tuple(axis for old, _ in groups for axis in old))
    order = [axis for _, new in groups for axis in new]
    return builder.emit("Reshape", source, [shape[axis] for axis in order]).standing_for(order)


def _matching_axes(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of old axes and of new ones that hold the same elements."""
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        later = range(cuts[-1][1] + 1, len(new))
        cuts += [(i, j) for j in later if math.prod(old[:i]) == math.prod(new[:j])][:1]
    ends = [*cuts[1:], (len(old), len(new))]
    return [(range(a[0], b[0]), range(a[1], b[1])) for a, b in zip(cuts, ends, strict=True)]


def _reshape(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, target = inputs.all()
    follows_values, target = not target.stored.is_known, builder.known(target)
    is_zero = _zeros(target)
    if not node.integer("allowzero", 0) and value.rank and (follows_values or is_zero.any()):
        # A zero keeps the input's size.
        axes = [min(axis, value.rank - 1) for axis in range(target.shape[0])]
        keeps = builder.elementwise("Equal", target, 0, dtype=bool) if follows_values else is_zero
        target = builder.emit("SelectV2", keeps, builder.sizes(value, axes), target)
    return reshaped(builder, value, target)


def _zeros(target: Value) -> Array:
    """An entry that follows a free size is zero only if the input is empty there too."""
    known = target.stored.symbolic if target.stored.data is None else target.stored.data
    return np.array([provably(each == 0) for each in (() if known is None else known.flat)], bool)


def flattened(builder: Builder, value: Value, axis: int) -> Value:
    """A matrix, whose columns are the axes from `axis` on."""
    split = axis if axis == value.rank else value.axis(axis)
    halves = (builder.sizes(value, axes) for axes in (range(split), range(split, value.rank)))
    sizes = (builder.emit("ReduceProd", half, [0], keep_dims=True) for half in halves)
    return reshaped(builder, value, builder.emit("Concatenation", *sizes))


def squeezed(builder: Builder, value: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return value
    result = builder.emit("Squeeze", value.as_stored, squeeze_dims=[value.place(x) for x in axes])
    return result.standing_for(order_without(value, axes))


def order_without(value: Value, axes: Sequence[int]) -> list[int]:
    """The order of what is left once some axes are dropped."""
    dropped = {value.axis(axis) for axis in axes}
    kept = [axis for axis in value.order if axis not in dropped]
    return [sorted(kept).index(axis) for axis in kept]


def _squeeze(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    axes = inputs.listed(1, node, "axes")
    return squeezed(builder, inputs[0], axes) if axes else builder.emit("Squeeze", inputs[0])


def unsqueezed(builder: Builder, value: Value, axes: Sequence[int]) -> Value:
    rank = value.rank + len(axes)
    added = sorted({axis % rank for axis in axes if -rank <= axis < rank})
    if len(added) < len(axes):
        raise InvalidInput(f"{list(axes)!s:.80} are not distinct axes of a result of rank {rank}")
    for axis in added:
        order = [each + (each >= axis) for each in value.order]
        # The new axis goes before its successor, so that a plain layout stays plain.
        place = order.index(axis + 1) if axis + 1 in order else len(order)
        order.insert(place, axis)
        value = builder.emit("ExpandDims", value.as_stored, place).standing_for(order)
    return value


def _transpose(_builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    return inputs[0].transposed(node.integers("perm", list(reversed(range(inputs[0].rank)))))


def _shape(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    rank = inputs[0].rank
    axes = range(rank)[node.integer("start", 0) : node.integer("end", rank)]
    return builder.sizes(inputs[0], None if len(axes) == rank else axes)


def _expand(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    shape = builder.emit("BroadcastArgs", builder.sizes(inputs[0]), inputs[1])
    return builder.emit("BroadcastTo", inputs[0], shape)


def _constant_of_shape(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    filling = np.asarray(node.attributes.get("value", np.float32(0))).reshape(())
    return builder.emit("BroadcastTo", filling, builder.known(inputs[0]))


def _range(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    """Steps that lead away from the limit give nothing."""
    start, limit, delta = map(builder.known, inputs.all())
    if delta.is_constant and delta.dtype.kind == "i":
        limit = builder.elementwise("Maximum" if delta.constant > 0 else "Minimum", limit, start)
    return builder.emit("Range", start, limit, delta)


def _depth_to_space(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    size, image = node.integer("blocksize"), builder.arranged(inputs[0], (0, 2, 3, 1))
    if node.op == "DepthToSpace" and node.text("mode", "DCR") == "CRD":
        image = builder.emit("Gather", image, _interleaved(image.shape[3], size * size), axis=3)
    result = builder.emit(node.op, image, block_size=size)
    if node.op == "SpaceToDepth" and node.text("mode", "DCR") == "CRD":
        channels = _interleaved(result.shape[3], image.shape[3])
        result = builder.emit("Gather", result, channels, axis=3)
    return result.standing_for((0, 2, 3, 1))


def _interleaved(channels: int, run: int) -> list[int]:
    positions: list[int] = np.arange(channels).reshape(-1, run).T.reshape(-1).tolist()
    return positions


CONVERTERS: Converters = {
    "Reshape": _reshape,
    "Flatten": lambda b, node, x: flattened(b, x[0], node.integer("axis", 1)),
    "Squeeze": _squeeze,
    "Unsqueeze": lambda b, node, x: unsqueezed(b, x[0], x.listed(1, node, "axes")),
    "Transpose": _transpose,
    "Shape": _shape,
    "Size": lambda b, _node, x: b.emit("ReduceProd", b.sizes(x[0]), [0]),
    "Expand": _expand,
    "Tile": lambda b, _node, x: b.emit("Tile", x[0], x[1]),
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _depth_to_space,
}
