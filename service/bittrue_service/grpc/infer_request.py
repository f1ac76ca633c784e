"""An infer request as gRPC carries it: tensors as raw bytes, or as typed lists."""

import math
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2

from bittrue import InvalidInput, LimitExceeded
from bittrue.memory import claim
from bittrue.tensor import Array, DType
from bittrue_service.inference.validation import CheckedInput, CheckedRequest
from bittrue_service.repository.served import ServedModel
from bittrue_service.settings import Settings
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import DTYPES, NAMES
from bittrue_service.wire.decode import from_binary, refuse_shared_memory, split_files
from bittrue_service.wire.encode import Output, to_binary
from bittrue_service.wire.json_envelope import MAX_ENVELOPE_BYTES
from bittrue_service.wire.request_schemas import MAX_ID, MAX_TENSORS, InferRequest, validate

# Checking this much takes about as long as a hand-off.
_SMALL_ENVELOPE_BYTES = 2048
_SLICE = 2**15
# The field of InferTensorContents for each datatype, and the type of its elements.
_CONTENTS = {
    "BOOL": ("bool_contents", "bool"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "int32")),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "uint32")),
    "INT64": ("int64_contents", "int64"),
    "UINT64": ("uint64_contents", "uint64"),
    "FP32": ("fp32_contents", "float32"),
    "FP64": ("fp64_contents", "float64"),
    "BYTES": ("bytes_contents", "object"),
}


class GrpcInferRequest:
    """It takes the id and the data out of the message. What is left is the envelope."""

    def __init__(self, model: ServedModel, message: Any, size: int, settings: Settings) -> None:
        self._model, self._message, self._size, self._settings = model, message, size, settings
        self._id, inputs, raw = message.id, message.inputs, message.raw_input_contents
        if len(inputs) > MAX_TENSORS or len(self._id) > MAX_ID:
            raise InvalidInput(f"a request has at most {MAX_TENSORS} inputs, and an id of {MAX_ID}")
        if raw and len(raw) != len(inputs):
            raise InvalidInput(f"there are {len(inputs)} inputs, but {len(raw)} raw_input_contents")
        self._is_raw = bool(raw)
        self._data: list[Any] = raw[:] if raw else [each.contents for each in inputs]
        for tensor in inputs:
            if tensor.HasField("contents"):
                if raw and tensor.contents.ByteSize():
                    raise InvalidInput(
                        f"input {tensor.name!r:.200} has both contents and raw_input_contents"
                    )
                tensor.ClearField("contents")
        message.ClearField("raw_input_contents")
        message.ClearField("id")

    def check(self, on_the_loop: bool) -> CheckedRequest | None:
        """Fast path: a client repeats its envelope, so the model caches the checked form."""
        model, envelope = self._model, self._message.SerializeToString(deterministic=True)
        key, is_small = ("grpc", envelope), len(envelope) <= _SMALL_ENVELOPE_BYTES
        checked: CheckedRequest | None = model.checked_requests.get(key)
        if checked or (on_the_loop and (model.has_free_size or not is_small)):
            return checked
        if len(envelope) > MAX_ENVELOPE_BYTES:
            raise LimitExceeded(
                f"the request has over {MAX_ENVELOPE_BYTES:,} bytes beside its tensors' data, "
                "a limit that no flag raises"
            )
        request = validate(InferRequest, _document(self._message), "the request")
        checked = CheckedRequest(model, request, (), self._settings)
        if is_small:
            model.checked_requests.put(key, checked)
        return checked

    def bytes_to_convert(self, checked: CheckedRequest) -> int:
        # An element of a list costs several times as much as a byte of JSON.
        return checked.quantizes * self._size if self._is_raw else 8 * self._size

    def decode(self, checked: CheckedRequest) -> dict[str, Array]:
        arrays, elements = {}, 0
        for (name, each), data in zip(checked.inputs.items(), self._data, strict=True):
            refuse_shared_memory(each.label, each.tensor.parameters)
            elements += math.prod(each.shape)
            checked.limits.check_input(each.label, each.shape, elements)
            try:
                arrays[name] = _from_raw(data, each) if self._is_raw else _from_list(data, each)
            except InvalidInput as error:
                raise InvalidInput(f"{each.label} {error}") from None
        return arrays

    def encode(self, fields: dict[str, Any], outputs: list[Output]) -> Any:
        # Beside the copy in the message, serializing takes up to three, and grpcio one.
        claim(4 * sum(each.values.nbytes for each in outputs))
        reply = service_pb2.ModelInferResponse(
            model_name=fields["model_name"], model_version=fields["model_version"], id=self._id
        )
        for key, value in fields["parameters"].items():
            reply.parameters[key].string_param = value
        for name, values, quantization, _ in outputs:
            datatype = NAMES.get(values.dtype, "BYTES")
            tensor = reply.outputs.add(name=name, datatype=datatype, shape=values.shape)
            # A parameter holds one number, so per-channel quantization has no place.
            if quantization and quantization.axis is None:
                tensor.parameters["scale"].double_param = quantization.scales[0]
                tensor.parameters["zero_point"].int64_param = quantization.zero_points[0]
            reply.raw_output_contents.append(to_binary(values))
        return reply


