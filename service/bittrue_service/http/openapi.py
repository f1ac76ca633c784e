"""The OpenAPI document. Routes read their own bodies, so FastAPI is told about them here."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from bittrue_service.diagnosis import bodies
from bittrue_service.embeddings.bodies import EmbeddingsRequest
from bittrue_service.http.middleware import HEALTH_PATHS
from bittrue_service.operators.bodies import OperatorRequest
from bittrue_service.settings import Settings
from bittrue_service.wire import HEADER_LENGTH, request_schemas
from bittrue_service.wire.response_schemas import ErrorReply

_BODIES = (
    request_schemas.InferRequest,
    OperatorRequest,
    request_schemas.IndexRequest,
    request_schemas.ControlRequest,
    bodies.ModelVerifyRequest,
    bodies.CompareRequest,
    bodies.VectorsRequest,
    EmbeddingsRequest,
)
_REFERENCE = "#/components/schemas/{model}"
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_LENGTH_HEADER = {
    "name": HEADER_LENGTH,
    "in": "header",
    "description": "The length of the JSON, when binary tensors follow it",
    "schema": {"type": "integer", "minimum": 0},
}


def documented(
    reply: Any,
    body: type[BaseModel] | None = None,
    *,
    tensors: bool = False,
    query: Sequence[str] = (),
    uploads: Sequence[str] = (),
    downloads: Sequence[str] = (),
    error: type[BaseModel] = ErrorReply,
) -> dict[str, Any]:
    """Keywords for a route's decorator. `tensors` marks bodies that may have a binary part."""
    binary = _BYTES if tensors else {}
    asked = [{"name": name, "in": "query", "schema": {"type": "string"}} for name in query]
    extra: dict[str, Any] = {"parameters": [*asked, *[_LENGTH_HEADER] * tensors]}
    if body is not None:
        schema = {"$ref": _REFERENCE.format(model=body.__name__)}
        content = {"application/json": {"schema": schema}, **binary}
        content |= dict.fromkeys(uploads, _BYTES["application/octet-stream"])
        extra["requestBody"] = {"required": tensors, "content": content}
    failure = {"model": error, "description": "The error names the cause"}
    files = dict.fromkeys(downloads, _BYTES["application/octet-stream"])
    responses = {200: {"model": reply, "content": binary | files}, "4XX": failure, "5XX": failure}
    return {"responses": responses, "openapi_extra": extra}


def openapi_document(app: FastAPI, settings: Settings) -> dict[str, Any]:
    document = FastAPI.openapi(app)
    _, schemas = models_json_schema([(x, "validation") for x in _BODIES], ref_template=_REFERENCE)
    components = document["components"]
    components["schemas"] |= schemas["$defs"]
    for path, operations in document["paths"].items():
        names = [part[1:-1] for part in path.split("/") if part.startswith("{")]
        for operation in operations.values():
            others = [each for each in operation.get("parameters", []) if each["in"] != "path"]
            operation["parameters"] = [*map(_path_parameter, names), *others]
            if settings.api_key and path not in HEALTH_PATHS:
                operation["security"] = [{"key": []}]
    if settings.api_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def _path_parameter(name: str) -> dict[str, Any]:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
