"""The server's own routes: metadata, health and metrics."""

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric

from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import json_response
from bittrue_service.http.routes import service_of
from bittrue_service.management import descriptions, replica
from bittrue_service.observability.metrics import exposition
from bittrue_service.service import Service
from bittrue_service.wire.response_schemas import Health, ServerMetadata

router = APIRouter(tags=["server"])


class _Exposition(Response):
    media_type = "text/plain; version=0.0.4"


@router.get("/v2", **documented(ServerMetadata))
async def server_metadata() -> Response:
    """The server's name, version and protocol extensions."""
    return json_response(descriptions.server_metadata())


@router.get("/v2/health/live", **documented(Health))
async def live() -> Response:
    """Answers as soon as the server listens."""
    return json_response({"live": True})


@router.get("/v2/health/ready", **documented(Health))
async def ready(request: Request) -> Response:
    """200 from the end of start-up until a drain begins, unless the models do not serve."""
    replica.require_ready(service_of(request))
    return json_response({"live": True, "ready": True})


@router.get("/metrics", response_class=_Exposition)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return _Exposition(exposition(await service_of(request).in_every_process(_collect)))


async def _collect(service: Service) -> list[Metric]:
    return list(service.metrics.registry.collect())
