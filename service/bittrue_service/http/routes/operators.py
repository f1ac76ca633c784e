"""The routes of single operators."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from fastapi import APIRouter, Request, Response

from bittrue import InvalidInput
from bittrue.ops.operator import Operator
from bittrue.registry import Registry
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.diagnosis import bodies
from bittrue_service.diagnosis.vectors_call import MEDIA_TYPES, make_vectors
from bittrue_service.errors import NotFound
from bittrue_service.http.body import read_body
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import Reply, json_response
from bittrue_service.http.routes import service_of
from bittrue_service.operators.bodies import OperatorRequest
from bittrue_service.operators.listing import describe_catalog, describe_operator
from bittrue_service.operators.run import OperatorCall
from bittrue_service.settings import Settings
from bittrue_service.wire import response_schemas
from bittrue_service.wire.body import Body
from bittrue_service.wire.encode import Encoded

_Action: TypeAlias = Callable[[str, Body, Settings, WorkerPool, float], Encoded]

router = APIRouter(prefix="/v2/ops", tags=["operators"])


@router.get("", **documented(response_schemas.OperatorList))
def list_operators() -> Response:
    """Every operator and profile in the registry."""
    registry = default_catalog().registry
    return Response(_listing(registry, registry.revision), media_type="application/json")


@lru_cache(maxsize=1)
def _listing(_registry: Registry, _revision: int) -> bytes:
    return bytes(json_response(describe_catalog()).body)


@router.get("/{op}", **documented(response_schemas.OperatorDescription))
def operator_metadata(request: Request) -> Response:
    """An operator's operands, attributes and kernels, and an example request."""
    return json_response(describe_operator(_operator(request)))


@router.post(
    "/{op}/infer", **documented(response_schemas.OperatorReply, OperatorRequest, tensors=True)
)
async def infer_operator(request: Request) -> Response:
    """Runs one operator."""
    accept_encoding = request.headers.get("accept-encoding", "")
    return await _run(request, lambda *given: OperatorCall(*given).infer(accept_encoding))


@router.post(
    "/{op}/verify", **documented(bodies.OperatorVerifyReply, OperatorRequest, tensors=True)
)
async def verify_operator(request: Request) -> Response:
    """Compares the caller's results, sent in `outputs`, with ours. A mismatch is still a 200."""
    return await _run(request, lambda *given: OperatorCall(*given).verify())


@router.post(
    "/{op}/vectors",
    **documented(bodies.VectorsReply, bodies.VectorsRequest, tensors=True, downloads=MEDIA_TYPES),
)
async def operator_vectors(request: Request) -> Response:
    """Seeded cases built to expose the usual faults. Whatever the body leaves out is made up."""
    return await _run(request, make_vectors)


async def _run(request: Request, action: _Action) -> Response:
    _operator(request)
    service, name = service_of(request), request.path_params["op"]
    with service.scheduler.admit(request.receive) as ticket:
        body = await read_body(request, ticket, service.settings.max_body_bytes)
        encoded = await ticket.run(
            lambda: action(name, body, service.settings, service.pool, ticket.queue_seconds)
        )
        return Reply(encoded, ticket)


def _operator(request: Request) -> Operator:
    try:
        operator, _ = default_catalog().find_operator(request.path_params["op"])
    except InvalidInput as error:
        raise NotFound(str(error)) from None
    request.scope["state"]["operator"] = operator.name
    return operator
