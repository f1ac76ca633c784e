"""Inputs, constants, and the operators that only move data."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats import layers
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mnn.operation import Converter, Converters, Operation
from bittrue.formats.mnn.schema import DT_FLOAT, DT_HALF, DTYPES, NC4HW4, NHWC
from bittrue.formats.onnx.values import Value, channels_last

_BLOB: Fields = {
    "dims": (0, ["i4"]),
    "dataFormat": (1, "i1"),
    "dataType": (2, "i4", DT_FLOAT),
    "uint8s": (3, ["u1"]),
    "int8s": (4, ["i1"]),
    "int32s": (5, ["i4"]),
    "float32s": (7, ["f4"]),
    "external": (9, ["i8"]),
}
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_AXIS: Fields = {"axis": (0, "i4")}
_AXES: Fields = {"dims": (0, ["i4"])}
# The number of the table `Axis` in the union of parameters.
_AXIS_TABLE = 4
_CAFFE, _TORCH = 0, 4
_FIRST, _ALL = slice(1), slice(None)


def _input(x: Operation) -> Value:
    x.layout = x.parameters.dformat
    dtype = chosen(DTYPES, x.parameters.dtype, "the data type")
    return x.builder.input(dtype, x.parameters.dims.tolist())


def _constant(x: Operation) -> Value:
    blob, x.layout = x.parameters, x.parameters.dataFormat
    if blob.external.size:
        raise Unsupported("constants in another file are not supported")
    if blob.dataType == DT_HALF:
        values = blob.uint8s.view("<f2").astype(np.float32)
    else:
        values = getattr(blob, chosen(DTYPES, blob.dataType, "the data type") + "s")
    shape = blob.dims.tolist()
    if blob.dataFormat == NC4HW4 and len(shape) > 1:
        raise Unsupported("constants that are packed as NC4HW4 are not supported")
    if min(shape, default=0) < 0 or values.size < math.prod(shape):
        raise InvalidInput(f"it has {values.size} values for the shape {shape!s:.80}")
    return x.builder.constant(values[: math.prod(shape)].reshape(shape))


def _to_nhwc(value: Value) -> Value:
    return value.transposed(channels_last(value.rank)) if value.rank > 2 else value


def _to_nchw(value: Value) -> Value:
    return value.standing_for(channels_last(value.rank)) if value.rank > 2 else value


def _convert(x: Operation) -> Value:
    was_nhwc, x.layout = x.layout == NHWC, x.parameters.dest
    if was_nhwc == (x.layout == NHWC):
        return x.input
    return _to_nchw(x.input) if was_nhwc else _to_nhwc(x.input)


def _listed(x: Operation) -> list[int]:
    """Sizes or axes, from the second operand or else from the parameters."""
    return layers.integers(x.inputs[1]) if x.inputs[1:] else list(x.parameters.dims.tolist())


def _reshape(x: Operation) -> Value:
    """A packed tensor may be reshaped in NHWC order. A size of 0 keeps the input's."""
    sizes, value = _listed(x), x.input
    as_nhwc = x.layout == NC4HW4 and x.parameters.dimType == NHWC
    if as_nhwc and x.inputs[1:]:
        sizes = [sizes[0], sizes[-1], *sizes[1:-1]]
    sizes = [size or value.shape[axis] for axis, size in enumerate(sizes)]
    if not as_nhwc:
        return layers.reshaped(x.builder, value, sizes)
    sizes = [*sizes[:1], *sizes[2:], *sizes[1:2]]
    return _to_nchw(layers.reshaped(x.builder, _to_nhwc(value), sizes))


def _flatten(x: Operation) -> Value:
    first, last, shape = x.parameters.axis, x.parameters.endAxis, x.input.shape
    if last == 0:
        return layers.flattened(x.builder, x.input, first)
    sizes = [*shape[: x.input.axis(first)], -1, *shape[x.input.axis(last) + 1 :]]
    return layers.reshaped(x.builder, x.input, sizes)


