"""Decodes a constant tensor, and dequantizes it for a float32 kernel."""

import math
from array import array
from typing import Any

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.bit_stream import BitStream
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.flatbuffer import Access
from bittrue.formats.mindspore.schema import DTYPES
from bittrue.tensor import Array

_INDEXING, _SPARSE, _FSE, _FSE_INT, _FSE_INFER = 1, 2, 3, 5, 6
_LARGEST_TABLE_LOG = 16
_LARGEST_VARIANCE_CORRECTION = 10
_CHUNK_BITS = 64


def stored_values(access: Access, tensor: Any) -> Array:
    if tensor.externalData or tensor.enableHuffmanCode:
        raise Unsupported("Huffman-coded weights, and those in another file, are not supported")
    dtype, shape = np.dtype(chosen(DTYPES, tensor.dataType, "the data type")), tensor.dims.tolist()
    if min(shape, default=0) < 0:
        raise InvalidInput(f"a constant has the shape {shape!s:.80}")
    count, coding = math.prod(shape), tensor.weightQuantCompressType
    bits = tensor.quantParams[0].numBits if tensor.quantParams else 8
    if coding in (_FSE, _FSE_INT, _FSE_INFER):
        values = _entropy_coded(
            access, BitStream(tensor.data), count, "<f4" if coding == _FSE else "<i4"
        )
        dtype = values.dtype if coding == _FSE else dtype
    elif coding in (_INDEXING, _SPARSE):
        access.count_copy(4 * count, "a coded tensor")
        values = _indexed(tensor, count, bits)
    elif dtype.name in ("int8", "int16") and 0 < bits < 8 * dtype.itemsize and bits != 8:
        values = BitStream(tensor.data, "little").fields(count, bits).astype(dtype) - 2 ** (
            bits - 1
        )
    elif tensor.data.size < count * dtype.itemsize:
        raise InvalidInput(
            f"a {dtype} constant of shape {shape!s:.80} has {tensor.data.size:,} bytes"
        )
    else:
        values = BitStream(tensor.data).take(dtype.newbyteorder("<").str, count)
    return values.astype(dtype, copy=False).reshape(shape)


def as_float32(tensor: Any, values: Array, axis: int) -> Array:
    """A constant as a float32 kernel reads it. `axis` is that of its channels, if it has any."""
    entries = tensor.quantParams
    if values.dtype == np.int8 and tensor.quantClusters.size:
        centers: Array = tensor.quantClusters[values.astype(np.int16) + 128]
        return centers
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    if not entries or (values.dtype.name not in ("int8", "int16") and not entries[0].inited):
        return values
    if len(entries) == 1:
        return np.asarray(
            (values - np.float64(entries[0].zeroPoint)) * entries[0].scale, np.float32
        )
    if len(entries) != values.shape[axis]:
        raise InvalidInput(
            f"a constant has {len(entries)} scales for {values.shape[axis]} channels"
        )
    columns = np.array([(x.zeroPoint, x.scale, x.varCorr, x.meanCorr) for x in entries], np.float64)
    zero_points, scales, gains, means = columns.T
    gains = np.where((gains < 0) | (gains > _LARGEST_VARIANCE_CORRECTION), 1, gains)
    weights = (np.moveaxis(values, axis, -1) - zero_points) * scales * gains + means
    return np.asarray(np.moveaxis(weights, -1, axis), np.float32)


def _indexed(tensor: Any, count: int, bits: int) -> Array:
    """A table of values, then indexes into it. The sparse form also has the gap before each."""
    stream, is_sparse = BitStream(tensor.data), tensor.weightQuantCompressType == _SPARSE
    if not tensor.quantParams or not 0 < bits <= 16:
        raise InvalidInput("a coded tensor does not say how many bits its values have")
    gap_bits, stored = (stream.number("u1"), stream.number(">u4")) if is_sparse else (0, count)
    if stored > count:
        raise InvalidInput(f"a sparse tensor of {count:,} values stores {stored:,}")
    size = int(stream.fields(1, bits)[0]) or 2**bits
    table = stream.fields(size, bits).astype(np.int32) - 2 ** (bits - 1)
    values: Array = table[stream.fields(stored, (size - 1).bit_length())]
    if not is_sparse:
        return values
    zero_points = np.array([each.zeroPoint for each in tensor.quantParams], np.int32)
    dense = np.repeat(zero_points, count // zero_points.size)
    dense[np.cumsum(stream.fields(stored, gap_bits).astype(np.int64) + 1) - 1] = values
    return dense


def _entropy_coded(access: Access, stream: BitStream, count: int, dtype: str) -> Array:
    """Finite state entropy (tANS). The stream is read backward, from the last value."""
    symbols, table_log, chunk_count = (stream.number(each) for each in ("<u2", "<u2", "<u4"))
    if table_log > _LARGEST_TABLE_LOG or chunk_count < 1:
        raise InvalidInput(f"its entropy code has {chunk_count} chunks and 2^{table_log} states")
    access.count_copy(4 * count + 2**table_log, "an entropy-coded tensor")
    frequencies, centroids = stream.take("<u4", symbols), stream.take(dtype, symbols, alignment=8)
    *chunks, last = stream.take("<u8", chunk_count, alignment=8).tolist()
    if (held := stream.number("u1")) > _CHUNK_BITS:
        raise InvalidInput(f"the last chunk of its entropy code has {held} bits")
    symbol_of, widths, bases = _decoding_table(frequencies, table_log)
    pending, width, base, states = last >> (_CHUNK_BITS - held), table_log, 0, array("H")
    for _ in range(count):
        if held < width:
            if not chunks:
                raise InvalidInput("its coded weights end too soon")
            pending |= chunks.pop() << held
            held += _CHUNK_BITS
        state = base + (pending & ((1 << width) - 1))
        pending >>= width
        held -= width
        states.append(state)
        width, base = widths[state], bases[state]
    values: Array = centroids[symbol_of][np.frombuffer(states, np.uint16)[::-1]]
    return values


def _decoding_table(frequencies: Array, table_log: int) -> tuple[Array, list[int], list[int]]:
    """For each state: its symbol, and the bits to read and the base to add for the next state."""
    size = 2**table_log
    step = (size >> 1) + (size >> 3) + 3
    if frequencies.sum(dtype=np.int64) != size or math.gcd(step, size) > 1:
        raise InvalidInput(f"the frequencies of its entropy code do not fill {size} states")
    in_turn = np.repeat(np.arange(frequencies.size), frequencies)
    symbol_of, counts = np.empty(size, np.int64), np.empty(size, np.int64)
    symbol_of[np.arange(size) * step % size] = in_turn
    # A symbol's states count up from its frequency.
    firsts = np.cumsum(frequencies, dtype=np.int64) - frequencies
    counts[np.argsort(symbol_of, kind="stable")] = np.arange(size) + (frequencies - firsts)[in_turn]
    widths = table_log + 1 - np.frexp(counts)[1]
    return symbol_of, widths.tolist(), ((counts << widths) - size).tolist()
