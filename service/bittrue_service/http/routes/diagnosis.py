"""The routes that look inside a model. Each also exists with /versions/{version} after the name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from bittrue import InvalidInput
from bittrue_service.diagnosis import bodies, model_call, uploads
from bittrue_service.diagnosis.model_call import ModelCall
from bittrue_service.http.body import read_body
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import Reply
from bittrue_service.http.routes import service_of
from bittrue_service.inference.infer import once_compiled
from bittrue_service.inference.validation import check_timeout
from bittrue_service.repository.served import ServedModel
from bittrue_service.settings import Settings
from bittrue_service.wire.body import Body
from bittrue_service.wire.encode import Encoded
from bittrue_service.wire.json_envelope import parse_document
from bittrue_service.wire.request_schemas import InferRequest, validate

router = APIRouter()
_routes = APIRouter(tags=["diagnosis"])


@_routes.get("/graph", **documented(bodies.GraphReply, query=("profile", "backend", "signature")))
async def graph(request: Request) -> Response:
    """The model's nodes in order, and its tensors."""
    query = request.query_params

    def job(model: ServedModel, *_: object) -> Encoded:
        model = model.at_signature(query.get("signature"))
        return model_call.describe_graph(model, query.get("profile"), query.get("backend"))

    return await _run(request, job)


@_routes.post("/trace", **documented(bodies.TraceReply, InferRequest, tensors=True))
async def trace(request: Request) -> Response:
    """Runs one sample, and gives every computed tensor and each node's time."""
    accept_encoding = request.headers.get("accept-encoding", "")
    return await _call(request, InferRequest, lambda call: model_call.trace(call, accept_encoding))


@_routes.post(
    "/verify",
    **documented(
        bodies.ModelVerifyReply | bodies.OperandsReply, bodies.ModelVerifyRequest, tensors=True
    ),
)
async def verify(request: Request) -> Response:
    """Finds where a device's tensors, in `outputs` or `files`, go wrong. A mismatch is a 200."""

    def job(asked: bodies.ModelVerifyRequest, *rest: Any) -> Encoded:
        if asked.files is not None:
            return uploads.verify_files(asked, *rest)
        return model_call.verify(ModelCall(asked, *rest))

    return await _parsed(request, bodies.ModelVerifyRequest, job)


@_routes.post(
    "/compare",
    **documented(bodies.CompareReply | bodies.OperandsReply, bodies.CompareRequest, tensors=True),
)
async def compare(request: Request) -> Response:
    """Shows how two profiles drift apart, node by node."""
    return await _call(request, bodies.CompareRequest, model_call.compare)


def _read_documented() -> dict[str, Any]:
    """The schemas that this body refers to are those of `verify`'s."""
    described = documented(bodies.ReadReply, tensors=True)
    schema = bodies.ReadRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    del schema["$defs"]
    described["openapi_extra"]["requestBody"] = {
        "content": {"application/json": {"schema": schema}}
    }
    return described


@_routes.post("/read", **_read_documented())
async def read(request: Request) -> Response:
    """Reads a user's files as the model's inputs, as the command line does."""
    return await _parsed(request, bodies.ReadRequest, uploads.read_inputs)


async def _call(
    request: Request, schema: type[InferRequest], action: Callable[[ModelCall[Any]], Encoded]
) -> Response:
    return await _parsed(request, schema, lambda *parts: action(ModelCall(*parts)))


async def _parsed(
    request: Request,
    schema: type[InferRequest] | type[bodies.ReadRequest],
    action: Callable[[Any, ServedModel, memoryview, Settings], Encoded],
) -> Response:
    settings = service_of(request).settings

    def job(model: ServedModel, body: Body, waited: float) -> Encoded:
        if body.is_raw:
            raise InvalidInput("this route takes no raw body: JSON must name the binary tensors")
        text = body.json or (b"{}" if schema is bodies.ReadRequest else b"")
        asked: Any = validate(schema, parse_document(text, settings.max_json_depth))
        check_timeout(asked.parameters, waited)
        return action(asked, model.at_signature(asked.parameters.signature), body.binary, settings)

    return await _run(request, job)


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
