"""The OpenAI routes, for models that have a tokenizer."""

from functools import partial

from fastapi import APIRouter, Request, Response

from bittrue_service.embeddings import bodies, call
from bittrue_service.http.body import read_body
from bittrue_service.http.openapi import documented
from bittrue_service.http.responses import Reply, json_response
from bittrue_service.http.routes import service_of
from bittrue_service.repository.served import ServedModel
from bittrue_service.wire import Json
from bittrue_service.wire.json_envelope import parse_document
from bittrue_service.wire.request_schemas import validate

router = APIRouter(prefix="/v1", tags=["embeddings"])

_MAX_JSON_ON_THE_LOOP = 2**16
_documented = partial(documented, error=bodies.OpenAiErrorReply)


@router.post("/embeddings", **_documented(bodies.EmbeddingsReply, bodies.EmbeddingsRequest))
async def embeddings(request: Request) -> Response:
    """A vector for each text, with the bits that the text gets alone."""
    service = service_of(request)
    settings = service.settings
    with service.scheduler.admit(request.receive) as ticket:
        text = (await read_body(request, ticket, settings.max_body_bytes)).json

        def parse() -> bodies.EmbeddingsRequest:
            # In UTF-8, a body that came as UTF-16 may be half as long again.
            document = parse_document(text, settings.max_json_depth, 2 * settings.max_body_bytes)
            return validate(bodies.EmbeddingsRequest, document)

        asked = parse() if len(text) <= _MAX_JSON_ON_THE_LOOP else await ticket.run(parse)
        model = call.model_for(service.repository, asked.model)
        request.scope["state"]["model"] = model.name
        return Reply(await call.embed(service, model, asked, ticket), ticket)


@router.get("/models", **_documented(bodies.TextModels))
async def text_models(request: Request) -> Response:
    """The models that give embeddings."""
    models = call.text_models(service_of(request).repository)
    return json_response({"object": "list", "data": list(map(_describe, models))})


@router.get("/models/{name:path}", **_documented(bodies.TextModel))
async def text_model(request: Request) -> Response:
    """One model that gives embeddings."""
    model = call.model_for(service_of(request).repository, request.path_params["name"])
    model.require_text()
    return json_response(_describe(model))


def _describe(model: ServedModel) -> Json:
    return {"id": model.name, "object": "model", "created": model.loaded_at, "owned_by": "bittrue"}
