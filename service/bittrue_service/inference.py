"""One request to a model, from its body to its reply."""

import math
import time
from typing import Any

from starlette.responses import Response

from bittrue import InvalidInput, LimitExceeded, Tensor, TensorSpec, Unsupported
from bittrue.runtime.executor import Cost
from bittrue.tensor import Array, DType
from bittrue_service.conversions import classify, dequantize, quantize
from bittrue_service.repository.served import ServedModel
from bittrue_service.scheduler import timed_out
from bittrue_service.settings import Settings
from bittrue_service.wire.body import Body
from bittrue_service.wire.datatypes import DTYPES, NAMES
from bittrue_service.wire.document import parse_document
from bittrue_service.wire.reply import Output, check_reply_size, tensor_response
from bittrue_service.wire.requests import (
    InferRequest,
    InputBody,
    OutputParameters,
    RequestParameters,
    validate,
)
from bittrue_service.wire.tensors import TensorReader, quantization_of, refuse_shared_memory

# Rough costs of a reply's element, and of a step that runs an operator of its own.
_SECONDS_PER_OUTPUT = 30e-9
_SECONDS_PER_CLASS = 2e-6
_PLAIN_OUTPUT = OutputParameters()


class Inference:
    """Constructing it checks the whole envelope, and decodes no tensor yet."""

    def __init__(self, model: ServedModel, body: Body, settings: Settings) -> None:
        self._started = time.perf_counter()
        self._model, self._body, self._settings = model, body, settings
        if body.is_raw:
            self._request = _raw_request(model, body)
        else:
            self._request = validate(
                InferRequest, parse_document(body.json, settings.max_json_depth)
            )
        parameters = self._request.parameters
        refuse_sequences(parameters)
        self.patience = parameters.patience
        self._selection = model.select(parameters.profile, parameters.backend)
        self._inputs = self._match_inputs()
        self._outputs = self._match_outputs()
        self.cost = self._checked_cost()
        self.seconds = {"compute_input": time.perf_counter() - self._started}

    @property
    def expected_seconds(self) -> float:
        executor, find = self._model.if_compiled(self._selection), self._model.default.inputs.find
        converts = any(DTYPES[x.datatype] != find(name).dtype for name, x in self._inputs.items())
        if executor is None or converts or any(x.dequantize for _, _, x in self._outputs):
            return math.inf
        cost = self.cost if executor is self._model.default else executor.cost(self._shapes)
        classes = cost.samples * sum(x.classification for _, _, x in self._outputs)
        return (
            cost.seconds + cost.output_elements * _SECONDS_PER_OUTPUT + classes * _SECONDS_PER_CLASS
        )

    def run(self, accept_encoding: str, queue_seconds: float) -> Response:
        check_timeout(self._request.parameters, queue_seconds)
        started = time.perf_counter()
        arrays = self._decode()
        decoded = time.perf_counter()
        executor = self._model.executor(self._selection)
        results = executor.run(arrays, states=bool(executor.states.specs))
        computed = time.perf_counter()
        fields: dict[str, Any] = {} if self._request.id is None else {"id": self._request.id}
        fields |= {"model_name": self._model.name, "model_version": self._model.version}
        fields["parameters"] = {"profile": self._selection.profile, "backend": executor.backend}
        outputs = [self._present(*wanted, results) for wanted in self._outputs]
        response = tensor_response(fields, outputs, accept_encoding)
        self.seconds["compute_input"] += decoded - started
        self.seconds["compute_infer"] = computed - decoded
        self.seconds["compute_output"] = time.perf_counter() - computed
        return response

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self._inputs[name].shape) for name in self._model.default.inputs.specs]

    def _match_inputs(self) -> dict[str, InputBody]:
        ports, inputs = self._model.default.inputs, {}
        for tensor in self._request.inputs:
            spec, label = ports.find(tensor.name), f"input {tensor.name!r:.200}"
            if spec.name in inputs:
                raise InvalidInput(f"{label} is given twice")
            inputs[spec.name] = tensor
            takes = [NAMES[spec.dtype], *(["FP32"] if _is_quantized(spec) else [])]
            if tensor.datatype not in takes:
                wanted = ", or ".join(takes) + (" to be quantized" if takes[1:] else "")
                raise InvalidInput(
                    f"{label} has datatype {tensor.datatype}; the model takes {wanted}"
                )
            if tensor.quantization and quantization_of(label, tensor) != spec.quantization:
                raise InvalidInput(
                    f"{label} states a quantization unlike the model's, {spec.quantization}"
                )
        ports.require_all(inputs)
        return inputs

    def _match_outputs(self) -> list[tuple[str, TensorSpec, OutputParameters]]:
        ports = self._model.default.outputs
        if not self._request.outputs:
            return [(name, spec, _PLAIN_OUTPUT) for name, spec in ports.specs.items()]
        outputs = {}
        for wanted in self._request.outputs:
            label = f"output {wanted.name!r:.200}"
            if wanted.name in outputs:
                raise InvalidInput(f"{label} is asked for twice")
            refuse_shared_memory(label, wanted.parameters)
            outputs[wanted.name] = wanted.name, ports.find(wanted.name), wanted.parameters
        return list(outputs.values())

    def _checked_cost(self) -> Cost:
        settings, batch_limit = self._settings, self._model.config.max_batch_size
        cost = self._model.default.cost(self._shapes)
        for amount, limit, what in (
            (cost.samples, batch_limit or math.inf, "samples in its batch"),
            (cost.output_elements, settings.max_elements, "elements in its outputs"),
            (cost.work, settings.max_work, "operations to do"),
        ):
            if amount > limit:
                raise LimitExceeded(f"the request has {amount:,} {what}; the limit is {limit:,}")
        # The cost does not tell the outputs apart, so each counts with its share of one sample's.
        every = (
            *self._model.default.outputs.specs.values(),
            *self._model.default.states.specs.values(),
        )
        scale = cost.output_elements / max(sum(math.prod(x.shape or ()) for x in every), 1)
        sizes = (
            sent_as(
                round(scale * math.prod(spec.shape or ())),
                spec.dtype,
                wanted,
                self._request.parameters,
            )
            for _, spec, wanted in self._outputs
        )
        check_reply_size(sizes, settings.max_reply_bytes)
        return cost

    def _decode(self) -> dict[str, Array]:
        reader, arrays = TensorReader(self._body.binary, self._settings.op_limits), {}
        for name, tensor in self._inputs.items():
            arrays[name] = reader.read(f"input {tensor.name!r:.200}", tensor, tuple(tensor.shape))
        reader.finish()
        for name in arrays:
            spec = self._model.default.inputs.find(name)
            if arrays[name].dtype != spec.dtype:
                arrays[name] = quantize(arrays[name], spec, self._selection, self._model.pool)
        return arrays

    def _present(
        self, name: str, spec: TensorSpec, wanted: OutputParameters, results: dict[str, Array]
    ) -> Output:
        tensor, model = Tensor(results[spec.name], spec.quantization, spec.name), self._model
        if wanted.dequantize:
            tensor = dequantize(tensor, self._selection, model.pool)
        if wanted.classification:
            tensor = classify(tensor, wanted.classification, model.labels, model.default.by_sample)
        binary = wants_binary(wanted, self._request.parameters)
        return Output(name, tensor.data, tensor.quantization, binary)


