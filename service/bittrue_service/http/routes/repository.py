"""The repository's routes: index, load and unload."""

import asyncio
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from bittrue_service.http.body import read_body
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import json_response
from bittrue_service.http.routes import service_of
from bittrue_service.management import replica
from bittrue_service.repository.overrides import parse_overrides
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
    return json_response(await replica.index(service, asked.ready))


@router.post("/models/{name}/load", **documented(dict[str, str], ControlRequest))
async def load_model(request: Request) -> Response:
    """Loads or reloads a model on this replica. The old one serves until the new one is warm."""
    service, name = _controlled(request), request.path_params["name"]
    with service.scheduler.admit(request.receive) as ticket:
        asked = await _envelope(request, ticket, ControlRequest, service.settings.max_body_bytes)
        overrides = await asyncio.to_thread(parse_overrides, asked.parameters)
        await replica.load(service, name, overrides)
    return json_response({})


@router.post("/models/{name}/unload", **documented(dict[str, str], ControlRequest))
async def unload_model(request: Request) -> Response:
    """Unloads a model from this replica. Requests that have begun still finish."""
    service, name = _controlled(request), request.path_params["name"]
    with service.scheduler.admit(request.receive) as ticket:
        await _envelope(request, ticket, ControlRequest, _SMALL_BODY_BYTES)
    await replica.unload(service, name)
    return json_response({})


def _controlled(request: Request) -> Service:
    service = service_of(request)
    replica.require_control(service)
    return service


async def _envelope(
    request: Request, ticket: Ticket, schema: type[Envelope], limit: int
) -> Envelope:
    settings = service_of(request).settings
    body = await read_body(request, ticket, min(limit, settings.max_body_bytes))
    text = b"{}" if not body.json or body.json.isspace() else body.json

    def parse() -> Envelope:
        with service_of(request).memory.charging(body=len(text)):
            return validate(schema, parse_document(text, settings.max_json_depth, limit))

    return await asyncio.to_thread(parse)
