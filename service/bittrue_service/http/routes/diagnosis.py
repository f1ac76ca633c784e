"""The routes that look inside a model. Each also exists with /versions/{version} after the name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from bittrue_service.diagnosis import bodies, model_call
from bittrue_service.diagnosis.model_call import ModelCall
from bittrue_service.http.body import read_body
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import Reply
from bittrue_service.http.routes import service_of
from bittrue_service.inference.infer import once_compiled
from bittrue_service.repository.served import ServedModel
from bittrue_service.wire.body import Body
from bittrue_service.wire.encode import Encoded
from bittrue_service.wire.request_schemas import InferRequest

router = APIRouter()
_routes = APIRouter(tags=["diagnosis"])


@_routes.get("/graph", **documented(bodies.GraphReply, query=("profile", "backend")))
async def graph(request: Request) -> Response:
    """The model's nodes in order, and its tensors."""
    choices = request.query_params.get("profile"), request.query_params.get("backend")
    return await _run(request, lambda model, *_: model_call.describe_graph(model, *choices))


@_routes.post("/trace", **documented(bodies.TraceReply, InferRequest, tensors=True))
async def trace(request: Request) -> Response:
    """Runs one sample, and gives every computed tensor and each node's time."""
    accept_encoding = request.headers.get("accept-encoding", "")
    return await _call(request, InferRequest, lambda call: model_call.trace(call, accept_encoding))


@_routes.post(
    "/verify", **documented(bodies.ModelVerifyReply, bodies.ModelVerifyRequest, tensors=True)
)
async def verify(request: Request) -> Response:
    """Finds where a device's tensors, sent in `outputs`, go wrong. A mismatch is still a 200."""
    return await _call(request, bodies.ModelVerifyRequest, model_call.verify)


@_routes.post("/compare", **documented(bodies.CompareReply, bodies.CompareRequest, tensors=True))
async def compare(request: Request) -> Response:
    """Shows how two profiles drift apart, node by node."""
    return await _call(request, bodies.CompareRequest, model_call.compare)


async def _call(
    request: Request, schema: type[InferRequest], action: Callable[[ModelCall[Any]], Encoded]
) -> Response:
    settings = service_of(request).settings
    return await _run(
        request,
        lambda model, body, waited: action(ModelCall(schema, model, body, settings, waited)),
    )


async def _run(request: Request, job: Callable[[ServedModel, Body, float], Encoded]) -> Response:
    service, path = service_of(request), request.path_params
    entry = service.repository.entry(path["name"], path.get("version"))
    request.scope["state"]["model"] = entry.name
    model = entry.require()
    with service.scheduler.admit(request.receive) as ticket:
        body = await read_body(request, ticket, service.settings.max_body_bytes)
        attempt = partial(ticket.run, lambda: job(model, body, ticket.queue_seconds))
        return Reply(await once_compiled(ticket, attempt), ticket)


for _prefix in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
    router.include_router(_routes, prefix=_prefix)
