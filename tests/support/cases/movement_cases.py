"""Seeded cases for the slicing, packing, gathering, padding and shape operators."""

import math
from functools import partial

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case


class Draw:
    """Random operands of one datatype. Quantized ones share their scale and zero point."""

    def __init__(self, op, seed, dtype):
        self.op, self.dtype, self.rng = op, np.dtype(dtype), np.random.default_rng(seed)
        zero_point = {"int8": -7, "uint8": 121, "int16": 0}.get(self.dtype.name)
        self.quantization = None if zero_point is None else Quantization(0.25, zero_point)
        self.spec = TensorSpec(dtype, self.quantization)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, least=1, most=4):
        """The last axis is sometimes longer than a vector."""
        shape = [self.number(1, 4) for _ in range(self.number(least, most))]
        return [*shape[:-1], self.pick(shape[-1], self.number(5, 70))] if shape else []

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def data(self, shape):
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            values = self.rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
        else:
            values = self.rng.normal(0, 30, shape)
        values = values > 0 if self.dtype == bool else values
        return Tensor(np.asarray(values, self.dtype), self.quantization)

    def index_type(self):
        return self.pick("int32", "int64")

    def coordinates(self, entries, sizes):
        return self.rng.integers(0, sizes, (*entries, len(sizes)))

    def case(self, *inputs, varying=(0,), count=None, **attributes):
        outputs = self.spec if count is None else [self.spec] * count
        return Case(self.op, list(inputs), outputs, attributes, tuple(varying))


def ints(values, dtype="int32"):
    return Tensor(np.asarray(values, dtype))


def _squeeze(d):
    shape = [d.pick(1, size) for size in d.shape(0, 5)]
    ones = [axis - d.pick(0, len(shape)) for axis, size in enumerate(shape) if size == 1]
    return d.case(d.data(shape), squeeze_dims=ones[: d.number(0, 2)])


def _expand_dims(d):
    shape = d.shape(0)
    axis = d.axis(len(shape) + 1)
    return d.case(d.data(shape), ints(d.pick(axis, [axis])))


