"""A model's routes. Each also exists with /versions/{version} after the name."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from fastapi import APIRouter, Request, Response

from bittrue import Error
from bittrue_service.errors import Unavailable
from bittrue_service.http.body import read_body
from bittrue_service.http.infer_request import PHOTO_QUERY, HttpInferRequest, with_photo
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import Reply, json_response
from bittrue_service.http.routes import service_of
from bittrue_service.inference import infer as inference
from bittrue_service.management import descriptions, replica
from bittrue_service.repository.entry import Entry
from bittrue_service.repository.served import ServedModel
from bittrue_service.wire import response_schemas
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


def _described(request: Request) -> ServedModel:
    return _entry(request).require().at_signature(request.query_params.get("signature"))


@_model_route(
    "POST",
    "/infer",
    **documented(
        response_schemas.InferReply,
        InferRequest,
        tensors=True,
        query=PHOTO_QUERY,
        uploads=("image/jpeg", "image/png"),
    ),
)
async def infer(request: Request) -> Response:
    """Runs the model."""
    service, model = service_of(request), _entry(request).require()
    settings, headers = service.settings, request.scope["state"]["headers"]
    # With the body read, the only message still to come is that the client has left.
    with service.scheduler.admit(request.receive) as ticket:
        try:
            body = await read_body(request, ticket, settings.max_body_bytes)
            if headers.get("content-type", "")[:6].lower() == "image/":
                body = with_photo(model, body, request.query_params)
        except Error:
            model.statistics.add_failure(time.perf_counter() - ticket.arrived)
            raise
        received = HttpInferRequest(model, body, headers.get("accept-encoding", ""), settings)
        return Reply(await inference.infer(model, received, ticket, service.metrics), ticket)


@router.get("/v2/models/stats", **documented(response_schemas.Statistics))
async def all_statistics(request: Request) -> Response:
    """Counts and times of every model."""
    return json_response(await replica.statistics(service_of(request), None, None))


@_model_route("GET", "", **documented(response_schemas.ModelMetadata, query=("signature",)))
async def model_metadata(request: Request) -> Response:
    """The model's inputs, outputs and states, with their quantization."""
    return json_response(descriptions.model_metadata(service_of(request), _described(request)))


@_model_route("GET", "/ready", **documented(response_schemas.ModelReady))
async def model_ready(request: Request) -> Response:
    """200 if the model serves. Otherwise 503, with the reason."""
    entry = await replica.readiness(service_of(request), _entry(request))
    if entry.served:
        return json_response({"name": entry.name, "ready": True})
    response = json_response({"name": entry.name, "ready": False, "error": entry.complaint}, 503)
    if entry.refusal is Unavailable:
        response.headers["Retry-After"] = "1"
    return response


@_model_route(
    "GET", "/config", **documented(response_schemas.ModelConfiguration, query=("signature",))
)
async def model_configuration(request: Request) -> Response:
    """The model as Triton's configuration describes one."""
    return json_response(descriptions.model_configuration(service_of(request), _described(request)))


@_model_route("GET", "/stats", **documented(response_schemas.Statistics))
async def model_statistics(request: Request) -> Response:
    """Counts and times of one version, or of all the model's versions."""
    name, version = _entry(request).name, request.path_params.get("version")
    return json_response(await replica.statistics(service_of(request), name, version))
