"""Tensors and their quantization."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from bittrue.errors import InvalidInput

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, init=False)
class Quantization:
    """A quantized value `q` stands for `(q - zero_point) * scale`. Scales are rounded to float32.

    Per channel, `scale` is a sequence along `axis`, and `zero_point` a sequence or one number.
    """

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None

    def __init__(
        self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        with np.errstate(over="ignore"):
            scales = _numbers("scale", scale).astype(np.float32).tolist()
        given = _numbers("zero_point", zero_point)
        offsets = given.tolist()
        if given.dtype.kind == "f" and not all(offset.is_integer() for offset in offsets):
            raise InvalidInput(f"zero_point must be whole, got {zero_point!r:.80}")
        if len(offsets) not in (1, len(scales)):
            raise InvalidInput(
                f"{len(offsets)} zero points for {len(scales)} scales: give one, or one per scale"
            )
        zero_points = tuple(map(int, offsets))
        if len(scales) == 1:
            vars(self).update(scale=scales[0], zero_point=zero_points[0], axis=None)
            return
        if not isinstance(axis, int | np.integer):
            raise InvalidInput(f"{len(scales)} scales need an integer axis, got {axis!r:.80}")
        zero_points *= len(scales) // len(zero_points)
        vars(self).update(scale=tuple(scales), zero_point=zero_points, axis=int(axis))

    @property
    def scales(self) -> tuple[float, ...]:
        return self.scale if isinstance(self.scale, tuple) else (self.scale,)

    @property
    def zero_points(self) -> tuple[int, ...]:
        return self.zero_point if isinstance(self.zero_point, tuple) else (self.zero_point,)


@dataclass(frozen=True, init=False)
class TensorSpec:
    """A tensor without its values. `shape_signature` is `shape` with -1 where a size is free."""

    dtype: DType
    quantization: Quantization | None
    shape: Shape | None
    name: str
    shape_signature: Shape | None

    def __init__(
        self,
        dtype: DTypeLike,
        quantization: Quantization | None = None,
        shape: Sequence[int] | None = None,
        name: str = "",
        shape_signature: Sequence[int] | None = None,
    ) -> None:
        try:
            known_dtype = np.dtype(dtype)
        except (TypeError, ValueError):
            raise InvalidInput(f"{dtype!r:.80} is not a datatype") from None
        sizes = None if shape is None else tuple(map(int, shape))
        vars(self).update(
            dtype=known_dtype,
            quantization=_checked(quantization),
            shape=sizes,
            name=name,
            shape_signature=sizes if shape_signature is None else tuple(shape_signature),
        )


@dataclass(frozen=True, init=False, eq=False)
class Tensor:
    """Values, and what they stand for."""

    data: Array
    quantization: Quantization | None
    name: str

    def __init__(
        self, data: ArrayLike, quantization: Quantization | None = None, name: str = ""
    ) -> None:
        vars(self).update(data=as_array(data), quantization=_checked(quantization), name=name)


@cache
def name_of(dtype: DType) -> str:
    """numpy works `dtype.name` out anew each time, in Python."""
    return dtype.name


def as_array(data: ArrayLike) -> Array:
    """Returns `data` as kernels read it: row-major, aligned, in this machine's byte order."""
    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"the values do not form an array: {error}") from None
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _numbers(field: str, values: ArrayLike) -> Array:
    array = as_array(values)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
        raise InvalidInput(f"{field} must be a number or a list of numbers, got {values!r:.80}")
    return array.reshape(-1)


def _checked(quantization: object) -> Quantization | None:
    if quantization is None or isinstance(quantization, Quantization):
        return quantization
    raise InvalidInput(f"quantization must be a Quantization or None, got {quantization!r:.80}")
