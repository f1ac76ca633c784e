"""For each route, the requests that take the most memory within the default limits."""

import base64
import gzip
import io
import json
import math
import zipfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image
from tritonclient.grpc import service_pb2

from soak_models import GRPC_INFER, Request, binary, over_grpc, photo, post
from synthetic import dense_tflite

# A little under --max-body-bytes, and under --max-elements.
_MOST = 2**26 - 2**12
_UNIT = {"quantization": {"scale": 1, "zero_point": 0}}
_INT8 = {"datatype": "INT8", **_UNIT}
_ONE = {"shape": [1, 1, 1, 1], "data": [3], **_INT8}
_BINARY = {"parameters": {"binary_data_output": True}}
# A little under --max-work.
_DIGITS = (670_000, 8, 8, 1)
# The sides at which the tensors of `wide` reach the limits of one tensor, and of a trace.
_WIDEST, _TRACED = 1670, 960


def _spliced(path: str, document: Any, text: bytes) -> Request:
    """`text` takes the place of the string "HERE"."""
    before, after = json.dumps(document).encode().split(b'"HERE"')
    return Request(path, b"".join((before, text, after)))


def _zeros(count: int) -> bytes:
    return b"[" + b"0," * (count - 1) + b"0]"


def _image(route: str, side: int, **fields: Any) -> Request:
    document = {"inputs": [binary("x", (1, side, side, 1))], **_BINARY, **fields}
    return post(f"/v2/models/wide/{route}", document, bytes(side * side))


