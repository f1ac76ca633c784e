"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

import bittrue
from bittrue_service.errors import ClientLeft, status_of
from bittrue_service.http.fast_route import FastRoute
from bittrue_service.http.middleware import Middleware
from bittrue_service.http.openapi import openapi_document
from bittrue_service.http.responses import error_response
from bittrue_service.http.routes import (
    diagnosis,
    embeddings,
    models,
    operators,
    page,
    repository,
    server,
)
from bittrue_service.management.access import CLIENT_LEFT
from bittrue_service.scheduling.memory_budget import out_of_memory
from bittrue_service.service import Service


class _App(FastAPI):
    """`front` comes before even FastAPI's own middleware, so that the fast route skips that too."""

    front: ASGIApp
    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self
        await self.front(scope, receive, send)


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        # The server listens meanwhile, so that liveness answers while models compile.
        running = asyncio.create_task(service.run(stop := asyncio.Event()))
        yield
        service.repository.stop_loading()
        stop.set()
        await running
        await asyncio.to_thread(service.pool.close)

    handlers: dict[Any, Any] = {
        bittrue.Error: _refuse,
        MemoryError: _out_of_memory,
        HTTPException: _no_route,
        ClientLeft: _client_left,
    }
    app = _App(
        title="bittrue",
        version=bittrue.__version__,
        summary="Bit-exact inference for quantized neural networks",
        lifespan=lifespan,
        # Those two pages load their scripts from outside.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={**handlers, Exception: _leave_to_the_middleware},
    )
    app.service = service
    for routes in (models, embeddings, diagnosis, operators, server, repository, page):
        app.include_router(routes.router)
    busiest = [
        route
        for route in (*models.router.routes, *embeddings.router.routes)
        if getattr(route, "endpoint", None) in (models.infer, embeddings.embeddings)
    ]
    app.front = Middleware(FastRoute(partial(FastAPI.__call__, app), busiest, handlers), service)
    vars(app)["openapi"] = partial(openapi_document, app, service.settings)
    return app


async def _refuse(request: Request, error: bittrue.Error) -> Response:
    request.scope["state"]["error"] = str(error)
    return error_response(request.scope, status_of(error), str(error))


async def _out_of_memory(request: Request, _error: MemoryError) -> Response:
    return await _refuse(request, out_of_memory())


async def _leave_to_the_middleware(_request: Request, error: Exception) -> Response:
    """Starlette would answer a fault of ours in plain text."""
    raise error


async def _no_route(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {request.method} {request.scope['path']!r:.200}"
    return error_response(
        request.scope,
        error.status_code,
        f"{message}; /openapi.json lists the routes",
        error.headers,
    )


async def _client_left(request: Request, _error: ClientLeft) -> Response:
    return error_response(request.scope, CLIENT_LEFT, "the client closed the connection")
