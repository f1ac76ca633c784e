"""Encodes replies: tensors as JSON or binary, and compression."""

import math
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from bittrue import LimitExceeded, Quantization
from bittrue.memory import claim
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array, DType
from bittrue_service.wire import HEADER_LENGTH
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.json_envelope import NON_FINITE

# Other threads get a turn after each slice.
_SLICE_ELEMENTS = 2**15
# Below about a packet, compression saves nothing.
_SMALLEST_COMPRESSED = 1024
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_NON_FINITE_WORDS = np.array(NON_FINITE, object)
_REFUSED = re.compile(r"\s*q\s*=\s*0(\.0*)?\s*")


class Output(NamedTuple):
    """An array of `str` objects goes out as BYTES."""

    name: str
    values: Array
    quantization: Quantization | None
    binary: bool


class Encoded(NamedTuple):
    """A reply's body, in pieces, so that a large one is never copied whole."""

    pieces: list[bytes]
    media_type: str
    headers: Mapping[str, str] = {}


def encode_json(document: Any) -> Encoded:
    return Encoded([orjson.dumps(document)], "application/json")


def check_reply_size(tensors: Iterable[tuple[int, DType, bool]], limit: int) -> int:
    """Takes each tensor's elements, datatype and whether it is binary. JSON counts at worst."""
    size = sum(
        count * (dtype.itemsize if binary else _widest_in_json(dtype))
        for count, dtype, binary in tensors
    )
    if size > limit:
        raise LimitExceeded(
            f"the reply could take {size:,} bytes; the limit is {limit:,} (--max-reply-bytes). "
            "Binary is smallest"
        )
    return size


def reserve_reply(tensors: Iterable[tuple[int, DType, bool]], limit: int, copies: int = 1) -> None:
    """Checks the reply's size, and counts it against the running job's memory."""
    claim(copies * check_reply_size(tensors, limit))


@cache
def _widest_in_json(dtype: DType) -> int:
    if dtype.kind in "iu":
        return max(len(f"{np.iinfo(dtype).min},"), len(f"{np.iinfo(dtype).max},"))
    return len("false," if dtype.kind == "b" else "-2.2250738585072014e-308,")


def encode_tensors(
    fields: Mapping[str, Any], outputs: Sequence[Output], accept_encoding: str
) -> Encoded:
    # Each object is left open for the field that follows it.
    text, blobs, is_binary = [orjson.dumps(fields)[:-1], b',"outputs":['], [], False
    for position, output in enumerate(outputs):
        entry = describe(output.name, output.values, output.quantization)
        text += [b"," * bool(position), orjson.dumps(entry)[:-1]]
        if output.binary:
            pieces = list(map(to_binary, _slices(output.values)))
            text.append(b',"parameters":{"binary_data_size":%d}}' % sum(map(len, pieces)))
            blobs += pieces
            is_binary = True
        else:
            text += [b',"data":[', *_json_pieces(output.values), b"]}"]
    text.append(b"]}")
    headers = {HEADER_LENGTH: str(sum(map(len, text)))} if is_binary else {}
    pieces = text + blobs
    if sum(map(len, pieces)) >= _SMALLEST_COMPRESSED and (encoding := _encoding(accept_encoding)):
        claim(sum(map(len, pieces)))
        stream = zlib.compressobj(level=1, wbits=_WINDOW_BITS[encoding])
        pieces = [*map(stream.compress, pieces), stream.flush()]
        headers |= {"Content-Encoding": encoding, "Vary": "Accept-Encoding"}
    return Encoded(pieces, "application/octet-stream" if is_binary else "application/json", headers)


def describe(name: str, values: Array, quantization: Quantization | None) -> dict[str, Any]:
    datatype = NAMES.get(values.dtype, "BYTES")
    return {"name": name, "datatype": datatype, "shape": values.shape, **spell(quantization)}


def spell(quantization: Quantization | None) -> dict[str, Any]:
    """A tensor's `quantization` field, or no field."""
    if quantization is None:
        return {}
    fields: dict[str, Any] = {"scale": quantization.scale, "zero_point": quantization.zero_point}
    if quantization.axis is not None:
        fields["axis"] = quantization.axis
    return {"quantization": fields}


def json_number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def json_data(values: Array) -> orjson.Fragment:
    return orjson.Fragment(b"[%b]" % b"".join(_json_pieces(values)))


def _slices(values: Array) -> Iterator[Array]:
    flat = values.reshape(-1)
    for start in range(0, len(flat), _SLICE_ELEMENTS):
        check_stop()
        yield flat[start : start + _SLICE_ELEMENTS]


def _json_pieces(values: Array) -> list[bytes]:
    if values.size <= _SLICE_ELEMENTS:
        return [_json_list(values.ravel())[1:-1]]
    return [b"," * bool(n) + _json_list(each)[1:-1] for n, each in enumerate(_slices(values))]


def _json_list(values: Array) -> bytes:
    if values.dtype.kind == "O":
        return orjson.dumps(values.tolist())
    if values.dtype.kind == "f":
        # Written as float64, a value is exact for a reader of either width.
        with np.errstate(invalid="ignore"):
            values = values.astype(np.float64)
        if len(others := values[~np.isfinite(values)]):
            # orjson writes each of those as null.
            words = _NON_FINITE_WORDS[(others > 0) + 2 * (others < 0)]
            text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
            return text.replace(b"null", b"%b") % tuple(words)
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def to_binary(values: Array) -> bytes:
    if values.dtype.kind != "O":
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    texts = (text.encode() for text in values.flat)
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def _encoding(accept_encoding: str) -> str | None:
    for offer in accept_encoding.lower().split(","):
        name, _, weight = offer.partition(";")
        if name.strip() in _WINDOW_BITS and not _REFUSED.fullmatch(weight):
            return name.strip()
    return None
