"""An infer request as HTTP carries it: a JSON envelope, and tensors as JSON or binary."""

import math
import struct
from collections.abc import Mapping
from typing import Any

import orjson

from bittrue import Error, InvalidInput
from bittrue.tensor import Array
from bittrue_service.inference.validation import CheckedRequest
from bittrue_service.repository.served import ServedModel
from bittrue_service.settings import Settings
from bittrue_service.wire.body import Body
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.decode import TensorReader
from bittrue_service.wire.encode import Encoded, Output, encode_tensors
from bittrue_service.wire.json_envelope import Outline
from bittrue_service.wire.request_schemas import InferRequest, validate

# Parsing this much JSON, or finding the arrays in that much, takes about as long as a hand-off.
_SMALL_ENVELOPE_BYTES = 4096
_MAX_JSON_ON_THE_LOOP = 2**20
# A body that is a photo has no envelope, so the query may give these parameters.
PHOTO_QUERY = ("profile", "backend", "signature", "classification", "dequantize")


class HttpInferRequest:
    def __init__(
        self, model: ServedModel, body: Body, accept_encoding: str, settings: Settings
    ) -> None:
        self._model, self._body, self._settings = model, body, settings
        self._accept_encoding = accept_encoding
        self._id: str | None = None

    def check(self, on_the_loop: bool) -> CheckedRequest | None:
        """Fast path: a client repeats its envelope, so the model caches the checked form."""
        body, model = self._body, self._model
        if body.json.startswith((b"\xff\xd8\xff", b"\x89PNG")):
            raise InvalidInput("the body is a photo; send Content-Type: image/jpeg or image/png")
        if not on_the_loop:
            outline = Outline(body.json)
        elif len(body.json) > _MAX_JSON_ON_THE_LOOP:
            return None
        else:
            try:
                outline = Outline(body.json, _SMALL_ENVELOPE_BYTES)
            except Error:
                return None
        self._arrays = outline.arrays
        key, self._id = (len(body.binary), None) if body.is_raw else outline.without_id()
        checked: CheckedRequest | None = model.checked_requests.get(key)
        # Checking new free sizes may take a pass over the whole graph.
        if checked or (on_the_loop and model.has_free_size):
            return checked
        if body.is_raw:
            request = _raw_request(model, body)
        else:
            request = validate(InferRequest, outline.parse(self._settings.max_json_depth))
        checked = CheckedRequest(model, request, outline.arrays, self._settings)
        # Not if its id is still in the key, or what was taken out is some other "id".
        if len(outline.envelope) <= _SMALL_ENVELOPE_BYTES and request.id == self._id:
            model.checked_requests.put(key, checked)
        self._id = request.id
        return checked

    def bytes_to_convert(self, checked: CheckedRequest) -> int:
        return len(self._body.json) + checked.quantizes * len(self._body.binary)

    def decode(self, checked: CheckedRequest) -> dict[str, Array]:
        reader, arrays = TensorReader(self._body.binary, checked.limits), {}
        for name, each in checked.inputs.items():
            text = None if each.array is None else self._arrays[each.array]
            if each.photos:
                arrays[name] = reader.read_files(each.label, each.tensor, each.shape, text)
            else:
                sent = reader.read(each.label, each.tensor, tuple(each.tensor.shape), text)
                arrays[name] = sent.reshape(each.shape)
        reader.finish()
        return arrays

    def encode(self, fields: dict[str, Any], outputs: list[Output]) -> Encoded:
        fields = fields if self._id is None else {"id": self._id, **fields}
        return encode_tensors(fields, outputs, self._accept_encoding)


def with_photo(model: ServedModel, body: Body, query: Mapping[str, str]) -> Body:
    """The ordinary request that a body of one JPEG or PNG file stands for."""
    model = model.at_signature(query.get("signature"))
    inputs = list(model.default.inputs.specs)
    if len(inputs) != 1:
        raise InvalidInput("a photo as the body needs a model of one input; send a BYTES tensor")
    if unknown := query.keys() - PHOTO_QUERY:
        raise InvalidInput(f"the query has {min(unknown)!r:.80}; it takes {', '.join(PHOTO_QUERY)}")
    wanted: dict[str, object] = {}
    for key in query.keys() & PHOTO_QUERY[3:]:
        try:
            wanted[key] = orjson.loads(query[key])
        except orjson.JSONDecodeError:
            wanted[key] = query[key]
    size = struct.pack("<I", len(body.json) + len(body.binary))
    binary = b"".join((size, body.json, body.binary))
    tensor = {"name": inputs[0], "datatype": "BYTES", "shape": [1]}
    envelope = {
        "parameters": {key: query[key] for key in PHOTO_QUERY[:3] if key in query},
        "inputs": [{**tensor, "parameters": {"binary_data_size": len(binary)}}],
        "outputs": [{"name": x, "parameters": wanted} for x in model.default.outputs.specs],
    }
    return Body(orjson.dumps(envelope), memoryview(binary), is_raw=False)


def _raw_request(model: ServedModel, body: Body) -> InferRequest:
    """Triton's raw form: the body is one sample of the only input, and outputs are binary."""
    specs = list(model.default.inputs.specs.values())
    shape = list(specs[0].shape_signature or ()) if len(specs) == 1 else []
    if model.default.by_sample:
        shape[:1] = [1]
    if len(specs) != 1 or shape.count(-1) > 1:
        raise InvalidInput(
            "a raw binary request needs a model of one input and one free size at most"
        )
    fixed = math.prod(size for size in shape if size != -1) * specs[0].dtype.itemsize
    shape = [len(body.binary) // max(fixed, 1) if size == -1 else size for size in shape]
    tensor: dict[str, Any] = {
        "name": specs[0].name,
        "datatype": NAMES[specs[0].dtype],
        "shape": shape,
    }
    tensor["parameters"] = {"binary_data_size": len(body.binary)}
    return validate(InferRequest, {"inputs": [tensor], "parameters": {"binary_data_output": True}})
