"""These routes' requests, and the shapes of their replies for the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from bittrue.conformance.divergence import Status
from bittrue.conformance.layout import Kind
from bittrue_service.wire import response_schemas
from bittrue_service.wire.request_schemas import (
    Data,
    Datatype,
    Id,
    InferRequest,
    Name,
    OperatorRequest,
    OrEmpty,
    OutputParameters,
    QuantizationBody,
    RequestParameters,
    ResultBody,
    Size,
    Sizes,
    Strict,
)

MAX_CASES = 1000

_MANY = Field(max_length=2**14, fail_fast=True)
_OPERANDS = Field(max_length=4096, fail_fast=True)


class DeviceTensor(ResultBody):
    name: Name


class ModelVerifyRequest(InferRequest):
    outputs: Annotated[list[DeviceTensor], _MANY] = Field(  # type: ignore[assignment]
        description="Any of the device's computed tensors"
    )


class CompareRequest(InferRequest):
    against: str = Field(description="The profile that takes the device's place")
    outputs: None = None


class OpenOperand(Strict):
    """What is left out is made up."""

    name: Name = ""
    datatype: Datatype | None = None
    shape: Sizes | None = None
    quantization: QuantizationBody | None = None
    parameters: Annotated[OutputParameters, OrEmpty] = OutputParameters()
    data: Data = None


def _lower_case(value: Any) -> Any:
    return value.lower().lstrip(".") if isinstance(value, str) else value


class VectorsRequest(Strict):
    id: Id = None
    parameters: Annotated[RequestParameters, OrEmpty] = RequestParameters()
    attributes: Annotated[dict[str, Any], OrEmpty] = Field(default_factory=dict)
    inputs: Annotated[list[OpenOperand | None], _OPERANDS] | None = None
    outputs: Annotated[list[OpenOperand], _OPERANDS] | None = None
    count: Annotated[Size, Field(ge=1, le=MAX_CASES)] = 20
    seed: Size = 0
    format: Annotated[
        Literal["json", "npz", "c", "tflite", "zip"], BeforeValidator(_lower_case)
    ] = "json"
    case: Annotated[Size, Field(lt=MAX_CASES)] = Field(0, description="Which one, for tflite")


class _ModelReply(BaseModel):
    id: str | None = None
    model_name: str
    model_version: str
    parameters: response_schemas.Used


class _Node(BaseModel):
    index: int
    op: str


class _PlacedNode(_Node):
    outputs: list[str]
    backend: Literal["native", "reference", "folded"]


class GraphNode(_PlacedNode):
    attributes: dict[str, Any]
    inputs: list[str | None]
    profile: str | None
    work: int


class GraphTensor(response_schemas.TensorMetadata):
    kind: Kind
    node: int | None = Field(description="The node that computes it")
    index: int | None = Field(None, description="Its number in a .tflite or .circle file")


class GraphReply(_ModelReply):
    inputs: list[str]
    outputs: list[str]
    states: list[str]
    nodes: list[GraphNode]
    tensors: list[GraphTensor]


class TimedNode(_PlacedNode):
    seconds: float


class TraceReply(_ModelReply):
    outputs: list[response_schemas.OutputTensor]
    nodes: list[TimedNode]


class FittingFault(BaseModel):
    name: str
    kind: str
    description: str


class Difference(BaseModel):
    mismatches: int
    max_abs_diff: response_schemas.Number
    examples: list[response_schemas.Mismatch]


class TensorDifference(Difference):
    name: str
    elements: int
    own: Difference | None = Field(description="Of the node alone, on the device's own inputs")


class _Explained(BaseModel):
    op: str
    status: Status
    suspects: list[int] = Field(description="The nodes among which its own cause lies")
    explained_by: list[str]
    faults: list[FittingFault]


class JudgedNode(_Explained):
    index: int
    tensors: list[TensorDifference]


class FirstDivergence(_Explained):
    node: int
    tensor: str


class ModelVerifyReply(_ModelReply):
    match: bool
    summary: str
    explained_by: list[str]
    first_divergence: FirstDivergence | None
    nodes: list[JudgedNode]


class CompareReply(ModelVerifyReply):
    against: str


class OperatorVerifyReply(response_schemas.VerifyReply):
    faults: list[FittingFault]


class VectorsReply(BaseModel):
    id: str | None = None
    format: Literal["bittrue-vectors"]
    format_version: int
    op: str
    seed: int
    parameters: response_schemas.Used
    cases: list[dict[str, Any]] = Field(description=f"Each is an {OperatorRequest.__name__}")