def _permute(x: Operation) -> Value:
    axes = _listed(x) or list(reversed(range(x.input.rank)))
    return x.input.transposed([x.input.axis(each) for each in axes])


def _expand(x: Operation) -> Value:
    axes = layers.integers(x.inputs[1]) if x.inputs[1:] else [x.parameters.axis]
    return layers.unsqueezed(x.builder, x.input, axes)


def _slice(x: Operation) -> Sequence[Value]:
    given, sizes, count = x.parameters, _listed(x), len(x.op.outputs)
    whole = x.input.shape[x.input.axis(given.axis)]
    if given.sourceType == _CAFFE:
        sizes = [end - start for start, end in pairwise([0, *sizes, whole])]
    elif len(sizes) < 2 and not x.inputs[1:]:
        sizes = [sizes[0] if sizes and given.sourceType == _TORCH else whole // count] * count
    # The pieces need not cover the axis.
    rest = [whole - sum(sizes)] if -1 not in sizes and sum(sizes) < whole else []
    return layers.split(x.builder, x.input, given.axis, sizes + rest)[:count]


def _strided_slice(x: Operation) -> Value:
    builder, value = x.builder, x.input
    begin, end, *more = map(layers.integers, x.inputs[1:])
    if x.parameters.fromType == 0 and len(more) < 2:
        masks = {f"{name}_mask": getattr(x.parameters, name) for name in _MASKS}
        operands = map(builder.integers, (begin, end, *(more or [[1] * len(begin)])))
        return builder.emit("StridedSlice", value, *operands, **masks)
    # ONNX's form, which lists the axes and then the steps.
    axes = more[0] if more else range(len(begin))
    steps = more[1] if more[1:] else [1] * len(begin)
    return layers.strided_along(builder, value, axes, begin, end, steps)


def _padding(x: Operation) -> Value:
    modes = {0: "CONSTANT", 1: "REFLECT", 2: "SYMMETRIC"}
    mode = chosen(modes, x.parameters.mode, "the mode", "CONSTANT REFLECT SYMMETRIC EDGE")
    return layers.padded(x.builder, x.input, x.inputs[1], mode, (*x.inputs, None)[2])


def _gather(x: Operation) -> Value:
    axis = layers.integers(x.inputs[2])[0] if x.inputs[2:] else 0
    axis = x.parameters.axis if x.op.table.main_type == _AXIS_TABLE else axis
    return layers.gathered(x.builder, x.input, x.inputs[1], axis)


def _shape(x: Operation) -> Value:
    is_turned = x.layout == NC4HW4 and x.op.table.defaultDimentionFormat == NHWC
    sizes, given = (_to_nhwc(x.input) if is_turned else x.input).shape, x.parameters
    x.layout = x.op.table.defaultDimentionFormat
    start, end = given.start if given.hasStart else None, given.end if given.hasEnd else None
    return x.builder.constant(sizes[start:end], np.int32)


def _depth_to_space(x: Operation) -> Value:
    builder, image, block = x.builder, x.image(), x.parameters.blockSize
    if x.parameters.mode:
        # Mode CRD has a block's cells innermost among the channels.
        cells = layers.reshaped(builder, image, [*image.shape[:3], -1, block * block])
        image = layers.reshaped(builder, cells.transposed([0, 1, 2, 4, 3]), image.shape)
    return x.like_input(builder.emit("DepthToSpace", image, block_size=block))


def _space_to_depth(x: Operation) -> Value:
    block = x.parameters.blockSize
    return x.like_input(x.builder.emit("SpaceToDepth", x.image(), block_size=block))


def _crop(x: Operation) -> Value:
    offsets = x.parameters.offset.tolist() or [0]
    return layers.cropped(x.builder, x.input, x.inputs[1], x.parameters.axis, offsets)


def _pack(x: Operation) -> Value:
    quantization = x.input.stored.quantization
    return x.builder.emit("Pack", *x.inputs, axis=x.parameters.axis, quantization=quantization)


def _broadcast(x: Operation) -> Value:
    shape = np.broadcast_shapes(x.input.shape, tuple(layers.integers(x.inputs[1])))
    return x.builder.emit("BroadcastTo", x.input, x.builder.integers(shape))


CONVERTERS: Converters = {
    "Input": Converter(
        _input, {"dims": (0, ["i4"]), "dtype": (1, "i4", DT_FLOAT), "dformat": (2, "i1", NC4HW4)}
    ),
    **dict.fromkeys(("Const", "TrainableParam"), Converter(_constant, _BLOB)),
    **dict.fromkeys(("Identity", "Dropout"), Converter(lambda x: x.inputs, {}, _ALL)),
    "ConvertTensor": Converter(_convert, {"dest": (1, "i1")}, _FIRST),
    "Reshape": Converter(_reshape, {**_AXES, "dimType": (1, "i1")}, _FIRST),
    "Flatten": Converter(_flatten, {**_AXIS, "endAxis": (1, "i4")}, _FIRST),
    "Permute": Converter(_permute, _AXES, _FIRST),
    "Transpose": Converter(lambda x: x.input.transposed(layers.integers(x.inputs[1])), {}, _FIRST),
    "Squeeze": Converter(
        lambda x: x.builder.emit("Squeeze", x.input, squeeze_dims=_listed(x)), _AXES, _FIRST
    ),
    "Unsqueeze": Converter(
        lambda x: layers.unsqueezed(x.builder, x.input, _listed(x)), _AXES, _FIRST
    ),
    "ExpandDims": Converter(_expand, {"axis": (2, "i4")}, _FIRST),
    "Concat": Converter(
        lambda x: layers.concatenated(x.builder, x.inputs, x.parameters.axis), _AXIS, _ALL
    ),
    "Pack": Converter(_pack, {"axis": (1, "i4")}, _ALL),
    "Unpack": Converter(
        lambda x: layers.unpacked(x.builder, x.input, x.parameters.axis, len(x.op.outputs)),
        _AXIS,
        _FIRST,
    ),
    "Slice": Converter(_slice, {**_AXIS, "dims": (1, ["i4"]), "sourceType": (2, "i1")}, _FIRST),
    "SliceTf": Converter(
        lambda x: layers.sliced(
            x.builder, x.input, layers.integers(x.inputs[1]), layers.integers(x.inputs[2])
        ),
        {},
        _FIRST,
    ),
    "StridedSlice": Converter(
        _strided_slice,
        {name: (slot, "i4") for slot, name in enumerate((*_MASKS, "fromType"), 2)},
        _FIRST,
    ),
    "Crop": Converter(_crop, {"axis": (0, "i4", 2), "offset": (1, ["i4"])}, _FIRST),
    "Padding": Converter(_padding, {"mode": (0, "i1")}, slice(0, 3, 2)),
    "Tile": Converter(lambda x: x.builder.emit("Tile", x.input, x.inputs[1]), {}, _FIRST),
    "BroadcastTo": Converter(_broadcast, {}, _FIRST),
    "DepthToSpace": Converter(_depth_to_space, {"blockSize": (0, "i4"), "mode": (1, "i1")}, _FIRST),
    "SpaceToDepth": Converter(_space_to_depth, {"blockSize": (0, "i4")}, _FIRST),
    **dict.fromkeys(("Gather", "GatherV2"), Converter(_gather, _AXIS)),
    "Shape": Converter(
        _shape, {"hasStart": (0, "?"), "start": (1, "i4"), "hasEnd": (2, "?"), "end": (3, "i4")}
    ),
    "Rank": Converter(lambda x: x.builder.constant(x.input.rank, np.int32)),
    "Size": Converter(lambda x: x.builder.constant(math.prod(x.input.shape), np.int32)),
    "Fill": Converter(lambda x: x.builder.emit("Fill", x.input, x.inputs[1])),
    "Range": Converter(lambda x: x.builder.emit("Range", x.input, *x.inputs[1:])),
    "ZerosLike": Converter(lambda x: x.builder.emit("ZerosLike", x.input)),
}
