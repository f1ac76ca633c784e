"""One request to a model: decode, compute, encode."""

import time
from collections.abc import Hashable
from typing import Any, Generic, Protocol, TypeVar

from bittrue import Tensor, TensorSpec
from bittrue.memory import claim
from bittrue.runtime import budget
from bittrue.runtime.executor import Executor
from bittrue.tensor import Array
from bittrue_service.inference.conversions import classify, dequantize, quantize
from bittrue_service.inference.validation import CheckedRequest, check_timeout, wants_binary
from bittrue_service.observability.statistics import Execution
from bittrue_service.repository.served import ServedModel
from bittrue_service.wire.encode import Output
from bittrue_service.wire.request_schemas import OutputParameters

Reply = TypeVar("Reply", covariant=True)

# Rough costs of a byte to parse, a reply's element, a class, a conversion's operator, and a photo.
_SECONDS_PER_BYTE = 8e-9
_SECONDS_PER_OUTPUT = 30e-9
_SECONDS_PER_CLASS = 2e-6
_SECONDS_PER_CONVERSION = 300e-6
_SECONDS_PER_PHOTO = 5e-3


class Request(Protocol[Reply]):
    """A request in a transport's own form. Its methods may run on a worker."""

    def check(self, on_the_loop: bool) -> CheckedRequest | None:
        """Checks all but the data. None only `on_the_loop`, where that could take too long."""

    def bytes_to_convert(self, checked: CheckedRequest) -> int:
        """Those that `decode` must parse or that are quantized after it."""

    def decode(self, checked: CheckedRequest) -> dict[str, Array]:
        """By the model's own names, in the datatypes that were sent. Photos are `bytes`."""

    def encode(self, fields: dict[str, Any], outputs: list[Output]) -> Reply: ...


class Inference(Generic[Reply]):
    def __init__(
        self, model: ServedModel, request: Request[Reply], checked: CheckedRequest, seconds: float
    ) -> None:
        self._request, self._checked = request, checked
        self.model = model.at_signature(checked.parameters.signature)
        self.executor: Executor = self.model.executor(checked.selection)
        self.cost, self.patience = checked.cost, checked.parameters.patience
        self.seconds = {"compute_input": seconds}

    @classmethod
    def of(
        cls, model: ServedModel, request: Request[Reply], on_the_loop: bool
    ) -> "Inference[Reply] | None":
        started = time.perf_counter()
        if (checked := request.check(on_the_loop)) is None:
            return None
        return cls(model, request, checked, time.perf_counter() - started)

    @property
    def kind(self) -> Hashable:
        """Equal for requests that may run as one batch, and None for one that must run alone."""
        return self._checked.kind and (self.model, self._checked.kind)

    @property
    def expected_seconds(self) -> float:
        checked, executor = self._checked, self.executor
        is_free = executor.has_free_size
        return (
            (checked.model_seconds if is_free else executor.cost(checked.shapes).seconds)
            + self._request.bytes_to_convert(checked) * _SECONDS_PER_BYTE
            + (checked.quantizes + checked.dequantizes) * _SECONDS_PER_CONVERSION
            + self.cost.output_elements * _SECONDS_PER_OUTPUT
            + checked.classes * _SECONDS_PER_CLASS
            + checked.photos * _SECONDS_PER_PHOTO
        )

    def run(self, queue_seconds: float) -> Reply:
        return self.reply(self.compute(self.decode(queue_seconds)))

    def decode(self, queue_seconds: float) -> dict[str, Array]:
        started, checked = time.perf_counter(), self._checked
        check_timeout(checked.parameters, queue_seconds)
        claim(checked.reply_bytes)
        arrays = self._request.decode(checked)
        if checked.photos:
            self._prepare_photos(arrays)
        for name, each in checked.inputs.items() if checked.quantizes else ():
            if arrays[name].dtype != each.spec.dtype:
                arrays[name] = quantize(arrays[name], each.spec, checked.selection, self.model.pool)
        self.seconds["compute_input"] += time.perf_counter() - started
        return arrays

    def _prepare_photos(self, arrays: dict[str, Array]) -> None:
        checked, model = self._checked, self.model
        for name, each in checked.inputs.items():
            if each.photos:
                values = each.photos.prepare(each.label, list(arrays[name]), checked.settings)
                # By no chosen profile, so that a photo gives every profile the same input.
                is_float = values.dtype != each.spec.dtype
                arrays[name] = quantize(values, each.spec, None, model.pool) if is_float else values
        shapes = [arrays[name].shape for name in model.default.inputs.specs]
        if shapes != checked.shapes:
            self.cost, reply_bytes = checked.cost_of(model, shapes)
            claim(reply_bytes - checked.reply_bytes)

    def compute(self, arrays: dict[str, Array]) -> dict[str, Array]:
        started, executor = time.perf_counter(), self.executor
        if executor.sizes_follow_shapes:
            results = executor.run(arrays, states=bool(executor.states.specs))
        else:
            results = self._compute_within_limits(arrays)
        self.ran_in(Execution(self.cost.samples, time.perf_counter() - started))
        return results

    def _compute_within_limits(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """For a model whose work and results only the run can count."""
        checked, executor = self._checked, self.executor
        with budget.of_request(checked.settings.max_work):
            results = executor.run(arrays, states=bool(executor.states.specs))
        checked.check_results(self.model, results)
        return results

    def ran_in(self, execution: Execution) -> None:
        self.execution, self.seconds["compute_infer"] = execution, execution.seconds
        if self.executor.has_free_size:
            self._checked.model_seconds = self.executor.cost(self._checked.shapes).seconds

    def reply(self, results: dict[str, Array]) -> Reply:
        started, checked = time.perf_counter(), self._checked
        fields = {
            "model_name": self.model.name,
            "model_version": self.model.version,
            "parameters": {"profile": checked.selection.profile, "backend": self.executor.backend},
        }
        outputs = [self._present(*wanted, results) for wanted in checked.outputs]
        reply = self._request.encode(fields, outputs)
        self.seconds["compute_output"] = time.perf_counter() - started
        return reply

    def _present(
        self, name: str, spec: TensorSpec, wanted: OutputParameters, results: dict[str, Array]
    ) -> Output:
        binary, model = wants_binary(wanted, self._checked.parameters), self.model
        values = results[spec.name]
        if reshape := model.output_reshapes.get(spec.name):
            values = values.reshape(reshape.for_client(values.shape))
        if not wanted.dequantize and not wanted.classification:
            return Output(name, values, spec.quantization, binary)
        tensor = Tensor(values, spec.quantization, spec.name)
        if wanted.dequantize:
            tensor = dequantize(tensor, self._checked.selection, model.pool)
        if wanted.classification:
            labels = model.labels_of(spec.name)
            tensor = classify(tensor, wanted.classification, labels, model.is_batched)
        return Output(name, tensor.data, tensor.quantization, binary)
