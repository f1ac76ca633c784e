"""These routes' requests, and the shapes of their replies for the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, StrictBool

from bittrue.conformance.layout import Kind
from bittrue.conformance.memory_order import Order
from bittrue.conformance.verdict import Extent, Status
from bittrue_service.wire import response_schemas
from bittrue_service.wire.request_schemas import (
    Data,
    Datatype,
    Id,
    InferRequest,
    InputBody,
    Name,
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


class UploadedFile(Strict):
    name: Annotated[str, Field(max_length=4096)]
    size: Size | None = Field(None, description="Its bytes end the body, in the order of the files")
    text: str | None = Field(None, description="Its content, in place of `size`")
    folder: Annotated[str, Field(max_length=4096)] | None = Field(
        None, description="The start of `name` that is the folder that it came in"
    )
    tensor: Name | None = Field(None, description="The tensor that it holds, whatever its name")


def _upper_case(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


_OPERANDS_OF = "A node's index. The reply is then that node as an operator request, and no verdict"


class ModelVerifyRequest(InferRequest):
    inputs: Annotated[list[InputBody], _OPERANDS] = Field(
        [], description="Those that `files` lacks"
    )
    outputs: Annotated[list[DeviceTensor], _MANY] | None = Field(  # type: ignore[assignment]
        None, description="Any of the device's computed tensors"
    )
    files: Annotated[list[UploadedFile], _MANY] | None = Field(
        None, description="The device's dump, in place of `outputs`"
    )
    layout: Annotated[Order | None, BeforeValidator(_upper_case)] = Field(
        None, description="The order of the tensors in `files`"
    )
    numbered_by: Literal["tensor", "node"] | None = Field(
        None, description="What a name like 12.bin counts"
    )
    prefer_dumped_inputs: StrictBool = Field(
        False, description="Use `inputs` only if `files` holds none"
    )
    operands_of: Size | None = Field(None, description=_OPERANDS_OF)


class ReadRequest(Strict):
    parameters: Annotated[RequestParameters, OrEmpty] = RequestParameters()
    files: Annotated[list[UploadedFile], _MANY] = Field([])


class CompareRequest(InferRequest):
    against: str = Field(description="The profile that takes the device's place")
    outputs: None = None
    operands_of: Size | None = Field(None, description=_OPERANDS_OF)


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
    integer_parameters: response_schemas.IntegerParameters
    work: int


class GraphTensor(response_schemas.TensorMetadata):
    kind: Kind
    node: int | None = Field(description="The node that computes it")
    index: int | None = Field(None, description="Its number in a .tflite or .circle file")


class Meaning(BaseModel):
    kind: Literal["classes", "detections", "mask"]
    count: int = Field(description="How many classes there are")
    outputs: dict[str, str] = Field(description="The outputs' names, by the part that they play")
    labels: list[str]
    axis: int | None = Field(None, description="Of a mask's scores. Null if it holds classes")


class GraphReply(_ModelReply):
    inputs: list[str]
    outputs: list[str]
    states: list[str]
    other_inputs: dict[str, str] = Field(description="The other signature that has each name")
    nodes: list[GraphNode]
    tensors: list[GraphTensor]
    results: list[Meaning]
    warning: str | None = Field(description="Set if the model's labels fit no output")


class IgnoredFile(BaseModel):
    file: str
    reason: str


class ReadReply(BaseModel):
    outputs: list[response_schemas.OutputTensor]
    inputs: list[dict[str, Any]] = Field(description="The files that each tensor is `from`")
    pictures: list[dict[str, str]] = Field(
        description="The input's `name` for each picture's `file`"
    )
    ignored: list[IgnoredFile]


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
    extent: Extent = Field(description="All of it, its first values, or its CRC-32 was checked")
    own: Difference | None = Field(description="Of the node alone, on the device's own inputs")


class _Explained(BaseModel):
    op: str
    status: Status
    suspects: list[int] = Field(description="The nodes among which its own cause lies")
    explained_by: list[str]
    faults: list[FittingFault]
    where: str | None = Field(description="Where its own differences lie")
    fallback: str | None = Field(description="The profile that stood in for one with no kernel")


class JudgedNode(_Explained):
    index: int
    tensors: list[TensorDifference]


class FirstDivergence(_Explained):
    node: int
    tensor: str


class Follows(BaseModel):
    profiles: list[str]
    exceptions: list[JudgedNode] = Field(description="Judged by the first of the profiles")


class OperandsReply(_ModelReply):
    op: str
    request: dict[str, Any] = Field(description="An OperatorRequest with results")


class ModelVerifyReply(_ModelReply):
    match: bool
    summary: str
    explained_by: list[str]
    first_divergence: FirstDivergence | None
    nodes: list[JudgedNode]
    checked: int = Field(description="How many tensors were checked")
    computed: int = Field(description="How many the model computes")
    follows: Follows | None = Field(description="Profiles that explain all but a few nodes")
    constants: list[TensorDifference]
    found_layout: Order | None = Field(description="Set if the tensors turned out to be permuted")
    inputs: list[dict[str, Any]] | None = Field(None, description="Those read from `files`")
    files: dict[str, str] | None = Field(None, description="Where each tensor was found")
    ignored: list[IgnoredFile] | None = None


class CompareReply(ModelVerifyReply):
    against: str


class OperatorVerifyReply(response_schemas.VerifyReply):
    faults: list[FittingFault]
    integer_parameters: response_schemas.IntegerParameters = None


class VectorsReply(BaseModel):
    id: str | None = None
    format: Literal["bittrue-vectors"]
    format_version: int
    op: str
    seed: int
    parameters: response_schemas.Used
    cases: list[dict[str, Any]] = Field(description="Each is an OperatorRequest")
