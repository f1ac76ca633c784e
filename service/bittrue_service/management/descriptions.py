"""The server and its models, as the protocol and Triton's extensions describe them."""

import json
import math
from collections.abc import Iterator

import bittrue
from bittrue import Error, TensorSpec
from bittrue.tensor import Shape
from bittrue_service.repository.served import ServedModel
from bittrue_service.service import Service
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.encode import spell

_EXTENSIONS = (
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "parameters",
    "statistics",
)


def server_metadata() -> Json:
    return {"name": "bittrue", "version": bittrue.__version__, "extensions": _EXTENSIONS}


def model_metadata(service: Service, model: ServedModel) -> Json:
    versions = service.repository.versions(model.name).values()
    others = [
        {"name": name} | ({"error": str(each)} if isinstance(each, Error) else _tensors(each))
        for name, each in model.other_signatures.items()
    ]
    return {
        "name": model.name,
        "versions": sorted((entry.version for entry in versions if entry.served), key=int),
        "platform": model.platform,
        **_tensors(model),
        **({"signature": model.signature, "signatures": others} if others else {}),
    }


def _tensors(model: ServedModel) -> Json:
    def describe(spec: TensorSpec, shape: Shape | None) -> Json:
        fields = {"name": spec.name, "datatype": NAMES[spec.dtype], "shape": shape}
        return fields | spell(spec.quantization)

    states = [describe(x, x.shape_signature) for x in model.default.states.specs.values()]
    return {
        "inputs": [describe(*each) for each in _as_sent(model, are_inputs=True)],
        "outputs": [describe(*each) for each in _as_sent(model, are_inputs=False)],
        **({"states": states} if states else {}),
    }


def model_configuration(service: Service, model: ServedModel) -> Json:
    settings, executor, batch = service.settings, model.default, 0
    if model.is_batched:
        shapes = [spec.shape or () for spec in executor.inputs.specs.values()]
        cost = executor.cost(shapes)
        elements = max(cost.output_elements, sum(map(math.prod, shapes)), 1)
        allowed = min(settings.max_elements // elements, settings.max_work // max(cost.work, 1))
        batch = max(min(model.config.max_batch_size or allowed, allowed, 2**31 - 1), 1)

    def describe(spec: TensorSpec, shape: Shape | None) -> Json:
        dims = (shape or ())[1 if batch else 0 :]
        return {"name": spec.name, "data_type": f"TYPE_{NAMES[spec.dtype]}", "dims": dims}

    choices = {"profile": executor.selection.profile, "backend": executor.selection.backend}
    photos = model.config.model_dump(include={"pixels", "crop", "bgr"}, exclude_defaults=True)
    choices |= {key: str(value).lower() for key, value in photos.items()}
    if model.other_signatures:
        # gRPC's metadata has no field for them.
        choices["signatures"] = json.dumps(list(model.other_signatures))
    delay = model.config.max_queue_delay_microseconds
    return {
        "name": model.name,
        "platform": model.platform,
        "backend": "bittrue",
        "max_batch_size": batch,
        "input": [describe(*each) for each in _as_sent(model, are_inputs=True)],
        "output": [describe(*each) for each in _as_sent(model, are_inputs=False)],
        "parameters": {key: {"string_value": value} for key, value in choices.items()},
        **({"dynamic_batching": {"max_queue_delay_microseconds": delay}} if delay else {}),
    }


def _as_sent(model: ServedModel, are_inputs: bool) -> Iterator[tuple[TensorSpec, Shape | None]]:
    """Each tensor, with the shape that clients see."""
    ports = model.default.inputs if are_inputs else model.default.outputs
    reshapes = model.input_reshapes if are_inputs else model.output_reshapes
    for name, spec in ports.specs.items():
        shape = spec.shape_signature
        yield spec, reshapes[name].for_client(shape or ()) if name in reshapes else shape
