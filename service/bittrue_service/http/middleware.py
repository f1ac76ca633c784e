"""What every request passes through: its id, the API key, the metrics and the log."""

import hmac
import logging
import os
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bittrue_service.http.fair_start import FairStart
from bittrue_service.http.responses import error_response
from bittrue_service.http.routes.page import PAGE_PATHS
from bittrue_service.observability.logs import log_request
from bittrue_service.service import Service

HEALTH_PATHS = ("/v2/health/live", "/v2/health/ready")

_REQUEST_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
_log = logging.getLogger("bittrue")


class Middleware:
    """Routes may put `model`, `operator` and `error` in the scope's state for it to record.

    It leaves `headers` there, as a plain dictionary with lower-case names.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._fair_start = FairStart()
        key = service.settings.api_key
        self._key = key.get_secret_value().encode() if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        # Of a repeated header, the first counts.
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in reversed(scope["headers"])}
        request_id = headers.get("x-request-id", "")
        if not request_id or not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(12).hex()
        scope.setdefault("state", {})["headers"] = headers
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
            if path in HEALTH_PATHS or path in PAGE_PATHS or self._admits(headers):
                await self._app(scope, receive, send_with_id)
            else:
                message = "the API key is missing or wrong; send 'Authorization: Bearer KEY'"
                await error_response(401, message)(scope, receive, send_with_id)
        except Exception:
            _log.exception("internal error", extra={"fields": {"request_id": request_id}})
            if not status:
                message = f"internal error; the server's log has it under the id {request_id}"
                await error_response(500, message)(scope, receive, send_with_id)
        self._record(scope, request_id, status, time.perf_counter() - started)

    def _admits(self, headers: dict[str, str]) -> bool:
        if self._key is None:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self._key)
        return scheme.lower() == "bearer" and matches

    def _record(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        state, route = scope["state"], getattr(scope.get("route"), "name", "other")
        model, operator = state.get("model", ""), state.get("operator", "")
        self._service.metrics.count_request(route, status, seconds, model, operator)
        # Probes and scrapes would drown the rest.
        level = logging.DEBUG if route in ("live", "ready", "metrics") else logging.INFO
        if _log.isEnabledFor(level):
            names = {key: state[key] for key in ("model", "operator") if key in state}
            fields = {"request_id": request_id, "method": scope["method"], **names}
            fields |= {"path": scope["path"][:300], "status": status, "ms": round(seconds * 1e3, 3)}
            if "error" in state:
                fields["error"] = state["error"][:1000]
            log_request(level, fields)