def wants_binary(output: OutputParameters, request: RequestParameters) -> bool:
    return request.binary_data_output if output.binary_data is None else output.binary_data


def sent_as(
    elements: int, dtype: DType, output: OutputParameters, request: RequestParameters
) -> tuple[int, DType, bool]:
    """An output as `check_reply_size` takes it. Classes have a limit of their own."""
    dtype = DTYPES["FP32"] if output.dequantize else dtype
    return 0 if output.classification else elements, dtype, wants_binary(output, request)


def refuse_sequences(parameters: RequestParameters) -> None:
    if parameters.sequence_id:
        raise Unsupported("sequences are not supported: the server keeps no state between requests")


def check_timeout(parameters: RequestParameters, queue_seconds: float) -> None:
    """For a request whose JSON was too long to parse before it reached a worker."""
    if queue_seconds > parameters.patience:
        raise timed_out(parameters.patience)


def _is_quantized(spec: TensorSpec) -> bool:
    return spec.quantization is not None and spec.dtype.kind in "iu"


def _raw_request(model: ServedModel, body: Body) -> InferRequest:
    """Triton's raw form: the body is one sample of the only input, and outputs are binary."""
    specs = list(model.default.inputs.specs.values())
    shape = list(specs[0].shape_signature or ()) if len(specs) == 1 else []
    if model.default.by_sample:
        shape[:1] = [1]
    if len(specs) != 1 or shape.count(-1) > 1:
        raise InvalidInput(
            "a raw binary request needs a model of one input and one free size at most"
        )
    fixed = math.prod(size for size in shape if size != -1) * specs[0].dtype.itemsize
    shape = [len(body.binary) // max(fixed, 1) if size == -1 else size for size in shape]
    tensor: dict[str, Any] = {
        "name": specs[0].name,
        "datatype": NAMES[specs[0].dtype],
        "shape": shape,
    }
    tensor["parameters"] = {"binary_data_size": len(body.binary)}
    return validate(InferRequest, {"inputs": [tensor], "parameters": {"binary_data_output": True}})
