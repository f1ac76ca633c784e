"""Decodes the weights in a `quanParameter`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.arithmetic.rounding import round_away
from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.bit_stream import BitStream
from bittrue.formats.flatbuffer import Access, Fields
from bittrue.tensor import Array

QUAN_PARAMETER: Fields = {
    "buffer": (0, ["u1"]),
    "alpha": (1, ["f4"]),
    "type": (2, "i4"),
    "quantScale": (4, "f4"),
    "scaleIn": (5, "f4"),
    "scaleOut": (6, "f4"),
    "aMin": (8, "i4"),
    "readType": (9, "i4"),
    "has_scaleInt": (10, "?"),
    "shapeInt32": (11, "?"),
    "weightSize": (12, "u4"),
    "index": (13, ["u4"]),
    "alphaFp16": (14, ["f2"]),
}
_DENSE, _SPARSE, _FLOAT16, _PLAIN = 1, 2, 3, 4
_SMALLEST_SCALE = 1e-6
_OWNER = "its weights"


@dataclass(frozen=True)
class Coded:
    """A weight is `value * scale + offset`, with a scale for each equal run of the values."""

    values: Array
    scales: Array
    offsets: Array | None


def float32_weights(access: Access, quan: Any) -> Array:
    if quan.index.size:
        access.count_copy(4 * quan.weightSize, _OWNER)
        weights = np.zeros(quan.weightSize, np.float32)
        weights[quan.index] = quan.alpha
        return weights
    if quan.type == _FLOAT16:
        halves: Array = quan.buffer.view("<f2")
        return halves.astype(np.float32)
    coded = coded_weights(access, quan)
    runs = coded.values.reshape(coded.scales.size, -1) * coded.scales[:, None]
    if coded.offsets is not None:
        runs += coded.offsets[:, None]
    return np.ravel(runs)


def coded_weights(access: Access, quan: Any) -> Coded:
    alpha = (quan.alpha if quan.alpha.size else quan.alphaFp16).astype(np.float32)
    if quan.type == _PLAIN:
        values = quan.buffer.view(np.int8)
    elif quan.type in (_DENSE, _SPARSE):
        stream = BitStream(quan.buffer)
        shape = stream.take("<u4" if quan.shapeInt32 else "<u2", stream.number("u1")).tolist()
        count = math.prod(shape)
        values = (
            _symbols(stream, count)[0]
            if quan.type == _DENSE
            else _sparse(access, stream, shape, alpha)
        )
    else:
        raise Unsupported(f"weights of coding type {quan.type} are not supported")
    access.count_copy(values.size, _OWNER)
    is_old = quan.type == _PLAIN and quan.aMin == 0 and abs(quan.quantScale) < _SMALLEST_SCALE
    factor = np.float32(1 if quan.has_scaleInt or is_old else quan.quantScale)
    if quan.readType or is_old:
        # The stored minimum is the weight that the lowest quantized value stands for.
        minimums, scales = alpha.reshape(-1, 2).T
        offsets = (minimums - np.float32(min(quan.aMin or -128, 0)) * scales) * factor
    else:
        scales, offsets = alpha, None
    if not scales.size or values.size % scales.size:
        raise InvalidInput(f"it has {scales.size} scales for {values.size} weights")
    return Coded(values, scales * factor, offsets)


def _symbols(stream: BitStream, count: int) -> tuple[Array, int]:
    """A table of int8 values, then indexes into it once it is sorted. Also gives their width."""
    table = np.sort(stream.take("i1", stream.number("u1") or 256))
    bits = max((table.size - 1).bit_length(), 1)
    indexes = stream.fields(count, bits)
    if indexes.max(initial=0) >= table.size:
        raise InvalidInput(f"its coded weights name value {indexes.max()} of {table.size}")
    return table[indexes], bits


def _sparse(access: Access, stream: BitStream, shape: list[int], alpha: Array) -> Array:
    """The steps from each stored weight to the next, then those weights."""
    count, step_bits = stream.number("<u4"), stream.number("u1")
    access.count_copy(8 * count, _OWNER)
    places = np.cumsum(stream.fields(count, step_bits), dtype=np.int64)
    stored, bits = _symbols(stream, count)
    access.count_copy(4 * math.prod(shape), _OWNER)
    values = np.zeros((shape[0], math.prod(shape[1:])), np.int8)
    if alpha.size == 2 * shape[0]:
        minimums, scales = alpha.reshape(-1, 2).T
        steps = np.where(scales > _SMALLEST_SCALE, round_away(-minimums / scales), 0)
        values[...] = (steps.astype(np.int32) - 2 ** (bits - 1))[:, None]
    values.flat[places] = stored
    return values.reshape(-1)