def _bitcast(d):
    to = np.dtype(d.pick("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32"))
    shape = d.shape(0, 3) + [to.itemsize // d.dtype.itemsize] * (to.itemsize > d.dtype.itemsize)
    return Case(d.op, [Tensor(d.data(shape).data)], TensorSpec(to), varying=(0,))


def _reverse(d):
    shape = d.shape()
    first = d.number(0, len(shape) - 1)
    # LiteRT takes neighbouring axes only.
    axes = range(first, d.number(first + 1, len(shape)))
    return d.case(d.data(shape), ints([axis - d.pick(0, len(shape)) for axis in axes]))


def _tile(d):
    shape = d.shape()
    return d.case(d.data(shape), ints([d.number(1, 3) for _ in shape], d.index_type()))


def _broadcast_to(d):
    shape = d.shape(1, 5)
    source = [d.pick(1, size) for size in shape[d.number(0, len(shape)) :]]
    return d.case(d.data(source), ints(shape, d.index_type()))


def _concatenation(d):
    shape, count = d.shape(), d.number(1, 4)
    axis, pieces = d.axis(len(shape)), []
    for _ in range(count):
        shape[axis] = d.number(1, 40)
        piece = d.data(shape)
        if d.dtype.name in ("uint8", "int16") and d.number(0, 3):
            zero_point = d.number(60, 200) if d.dtype == np.uint8 else 0
            scale = d.pick(0.125, 0.375, d.rng.uniform(0.05, 0.4))
            piece = Tensor(piece.data, Quantization(scale, zero_point))
        pieces.append(piece)
    return d.case(*pieces, varying=range(count), axis=axis)


def _pack(d):
    shape, count = d.shape(0, 3), d.number(1, 4)
    pieces = [d.data(shape) for _ in range(count)]
    return d.case(*pieces, varying=range(count), axis=d.axis(len(shape) + 1), values_count=count)


def _unpack(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    shape[axis] = count = d.number(1, 4)
    return d.case(d.data(shape), count=count, axis=axis, num=count)


def _split(d):
    shape, count = d.shape(), d.number(1, 3)
    axis = d.axis(len(shape))
    shape[axis] *= count
    return d.case(ints(axis), d.data(shape), varying=[1], count=count, num_splits=count)


def _split_v(d):
    shape, count = d.shape(), d.number(1, 4)
    axis, sizes = d.axis(len(shape)), [d.number(1, 9) for _ in range(count)]
    shape[axis] = sum(sizes)
    if d.number(0, 1):
        sizes[d.axis(count)] = -1
    operands = d.data(shape), ints(sizes, d.index_type()), ints(axis)
    return d.case(*operands, count=count, num_splits=count)


def _pad(d):
    shape = d.shape(1, 5)
    paddings = ints(
        d.rng.integers(0, 3, (len(shape), 2)), d.pick("int32", "int64", "int8", "int16")
    )
    if d.op == "Pad":
        return d.case(d.data(shape), paddings)
    return d.case(d.data(shape), paddings, d.data(d.pick([], [1])), varying=d.pick([0], [0, 2]))


def _mirror_pad(d):
    shape, mode = d.shape(), d.pick("REFLECT", "SYMMETRIC")
    paddings = [[d.number(0, size - (mode == "REFLECT")) for _ in range(2)] for size in shape]
    return d.case(d.data(shape), ints(paddings, d.index_type()), mode=mode)


def _gather(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    batch_dims, entries = d.number(0, axis % len(shape)), d.shape(0, 2)
    indexes = d.rng.integers(0, shape[axis], shape[:batch_dims] + entries)
    if entries and d.number(0, 1):
        batch_dims = -len(entries)
    operands = d.data(shape), ints(indexes, d.pick("int16", "int32", "int64"))
    return d.case(*operands, varying=d.pick([0], [1], [0, 1]), axis=axis, batch_dims=batch_dims)


def _gather_nd(d):
    shape = d.shape()
    indexes = d.coordinates(d.shape(0, 2), shape[: d.number(1, len(shape))])
    operands = d.data(shape), ints(indexes, d.pick("int16", "int32", "int64"))
    return d.case(*operands, varying=d.pick([0], [1], [0, 1]))


def _embedding_lookup(d):
    shape = [d.number(2, 9), *d.shape(1, 2)]
    return d.case(ints(d.rng.integers(0, shape[0], d.number(1, 9))), d.data(shape))


def decoding_lookup(seed, dtype, to):
    case = MAKERS["EmbeddingLookup"](seed, dtype)
    indexes, table = case.inputs
    scales = np.random.default_rng(seed).uniform(0.001, 2, len(table.data) if seed % 2 else 1)
    table = Tensor(table.data, Quantization(scales, 0, 0))
    return case.but(inputs=[indexes, table], output=TensorSpec(to))


def _reverse_sequence(d):
    shape = d.shape(2)
    batch, sequence = d.rng.permutation(len(shape))[:2].tolist()
    lengths = ints(d.rng.integers(0, shape[sequence] + 1, shape[batch]), d.index_type())
    return d.case(d.data(shape), lengths, varying=[0, 1], seq_dim=sequence, batch_dim=batch)


def _scatter_nd(d):
    shape, entries = d.shape(), d.shape(1, 2)
    depth = d.number(1, len(shape))
    operands = ints(d.coordinates(entries, shape[:depth])), d.data(entries + shape[depth:])
    return d.case(*operands, ints(shape), varying=d.pick([1], [0, 1]))


def _sparse_to_dense(d):
    shape, count, index_type = d.shape(), d.number(1, 12), d.index_type()
    indexes = d.coordinates([count], shape)
    if len(shape) == 1:
        indexes = indexes[:, 0] if count > 1 else indexes[0, 0]
    operands = ints(indexes, index_type), ints(shape, index_type), d.data(d.pick([], [count]))
    return d.case(*operands, d.data([]), varying=d.pick([2], [0, 2, 3]))


def _one_hot(d):
    shape, depth = d.shape(0, 3), d.number(1, 6)
    indexes = ints(d.rng.integers(-1, depth + 1, shape), d.index_type())
    return d.case(indexes, ints(depth), d.data([]), d.data([]), axis=d.number(-1, len(shape)))


def _slice(d):
    shape, index_type, computed = d.shape(1, 5), d.index_type(), not d.number(0, 3)
    begin = [d.number(0, size - 1) for size in shape]
    sizes = [d.number(1, size - at) for size, at in zip(shape, begin, strict=True)]
    sizes = [size if computed else d.pick(size, -1) for size in sizes]
    operands = d.data(shape), ints(begin, index_type), ints(sizes, index_type)
    return d.case(*operands, varying=[0, 1] if computed else [0])


def _offset_slice(d):
    shape, entries = d.shape(), []
    for size in shape:
        begin, stride = d.number(0, size - 1), d.pick(1, 2, -1, -2) if size > 1 else 1
        # Going backwards, LiteRT cannot reach position 0.
        begin = max(begin, stride < 0)
        extent = d.number(1, size - begin) if stride > 0 else -d.number(1, begin)
        entries.append((begin - d.pick(0, size), extent, stride))
    operands = map(ints, zip(*entries, strict=True))
    return d.case(d.data(shape), *operands, varying=d.pick([0], [0, 1]), offset=True)


def _strided_slice(d):
    if not d.number(0, 4):
        return _offset_slice(d)
    shape, entries, axis = d.shape(1, 4), [], 0
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    # Without an ellipsis, the last axes may go unnamed.
    while axis < len(shape) and (masks["ellipsis"] or not entries or d.number(0, 5)):
        bit, size = 1 << len(entries), shape[axis]
        kind = d.pick("range", "range", "range", "shrink_axis", "new_axis", "ellipsis")
        begin, end = sorted(d.number(-2, size + 2) for _ in range(2))
        stride = d.pick(1, 1, 2, 3, -1, -1, -2)
        if kind == "new_axis" and masks[kind].bit_count() < 2:
            masks[kind] |= bit
        elif kind == "ellipsis" and not masks[kind]:
            masks[kind], axis = bit, d.number(axis + 1, len(shape))
        elif kind == "shrink_axis":
            masks[kind] |= bit
            begin, stride, axis = d.axis(size), 1, axis + 1
        else:
            begin, end = (begin, end + 1) if stride > 0 else (end + 1, begin)
            masks["begin"] |= d.pick(0, bit)
            masks["end"] |= d.pick(0, bit)
            axis += 1
        entries.append((begin, end, stride))
    operands = map(ints, zip(*entries, strict=True))
    return d.case(d.data(shape), *operands, **{f"{name}_mask": masks[name] for name in masks})


def _dynamic_update_slice(d):
    shape = d.shape()
    update = d.data([d.number(1, size) for size in shape])
    start = ints([d.number(-2, size + 1) for size in shape], d.index_type())
    return d.case(d.data(shape), update, start, varying=d.pick([0, 1], [0, 1, 2]))


def _depth_blocks(d):
    shape, block = d.shape(4), d.number(1, 3)
    factors = (1, block, block, 1) if d.op == "SpaceToDepth" else (1, 1, 1, block**2)
    return d.case(d.data(np.multiply(shape, factors)), block_size=block)


def _batch_blocks(d):
    batch, *grid, depth = d.shape(3)
    block, sizes, margins = [d.number(1, 3) for _ in grid], [], []
    for padded in np.multiply(grid, block):
        size = d.number(1, padded)
        before = d.number(0, padded - size)
        sizes.append(size)
        margins.append([before, padded - size - before])
    shape = [batch, *sizes] if d.op == "SpaceToBatchNd" else [batch * math.prod(block), *grid]
    return d.case(d.data([*shape, depth]), ints(block), ints(margins))


def _shape(d):
    to = d.index_type() if d.op == "Shape" else "int32"
    attributes = {"out_type": to.upper()} if d.op == "Shape" else {}
    return d.case(d.data(d.shape()), **attributes).but(output=TensorSpec(to))


def _broadcast_args(d):
    shape = d.shape(1, 5)
    shapes = [[d.pick(1, size) for size in shape[skip:]] for skip in (0, d.number(0, 1))]
    operands = (ints(each or [1], d.dtype) for each in d.pick(shapes, shapes[::-1]))
    return d.case(*operands, varying=[0, 1])


def _range(d):
    start, delta = d.rng.uniform(-50, 50), d.pick(1, -1) * d.rng.uniform(1, 7)
    start, delta = np.array([start, delta], d.dtype)
    limit = start + delta * d.pick(d.number(1, 60), d.rng.uniform(1, 60))
    return d.case(*(ints(each, d.dtype) for each in (start, limit, delta)), varying=[])


def _matrix_set_diag(d):
    shape = d.shape(2)
    return d.case(d.data(shape), d.data([*shape[:-2], min(shape[-2:])]), varying=[0, 1])


_BUILDERS = {
    "Squeeze": _squeeze,
    "ExpandDims": _expand_dims,
    "Bitcast": _bitcast,
    "ReverseV2": _reverse,
    "Tile": _tile,
    "BroadcastTo": _broadcast_to,
    "Concatenation": _concatenation,
    "Pack": _pack,
    "Unpack": _unpack,
    "Split": _split,
    "SplitV": _split_v,
    "Pad": _pad,
    "PadV2": _pad,
    "MirrorPad": _mirror_pad,
    "Gather": _gather,
    "GatherNd": _gather_nd,
    "EmbeddingLookup": _embedding_lookup,
    "ReverseSequence": _reverse_sequence,
    "ScatterNd": _scatter_nd,
    "SparseToDense": _sparse_to_dense,
    "OneHot": _one_hot,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "DynamicUpdateSlice": _dynamic_update_slice,
    "SpaceToDepth": _depth_blocks,
    "DepthToSpace": _depth_blocks,
    "SpaceToBatchNd": _batch_blocks,
    "BatchToSpaceNd": _batch_blocks,
    "Shape": _shape,
    "Rank": _shape,
    "BroadcastArgs": _broadcast_args,
    "Fill": lambda d: d.case(ints(d.shape(0), d.index_type()), d.data([]), varying=[1]),
    "ZerosLike": lambda d: d.case(d.data(d.shape(0))),
    "Range": _range,
    "MatrixDiag": lambda d: d.case(d.data(d.shape(1, 3))),
    "MatrixSetDiag": _matrix_set_diag,
}


def _make(op, seed, dtype):
    case = _BUILDERS[op](Draw(op, seed, dtype))
    return case if case.varying else _Constant(**vars(case))


class _Constant(Case):
    """A case whose inputs all decide the output's shape, so that its model is fed nothing."""

    feeds = property(lambda _self: {})


MAKERS = {op: partial(_make, op) for op in _BUILDERS}

_OLDEST = ("int8", "uint8", "int32", "int64", "float32")
_SIGNED = (*_OLDEST, "int16", "float16", "bool")
# The datatypes that LiteRT takes. On others, its two diagonal operators overrun their buffers.
ANY_TYPE = (
    *("int8", "uint8", "int16", "int32", "int64", "float16", "float32"),
    *("bool", "uint16", "uint32", "uint64", "float64"),
)
LITERT_DATATYPES = {
    **dict.fromkeys(MAKERS, ANY_TYPE),
    **dict.fromkeys(("SparseToDense", "SpaceToDepth", "DepthToSpace"), _OLDEST),
    **dict.fromkeys(("ScatterNd", "OneHot"), (*_OLDEST, "bool")),
    **dict.fromkeys(("Split", "SplitV", "MatrixDiag", "MatrixSetDiag"), (*_OLDEST, "int16")),
    **dict.fromkeys(("ReverseV2", "Pad", "PadV2", "Gather", "GatherNd"), _SIGNED),
    **dict.fromkeys(("ZerosLike", "Range"), ("int32", "int64", "float32")),
    "Bitcast": tuple(name for name in ANY_TYPE if name != "bool"),
    "BroadcastArgs": ("int32", "int64"),
    "Concatenation": (*_SIGNED, "uint32"),
    "Pack": (*_OLDEST, "int16", "uint32"),
    "ReverseSequence": ("uint8", "int16", "int32", "int64", "float32"),
    "Unpack": tuple(name for name in _SIGNED if name != "int64"),
}
