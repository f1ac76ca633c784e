"""One request that looks inside a model, from its body to its reply."""

import math
from typing import Any, Generic, TypeVar

from bittrue import InvalidInput, LimitExceeded, Tensor
from bittrue.conformance.divergence import Inquiry, as_device, compare_profiles
from bittrue.conformance.layout import Layout, NamedTensor
from bittrue.conformance.memory_order import Evidence
from bittrue.conformance.summary import summarize_comparison, summarize_verdict
from bittrue.runtime import budget
from bittrue.runtime.planning.step import Selection
from bittrue.tensor import Array
from bittrue_service.diagnosis.bodies import CompareRequest, DeviceTensor, ModelVerifyRequest
from bittrue_service.diagnosis.meaning import meanings
from bittrue_service.diagnosis.reports import (
    graph_report,
    operator_request,
    placed_nodes,
    verdict_report,
)
from bittrue_service.inference.conversions import classify, dequantize, quantize
from bittrue_service.inference.validation import (
    CheckedRequest,
    sent_as,
    wants_binary,
)
from bittrue_service.repository.served import ServedModel
from bittrue_service.settings import Settings
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.decode import TensorReader, quantization_of, refuse_shared_memory
from bittrue_service.wire.encode import (
    Encoded,
    Output,
    encode_json,
    encode_tensors,
    reserve_reply,
)
from bittrue_service.wire.request_schemas import InferRequest, OutputParameters

Request = TypeVar("Request", bound=InferRequest)


def describe_graph(model: ServedModel, profile: str | None, backend: str | None) -> Encoded:
    selection = model.select(profile, backend)
    layout = Layout(model.executor(selection))
    graph = graph_report(layout)
    return encode_json(
        _header(model, selection, layout)
        | graph
        | meanings(graph, model.labels, model.output_labels)
    )


class ModelCall(Generic[Request]):
    """Constructing it checks the limits, and decodes the inputs."""

    def __init__(
        self, request: Request, model: ServedModel, binary: memoryview, settings: Settings
    ) -> None:
        self.request, self.model, self.settings = request, model, settings
        checked = CheckedRequest(
            model, self.request.model_copy(update={"outputs": None}), (), settings
        )
        if (samples := checked.cost.samples) != 1:
            raise InvalidInput(f"this route takes one sample, but the batch has {samples}")
        self.selection, self.reader = checked.selection, TensorReader(binary, checked.limits)
        self.inputs: dict[str, Array] = {}
        for name, each in checked.inputs.items():
            values = self.reader.read(each.label, each.tensor, each.shape)
            is_float = values.dtype != each.spec.dtype
            self.inputs[name] = (
                quantize(values, each.spec, self.selection, model.pool) if is_float else values
            )
        self.layout = self.layout_under(self.selection)

    @property
    def header(self) -> dict[str, Any]:
        echoed = {} if self.request.id is None else {"id": self.request.id}
        return echoed | _header(self.model, self.selection, self.layout)

    def layout_under(self, selection: Selection) -> Layout:
        with budget.of_request(self.settings.max_work):
            layout = Layout(self.model.executor(selection, traced=True), self.inputs)
        held = sum(
            math.prod(each.spec.shape or ()) * each.spec.dtype.itemsize
            for each in layout.tensors.values()
            if each.kind in ("computed", "internal")
        )
        if held > (limit := self.settings.max_reply_bytes):
            raise LimitExceeded(
                f"the model's tensors, which are all kept for this, come to {held:,} bytes; "
                f"the limit is {limit:,} (--max-reply-bytes)"
            )
        return layout


def trace(call: ModelCall[InferRequest], accept_encoding: str) -> Encoded:
    call.reader.finish()
    parameters, wanted = call.request.parameters, _wanted(call)
    sizes = (
        sent_as(math.prod(tensor.spec.shape or ()), tensor.spec.dtype, asked, parameters)
        for tensor, asked in wanted.values()
    )
    reserve_reply(sizes, call.settings.max_reply_bytes)
    arrays, seconds = call.layout.executor.timed_trace(call.inputs)
    outputs, model = [], call.model
    for name, (known, asked) in wanted.items():
        tensor = Tensor(arrays[known.spec.name], known.spec.quantization, name)
        if asked.dequantize:
            tensor = dequantize(tensor, call.selection, model.pool)
        if asked.classification:
            is_output = known.spec.name in model.default.outputs.specs
            labels = model.labels_of(known.spec.name) if is_output else ()
            is_batch = model.default.by_sample and tensor.data.shape[:1] == (1,)
            tensor = classify(tensor, asked.classification, labels, is_batch)
        outputs.append(
            Output(name, tensor.data, tensor.quantization, wants_binary(asked, parameters))
        )
    nodes = [x | {"seconds": seconds.get(x["index"], 0.0)} for x in placed_nodes(call.layout)]
    return encode_tensors(call.header | {"nodes": nodes}, outputs, accept_encoding)


