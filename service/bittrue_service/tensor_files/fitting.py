"""Gives a file's values the datatype and shape of a model's tensor, where that is beyond doubt."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import numpy as np

from bittrue import InvalidInput, Quantization, TensorSpec
from bittrue.conformance.memory_order import Dumped
from bittrue.tensor import Array, Shape
from bittrue_service.tensor_files.numbers import Words
from bittrue_service.tensor_files.reading import Stored, exactly_as
from bittrue_service.wire.datatypes import DTYPES


def fitted(stored: Stored, spec: TensorSpec, takes_float32: bool = False) -> Array:
    """`spec.shape` may hold -1. With `takes_float32`, floats for a quantized tensor stay floats."""
    values, wanted = _resolved(stored, spec), spec.shape or ()
    if isinstance(values, bytes):
        found, size = f"{len(values):,} bytes", spec.dtype.itemsize
        array = _from_bytes(values, spec)
        shape = None if len(values) % size else _shape_for(array.shape, wanted)
        unit = "each " * (-1 in wanted) + f"{abs(math.prod(wanted)) * size:,} bytes"
        needs = f"{spec.dtype} {list(wanted)}, {unit}"
    else:
        array, needs = values, f"shape {list(wanted)}"
        found = f"{values.size:,} values" if values.ndim == 1 else f"shape {list(values.shape)}"
        shape = _shape_for(array.shape, wanted)
    if shape is None:
        free = ", where -1 is any size" if -1 in wanted else ""
        raise InvalidInput(f"{stored.origin} has {found}, but {spec.name!r:.200} has {needs}{free}")
    is_float = takes_float32 and array.dtype.kind == "f" and is_quantized(spec)
    dtype = np.dtype(np.float32) if is_float else spec.dtype
    return exactly_as(array, dtype, stored.origin).reshape(shape)


def as_dumped(stored: Stored, spec: TensorSpec) -> Dumped:
    """In the tensor's datatype. Its size, order and base are left for the diagnosis to settle."""
    dumped = _in_datatype(stored, spec)
    if stored.other_base is not None:
        with suppress(InvalidInput):
            other = _in_datatype(replace(stored, values=stored.other_base), spec)
            return replace(dumped, otherwise=other)
    return dumped


def _in_datatype(stored: Stored, spec: TensorSpec) -> Dumped:
    if stored.values is None and not stored.flaw:
        return Dumped(stored.origin, None, stored.crc32)
    values = _resolved(stored, spec)
    is_raw = isinstance(values, bytes)
    if is_raw and len(values) % spec.dtype.itemsize:
        raise InvalidInput(
            f"{stored.origin} has {len(values):,} bytes, but {spec.name!r:.200} has "
            f"{spec.dtype}, of {spec.dtype.itemsize} bytes each"
        )
    array = _from_bytes(values, spec) if isinstance(values, bytes) else values
    if stored.is_labelled and array.ndim > 1 and array.size < math.prod(spec.shape or ()):
        array = _first_values(array, spec, stored.origin)
    return Dumped(stored.origin, exactly_as(array, spec.dtype, stored.origin), stored.crc32, is_raw)


def as_input(stored: Stored, spec: TensorSpec) -> tuple[Array, str]:
    """The values, and how they were converted. Floats for a quantized input are yet to be."""
    if isinstance(stored.values, bytes) and not stored.values:
        raise InvalidInput(f"{stored.origin} is empty")
    floats = _raw_float32(stored, spec)
    values = fitted(floats or stored, spec, not _are_integers_in_text(stored, spec))
    if values.dtype == spec.dtype:
        return values, ""
    if np.isnan(values).any():
        raise InvalidInput(f"{stored.origin} holds NaN, which cannot be quantized")
    return values, f"{'read as float32' if floats else 'real values'}, quantized"


def check_batch(parts: Sequence[Array], origins: Sequence[str], spec: TensorSpec) -> None:
    wanted: Shape = spec.shape or ()
    for part, origin in zip(parts[1:], origins[1:], strict=True):
        if wanted[:1] != (-1,) or part.shape[1:] != parts[0].shape[1:]:
            raise InvalidInput(
                f"{origins[0]} and {origin} are both for input {spec.name!r:.200} "
                f"of shape {list(wanted)}, and do not form a batch"
            )


def _are_integers_in_text(stored: Stored, spec: TensorSpec) -> bool:
    """`numpy.savetxt` writes 12 as 1.2e+01. As floats, such values would mostly saturate."""
    values, stated = stored.values, spec.quantization
    if not (
        stored.is_labelled and stated and is_quantized(spec) and isinstance(values, np.ndarray)
    ):
        return False
    limits = np.iinfo(spec.dtype)
    low, high = ((x - stated.zero_points[0]) * stated.scales[0] for x in (limits.min, limits.max))
    is_whole = (values == np.floor(values)) & (values >= limits.min) & (values <= limits.max)
    return bool(is_whole.all() and ((values < low - 1) | (values > high + 1)).any())


