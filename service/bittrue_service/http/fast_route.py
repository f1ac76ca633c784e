"""Calls the busiest routes directly.

FastAPI's way to a route takes longer than a small model does. A route whose only parameter is the
request gains nothing from it. It stays in the router, for the OpenAPI document and for 405s.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send


class FastRoute:
    def __init__(
        self,
        app: ASGIApp,
        routes: Iterable[BaseRoute],
        handlers: Mapping[Any, Callable[[Request, Any], Awaitable[Response]]],
    ) -> None:
        self._app, self._handlers, self._handled = app, handlers, tuple(handlers)
        self._routes = [route for route in routes if isinstance(route, Route)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes:
            if scope.get("method") in (route.methods or ()) and (
                match := route.path_regex.match(scope["path"])
            ):
                scope["route"], scope["path_params"] = route, match.groupdict()
                break
        else:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await route.endpoint(request)
        except self._handled as error:
            kind = next(kind for kind in self._handled if isinstance(error, kind))
            response = await self._handlers[kind](request, error)
        await response(scope, receive, send)
