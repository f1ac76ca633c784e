"""Decodes a request's tensors, from JSON and from the binary part alike."""

import math

import numpy as np

from bittrue import InvalidInput, LimitExceeded, Quantization, Unsupported
from bittrue.limits import Limits
from bittrue.tensor import Array, DType, Shape, as_array
from bittrue_service.wire import HEADER_LENGTH
from bittrue_service.wire.datatypes import DTYPES
from bittrue_service.wire.json_arrays import parse_array
from bittrue_service.wire.json_envelope import ArrayText
from bittrue_service.wire.request_schemas import OperandBody, ResultBody, TensorParameters


class TensorReader:
    """Binary tensors lie back to back, so tensors must be read in the order of the JSON."""

    def __init__(self, binary: memoryview, limits: Limits) -> None:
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
        data = text or tensor.data
        dtype, size = dtype_of(label, tensor), tensor.parameters.binary_data_size
        refuse_shared_memory(label, tensor.parameters)
        if (size is None) == (data is None):
            both = "neither data nor" if size is None else "both data and"
            raise InvalidInput(f"{label} has {both} parameters.binary_data_size; give one")
        self._limits.check_shape(label, shape)
        self._elements += math.prod(shape)
        if self._elements > self._limits.elements:
            raise LimitExceeded(f"the request has over {self._limits.elements:,} elements")
        try:
            if size is None:
                return parse_array(ArrayText.of(data), dtype, shape)
            return self._take(size, dtype, shape)
        except InvalidInput as error:
            raise InvalidInput(f"{label} {error}") from None

    def finish(self) -> None:
        if self._binary:
            raise InvalidInput(
                f"the body has {len(self._binary):,} spare bytes that no tensor's "
                "binary_data_size accounts for"
            )

    def _take(self, size: int, dtype: DType, shape: Shape) -> Array:
        needed = math.prod(shape) * dtype.itemsize
        if size != needed:
            raise InvalidInput(
                f"has binary_data_size {size:,}, but shape {list(shape)} takes {needed:,} bytes"
            )
        if size > len(self._binary):
            raise InvalidInput(
                f"is truncated: it takes {size:,} bytes, but {len(self._binary):,} are left after "
                f"the JSON (whose length {HEADER_LENGTH} gives)"
            )
        data, self._binary = self._binary[:size], self._binary[size:]
        if dtype.kind == "b" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
            raise InvalidInput("has a byte above 1; BOOL takes 0 or 1")
        return as_array(np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape))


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
