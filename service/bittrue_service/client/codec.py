"""Tensors to and from the wire, as a client sees it."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import httpx
import numpy as np
from numpy.typing import ArrayLike

from bittrue import InvalidInput, Quantization, Tensor, TensorSpec
from bittrue.tensor import Array, as_array
from bittrue_service.wire import HEADER_LENGTH
from bittrue_service.wire.datatypes import DTYPES, NAMES

Json: TypeAlias = dict[str, Any]
# A mapping is a tensor as the protocol spells it. Its `data` may be an array.
Operand: TypeAlias = Tensor | TensorSpec | Mapping[str, Any] | ArrayLike | None


class Outputs(dict[str, Array]):
    """Arrays by name. `reply` is the rest of the server's answer."""

    def __init__(self, reply: Json, tensors: Iterable[Tensor]) -> None:
        super().__init__((tensor.name, tensor.data) for tensor in tensors)
        self.reply = reply


def entry(operand: Operand, name: str = "") -> Json | None:
    """An operand in the protocol's form, with its values still an array."""
    if operand is None:
        return None
    fields: Json
    if isinstance(operand, Mapping):
        fields = dict(operand)
    elif isinstance(operand, TensorSpec):
        fields = {"name": operand.name, "shape": operand.shape}
        fields |= {"datatype": _datatype(operand.dtype, name), "quantization": operand.quantization}
    else:
        tensor = operand if isinstance(operand, Tensor) else Tensor(operand)
        fields = {"name": tensor.name, "data": tensor.data, "quantization": tensor.quantization}
    fields["name"] = name or fields.get("name") or None
    if isinstance(values := fields.get("data"), np.ndarray):
        values = fields["data"] = as_array(values)
        own = {"datatype": _datatype(values.dtype, fields["name"]), "shape": values.shape}
        fields = own | fields
    return {key: value for key, value in fields.items() if value is not None}


def encode(body: Json, binary: bool) -> tuple[bytes, dict[str, str]]:
    """A request's content and headers."""
    blobs: list[bytes] = []

    def packed(tensor: Json | None) -> Json | None:
        values = tensor and tensor.get("data")
        if not (tensor and binary and isinstance(values, np.ndarray)):
            return tensor
        if NAMES[values.dtype] != tensor["datatype"]:
            # As text, the server converts the values or says which one does not fit.
            return tensor
        blobs.append(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
        parameters = {**(tensor.get("parameters") or {}), "binary_data_size": len(blobs[-1])}
        return {key: tensor[key] for key in tensor if key != "data"} | {"parameters": parameters}

    sides: Json = {
        side: list(map(packed, body[side])) for side in ("inputs", "outputs") if side in body
    }
    if "files" in body:
        blobs += [each["content"] for each in body["files"]]
        sides["files"] = [
            {key: x[key] for key in x if key != "content"} | {"size": len(x["content"])}
            for x in body["files"]
        ]
    text = json.dumps(body | sides, default=plain, separators=(",", ":")).encode()
    if not blobs:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(text))}
    return b"".join([text, *blobs]), headers


def plain(value: object) -> Any:
    """For `json.dumps`: what it cannot write itself."""
    if isinstance(value, np.ndarray):
        return value.reshape(-1).tolist()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Quantization):
        return {key: field for key, field in vars(value).items() if field is not None}
    if isinstance(value, Mapping):
        return dict(value)
    raise InvalidInput(f"{value!r:.80} cannot be sent as JSON")


def decode(response: httpx.Response) -> tuple[Json, list[Tensor]]:
    """A reply without its values, and its `outputs`."""
    content = memoryview(response.content)
    start = int(response.headers.get(HEADER_LENGTH, len(content)))
    reply, tensors = json.loads(bytes(content[:start])), []
    for output in reply["outputs"]:
        size = output.get("parameters", {}).get("binary_data_size")
        if size is not None:
            output["data"] = _unpacked(content[start : start + size], output["datatype"])
            start += size
        tensors.append(tensor_of(output))
        del output["data"]
    return reply, tensors


def tensor_of(fields: Mapping[str, Any]) -> Tensor:
    """From a tensor that the server wrote."""
    dtype, values = DTYPES.get(fields["datatype"], np.dtype(object)), fields["data"]
    # numpy reads "NaN" and "Infinity" itself.
    array = np.array(values, dtype).reshape(fields["shape"])
    stated = fields.get("quantization")
    return Tensor(array, Quantization(**stated) if stated else None, fields.get("name", ""))


def _unpacked(blob: memoryview, datatype: str) -> Array | list[str]:
    if datatype != "BYTES":
        return np.frombuffer(blob, DTYPES[datatype].newbyteorder("<"))
    texts = []
    while blob:
        end = 4 + int.from_bytes(blob[:4], "little")
        texts.append(str(blob[4:end], "utf-8"))
        blob = blob[end:]
    return texts


def _datatype(dtype: np.dtype[Any], name: str | None) -> str:
    if dtype not in NAMES:
        label = f"tensor {name!r:.200}" if name else "a tensor"
        raise InvalidInput(f"{label} has datatype {dtype}; it must be a numeric one")
    return NAMES[dtype]
