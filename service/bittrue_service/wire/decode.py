"""Decodes a request's tensors, from JSON and from the binary part alike."""

import base64
import math

import numpy as np
import orjson

from bittrue import InvalidInput, Quantization, Unsupported
from bittrue.memory import claim
from bittrue.tensor import Array, DType, Shape, as_array
from bittrue_service.limits import RequestLimits
from bittrue_service.wire import HEADER_LENGTH
from bittrue_service.wire.datatypes import DTYPES
from bittrue_service.wire.json_arrays import parse_array
from bittrue_service.wire.json_envelope import ArrayText
from bittrue_service.wire.request_schemas import OperandBody, ResultBody, TensorParameters

# Of a Python object beside its content, and the reference to it.
_FILE_BYTES = 64


class TensorReader:
    """Binary tensors lie back to back, so tensors must be read in the order of the JSON."""

    def __init__(self, binary: memoryview, limits: RequestLimits) -> None:
        self._binary, self._limits = binary, limits
        self._elements = 0

    def read(
        self,
        label: str,
        tensor: OperandBody | ResultBody,
        shape: Shape,
        text: ArrayText | None = None,
    ) -> Array:
        """`text` takes the place of the tensor's own data."""
        dtype, data = dtype_of(label, tensor), self._listed(label, tensor, shape, text)
        try:
            if data is not None:
                return parse_array(data, dtype, shape)
            size, needed = tensor.parameters.binary_data_size, math.prod(shape) * dtype.itemsize
            if size != needed:
                raise InvalidInput(
                    f"has binary_data_size {size:,}, but shape {list(shape)} takes {needed:,} bytes"
                )
            return from_binary(self._take(needed), dtype, shape)
        except InvalidInput as error:
            raise InvalidInput(f"{label} {error}") from None

    def read_files(
        self, label: str, tensor: OperandBody, shape: Shape, text: ArrayText | None = None
    ) -> Array:
        """A BYTES tensor, as an array of `bytes`. `shape` is that of the values that it holds."""
        data, count = self._listed(label, tensor, shape, text), tensor.shape[0]
        try:
            if data is not None:
                return _from_base64(data, count)
            return split_files(self._take(tensor.parameters.binary_data_size or 0), count)
        except InvalidInput as error:
            raise InvalidInput(f"{label} {error}") from None

    def finish(self) -> None:
        if self._binary:
            raise InvalidInput(
                f"the body has {len(self._binary):,} spare bytes that no tensor's "
                "binary_data_size accounts for"
            )

    def _listed(
        self, label: str, tensor: OperandBody | ResultBody, shape: Shape, text: ArrayText | None
    ) -> ArrayText | None:
        """Checks the limits. Returns the tensor's JSON, or None if it is binary."""
        data, size = text or tensor.data, tensor.parameters.binary_data_size
        refuse_shared_memory(label, tensor.parameters)
        if (size is None) == (data is None):
            both = "neither data nor" if size is None else "both data and"
            raise InvalidInput(f"{label} has {both} parameters.binary_data_size; give one")
        self._elements += math.prod(shape)
        self._limits.check_input(label, shape, self._elements)
        return None if data is None else ArrayText.of(data)

    def _take(self, size: int) -> memoryview:
        if size > len(self._binary):
            raise InvalidInput(
                f"is truncated: it takes {size:,} bytes, but {len(self._binary):,} are left after "
                f"the JSON (whose length {HEADER_LENGTH} gives)"
            )
        data, self._binary = self._binary[:size], self._binary[size:]
        return data


def from_binary(data: memoryview, dtype: DType, shape: Shape) -> Array:
    if dtype.kind == "b" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
        raise InvalidInput("has a byte above 1; BOOL takes 0 or 1")
    values = np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape)
    claim(0 if values.flags.aligned else values.nbytes)
    return as_array(values)


def split_files(data: memoryview, count: int) -> Array:
    """Each BYTES element is its length in four bytes, and then its content."""
    claim(len(data) + _FILE_BYTES * count)
    files = np.empty(count, object)
    for index in range(count):
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data):
            raise InvalidInput(
                f"is truncated at element {index}: each is its length in 4 bytes, then its content"
            )
        files[index], data = bytes(data[4:end]), data[end:]
    if data:
        raise InvalidInput(f"has {len(data):,} spare bytes after its {count} element(s)")
    return files


def _from_base64(data: ArrayText, count: int) -> Array:
    try:
        if data.count_commas() + 1 != count or data.count(b"[") > count + 1:
            raise ValueError
        # The parser sets aside several times its text.
        claim(4 * (data.stop - data.start) + 2 * _FILE_BYTES * count)
        listed = orjson.loads(memoryview(data.text)[data.start : data.stop])
        texts = (each[0] if isinstance(each, list) else each for each in listed)
        return np.fromiter(map(decode_base64, texts), object, count)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InvalidInput(f"has data {data!r}; it must be {count} file(s) in base64") from None


def decode_base64(text: str) -> bytes:
    """In slices, between which other threads get a turn. Lines may be wrapped."""
    text = "".join(text.split()) if "\n" in text else text
    slices = (text[start : start + 2**20] for start in range(0, len(text), 2**20))
    return b"".join(base64.b64decode(each, validate=True) for each in slices)


def dtype_of(label: str, tensor: OperandBody | ResultBody) -> DType:
    if tensor.datatype not in DTYPES:
        raise InvalidInput(f"{label} has datatype {tensor.datatype}; it must be a numeric one")
    return DTYPES[tensor.datatype]


def quantization_of(label: str, tensor: OperandBody | ResultBody) -> Quantization | None:
    stated = tensor.quantization
    if stated is None:
        return None
    try:
        return Quantization(stated.scale, stated.zero_point, stated.axis)
    except InvalidInput as error:
        raise InvalidInput(f"{label}: {error}") from None


def refuse_shared_memory(label: str, parameters: TensorParameters) -> None:
    if parameters.shared_memory_region is not None:
        raise Unsupported(f"{label} names a shared memory region, which is not supported")
