"""The server and its models, as the protocol and Triton's extensions describe them."""

import math

import bittrue
from bittrue import TensorSpec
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

    def describe(spec: TensorSpec) -> Json:
        fields = {"name": spec.name, "datatype": NAMES[spec.dtype], "shape": spec.shape_signature}
        return fields | spell(spec.quantization)

    states = list(map(describe, model.default.states.specs.values()))
    return {
        "name": model.name,
        "versions": sorted((entry.version for entry in versions if entry.served), key=int),
        "platform": model.platform,
        "inputs": list(map(describe, model.default.inputs.specs.values())),
        "outputs": list(map(describe, model.default.outputs.specs.values())),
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

    def describe(spec: TensorSpec) -> Json:
        dims = (spec.shape_signature or ())[1 if batch else 0 :]
        return {"name": spec.name, "data_type": f"TYPE_{NAMES[spec.dtype]}", "dims": dims}

    choices = {"profile": executor.selection.profile, "backend": executor.selection.backend}
    delay = model.config.max_queue_delay_microseconds
    return {
        "name": model.name,
        "platform": model.platform,
        "backend": "bittrue",
        "max_batch_size": batch,
        "input": list(map(describe, executor.inputs.specs.values())),
        "output": list(map(describe, executor.outputs.specs.values())),
        "parameters": {key: {"string_value": value} for key, value in choices.items()},
        **({"dynamic_batching": {"max_queue_delay_microseconds": delay}} if delay else {}),
    }
