"""The orders in which devices keep a tensor in memory, and which one a dump is in."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np

from bittrue.tensor import Array, Shape

Order: TypeAlias = Literal["NHWC", "NCHW", "NHCWB16", "NC4HW4"]
ORDERS: tuple[Order, ...] = get_args(Order)

_ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128)
# Channels in a block, and the order of the axes [batch, height, width, block, channel in it].
_BLOCKED = {"NHCWB16": (16, (0, 1, 3, 2, 4)), "NC4HW4": (4, (0, 3, 1, 2, 4))}


@dataclass(frozen=True, eq=False)
class Dumped:
    """What a device gave of one tensor: values, its CRC-32, or both.

    The values have the tensor's datatype. If flat, they may be only the first, or hold padding.
    """

    origin: str
    values: Array | None = None
    # Eight decimal digits may be hexadecimal too, so there can be two readings.
    crc32: tuple[int, ...] = ()
    is_raw: bool = False
    # A less likely reading of the same text.
    otherwise: "Dumped | None" = None


@dataclass(frozen=True, eq=False)
class Placement:
    """`sources` has, for each place in memory, the tensor's flat index or -1 for padding."""

    # None: the model file's own.
    order: Order | None
    sources: Array
    is_padded: bool = False

    def in_memory(self, tensor: Array) -> Array:
        return np.where(self.sources < 0, tensor.dtype.type(0), tensor.reshape(-1)[self.sources])


@dataclass(frozen=True, eq=False)
class Evidence:
    """A dump, read as the tensor of that shape. Without a placement it is whole and in order."""

    dumped: Dumped
    shape: Shape
    placement: Placement | None = None

    @classmethod
    def of(cls, values: Array) -> "Evidence":
        return cls(Dumped("", values), values.shape)

    @property
    def order(self) -> Order | None:
        return self.placement.order if self.placement else None

    @cached_property
    def known(self) -> tuple[Array, Array]:
        """Flat indexes into the tensor, and the device's values there."""
        if self.dumped.values is None:
            return np.zeros(0, np.int64), np.zeros(0)
        values = self.dumped.values.reshape(-1)
        if self.placement is None:
            return np.arange(values.size), values
        sources = self.placement.sources.reshape(-1)[: values.size]
        return sources[sources >= 0], values[sources >= 0]

    @cached_property
    def whole(self) -> Array | None:
        given, size = self.dumped.values, math.prod(self.shape)
        if given is not None and self.placement is None and given.size == size:
            return given.reshape(self.shape)
        if given is None or self.known[0].size < size:
            return None
        return self.laid_over(np.empty(self.shape, given.dtype))

    def laid_over(self, tensor: Array) -> Array:
        result = np.array(tensor, order="C")
        result.reshape(-1)[self.known[0]] = self.known[1]
        return result

    def has_crc32_of(self, tensor: Array) -> bool:
        stored = self.placement.in_memory(tensor) if self.placement else tensor
        content = stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes()
        return zlib.crc32(content) in self.dumped.crc32


def readings(
    dumped: Dumped, shape: Shape, channels_first: bool, order: Order | None
) -> Iterator[Evidence]:
    """Each way in which a dump could be the tensor in one order. None is the model file's order."""
    for each in filter(None, (dumped, dumped.otherwise)):
        yield from _placed(each, shape, channels_first, order)


def _placed(
    dumped: Dumped, shape: Shape, channels_first: bool, order: Order | None
) -> Iterator[Evidence]:
    sources = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    if order is not None:
        if not shape or not sources.size:
            return
        arranged = _arranged(sources, channels_first, order)
        if np.array_equal(arranged.reshape(-1), sources.reshape(-1)):
            return
        sources = arranged
    placement, values = order and Placement(order, sources), dumped.values
    if values is None:
        yield Evidence(dumped, shape, placement)
    elif len(_long_axes(values.shape)) > 1:
        if _long_axes(values.shape) == _long_axes(sources.shape):
            yield Evidence(dumped, shape, placement)
    elif values.size == sources.size or 0 < values.size < sources.size:
        yield Evidence(dumped, shape, placement)
    elif values.size:
        for padded in _with_padded_rows(sources, values.size, values.itemsize):
            yield Evidence(dumped, shape, Placement(order, padded, is_padded=True))


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _arranged(sources: Array, channels_first: bool, order: Order) -> Array:
    if sources.ndim == 1:
        sources = sources[None]
    last = np.moveaxis(sources, 1, -1) if channels_first else sources
    if order not in _BLOCKED:
        return last if order == "NHWC" else np.moveaxis(last, -1, 1)
    block, axes = _BLOCKED[order]
    width = last.shape[-2] if last.ndim > 2 else 1
    image = last.reshape(len(last), -1, width, last.shape[-1])
    image = np.pad(image, [(0, 0)] * 3 + [(0, -image.shape[3] % block)], constant_values=-1)
    return image.reshape(*image.shape[:3], -1, block).transpose(axes)


def _with_padded_rows(sources: Array, size: int, itemsize: int) -> Iterator[Array]:
    """A row is any run of trailing axes. Each starts at a multiple of a power of two bytes."""
    for length in dict.fromkeys(math.prod(sources.shape[n:]) for n in range(sources.ndim)):
        rows = sources.reshape(-1, length) if length else sources.reshape(0, 0)
        spare = {-length % max(each // itemsize, 1) for each in _ALIGNMENTS}
        for each in spare:
            if len(rows) * (length + each) == size:
                yield np.pad(rows, [(0, 0), (0, each)], constant_values=-1)
