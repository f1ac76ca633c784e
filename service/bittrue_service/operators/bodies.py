"""An operator's request. Beyond a model's, it has integer parameters and INT4 tensors."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import (
    Field,
    StrictBool,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from bittrue import InvalidInput
from bittrue.memory import claim
from bittrue.ops.attributes import INTEGER_PARAMETERS
from bittrue.tensor import Array
from bittrue_service.wire import request_schemas as wire
from bittrue_service.wire.datatypes import DTYPES, canonical_name
from bittrue_service.wire.decode import TensorReader
from bittrue_service.wire.json_envelope import ArrayText

INT4 = "INT4"


class OperatorParameters(wire.RequestParameters):
    # A stored case holds the parameters themselves here, and is sent back as it is.
    integer_parameters: StrictBool | dict[str, Any] = Field(
        default=False, description="Also return the multipliers, shifts, offsets and limits"
    )


def _or_int4(name: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return INT4 if canonical_name(name) == INT4 else validate(name)


class OperandBody(wire.OperandBody):
    datatype: Annotated[
        wire.Datatype,
        WrapValidator(_or_int4),
        WithJsonSchema(
            {"type": "string", "description": "In any case", "examples": [*DTYPES, INT4]}
        ),
    ]


class OperatorRequest(wire.Strict):
    id: wire.Id = None
    parameters: Annotated[OperatorParameters, wire.OrEmpty] = OperatorParameters()
    attributes: Annotated[dict[str, Any], wire.OrEmpty] = Field(default={})
    inputs: Annotated[list[OperandBody | None], wire.TENSORS]
    outputs: Annotated[list[wire.ResultBody], wire.TENSORS] | None = None

    @model_validator(mode="before")
    @classmethod
    def _make_scales_optional(cls, body: Any) -> Any:
        """With integer parameters, a quantization may be a zero point alone."""
        if not isinstance(body, dict) or not isinstance(given := body.get("attributes"), dict):
            return body
        if all(given.get(name) is None for name in INTEGER_PARAMETERS):
            return body
        is_rescaled = given.get("multiplier") is not None
        for side in ("inputs", "outputs"):
            for tensor in body[side] if isinstance(body.get(side), list) else ():
                stated = tensor.get("quantization") if isinstance(tensor, dict) else None
                if isinstance(stated, dict) and (is_rescaled or "filter_size" in given):
                    stated.setdefault("scale", 1.0)
        return body


def read_int4(reader: TensorReader, label: str, tensor: OperandBody) -> Array:
    """As int8. Two values share a byte, the first in its low half; JSON may also list each one."""
    shape, size = tuple(tensor.shape), math.prod(tensor.shape)
    claim(5 * size)
    as_bytes = tensor.model_copy(update={"datatype": "INT8"})
    if tensor.data is not None and ArrayText.of(tensor.data).count_commas() + 1 != (size + 1) // 2:
        values = reader.read(label, as_bytes, shape)
        if (outside := values[(values < -8) | (values > 7)]).size:
            raise InvalidInput(f"{label} has the value {outside[0]}; INT4 takes -8 to 7")
        return values
    if tensor.data is not None:
        # C sources print packed bytes with either sign.
        as_bytes = tensor.model_copy(update={"datatype": "INT16"})
    packed = reader.read(f"{label}, packed,", as_bytes, ((size + 1) // 2,))
    if (outside := packed[(packed < -128) | (packed.astype(np.int16) > 255)]).size:
        raise InvalidInput(f"{label} has the packed value {outside[0]}, which is not a byte")
    low = packed.astype(np.int8)
    return np.stack([low << 4 >> 4, low >> 4], -1).reshape(-1)[:size].reshape(shape)
