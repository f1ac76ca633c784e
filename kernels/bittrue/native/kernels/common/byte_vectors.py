"""Vectors of bytes with any number of lanes, made by an instruction set's pack and its tables."""

from collections.abc import Callable

import numpy as np

from bittrue.native.builder import Builder, Vec, traced
from bittrue.native.isa import Isa
from bittrue.tensor import Array, DType


def saturated(isa: Isa, values: Vec, dtype: DType) -> Vec:
    """From int32 to bytes, in the same order."""
    lanes, limits = isa.lanes, np.iinfo(dtype)
    if not lanes < values.lanes <= 4 * lanes:
        clipped: Vec = traced(np.clip, values, limits.min, limits.max)
        return clipped.astype(dtype)
    whole = _filled_up(values, -(-values.lanes // lanes) * lanes)
    vectors = [whole.take(range(at, at + lanes)) for at in range(0, whole.lanes, lanes)]
    fours = isa.pack((vectors * 2)[:4], dtype).view(np.int32)
    order = np.arange(lanes).reshape(-1, 4).T.reshape(-1).tolist()
    return fours.take(order).view(dtype).take(range(values.lanes))


def is_offset(table: Array) -> bool:
    """Whether the table only adds a number modulo 256, as from int8 to uint8 at one scale."""
    raw = table.view(np.uint8)
    return bool((raw - np.arange(256, dtype=np.uint8) == raw[0]).all())


def byte_function(b: Builder, isa: Isa, table: Array) -> Callable[[Vec], Vec]:
    """The function of one byte whose results are the table's, in the order of the byte's bits."""
    raw = table.view(np.uint8)
    if is_offset(table):
        return lambda quantized: traced(np.add, quantized.astype(np.uint8), raw[0]).astype(
            table.dtype
        )
    entries, in_vectors = b.constant(raw), isa.byte_table(b, raw)

    def look_up(quantized: Vec) -> Vec:
        keys = quantized.astype(np.uint8)
        if not isa.lanes <= keys.lanes <= 4 * isa.lanes:
            return entries.look_up(keys).astype(table.dtype)
        found = in_vectors(_filled_up(keys, 4 * isa.lanes))
        return found.take(range(keys.lanes)).astype(table.dtype)

    return look_up


def _filled_up(values: Vec, lanes: int) -> Vec:
    return values.take([min(lane, values.lanes) for lane in range(lanes)])
