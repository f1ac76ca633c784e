"""The repository's routes: index, load and unload."""

import asyncio
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from bittrue_service.errors import Forbidden
from bittrue_service.http.body import read_body
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import json_response
from bittrue_service.http.routes import service_of
from bittrue_service.repository.overrides import Overrides, parse_overrides
from bittrue_service.scheduling.admission import Ticket
from bittrue_service.service import Service
from bittrue_service.wire.json_envelope import parse_document
from bittrue_service.wire.request_schemas import ControlRequest, IndexRequest, validate
from bittrue_service.wire.response_schemas import IndexEntry

Envelope = TypeVar("Envelope", bound=BaseModel)

router = APIRouter(prefix="/v2/repository", tags=["repository"])

_SMALL_BODY_BYTES = 2**16


@router.post("/index", **documented(list[IndexEntry], IndexRequest))
async def repository_index(request: Request) -> Response:
    """Every model and version, with the reason for each one that does not serve."""
    service = service_of(request)
    with service.scheduler.admit(request.receive) as ticket:
        asked = await _envelope(request, ticket, IndexRequest, _SMALL_BODY_BYTES)
    entries = await asyncio.to_thread(service.repository.index_with_new_files)
    return json_response(
        [
            {"name": x.name, "version": x.version, "state": x.state, "reason": x.reason}
            for x in entries
            if x.served or not asked.ready
        ]
    )


@router.post("/models/{name}/load", **documented(dict[str, str], ControlRequest))
async def load_model(request: Request) -> Response:
    """Loads or reloads a model on this replica. The old one serves until the new one is warm."""
    service, name = _controlled(request), request.path_params["name"]
    with service.scheduler.admit(request.receive) as ticket:
        asked = await _envelope(request, ticket, ControlRequest, service.settings.max_body_bytes)
        overrides = await asyncio.to_thread(parse_overrides, asked.parameters)
        await service.in_every_process(_load, name, overrides, changes=True)
    return json_response({})


@router.post("/models/{name}/unload", **documented(dict[str, str], ControlRequest))
async def unload_model(request: Request) -> Response:
    """Unloads a model from this replica. Requests that have begun still finish."""
    service, name = _controlled(request), request.path_params["name"]
    with service.scheduler.admit(request.receive) as ticket:
        await _envelope(request, ticket, ControlRequest, _SMALL_BODY_BYTES)
    await service.in_every_process(_unload, name, changes=True)
    return json_response({})


async def _load(service: Service, name: str, overrides: Overrides) -> None:
    # Not on a worker: compiling must not take one from inference.
    await asyncio.to_thread(service.repository.load, name, overrides)


async def _unload(service: Service, name: str) -> None:
    await asyncio.to_thread(service.repository.unload, name)
    service.metrics.forget_model(name)


def _controlled(request: Request) -> Service:
    service = service_of(request)
    if not service.settings.model_control:
        raise Forbidden("loading and unloading are off; start the server with --model-control")
    return service


async def _envelope(
    request: Request, ticket: Ticket, schema: type[Envelope], limit: int
) -> Envelope:
    settings = service_of(request).settings
    body = await read_body(request, ticket, min(limit, settings.max_body_bytes))
    text = b"{}" if not body.json or body.json.isspace() else body.json
    return await asyncio.to_thread(
        lambda: validate(schema, parse_document(text, settings.max_json_depth, limit))
    )
