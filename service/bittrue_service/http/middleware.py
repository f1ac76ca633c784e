"""What every request passes through: its id, the API key, the metrics and the log."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bittrue_service.http.fair_start import FairStart
from bittrue_service.http.responses import error_response
from bittrue_service.http.routes.page import PAGE_PATHS
from bittrue_service.management.access import WRONG_KEY, Access, report_fault, request_id_of
from bittrue_service.service import Service

HEALTH_PATHS = ("/v2/health/live", "/v2/health/ready")


class Middleware:
    """Routes may put `model`, `operator` and `error` in the scope's state for it to record.

    It leaves `headers` there, as a plain dictionary with lower-case names.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._access, self._fair_start = app, Access(service), FairStart()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        # Of a repeated header, the first counts.
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in reversed(scope["headers"])}
        state, request_id = scope.setdefault("state", {}), request_id_of(headers)
        state["headers"], state["request_id"] = headers, request_id
        if scope["method"] == "HEAD":
            # The server keeps the scope that it made, and so still leaves the body out.
            scope = {**scope, "method": "GET"}
        path = scope["path"] = scope["path"].rstrip("/") or "/"

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            if path not in HEALTH_PATHS:
                await self._fair_start.enter()
            if path in HEALTH_PATHS or path in PAGE_PATHS or self._access.admits(headers):
                await self._app(scope, receive, send_with_id)
            else:
                await error_response(scope, 401, WRONG_KEY)(scope, receive, send_with_id)
        except Exception:
            message = report_fault(request_id)
            if not status:
                await error_response(scope, 500, message)(scope, receive, send_with_id)
        route, seconds = getattr(scope.get("route"), "name", "other"), time.perf_counter() - started
        self._access.record(route, scope["method"], path, status, seconds, state)
