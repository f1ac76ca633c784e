"""Validates all of a request but its tensors' data."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from bittrue import InvalidInput, LimitExceeded, TensorSpec, Unsupported
from bittrue.runtime.executor import Cost
from bittrue.tensor import Array, DType, Shape
from bittrue_service.photos import Preparation
from bittrue_service.repository.served import ServedModel
from bittrue_service.scheduling.admission import timed_out
from bittrue_service.settings import Settings
from bittrue_service.wire.datatypes import DTYPES, NAMES
from bittrue_service.wire.decode import quantization_of, refuse_shared_memory
from bittrue_service.wire.encode import check_reply_size
from bittrue_service.wire.json_envelope import ArrayText
from bittrue_service.wire.request_schemas import (
    InferRequest,
    InputBody,
    OutputParameters,
    RequestParameters,
)

_PLAIN_OUTPUT = OutputParameters()


@dataclass(frozen=True)
class CheckedInput:
    """`array` is the place of its data among the document's arrays; `tensor` then holds none.

    With `photos`, the tensor holds files, and `shape` is that of the values that they will give.
    """

    spec: TensorSpec
    label: str
    tensor: InputBody
    shape: Shape
    array: int | None
    photos: Preparation | None


class CheckedRequest:
    """It holds neither the model nor the body, so keeping it keeps nothing large alive."""

    def __init__(
        self,
        model: ServedModel,
        request: InferRequest,
        arrays: Sequence[ArrayText],
        settings: Settings,
    ) -> None:
        self.parameters, self.settings = request.parameters, settings
        self.limits = settings.op_limits
        refuse_sequences(self.parameters)
        model = model.at_signature(self.parameters.signature)
        self.selection = model.select(self.parameters.profile, self.parameters.backend)
        self.inputs = _match_inputs(model, request, arrays)
        self.outputs = _match_outputs(model, request)
        self.shapes = [self.inputs[name].shape for name in model.default.inputs.specs]
        self.cost, self.reply_bytes = self.cost_of(model, self.shapes)
        self.photos = sum(x.tensor.shape[0] for x in self.inputs.values() if x.photos)
        self.quantizes = sum(
            DTYPES[x.tensor.datatype] != x.spec.dtype for x in self.inputs.values() if not x.photos
        )
        self.dequantizes = sum(wanted.dequantize for _, _, wanted in self.outputs)
        self.classes = self.cost.samples * sum(x.classification for _, _, x in self.outputs)
        self.kind = self._kind(model)
        # For a model with free sizes: its time as of the last run of a request like this one.
        self.model_seconds = math.inf

    def _kind(self, model: ServedModel) -> Hashable:
        """Equal for requests whose samples can be joined in one run, and None if they cannot."""
        samples, shapes = self.cost.samples, {name: x.shape for name, x in self.inputs.items()}
        # The run refuses a state of another batch size. Two such could cancel out in a joint one.
        if (
            model.default.by_sample
            and samples
            and not any(x.photos and x.photos.has_free_size for x in self.inputs.values())
            and all(x[:1] == (samples,) for x in shapes.values())
        ):
            return self.selection, frozenset((name, shape[1:]) for name, shape in shapes.items())
        return None

    def cost_of(self, model: ServedModel, shapes: Sequence[Shape]) -> tuple[Cost, int]:
        """With the most bytes that the reply can have. Also checks the limits."""
        executor, settings = model.default, self.settings
        cost = executor.cost(shapes)
        samples = shapes[0][0] if model.is_batched and shapes else cost.samples
        check_amounts(model, settings, samples, cost.output_elements, cost.work)
        # The cost does not tell the outputs apart, so each counts with its share of one sample's.
        every = (*executor.outputs.specs.values(), *executor.states.specs.values())
        scale = cost.output_elements / max(sum(math.prod(x.shape or ()) for x in every), 1)
        sizes = (
            sent_as(round(scale * math.prod(spec.shape or ())), spec.dtype, wanted, self.parameters)
            for _, spec, wanted in self.outputs
        )
        return cost, check_reply_size(sizes, settings.max_reply_bytes)

    def check_results(self, model: ServedModel, results: Mapping[str, Array]) -> None:
        """For sizes that depend on values."""
        check_amounts(model, self.settings, 1, sum(each.size for each in results.values()), 0)
        sizes = (
            sent_as(results[spec.name].size, spec.dtype, wanted, self.parameters)
            for _, spec, wanted in self.outputs
        )
        check_reply_size(sizes, self.settings.max_reply_bytes)


def check_amounts(
    model: ServedModel, settings: Settings, samples: int, elements: int, work: int
) -> None:
    batch = model.config.max_batch_size or math.inf
    for amount, limit, what, flag in (
        (samples, batch, "samples in its batch", "the model's max_batch_size"),
        (elements, settings.max_elements, "elements in its outputs", "--max-elements"),
        (work, settings.max_work, "operations to do", "--max-work"),
    ):
        if amount > limit:
            raise LimitExceeded(
                f"the request has {amount:,} {what}; the limit is {limit:,} ({flag})"
            )


def wants_binary(output: OutputParameters, request: RequestParameters) -> bool:
    return request.binary_data_output if output.binary_data is None else output.binary_data


def sent_as(
    elements: int, dtype: DType, output: OutputParameters, request: RequestParameters
) -> tuple[int, DType, bool]:
    """An output as `check_reply_size` takes it. Classes have a limit of their own."""
    dtype = DTYPES["FP32"] if output.dequantize else dtype
    return 0 if output.classification else elements, dtype, wants_binary(output, request)


def check_timeout(parameters: RequestParameters, queue_seconds: float) -> None:
    """For a request whose JSON was too long to parse before it reached a worker."""
    if queue_seconds > parameters.patience:
        raise timed_out(parameters.patience)


def refuse_sequences(parameters: RequestParameters) -> None:
    if parameters.sequence_id:
        raise Unsupported("sequences are not supported: the server keeps no state between requests")


def _match_inputs(
    model: ServedModel, request: InferRequest, arrays: Sequence[ArrayText]
) -> dict[str, CheckedInput]:
    ports, inputs = model.default.inputs, {}
    places = {id(array): place for place, array in enumerate(arrays)}
    for tensor in request.inputs:
        spec, label = ports.find(tensor.name), f"input {tensor.name!r:.200}"
        if spec.name in inputs:
            raise InvalidInput(f"{label} is given twice")
        is_quantized = spec.quantization is not None and spec.dtype.kind in "iu"
        takes = [NAMES[spec.dtype], *(["FP32"] if is_quantized else [])]
        photos, shape = None, tuple(tensor.shape)
        if tensor.datatype == "BYTES":
            try:
                photos = Preparation(model.default, spec, model.config)
            except InvalidInput as error:
                raise InvalidInput(
                    f"{label} has datatype BYTES, which is for photos, but {error}. "
                    f"The model takes {takes[0]}"
                ) from None
            shape = photos.shape_for(label, shape)
        elif tensor.datatype not in takes:
            wanted = ", or ".join(takes) + (" to be quantized" if takes[1:] else "")
            raise InvalidInput(f"{label} has datatype {tensor.datatype}; the model takes {wanted}")
        elif reshape := model.input_reshapes.get(spec.name):
            shape = reshape.for_model(shape)
        if tensor.quantization and quantization_of(label, tensor) != spec.quantization:
            raise InvalidInput(
                f"{label} states a quantization unlike the model's, {spec.quantization}"
            )
        place = places.get(id(tensor.data))
        kept = tensor if place is None else tensor.model_copy(update={"data": None})
        inputs[spec.name] = CheckedInput(spec, label, kept, shape, place, photos)
    ports.require_all(inputs)
    return inputs


def _match_outputs(
    model: ServedModel, request: InferRequest
) -> list[tuple[str, TensorSpec, OutputParameters]]:
    ports = model.default.outputs
    if not request.outputs:
        return [(name, spec, _PLAIN_OUTPUT) for name, spec in ports.specs.items()]
    outputs = {}
    for wanted in request.outputs:
        label = f"output {wanted.name!r:.200}"
        if wanted.name in outputs:
            raise InvalidInput(f"{label} is asked for twice")
        refuse_shared_memory(label, wanted.parameters)
        outputs[wanted.name] = wanted.name, ports.find(wanted.name), wanted.parameters
    return list(outputs.values())
