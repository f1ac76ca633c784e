"""One request to a single operator, from its body to its reply."""

from typing import Any

from bittrue import InvalidInput, Tensor, TensorSpec
from bittrue.api.run_op import prepare_op, run_prepared
from bittrue.api.selection import select
from bittrue.conformance.integer_parameters import integer_parameters
from bittrue.conformance.verify import verify_op
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array
from bittrue_service.diagnosis.reports import difference_report, faults_report
from bittrue_service.inference.conversions import classify, dequantize
from bittrue_service.inference.validation import (
    check_timeout,
    refuse_sequences,
    sent_as,
    wants_binary,
)
from bittrue_service.operators.bodies import INT4, OperandBody, OperatorRequest, read_int4
from bittrue_service.settings import Settings
from bittrue_service.wire.body import Body
from bittrue_service.wire.decode import (
    TensorReader,
    dtype_of,
    quantization_of,
    refuse_shared_memory,
)
from bittrue_service.wire.encode import (
    Encoded,
    Output,
    encode_json,
    encode_tensors,
    reserve_reply,
)
from bittrue_service.wire.json_envelope import parse_document
from bittrue_service.wire.request_schemas import (
    OutputParameters,
    ResultBody,
    validate,
)


class OperatorCall:
    """Constructing it decodes the inputs and prepares the kernel, which bounds the work."""

    def __init__(
        self, op: str, body: Body, settings: Settings, pool: WorkerPool, queue_seconds: float
    ) -> None:
        self._pool, self._limits = pool, settings.op_limits
        self._max_reply_bytes = settings.max_reply_bytes
        request = validate(OperatorRequest, parse_document(body.json, settings.max_json_depth))
        self._request, self._outputs = request, request.outputs or []
        refuse_sequences(request.parameters)
        check_timeout(request.parameters, queue_seconds)
        self._reader = TensorReader(body.binary, self._limits)
        self._step = prepare_op(
            op,
            [
                self._input(position, tensor) if tensor else None
                for position, tensor in enumerate(request.inputs)
            ],
            [_spec(position, tensor) for position, tensor in enumerate(self._outputs)],
            request.attributes,
            request.parameters.profile or None,
            request.parameters.backend or "reference",
            self._limits,
        )

    def infer(self, accept_encoding: str) -> Encoded:
        # A body made for `verify` works here too.
        for position, tensor in enumerate(self._outputs):
            if tensor.parameters.binary_data_size is not None:
                self._callers_result(position, tensor)
        self._reader.finish()
        sizes = (
            sent_as(each.size, each.dtype, self._wanted(position), self._request.parameters)
            for position, each in enumerate(self._step.call.outputs)
        )
        reserve_reply(sizes, self._max_reply_bytes)
        results, backend = run_prepared(self._step, self._pool)
        outputs = [self._present(position, result) for position, result in enumerate(results)]
        return encode_tensors(self._fields(backend), outputs, accept_encoding)

    def verify(self) -> Encoded:
        if not self._outputs:
            raise InvalidInput("outputs is missing; it must hold the results to verify as data")
        actual = [self._callers_result(*each) for each in enumerate(self._outputs)]
        self._reader.finish()
        verdict = verify_op(self._step, actual, self._pool, self._limits)
        comparison = verdict.comparison
        return encode_json(
            {
                **self._fields(verdict.backend),
                "match": not comparison.mismatches,
                **difference_report(comparison, names_outputs=len(actual) > 1),
                "explained_by": verdict.explained_by,
                "faults": faults_report(verdict.faults),
            }
        )

    def _input(self, position: int, tensor: OperandBody) -> Tensor:
        label = _label("input", position, tensor)
        if tensor.datatype == INT4:
            self._limits.check_shape(label, tuple(tensor.shape))
            values = read_int4(self._reader, label, tensor)
        else:
            values = self._reader.read(label, tensor, tuple(tensor.shape))
        return Tensor(values, quantization_of(label, tensor), tensor.name)

    def _callers_result(self, position: int, tensor: ResultBody) -> Array:
        shape = self._step.call.outputs[position].shape
        return self._reader.read(_label("output", position, tensor), tensor, shape)

    def _present(self, position: int, result: Tensor) -> Output:
        asked = self._outputs[position] if self._outputs else None
        wanted = self._wanted(position)
        if wanted.dequantize:
            result = dequantize(result, select(self._step.key.profile, "reference"), self._pool)
        if wanted.classification:
            result = classify(result, wanted.classification, (), batched=result.data.ndim > 1)
        name = asked.name if asked and asked.name else f"output{position}"
        binary = wants_binary(wanted, self._request.parameters)
        return Output(name, result.data, result.quantization, binary)

    def _wanted(self, position: int) -> OutputParameters:
        return self._outputs[position].parameters if self._outputs else OutputParameters()

    def _fields(self, backend: str) -> dict[str, Any]:
        fields: dict[str, Any] = {} if self._request.id is None else {"id": self._request.id}
        fields["parameters"] = {"profile": self._step.key.profile, "backend": backend}
        if self._request.parameters.integer_parameters:
            fields["integer_parameters"] = integer_parameters(self._step)
        return fields


def _spec(position: int, tensor: ResultBody) -> TensorSpec:
    label = _label("output", position, tensor)
    refuse_shared_memory(label, tensor.parameters)
    quantization = quantization_of(label, tensor)
    return TensorSpec(dtype_of(label, tensor), quantization, tensor.shape, tensor.name)


def _label(side: str, position: int, tensor: OperandBody | ResultBody) -> str:
    return f"{side} {position}" + (f" ({tensor.name!r:.200})" if tensor.name else "")
