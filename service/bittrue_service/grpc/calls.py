"""The calls of `inference.GRPCInferenceService`, and the health service's `Check`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import orjson
from google.protobuf import json_format
from grpc_health.v1 import health_pb2
from tritonclient.grpc import service_pb2 as pb

from bittrue import Error, InvalidInput
from bittrue_service.errors import NotFound, Unavailable
from bittrue_service.grpc.infer_request import GrpcInferRequest, parameters_of
from bittrue_service.inference import infer as inference
from bittrue_service.management import descriptions, replica
from bittrue_service.repository.entry import Entry
from bittrue_service.repository.overrides import parse_overrides
from bittrue_service.scheduling.admission import Ticket
from bittrue_service.service import Service
from bittrue_service.wire import Json

INFERENCE, HEALTH = "inference.GRPCInferenceService", "grpc.health.v1.Health"


@dataclass(slots=True)
class Call:
    """`state` is what the log and the metrics record. `size` is the message's, in bytes."""

    service: Service
    message: Any
    size: int
    ticket: Ticket
    state: Json

    def entry(self, name: str, version: str) -> Entry:
        entry = self.service.repository.entry(name, version or None)
        self.state["model"] = entry.name
        return entry


class Method(NamedTuple):
    request: Any
    answer: Callable[[Call], Awaitable[Any]]
    # It needs no key, and is answered however full the server is.
    is_probe: bool = False


async def _infer(call: Call, may_wait: bool = True) -> Any:
    service, message = call.service, call.message
    model = call.entry(message.model_name, message.model_version).require()
    try:
        request = GrpcInferRequest(model, message, call.size, service.settings)
    except Error:
        model.statistics.add_failure(time.perf_counter() - call.ticket.arrived)
        raise
    return await inference.infer(model, request, call.ticket, service.metrics, may_wait)


async def _live(_call: Call) -> Any:
    return pb.ServerLiveResponse(live=True)


async def _ready(call: Call) -> Any:
    return pb.ServerReadyResponse(ready=_is_ready(call.service))


async def _model_ready(call: Call) -> Any:
    """As in Triton, an unknown model is not ready, and that is no error."""
    try:
        entry = call.entry(call.message.name, call.message.version)
        entry = await replica.readiness(call.service, entry)
    except NotFound:
        return pb.ModelReadyResponse(ready=False)
    return pb.ModelReadyResponse(ready=entry.served is not None)


async def _server_metadata(_call: Call) -> Any:
    return _filled(pb.ServerMetadataResponse(), descriptions.server_metadata())


async def _model_metadata(call: Call) -> Any:
    model = call.entry(call.message.name, call.message.version).require()
    return _filled(pb.ModelMetadataResponse(), descriptions.model_metadata(call.service, model))


async def _configuration(call: Call) -> Any:
    model = call.entry(call.message.name, call.message.version).require()
    config = descriptions.model_configuration(call.service, model)
    return _filled(pb.ModelConfigResponse(), {"config": config})


async def _statistics(call: Call) -> Any:
    name, version = call.message.name or None, call.message.version or None
    return _filled(
        pb.ModelStatisticsResponse(), await replica.statistics(call.service, name, version)
    )


async def _index(call: Call) -> Any:
    _refuse_other_repositories(call)
    return pb.RepositoryIndexResponse(models=await replica.index(call.service, call.message.ready))


async def _load(call: Call) -> Any:
    replica.require_control(call.service)
    _refuse_other_repositories(call)
    overrides = await asyncio.to_thread(lambda: parse_overrides(parameters_of(call.message)))
    await replica.load(call.service, call.message.model_name, overrides)
    return pb.RepositoryModelLoadResponse()


async def _unload(call: Call) -> Any:
    replica.require_control(call.service)
    _refuse_other_repositories(call)
    await replica.unload(call.service, call.message.model_name)
    return pb.RepositoryModelUnloadResponse()


async def _check(call: Call) -> Any:
    if (status := health_of(call.service, call.message.service)) == "SERVICE_UNKNOWN":
        raise NotFound(f"unknown service {call.message.service!r:.200}")
    return health_pb2.HealthCheckResponse(status=status)


def health_of(service: Service, name: str) -> str:
    if name not in ("", INFERENCE):
        return "SERVICE_UNKNOWN"
    return "SERVING" if _is_ready(service) else "NOT_SERVING"


def _is_ready(service: Service) -> bool:
    try:
        replica.require_ready(service)
    except Unavailable:
        return False
    return True


def _refuse_other_repositories(call: Call) -> None:
    if name := call.message.repository_name:
        raise InvalidInput(f"repository_name is {name!r:.200}; there is one, so leave it empty")


def _filled(message: Any, document: Json) -> Any:
    """The messages have no place for quantization and states."""
    return json_format.Parse(orjson.dumps(document), message, ignore_unknown_fields=True)


# A stream's next request is read only after this one's reply, so it would wait in vain.
STREAMED = Method(pb.ModelInferRequest, partial(_infer, may_wait=False))
METHODS = {
    INFERENCE: {
        "ModelInfer": Method(pb.ModelInferRequest, _infer),
        "ServerLive": Method(pb.ServerLiveRequest, _live, is_probe=True),
        "ServerReady": Method(pb.ServerReadyRequest, _ready, is_probe=True),
        "ModelReady": Method(pb.ModelReadyRequest, _model_ready),
        "ServerMetadata": Method(pb.ServerMetadataRequest, _server_metadata),
        "ModelMetadata": Method(pb.ModelMetadataRequest, _model_metadata),
        "ModelConfig": Method(pb.ModelConfigRequest, _configuration),
        "ModelStatistics": Method(pb.ModelStatisticsRequest, _statistics),
        "RepositoryIndex": Method(pb.RepositoryIndexRequest, _index),
        "RepositoryModelLoad": Method(pb.RepositoryModelLoadRequest, _load),
        "RepositoryModelUnload": Method(pb.RepositoryModelUnloadRequest, _unload),
    },
    HEALTH: {"Check": Method(health_pb2.HealthCheckRequest, _check, is_probe=True)},
}