def _resolved(stored: Stored, spec: TensorSpec) -> Array | bytes:
    values, shape = stored.values, spec.shape or ()
    size = abs(math.prod(shape))
    if stored.without_index:
        others, width = stored.without_index
        # The first column is the tensor's own if the table has the tensor's size, or its rows.
        has_rows = -1 in shape and (size == 1 or width in (shape[-1], size))
        is_own = has_rows or (-1 not in shape and count_of(stored) == size)
        values = values if is_own and values is not None else others
    if values is None:
        raise InvalidInput(
            stored.flaw or f"{stored.origin} has only a CRC-32, but {spec.name!r:.200} needs values"
        )
    return values.values(spec.dtype, size) if isinstance(values, Words) else values


def count_of(stored: Stored) -> int:
    values = stored.values
    if isinstance(values, Words):
        return values.words.size
    return len(values) if isinstance(values, bytes) else 0 if values is None else values.size


def _first_values(part: Array, spec: TensorSpec, origin: str) -> Array:
    """`part` is shaped by its indexes. Only its first long axis may stop early."""
    inner, shape = tuple(dropwhile(lambda size: size == 1, part.shape))[1:], spec.shape or ()
    if inner and shape[-len(inner) :] != inner:
        raise InvalidInput(
            f"the indexes in {origin} span {list(part.shape)}, which is neither all of "
            f"{spec.name!r:.200}, of shape {list(shape)}, nor its first values"
        )
    return part.reshape(-1)


def _from_bytes(content: bytes, spec: TensorSpec) -> Array:
    # Any byte but 0 and 1 would pass for a bool.
    raw = np.dtype(np.uint8) if spec.dtype.kind == "b" else spec.dtype.newbyteorder("<")
    return np.frombuffer(content, raw, len(content) // raw.itemsize)


def _raw_float32(stored: Stored, spec: TensorSpec) -> Stored | None:
    """Raw bytes for a quantized input, if they are one sample of float32 and not a batch."""
    content, shape = stored.values, spec.shape or ()
    if not isinstance(content, bytes) or not is_quantized(spec) or spec.dtype.itemsize > 2:
        return None
    count = abs(math.prod(shape))
    # A few values, or one quantized value repeated, can pass for floats by chance.
    if -1 in shape[1:] or len(content) != 4 * count or count < 16 or len(set(content)) < 2:
        return None
    values = np.frombuffer(content, "<f4")
    # Quantized values read as floats have exponents all over the range.
    sizes = np.abs(values[values.view("<u4") << 1 != 0])
    with np.errstate(invalid="ignore"):
        is_plausible = ((sizes > 1e-20) & (sizes < 1e10)).all()
    return replace(stored, values=values) if is_plausible else None


def fits(stored: Stored, spec: TensorSpec) -> bool:
    try:
        fitted(stored, spec)
    except InvalidInput:
        return False
    return True


def is_quantized(spec: TensorSpec) -> bool:
    return spec.quantization is not None and spec.dtype.kind in "iu"


def matches(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(
        want in (-1, size) for size, want in zip(shape, wanted, strict=True)
    )


def _shape_for(shape: Shape, wanted: Shape) -> Shape | None:
    """Values may be flat, or differ in axes of size 1. Another order of axes is never taken."""
    if matches(shape, wanted):
        return shape
    # A free size of 1, as in a photo of one row, would be taken for a spare axis below.
    if matches((1, *shape), wanted):
        return 1, *shape
    count, given = math.prod(shape), tuple(size for size in shape if size != 1)
    one_sample = [(1, *wanted[1:])] if wanted[:1] == (-1,) else []
    for target in (*one_sample, wanted):
        if matches(given, tuple(size for size in target if size != 1)):
            sizes = iter(given)
            return tuple(1 if size == 1 else next(sizes) for size in target)
        fixed = abs(math.prod(target))
        if len(given) <= 1 and target.count(-1) <= 1 and fixed:
            filled = tuple(count // fixed if size == -1 else size for size in target)
            if math.prod(filled) == count:
                return filled
    is_rows = len(shape) == 2 and -1 not in wanted[1:] and shape[1] == math.prod(wanted[1:])
    return (shape[0], *wanted[1:]) if is_rows and one_sample else None


def spec_of(tensor: Mapping[str, Any]) -> TensorSpec:
    stated = tensor.get("quantization")
    quantization = Quantization(**stated) if stated else None
    return TensorSpec(DTYPES[tensor["datatype"]], quantization, tensor["shape"], tensor["name"])
