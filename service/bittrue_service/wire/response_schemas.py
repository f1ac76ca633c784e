"""The shapes of replies, for the OpenAPI document. Tests hold the real replies to them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from bittrue_service.wire.request_schemas import QuantizationBody

Number = float | Literal["NaN", "Infinity", "-Infinity"]


class ErrorReply(BaseModel):
    error: str


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class Health(BaseModel):
    live: bool
    ready: bool | None = None


class ModelReady(BaseModel):
    name: str
    ready: bool


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int] = Field(description="-1 is any size")
    quantization: QuantizationBody | None = None


class SignatureMetadata(BaseModel):
    name: str
    inputs: list[TensorMetadata] | None = None
    outputs: list[TensorMetadata] | None = None
    states: list[TensorMetadata] | None = None
    error: str | None = Field(None, description="Why it does not serve")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    states: list[TensorMetadata] | None = Field(
        None, description="Optional as inputs, and outputs only when asked for"
    )
    signature: str | None = Field(None, description="The one described, if there are others")
    signatures: list[SignatureMetadata] | None = Field(None, description="The others")


class TensorConfig(BaseModel):
    name: str
    data_type: str
    dims: list[int] = Field(description="Without the batch, if `max_batch_size` is above 0")


class ModelConfiguration(BaseModel):
    name: str
    platform: str
    backend: str
    max_batch_size: int
    input: list[TensorConfig]
    output: list[TensorConfig]
    parameters: dict[str, dict[Literal["string_value"], str]]
    dynamic_batching: dict[Literal["max_queue_delay_microseconds"], int] | None = None


class Duration(BaseModel):
    count: int
    ns: int


class VersionStatistics(BaseModel):
    name: str
    version: str
    last_inference: int = Field(description="Milliseconds since 1970")
    inference_count: int
    execution_count: int
    inference_stats: dict[str, Duration]
    batch_stats: list[dict[str, int | Duration]]
    response_stats: dict[str, Any]
    memory_usage: list[Any]


class Statistics(BaseModel):
    model_stats: list[VersionStatistics]


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY", "LOADING", "UNAVAILABLE"]
    reason: str


class Used(BaseModel):
    profile: str
    backend: str


class OutputTensor(TensorMetadata):
    data: list[bool | float | str] | None = Field(None, description="Left out when binary")
    parameters: dict[Literal["binary_data_size"], int] | None = None


IntegerParameters = Annotated[
    dict[str, Any] | None, Field(description="Multipliers, shifts, offsets, limits and padding")
]


class _Results(BaseModel):
    id: str | None = None
    parameters: Used
    outputs: list[OutputTensor]


class OperatorReply(_Results):
    integer_parameters: IntegerParameters = None


class InferReply(_Results):
    model_name: str
    model_version: str


class Mismatch(BaseModel):
    output: int | None = Field(None, description="Its position, if the operator has several")
    index: list[int]
    expected: Number | bool = Field(description="The profile's result")
    actual: Number | bool = Field(description="The caller's")


class VerifyReply(BaseModel):
    id: str | None = None
    parameters: Used
    match: bool
    mismatches: int
    max_abs_diff: Number
    examples: list[Mismatch]
    explained_by: list[str]


class OperandDescription(BaseModel):
    name: str
    datatypes: list[str]
    optional: bool
    repeated: bool


class KernelDescription(BaseModel):
    datatypes: list[str] = Field(description="Those of the leading inputs, then the output's")
    profile: str
    backends: list[str]


class OperatorDescription(BaseModel):
    name: str
    aliases: list[str]
    inputs: list[OperandDescription]
    outputs: list[OperandDescription]
    attributes: dict[str, Any] = Field(description="A JSON schema for each")
    datatypes: list[list[str]]
    profiles: list[str]
    backends: list[str]
    kernels: list[KernelDescription]
    example: dict[str, Any] | None = Field(description="A body for `infer`")


class ProfileDescription(BaseModel):
    name: str
    follows: str
    checked_against: str | None


class OperatorList(BaseModel):
    ops: list[OperatorDescription]
    profiles: list[ProfileDescription]
