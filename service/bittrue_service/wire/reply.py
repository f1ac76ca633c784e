"""Encodes replies: tensors as JSON or binary, and compression."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import orjson
from starlette.responses import Response

from bittrue import Quantization
from bittrue.tensor import Array
from bittrue_service.wire.body import HEADER_LENGTH
from bittrue_service.wire.datatypes import NAMES

# Other threads get a turn after each slice.
_SLICE_ELEMENTS = 2**16
# Below about a packet, compression saves nothing.
_SMALLEST_COMPRESSED = 1024
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": partial(gzip.compress, compresslevel=1, mtime=0),
    "deflate": partial(zlib.compress, level=1),
}
_REFUSED = re.compile(r"\s*q\s*=\s*0(\.0*)?\s*")


@dataclass(frozen=True)
class Output:
    """An array of `str` objects goes out as BYTES."""

    name: str
    values: Array
    quantization: Quantization | None
    binary: bool


def json_response(document: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(document), status, media_type="application/json")


def tensor_response(
    fields: Mapping[str, Any], outputs: Sequence[Output], accept_encoding: str
) -> Response:
    described, blobs = [], []
    for output in outputs:
        entry = describe(output.name, output.values, output.quantization)
        if output.binary:
            blobs.append(_binary(output.values))
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = json_data(output.values)
        described.append(entry)
    content = orjson.dumps({**fields, "outputs": described})
    headers = {HEADER_LENGTH: str(len(content))} if blobs else {}
    content = b"".join([content, *blobs])
    if len(content) >= _SMALLEST_COMPRESSED and (encoding := _encoding(accept_encoding)):
        content = _COMPRESSORS[encoding](content)
        headers |= {"Content-Encoding": encoding, "Vary": "Accept-Encoding"}
    media_type = "application/octet-stream" if blobs else "application/json"
    return Response(content, headers=headers, media_type=media_type)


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
    flat = values.reshape(-1)
    slices = (
        flat[start : start + _SLICE_ELEMENTS] for start in range(0, len(flat), _SLICE_ELEMENTS)
    )
    return orjson.Fragment(b"[%b]" % b",".join(_json_list(each)[1:-1] for each in slices))


def _json_list(values: Array) -> bytes:
    if values.dtype.kind == "O":
        return orjson.dumps(values.tolist())
    if values.dtype.kind == "f":
        # Written as float64, a value is exact for a reader of either width.
        with np.errstate(invalid="ignore"):
            values = values.astype(np.float64)
        if not np.isfinite(values).all():
            return orjson.dumps(list(map(json_number, values.tolist())))
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def _binary(values: Array) -> bytes:
    if values.dtype.kind != "O":
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    texts = (text.encode() for text in values.flat)
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def _encoding(accept_encoding: str) -> str | None:
    for offer in accept_encoding.lower().split(","):
        name, _, weight = offer.partition(";")
        if name.strip() in _COMPRESSORS and not _REFUSED.fullmatch(weight):
            return name.strip()
    return None
