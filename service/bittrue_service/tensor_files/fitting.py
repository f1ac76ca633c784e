"""Gives a file's values the datatype and shape of a model's tensor, where that is beyond doubt."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bittrue import InvalidInput, Quantization, TensorSpec
from bittrue.tensor import Array, Shape
from bittrue_service.tensor_files.reading import Stored, exactly_as
from bittrue_service.wire.datatypes import DTYPES


def fitted(stored: Stored, spec: TensorSpec, takes_float32: bool = False) -> Array:
    """`spec.shape` may hold -1. With `takes_float32`, floats for a quantized tensor stay floats."""
    values, wanted = stored.values, spec.shape or ()
    if isinstance(values, bytes):
        found, size = f"{len(values):,} bytes", spec.dtype.itemsize
        # Any byte but 0 and 1 would pass for a bool.
        raw = np.dtype(np.uint8) if spec.dtype.kind == "b" else spec.dtype.newbyteorder("<")
        array = np.frombuffer(values, raw, len(values) // size)
        shape = None if len(values) % size else _shape_for(array.shape, wanted)
        unit = "each " * (-1 in wanted) + f"{abs(math.prod(wanted)) * size:,} bytes"
        needs = f"{spec.dtype} {list(wanted)}, {unit}"
    else:
        array, found, needs = values, f"shape {list(values.shape)}", f"shape {list(wanted)}"
        shape = _shape_for(array.shape, wanted)
    if shape is None:
        free = ", where -1 is any size" if -1 in wanted else ""
        raise InvalidInput(f"{stored.origin} has {found}, but {spec.name!r:.200} has {needs}{free}")
    is_float = takes_float32 and array.dtype.kind == "f" and is_quantized(spec)
    dtype = np.dtype(np.float32) if is_float else spec.dtype
    return exactly_as(array, dtype, stored.origin).reshape(shape)


def raw_float32(stored: Stored, spec: TensorSpec) -> Stored | None:
    """Raw bytes for a quantized input that are one sample of float32, and no batch of quantized
    values."""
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
