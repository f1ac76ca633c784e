"""Request envelopes. A tensor's `data` is left as text here, and validated as one array later."""

import math
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from bittrue import InvalidInput
from bittrue.ops.attributes import only_numbers
from bittrue_service.wire.datatypes import DTYPES, OTHER_NAMES, canonical_name

Envelope = TypeVar("Envelope", bound=BaseModel)

MAX_TENSORS, MAX_ID = 4096, 1024
TENSORS = Field(max_length=MAX_TENSORS, fail_fast=True)
# Far above any legal rank, which has a limit and an error of its own.
_MAX_AXES = 64
# The parameters that change an answer.
_PLACES = {
    **dict.fromkeys(("profile", "backend"), "the request's parameters"),
    **dict.fromkeys(("dequantize", "classification"), "an output's parameters"),
}


def _known_datatype(name: str) -> str:
    if name not in DTYPES and name not in OTHER_NAMES:
        raise ValueError(f"it must be one of {', '.join(DTYPES)}")
    return name


def _none_as_empty(value: Any) -> Any:
    return {} if value is None else value


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Datatype: TypeAlias = Annotated[
    str,
    AfterValidator(_known_datatype),
    BeforeValidator(canonical_name),
    WithJsonSchema({"type": "string", "description": "In any case", "examples": list(DTYPES)}),
]
Size: TypeAlias = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(only_numbers)]
Whole: TypeAlias = Annotated[int, Field(ge=-(2**63), lt=2**63), BeforeValidator(only_numbers)]
Data: TypeAlias = Annotated[
    Any,
    WithJsonSchema(
        {
            "description": "Row-major, flat or nested like the shape. Non-finite floats are "
            '"NaN", "Infinity" and "-Infinity". Left out when `binary_data_size` is given.'
        }
    ),
]
Scale: TypeAlias = Annotated[float, BeforeValidator(only_numbers)]
# Lists stop at their first error, as a report on every element of a long one takes gigabytes.
Sizes: TypeAlias = Annotated[list[Size], Field(max_length=_MAX_AXES, fail_fast=True)]
Name: TypeAlias = Annotated[str, Field(max_length=2**16)]
Id: TypeAlias = Annotated[str | None, Field(max_length=MAX_ID), BeforeValidator(_number_as_text)]
OrEmpty = BeforeValidator(_none_as_empty)


class Strict(BaseModel):
    """A misspelled field would otherwise change the answer without a word."""

    model_config = ConfigDict(extra="forbid")


class QuantizationBody(Strict):
    scale: Scale | Annotated[list[Scale], Field(fail_fast=True)]
    zero_point: Whole | Annotated[list[Whole], Field(fail_fast=True)] = 0
    axis: Whole | None = None


class Parameters(BaseModel):
    """Clients add parameters of their own, so unknown ones are ignored."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_stray_ones_of_ours(cls, given: Any) -> Any:
        for key in given.keys() - cls.model_fields.keys() if isinstance(given, dict) else ():
            if place := _PLACES.get(key.lower()):
                raise ValueError(f"{key!r} would be ignored; {key.lower()!r} belongs in {place}")
        return given


class TensorParameters(Parameters):
    binary_data_size: Size | None = None
    shared_memory_region: str | None = Field(default=None, description="Not supported")


class OutputParameters(TensorParameters):
    binary_data: StrictBool | None = None
    dequantize: StrictBool = Field(default=False, description="Return float values as FP32")
    classification: Size = Field(default=0, description="Return this many of the largest elements")


class RequestParameters(Parameters):
    profile: str | None = Field(
        default=None, description="Whose arithmetic; may be a comma-separated list"
    )
    backend: str | None = Field(default=None, description="auto, native or reference")
    signature: str | None = Field(default=None, description="An entry point of a .tflite model")
    binary_data_output: StrictBool = False
    timeout: Size = Field(
        default=0, description="Microseconds that the request may wait for a worker"
    )
    sequence_id: int | str | None = Field(default=None, description="Not supported")

    @property
    def patience(self) -> float:
        """The timeout in seconds."""
        return self.timeout / 1e6 or math.inf


class OperandBody(Strict):
    name: Name = ""
    datatype: Datatype
    shape: Sizes
    quantization: QuantizationBody | None = None
    parameters: Annotated[TensorParameters, OrEmpty] = TensorParameters()
    data: Data = None


class InputBody(OperandBody):
    name: Name


class RequestedOutput(Strict):
    name: Name
    parameters: Annotated[OutputParameters, OrEmpty] = OutputParameters()


class ResultBody(Strict):
    """An operator's output. For `verify`, it carries the caller's results."""

    name: Name = ""
    datatype: Datatype
    shape: Sizes | None = None
    quantization: QuantizationBody | None = None
    parameters: Annotated[OutputParameters, OrEmpty] = OutputParameters()
    data: Data = None


class InferRequest(Strict):
    id: Id = None
    parameters: Annotated[RequestParameters, OrEmpty] = RequestParameters()
    inputs: Annotated[list[InputBody], TENSORS]
    outputs: Annotated[list[RequestedOutput], TENSORS] | None = None
    model_name: str | None = Field(
        default=None, description="Some clients send it; the URL decides"
    )
    model_version: str | None = Field(
        default=None, description="Some clients send it; the URL decides"
    )


class IndexRequest(BaseModel):
    ready: StrictBool = Field(default=False, description="List only the models that serve")


class ControlRequest(BaseModel):
    parameters: Annotated[dict[str, Any], OrEmpty] = Field(
        default={},
        description="For a load: `config` as JSON text, and `file:VERSION/NAME` as base64",
    )


def validate(schema: type[Envelope], document: Any, whole: str = "the body") -> Envelope:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise InvalidInput(_explain(error, document, whole)) from None


def _explain(error: ValidationError, document: Any, whole: str) -> str:
    # A union reports each of its branches; the one that got furthest is the one that was meant.
    errors = error.errors()
    first = max(
        (e for e in errors if e["loc"][:4] == errors[0]["loc"][:4]), key=lambda e: len(e["loc"])
    )
    path, value = "", document
    for step in first["loc"]:
        if isinstance(value, list) and isinstance(step, int):
            value = value[step]
            name = value.get("name") if isinstance(value, dict) else None
            path += f"[{step}]" + (f" ({name!r:.200})" if name else "")
        elif isinstance(value, dict) and (step in value or first["type"] == "missing"):
            value, path = value.get(step), f"{path}.{step!s:.80}"
    path = path.lstrip(".") or whole
    if first["type"] == "missing":
        return f"{path} is missing"
    if first["type"] == "extra_forbidden":
        return f"{path} is not a known field"
    rule = "it must be an object" if first["type"] == "model_type" else first["msg"]
    return f"{path} is {value!r:.80}: {rule.removeprefix('Value error, ')}"
