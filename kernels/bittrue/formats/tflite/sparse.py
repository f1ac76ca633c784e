"""Sparse constants, which pruning leaves. They are made dense at load.

The values are the leaves of a tree, with a level for each axis, and then one for each axis of a
block. A level lists every index, or for each node above it only some, as CSR does.
"""

import math
from typing import Any

import numpy as np
import tflite

from bittrue.errors import InvalidModel
from bittrue.formats.flatbuffer import Access
from bittrue.tensor import Array, Shape, TensorSpec

_INDEX_TYPES = {
    tflite.SparseIndexVector.Int32Vector: "i4",
    tflite.SparseIndexVector.Uint16Vector: "u2",
    tflite.SparseIndexVector.Uint8Vector: "u1",
}


def densified(access: Access, sparsity: Any, stored: Array, spec: TensorSpec, owner: str) -> Array:
    """What is left out is a stored 0, whatever the zero point, as in LiteRT."""
    shape = spec.shape or ()
    count = math.prod(max(size, 1) for size in shape)
    access.count_copy(count * spec.dtype.itemsize, owner)
    try:
        positions = _positions(access, sparsity, shape, stored.size // spec.dtype.itemsize)
    except InvalidModel as error:
        raise InvalidModel(f"{owner} is sparse, but {error}") from None
    dense = np.zeros(shape, spec.dtype)
    values = stored[: len(positions) * spec.dtype.itemsize].view(spec.dtype.newbyteorder("<"))
    dense.reshape(-1)[positions] = values
    return dense


def _positions(access: Access, sparsity: Any, shape: Shape, stored_count: int) -> Array:
    """Where each stored value lies in the dense tensor."""
    order, blocked = (access.numbers(sparsity, x) for x in ("TraversalOrder", "BlockMap"))
    levels, rank = access.tables(sparsity, "DimMetadata"), len(shape)
    if (
        sorted(order[:rank]) != list(range(rank))
        or order[rank:] != list(range(rank, rank + len(blocked)))
        or blocked != [axis for axis in range(rank) if axis in blocked]
        or len(levels) != len(order)
    ):
        raise InvalidModel("its levels do not follow its axes and then those of its blocks")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for axis, level in zip(blocked, levels[rank:], strict=True):
        if (block := level.DenseSize()) < 1 or sizes[axis] % block:
            raise InvalidModel(f"its blocks of {block} do not divide an axis of {sizes[axis]}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            if level.DenseSize() != sizes[axis]:
                raise InvalidModel(f"a level has {level.DenseSize()} entries, not {sizes[axis]}")
            positions = np.add.outer(positions, np.arange(sizes[axis]) * strides[axis]).reshape(-1)
        else:
            counts, indexes = _listed(access, level, len(positions), sizes[axis])
            positions = np.repeat(positions, counts) + indexes * strides[axis]
    if len(positions) > stored_count:
        raise InvalidModel(f"it lists {len(positions):,} values and stores {stored_count:,}")
    return positions


def _listed(access: Access, level: Any, parents: int, size: int) -> tuple[Array, Array]:
    """How many indexes each node of the level above has, and all of them."""
    segments = _vector(access, level.ArraySegmentsType(), level.ArraySegments())[: parents + 1]
    indexes, counts = (
        _vector(access, level.ArrayIndicesType(), level.ArrayIndices()),
        np.diff(segments),
    )
    fit = len(counts) == parents and ((counts >= 0) & (counts <= size)).all()
    if not (fit and len(segments) and 0 <= segments[0] <= segments[-1] <= len(indexes)):
        raise InvalidModel("the segments of a level do not fit its indexes")
    indexes = indexes[segments[0] : segments[-1]]
    if ((indexes < 0) | (indexes >= size)).any():
        raise InvalidModel(f"a level has an index outside its {size} entries")
    return counts, indexes


def _vector(access: Access, kind: int, table: Any) -> Array:
    if table is None or kind not in _INDEX_TYPES:
        raise InvalidModel("a level lacks its segments or its indexes")
    values: Array = access.read(table.Pos, {"values": (0, [_INDEX_TYPES[kind]])}).values
    return values.astype(np.int64)
