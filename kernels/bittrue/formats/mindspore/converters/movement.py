"""The operators that only move data."""

from collections.abc import Sequence

import numpy as np

from bittrue.formats import layers
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mindspore.operation import Converter, Converters, Operation
from bittrue.formats.onnx.values import Value

_AXIS: Fields = {"axis": (0, "i8")}
_AXES: Fields = {"axes": (0, ["i8"])}
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _reshape(x: Operation) -> Value:
    """A size of 0 keeps the input's."""
    sizes = [n or x.input.shape[axis] for axis, n in enumerate(layers.integers(x.inputs[1]))]
    return layers.reshaped(x.builder, x.input, sizes)


def _split(x: Operation) -> Sequence[Value]:
    axis, count = x.parameters.axis, len(x.results)
    whole, sizes = x.input.shape[x.input.axis(axis)], x.parameters.size_splits.tolist()
    # The last piece is whatever the others leave.
    leading = sizes[: count - 1] if sizes else [whole // count] * (count - 1)
    return layers.split(x.builder, x.input, axis, [*leading, whole - sum(leading)])


def _slice(x: Operation) -> Value:
    value, (starts, counts) = x.input, map(layers.integers, x.inputs[1:3])
    begin, sizes = [0] * value.rank, [-1] * value.rank
    axes = x.parameters.axes.tolist() or range(len(starts))
    for axis, start, count in zip(axes, starts, counts, strict=True):
        begin[value.axis(axis)], sizes[value.axis(axis)] = start, count
    return layers.sliced(x.builder, value, begin, sizes)


def _strided_slice(x: Operation) -> Value:
    builder, value = x.builder, x.input
    begin, end, *more = map(layers.integers, x.inputs[1:])
    if more[1:]:
        return layers.strided_along(builder, value, more[0], begin, end, more[1])
    operands = map(builder.integers, (begin, end, *(more or [[1] * len(begin)])))
    return builder.emit("StridedSlice", value, *operands, **vars(x.parameters))


def _pad(x: Operation) -> Value:
    mode = chosen(
        dict(enumerate(("CONSTANT", "REFLECT", "SYMMETRIC"))), x.parameters.padding_mode, "the mode"
    )
    fill = x.optional(2) or x.builder.constant(x.parameters.constant_value, x.input.dtype)
    return layers.padded(x.builder, x.input, x.inputs[1], mode, None if x.is_int8 else fill)


def _gather(x: Operation) -> Value:
    return layers.gathered(x.builder, x.input, x.inputs[1], layers.integers(x.inputs[2])[0])


def _blocks(x: Operation) -> Value:
    return x.builder.emit(x.kind, x.image(), block_size=x.parameters.block_size)


def _crop(x: Operation) -> Value:
    offsets = x.parameters.offsets.tolist()
    return layers.cropped(x.builder, x.input, x.inputs[1], x.parameters.axis, offsets)


CONVERTERS: Converters = {
    "Reshape": Converter(_reshape, takes_int8=True),
    "Flatten": Converter(
        lambda x: layers.flattened(x.builder, x.input, x.parameters.axis),
        {"axis": (0, "i8", 1)},
        takes_int8=True,
    ),
    "Squeeze": Converter(
        lambda x: x.builder.emit("Squeeze", x.input, squeeze_dims=x.parameters.axes.tolist()),
        _AXES,
        takes_int8=True,
    ),
    "Unsqueeze": Converter(
        lambda x: layers.unsqueezed(x.builder, x.input, x.parameters.axes.tolist()), _AXES
    ),
    "ExpandDims": Converter(
        lambda x: layers.unsqueezed(x.builder, x.input, layers.integers(x.inputs[1])),
        takes_int8=True,
    ),
    "Transpose": Converter(
        lambda x: x.input.transposed(layers.integers(x.inputs[1])), takes_int8=True
    ),
    "Concat": Converter(
        lambda x: layers.concatenated(x.builder, x.inputs, x.parameters.axis),
        _AXIS,
        takes_int8=True,
    ),
    "Stack": Converter(lambda x: x.builder.emit("Pack", *x.inputs, axis=x.parameters.axis), _AXIS),
    "Unstack": Converter(
        lambda x: layers.unpacked(x.builder, x.input, x.parameters.axis, len(x.results)), _AXIS
    ),
    "Split": Converter(_split, {"size_splits": (1, ["i8"]), "axis": (2, "i8")}, takes_int8=True),
    "SliceFusion": Converter(_slice, _AXES, takes_int8=True),
    "StridedSlice": Converter(
        _strided_slice, {name: (slot, "i8") for slot, name in enumerate(_MASKS)}, takes_int8=True
    ),
    "Crop": Converter(_crop, {**_AXIS, "offsets": (1, ["i8"])}),
    "PadFusion": Converter(
        _pad, {"padding_mode": (1, "i1"), "constant_value": (2, "f4")}, takes_int8=True
    ),
    "Gather": Converter(_gather),
    "TileFusion": Converter(lambda x: x.builder.emit("Tile", x.input, x.inputs[1])),
    "SpaceToDepth": Converter(_blocks, {"block_size": (0, "i8")}),
    "Shape": Converter(lambda x: x.builder.constant(x.input.shape, np.int32), takes_int8=True),
    "Dropout": Converter(lambda x: x.input),
}