def verify(call: ModelCall[ModelVerifyRequest]) -> Encoded:
    if call.request.outputs is None:
        raise InvalidInput("outputs is missing; it holds the device's tensors, unless files does")
    if call.request.layout or call.request.numbered_by:
        raise InvalidInput("layout and numbered_by apply only to files")
    supplied: dict[str, Evidence] = {}
    for tensor in call.request.outputs:
        known = call.layout.find(tensor.name)
        if known.spec.name in supplied:
            raise InvalidInput(f"tensor {known.spec.name!r:.200} is given twice")
        supplied[known.spec.name] = Evidence.of(_device_values(call.reader, tensor, known))
    call.reader.finish()
    if all(call.layout.tensors[name].node is None for name in supplied):
        raise InvalidInput("outputs must hold at least one of the device's computed tensors")
    inquiry = Inquiry(call.layout, call.inputs, supplied, call.model.pool)
    if call.request.operands_of is not None:
        return operands_reply(call, inquiry, call.request.operands_of)
    verdict = inquiry.verdict()
    summary = summarize_verdict(verdict, call.selection.profile)
    return encode_json(call.header | verdict_report(verdict, summary, call.layout))


def compare(call: ModelCall[CompareRequest]) -> Encoded:
    call.reader.finish()
    if not call.request.against:
        raise InvalidInput("against is empty; it must name a profile")
    other = call.model.select(call.request.against, call.request.parameters.backend)
    theirs, pool = call.layout_under(other), call.model.pool
    if call.request.operands_of is not None:
        inquiry = Inquiry(call.layout, call.inputs, as_device(theirs, call.inputs), pool)
        return operands_reply(call, inquiry, call.request.operands_of)
    verdict = compare_profiles(call.layout, theirs, call.inputs, pool)
    summary = summarize_comparison(verdict, call.selection.profile, other.profile)
    report = verdict_report(verdict, summary, call.layout)
    return encode_json(call.header | {"against": other.profile} | report)


def operands_reply(call: ModelCall[Any], inquiry: Inquiry, index: int) -> Encoded:
    """The node as the device ran it, as far as its tensors are known."""
    layout = call.layout
    step = layout.inferred.steps.get(index)
    if step is None or layout.graph.nodes[index].subgraphs:
        raise InvalidInput(f"operands_of is {index}, which is no node that runs as one operator")
    operands = (*step.call.inputs, *step.call.outputs)
    sizes = ((x.size, x.dtype, False) for x in operands)
    reserve_reply(sizes, call.settings.max_reply_bytes, copies=3)
    inquiry.locate(tries_faults=False)
    request = operator_request(layout, index, inquiry.believed)
    return encode_json(call.header | {"op": step.key.op, "request": request})


def _header(model: ServedModel, selection: Selection, layout: Layout) -> dict[str, Any]:
    used = {"profile": selection.profile, "backend": layout.executor.backend}
    return {"model_name": model.name, "model_version": model.version, "parameters": used}


def _wanted(call: ModelCall[InferRequest]) -> dict[str, tuple[NamedTensor, OutputParameters]]:
    if call.request.outputs is None:
        return {each.spec.name: (each, OutputParameters()) for each in call.layout.computed}
    wanted = {}
    for asked in call.request.outputs:
        label, known = f"tensor {asked.name!r:.200}", call.layout.find(asked.name)
        if asked.name in wanted:
            raise InvalidInput(f"{label} is asked for twice")
        if known.kind != "computed":
            raise InvalidInput(f"{label} is not computed: it is one of the model's {known.kind}s")
        refuse_shared_memory(label, asked.parameters)
        wanted[asked.name] = known, asked.parameters
    return wanted


def _device_values(reader: TensorReader, tensor: DeviceTensor, known: NamedTensor) -> Array:
    label, spec = f"tensor {tensor.name!r:.200}", known.spec
    if tensor.datatype != NAMES[spec.dtype]:
        raise InvalidInput(
            f"{label} has datatype {tensor.datatype}; in the model it is {NAMES[spec.dtype]}"
        )
    if tensor.quantization and spec.quantization not in (None, quantization_of(label, tensor)):
        raise InvalidInput(
            f"{label} states a quantization unlike the model's, {spec.quantization!s:.200}"
        )
    shape = spec.shape or ()
    stated = shape if tensor.shape is None else tuple(tensor.shape)
    # Dumps are often flat, or lack the batch. Any other shape is likely to be another layout.
    long_axes = [size for size in stated if size != 1]
    if long_axes not in ([size for size in shape if size != 1], [math.prod(shape)]):
        raise InvalidInput(f"{label} has shape {list(stated)}; in the model it has {list(shape)}")
    return reader.read(label, tensor, stated).reshape(shape)