def parameters_of(message: Any) -> Json:
    chosen = ((key, x, x.WhichOneof("parameter_choice")) for key, x in message.parameters.items())
    return {key: getattr(value, choice) for key, value, choice in chosen if choice}


def _document(message: Any) -> Json:
    """The envelope in its HTTP form, so that one schema checks both. Outputs are always binary."""
    inputs = [
        {
            "name": x.name,
            "datatype": x.datatype,
            "shape": x.shape[:],
            "parameters": parameters_of(x),
        }
        for x in message.inputs
    ]
    outputs = [
        {"name": x.name, "parameters": parameters_of(x) | {"binary_data": True}}
        for x in message.outputs
    ]
    parameters = parameters_of(message) | {"binary_data_output": True}
    return {"inputs": inputs, "outputs": outputs, "parameters": parameters}


def _from_raw(data: bytes, each: CheckedInput) -> Array:
    if each.photos:
        return split_files(memoryview(data), each.tensor.shape[0])
    dtype = DTYPES[each.tensor.datatype]
    if len(data) != (needed := math.prod(each.shape) * dtype.itemsize):
        raise InvalidInput(
            f"has {len(data):,} bytes, but shape {list(each.shape)} takes {needed:,}"
        )
    return from_binary(memoryview(data), dtype, each.shape)


def _from_list(contents: Any, each: CheckedInput) -> Array:
    datatype, shape = each.tensor.datatype, each.tensor.shape
    if datatype not in _CONTENTS:
        raise InvalidInput(f"has datatype {datatype}, which needs raw_input_contents")
    field, listed_as = _CONTENTS[datatype]
    values = getattr(contents, field)
    if len(values) != math.prod(shape):
        raise InvalidInput(
            f"has {len(values):,} values in {field}, but shape {shape} takes {math.prod(shape):,}"
        )
    claim(16 * len(values))
    listed = np.empty(len(values), listed_as)
    # In slices, between which other threads get a turn.
    for start in range(0, len(listed), _SLICE):
        part = values[start : start + _SLICE]
        listed[start : start + _SLICE] = np.fromiter(part, listed_as, len(part))
    return listed if each.photos else _narrowed(listed, DTYPES[datatype]).reshape(each.shape)


def _narrowed(values: Array, dtype: DType) -> Array:
    narrow = values.astype(dtype, copy=False)
    if narrow is not values and (wrong := narrow != values).any():
        index = wrong.argmax()
        raise InvalidInput(f"has {values[index]} at index {index}, which is not {NAMES[dtype]}")
    return narrow
