"""A model's routes. Each also exists with /versions/{version} after the name."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias

from fastapi import APIRouter, Request, Response

from bittrue import Error, TensorSpec
from bittrue_service.errors import Unavailable
from bittrue_service.http.body import read_body
from bittrue_service.http.infer_request import HttpInferRequest
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import Reply, json_response
from bittrue_service.http.routes import service_of
from bittrue_service.inference import infer as inference
from bittrue_service.observability.statistics import Statistics
from bittrue_service.repository.store import Entry
from bittrue_service.service import Service
from bittrue_service.wire import response_schemas
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.encode import spell
from bittrue_service.wire.request_schemas import InferRequest

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

router = APIRouter(tags=["models"])


def _model_route(method: str, suffix: str, **options: Any) -> Callable[[Endpoint], Endpoint]:
    def add(endpoint: Endpoint) -> Endpoint:
        for prefix in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            router.add_api_route(prefix + suffix, endpoint, methods=[method], **options)
        return endpoint

    return add


def _entry(request: Request) -> Entry:
    path = request.path_params
    entry = service_of(request).repository.entry(path["name"], path.get("version"))
    request.scope["state"]["model"] = entry.name
    return entry


@_model_route(
    "POST", "/infer", **documented(response_schemas.InferReply, InferRequest, tensors=True)
)
async def infer(request: Request) -> Response:
    """Runs the model."""
    service, model = service_of(request), _entry(request).require()
    settings, headers = service.settings, request.scope["state"]["headers"]
    # With the body read, the only message still to come is that the client has left.
    with service.scheduler.admit(request.receive) as ticket:
        try:
            body = await read_body(request, ticket, settings.max_body_bytes)
        except Error:
            model.statistics.add_failure(time.perf_counter() - ticket.arrived)
            raise
        received = HttpInferRequest(model, body, headers.get("accept-encoding", ""), settings)
        return Reply(await inference.infer(model, received, ticket, service.metrics), ticket)


@router.get("/v2/models/stats", **documented(response_schemas.Statistics))
async def all_statistics(request: Request) -> Response:
    """Counts and times of every model."""
    return await _statistics(request, service_of(request).repository.index())


@_model_route("GET", "", **documented(response_schemas.ModelMetadata))
async def model_metadata(request: Request) -> Response:
    """The model's inputs, outputs and states, with their quantization."""
    model = _entry(request).require()
    versions = service_of(request).repository.versions(model.name).values()

    def describe(spec: TensorSpec) -> dict[str, Any]:
        fields = {"name": spec.name, "datatype": NAMES[spec.dtype], "shape": spec.shape_signature}
        return fields | spell(spec.quantization)

    states = list(map(describe, model.default.states.specs.values()))
    return json_response(
        {
            "name": model.name,
            "versions": sorted((entry.version for entry in versions if entry.served), key=int),
            "platform": model.platform,
            "inputs": list(map(describe, model.default.inputs.specs.values())),
            "outputs": list(map(describe, model.default.outputs.specs.values())),
            **({"states": states} if states else {}),
        }
    )


@_model_route("GET", "/ready", **documented(response_schemas.ModelReady))
async def model_ready(request: Request) -> Response:
    """200 if the model serves. Otherwise 503, with the reason."""
    entry, service = _entry(request), service_of(request)
    if entry.served and not all(await service.in_every_process(_serves, entry.name, entry.version)):
        entry = Entry(entry.name, entry.version, reason="it does not serve in every process yet")
    if entry.served:
        return json_response({"name": entry.name, "ready": True})
    response = json_response({"name": entry.name, "ready": False, "error": entry.complaint}, 503)
    if entry.refusal is Unavailable:
        response.headers["Retry-After"] = "1"
    return response


@_model_route("GET", "/config", **documented(response_schemas.ModelConfiguration))
async def model_configuration(request: Request) -> Response:
    """The model as Triton's configuration describes one."""
    model, settings = _entry(request).require(), service_of(request).settings
    executor, batch = model.default, 0
    if executor.by_sample:
        shapes = [spec.shape or () for spec in executor.inputs.specs.values()]
        cost = executor.cost(shapes)
        elements = max(cost.output_elements, sum(map(math.prod, shapes)), 1)
        allowed = min(settings.max_elements // elements, settings.max_work // max(cost.work, 1))
        batch = max(min(model.config.max_batch_size or allowed, allowed, 2**31 - 1), 1)

    def describe(spec: TensorSpec) -> dict[str, Any]:
        dims = (spec.shape_signature or ())[1 if batch else 0 :]
        return {"name": spec.name, "data_type": f"TYPE_{NAMES[spec.dtype]}", "dims": dims}

    choices = {"profile": executor.selection.profile, "backend": executor.selection.backend}
    return json_response(
        {
            "name": model.name,
            "platform": model.platform,
            "backend": "bittrue",
            "max_batch_size": batch,
            "input": list(map(describe, executor.inputs.specs.values())),
            "output": list(map(describe, executor.outputs.specs.values())),
            "parameters": {key: {"string_value": value} for key, value in choices.items()},
        }
    )


@_model_route("GET", "/stats", **documented(response_schemas.Statistics))
async def model_statistics(request: Request) -> Response:
    """Counts and times of one version, or of all the model's versions."""
    entry = _entry(request)
    entry.require()
    if "version" in request.path_params:
        return await _statistics(request, [entry])
    return await _statistics(request, service_of(request).repository.versions(entry.name).values())


async def _statistics(request: Request, entries: Iterable[Entry]) -> Response:
    totals = {(entry.name, entry.version): Statistics() for entry in entries if entry.served}
    for process in await service_of(request).in_every_process(_own_statistics):
        for key in totals.keys() & process.keys():
            totals[key].merge(process[key])
    reports = [
        {"name": name, "version": version, **total.report()}
        for (name, version), total in totals.items()
    ]
    return json_response({"model_stats": reports})


async def _own_statistics(service: Service) -> dict[tuple[str, str], Statistics]:
    entries = service.repository.index()
    return {(x.name, x.version): x.served.statistics for x in entries if x.served}


async def _serves(service: Service, name: str, version: str) -> bool:
    return service.repository.entry(name, version).served is not None
