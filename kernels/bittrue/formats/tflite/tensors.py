"""Reads the tensors of a .tflite subgraph."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tflite

from bittrue.errors import InvalidInput, InvalidModel
from bittrue.formats.flatbuffer import Access, item, unique_names
from bittrue.formats.tflite.dialects import Tflite
from bittrue.formats.tflite.schema import DTYPES, HANDLE
from bittrue.formats.tflite.sparse import densified
from bittrue.limits import MAX_RANK
from bittrue.spill import is_spilled, spilled
from bittrue.tensor import Array, Quantization, Shape, TensorSpec, as_array

# The types whose constants are widened to int8. INT2 is newer than the `tflite` package.
_NARROW_BITS = {tflite.TensorType.INT4: 4, 19: 2}
_BLOCKWISE_FIELDS = {"scales": (0, "i4"), "zero_points": (1, "i4"), "size": (2, "i4")}


class Blocks(NamedTuple):
    """The tensor of the scales, and how many neighbours in a row share one."""

    scales: int
    size: int


@dataclass
class Tensors:
    specs: list[TensorSpec] = field(default_factory=list)
    constants: dict[int, Array] = field(default_factory=dict)
    # What no kernel can take about a tensor. It matters only if the graph uses the tensor.
    unsupported: dict[int, str] = field(default_factory=dict)
    sparse: set[int] = field(default_factory=set)
    # Their constants are the stored bytes, a row for each row of weights.
    blockwise: dict[int, Blocks] = field(default_factory=dict)
    int4: set[int] = field(default_factory=set)
    variables: set[int] = field(default_factory=set)


def read_tensors(access: Access, dialect: Tflite, buffers: list[Any], subgraph: Any) -> Tensors:
    tables = access.tables(subgraph, "Tensors")
    names = unique_names([access.text(table.Name()) for table in tables])
    tensors = Tensors()
    for index, (table, name) in enumerate(zip(tables, names, strict=True)):
        owner = f"tensor {name!r:.200}"
        shape = tuple(access.numbers(table, "Shape"))
        if reason := _why_unsupported(dialect, table, shape):
            tensors.unsupported[index] = reason
            tensors.specs.append(TensorSpec("void", name=name, shape=()))
            continue
        if min(shape, default=0) < 0:
            raise InvalidModel(f"{owner} has the shape {list(shape)}, with a negative size")
        free = [size == -1 for size in access.numbers(table, "ShapeSignature")]
        signature = [-1 if free[axis : axis + 1] == [True] else n for axis, n in enumerate(shape)]
        quantization = _quantization(access, table.Quantization(), shape, owner)
        if _is_blockwise(dialect, table):
            _add_blockwise(access, tensors, table, buffers, TensorSpec("uint8", None, shape, name))
            continue
        bits = _NARROW_BITS.get(table.Type())
        spec = TensorSpec(
            "int8" if bits else DTYPES[table.Type()], quantization, shape, name, signature
        )
        tensors.specs.append(spec)
        if table.IsVariable() and spec.dtype != HANDLE:
            tensors.variables.add(index)
        # Buffer 0 is the empty one by convention, even in a file that lists no buffers.
        elif table.Buffer() and spec.dtype != HANDLE:
            stored = stored_bytes(access, item(buffers, table.Buffer(), "buffer", owner), owner)
            if table.Sparsity() is not None:
                sparse = densified(access, table.Sparsity(), stored, spec, owner)
                tensors.constants[index] = kept_like(stored, sparse)
                tensors.sparse.add(index)
            elif stored.size or 0 in shape:
                values = (
                    _widened(stored, bits, shape, owner)
                    if bits
                    else _values(stored, spec, shape, owner)
                )
                tensors.constants[index] = kept_like(stored, values)
                if not np.may_share_memory(values, stored):
                    access.count_copy(values.nbytes, owner)
        if bits and index in tensors.constants:
            tensors.int4.add(index)
        elif bits:
            tensors.unsupported[index] = f"INT{bits} tensors that are not constants"
    return tensors


def _why_unsupported(dialect: Tflite, table: Any, shape: Shape) -> str | None:
    if table.Type() not in DTYPES and table.Type() not in _NARROW_BITS:
        name = dialect.names("TensorType").get(table.Type(), f"number {table.Type()}")
        return f"tensors of type {name}"
    if len(shape) > MAX_RANK:
        return f"tensors of rank above {MAX_RANK}"
    if table.Sparsity() is not None and (table.Type() not in DTYPES or not table.Buffer()):
        return "sparse tensors that are computed or have under 8 bits"
    if reason := dialect.unsupported_storage(table):
        return reason
    quantization = table.Quantization()
    if (
        quantization is not None
        and quantization.DetailsType()
        and not _is_blockwise(dialect, table)
    ):
        return f"quantization details of type number {quantization.DetailsType()}"
    return None


def _is_blockwise(dialect: Tflite, table: Any) -> bool:
    quantization = table.Quantization()
    return quantization is not None and quantization.DetailsType() == dialect.blockwise_details


def _add_blockwise(
    access: Access, tensors: Tensors, table: Any, buffers: list[Any], spec: TensorSpec
) -> None:
    index, owner, shape = len(tensors.specs), f"tensor {spec.name!r:.200}", spec.shape or ()
    details = table.Quantization().Details()
    given = access.read(details.Pos if details else None, _BLOCKWISE_FIELDS)
    is_plain = (
        details and given.zero_points <= 0 and max(access.filled_slots(details.Pos), default=0) < 3
    )
    if not (
        is_plain and table.Type() == tflite.TensorType.INT4 and len(shape) == 2 and table.Buffer()
    ):
        tensors.specs.append(TensorSpec("void", name=spec.name, shape=()))
        tensors.unsupported[index] = (
            "blockwise tensors other than constant, symmetric INT4 matrices"
        )
        return
    if given.size < 1 or given.size % 2 or shape[1] % given.size or 0 in shape:
        raise InvalidModel(
            f"{owner} has the shape {list(shape)}, which blocks of {given.size} do not fit"
        )
    stored = stored_bytes(access, item(buffers, table.Buffer(), "buffer", owner), owner)
    pairs = TensorSpec("uint8", None, (shape[0], shape[1] // 2), spec.name)
    tensors.specs.append(pairs)
    tensors.constants[index] = _values(stored, pairs, pairs.shape or (), owner)
    tensors.blockwise[index] = Blocks(given.scales, given.size)
    tensors.unsupported[index] = "blockwise weights outside FullyConnected and EmbeddingLookup"


def _quantization(access: Access, table: Any, shape: Shape, owner: str) -> Quantization | None:
    scales = [] if table is None else access.numbers(table, "Scale")
    if not scales:
        return None
    # Old converters gave a depthwise bias the axis of its weights, though it has only one.
    axis = 0 if len(shape) == 1 else table.QuantizedDimension()
    try:
        return Quantization(scales, access.numbers(table, "ZeroPoint") or 0, axis)
    except InvalidInput as error:
        raise InvalidModel(f"{owner}: {error}") from None


def kept_like(stored: Array, decoded: Array) -> Array:
    """Out of resident memory, if the file is."""
    return spilled(decoded) if is_spilled(stored) else decoded


def stored_bytes(access: Access, buffer: Any, owner: str) -> Array:
    if buffer.DataLength():
        inside: Array = buffer.DataAsNumpy()
        return inside
    # Large files keep their data after the flatbuffer. Offsets 0 and 1 are placeholders.
    start, size = (buffer.Offset(), buffer.Size()) if buffer.Offset() > 1 else (0, 0)
    if start + size > len(access.content):
        raise InvalidModel(
            f"{owner} has its data at bytes {start:,} to {start + size:,}, "
            f"but the file ends at {len(access.content):,}"
        )
    return np.frombuffer(access.content, np.uint8, size, start)


def _values(stored: Array, spec: TensorSpec, shape: Shape, owner: str) -> Array:
    needed = math.prod(shape) * spec.dtype.itemsize
    data = _first_bytes(stored, needed, f"{owner} is {spec.dtype}{list(shape)}")
    return as_array(data.view(spec.dtype.newbyteorder("<")).reshape(shape))


def _widened(stored: Array, bits: int, shape: Shape, owner: str) -> Array:
    """Several to a byte, the lowest bits first."""
    count, what = math.prod(shape), f"{owner} is int{bits}{list(shape)}"
    packed = _first_bytes(stored, -(-count * bits // 8), what).view(np.int8)
    places = [packed << above >> 8 - bits for above in range(8 - bits, -1, -bits)]
    return np.stack(places, axis=1).reshape(-1)[:count].reshape(shape)


def _first_bytes(stored: Array, needed: int, what: str) -> Array:
    if stored.size < needed:
        raise InvalidModel(
            f"{what}, which takes {needed:,} bytes, but its buffer has {stored.size:,}"
        )
    return stored[:needed]