def _json_batch() -> Request:
    tensor = {"name": "image", "datatype": "FP32", "shape": [_MOST // 128, 8, 8, 1], "data": "HERE"}
    outputs = [{"name": "probabilities", "parameters": {"dequantize": True}}]
    document = {"inputs": [tensor], "outputs": outputs}
    return _spliced("/v2/models/digits/infer", document, _zeros(_MOST // 128 * 64))


@cache
def _compressed_batch() -> Request:
    document = {"inputs": [binary("image", _DIGITS)]}
    plain = post("/v2/models/digits/infer", document, bytes(math.prod(_DIGITS)))
    headers = plain.headers | {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
    return Request(plain.path, gzip.compress(plain.body or b"", 1), headers)


@cache
def _photo(model: str, mode: str, side: int, kind: str) -> Request:
    return photo(model, Image.new(mode, (side, side)), kind, progressive=True, compress_level=1)


def _padded_convolution() -> Request:
    document = {"attributes": {"padding": [[8000, 0], [8000, 0]]}, "inputs": [_ONE] * 2}
    return post("/v2/ops/Conv2D/infer", document | {"outputs": [_INT8], **_BINARY})


def _cubic() -> Request:
    values = {"datatype": "FP32", "shape": [4], "data": [0, 1, 2, 3]}
    sizes = {"datatype": "INT64", "shape": [1], "data": [60_000_000]}
    document = {"attributes": {"axes": [0], "mode": "cubic"}, "inputs": [values, sizes]}
    return post("/v2/ops/Interpolate/infer", document | _BINARY)


def _wide_integers() -> Request:
    count = _MOST // 2
    tensor = {"datatype": "INT64", "shape": [count], "data": "HERE"}
    document = {"inputs": [tensor, {"datatype": "INT64", "shape": [1], "data": [1]}], **_BINARY}
    return _spliced("/v2/ops/Add/infer", document, _zeros(count))


def _wrong_sum(side: int) -> Request:
    inputs = [binary("a", (side, 1)) | _UNIT, binary("b", (1, side)) | _UNIT]
    document = {"inputs": inputs, "outputs": [binary("y", (side, side)) | _UNIT]}
    return post("/v2/ops/Add/verify", document, b"\1" * 2 * side, bytes(side * side))


def _vectors(size: int) -> Request:
    document = {"inputs": [{"shape": [size]}], "count": 2, "format": "c"}
    return post("/v2/ops/Dequantize/vectors", document)


def _wrong_layer(side: int) -> Request:
    shape = (1, side, side, 1)
    document = {"inputs": [binary("x", shape)], "outputs": [binary("y", shape)]}
    return post("/v2/models/wide/verify", document, bytes(side * side), b"\7" * side * side)


def _file(name: str, content: bytes) -> Request:
    document = {"files": [{"name": name, "size": len(content)}], **_BINARY}
    return post("/v2/models/wide/read", document, content)


@cache
def _archive() -> Request:
    np.save(array := io.BytesIO(), np.zeros((1, 3000, 3000, 1), np.float64))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as npz:
        npz.writestr("x.npy", array.getvalue())
    return _file("x.npz", file.getvalue())


def _texts() -> Request:
    return post("/v1/embeddings", {"input": ["cat " * 512] * 2048})


def _long_text() -> Request:
    # One character beyond Latin-1 makes Python hold four bytes for each.
    text = '"🐈'.encode() + b" cat" * (_MOST // 4) + b'"'
    return _spliced("/v1/embeddings", {"input": "HERE", "truncate": True}, text)


@cache
def _upload() -> Request:
    file = base64.b64encode(dense_tflite([6000, 8000]))
    document = {"parameters": {"config": "{}", "file:1/model.tflite": "HERE"}}
    return _spliced("/v2/repository/models/sent/load", document, b'"%b"' % file)


def _listed() -> Request:
    message = service_pb2.ModelInferRequest(model_name="digits")
    tensor = message.inputs.add(name="image", datatype="INT8", shape=(2**18, 8, 8, 1))
    # Field 2, of 2**24 zeros.
    tensor.contents.MergeFromString(b"\x12\x80\x80\x80\x08" + bytes(2**24))
    return Request(GRPC_INFER, message.SerializeToString())


def _batch_over_grpc() -> Request:
    return over_grpc("digits", "image", _DIGITS, bytes(math.prod(_DIGITS)))


def _widest_over_grpc() -> Request:
    return over_grpc("wide", "x", (1, _WIDEST, _WIDEST, 1), bytes(_WIDEST**2))


# These take many seconds each.
SLOW: dict[str, Callable[[], Request]] = {
    "operator verify: all wrong": partial(_wrong_sum, 4500),
    "verify: the largest": partial(_wrong_layer, _TRACED),
    "compare: the largest": partial(_image, "compare", _TRACED, against="tflite-micro"),
    "vectors: the largest": partial(_vectors, 2**20),
}
COSTLY: dict[str, Callable[[], Request]] = {
    "infer: the largest arena": partial(_image, "infer", _WIDEST),
    "operator: cubic Interpolate": _cubic,
    "gRPC: the largest arena": _widest_over_grpc,
    "photo: 50 megapixels with alpha": partial(_photo, "digits", "RGBA", 7070, "PNG"),
    "operator: padded Conv2D": _padded_convolution,
    "trace": partial(_image, "trace", _TRACED),
    "embeddings: the most tokens": _texts,
    "load: the largest upload": _upload,
    "infer: floats as JSON": _json_batch,
    "operator verify: the largest": partial(_wrong_sum, 8100),
    "photo: progressive JPEG": partial(_photo, "digits", "RGB", 7070, "JPEG"),
    "gRPC: the largest batch": _batch_over_grpc,
    "verify": partial(_wrong_layer, 100),
    "read: a JSON file": lambda: _file("x.json", b"[[%b]]" % b",".join([_zeros(3000)] * 3000)),
    "embeddings: the longest text": _long_text,
    "compare": partial(_image, "compare", 100, against="tflite-micro"),
    "operator: INT64 as JSON": _wide_integers,
    "photo: at its own size": partial(_photo, "wide", "L", _WIDEST, "PNG"),
    "vectors": partial(_vectors, 2**14),
    "gRPC: a list": _listed,
    "read: an archive": _archive,
    "infer: a compressed batch": _compressed_batch,
    "graph: another profile": partial(Request, "/v2/models/wide/graph?profile=xnnpack"),
    "index": partial(post, "/v2/repository/index", {}),
    "operators": partial(Request, "/v2/ops"),
    "statistics": partial(Request, "/v2/models/stats"),
    "metrics": partial(Request, "/metrics"),
    "OpenAPI": partial(Request, "/openapi.json"),
}
