"""What every request gets, on any transport: the key's check, an id, metrics and a log line."""

import hmac
import logging
import os
import re
from collections.abc import Mapping
from typing import Any

from bittrue_service.observability.logs import log_request
from bittrue_service.service import Service

WRONG_KEY = "the API key is missing or wrong; send 'Authorization: Bearer KEY'"
# nginx's status for a request whose client left. Nobody reads it but the log and the metrics.
CLIENT_LEFT = 499

_REQUEST_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
# W3C Trace Context: version, trace, parent and flags. A later version may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})[\da-f]{16}-[\da-f]{2}", re.ASCII
)
# Probes and scrapes would drown the rest.
_QUIET = {"live", "ready", "metrics", "ServerLive", "ServerReady", "Check"}
_log = logging.getLogger("bittrue")


class Access:
    """Headers have lower-case names."""

    def __init__(self, service: Service) -> None:
        self._metrics, key = service.metrics, service.settings.api_key
        self._key = key.get_secret_value().encode() if key else None

    def admits(self, headers: Mapping[str, str]) -> bool:
        if self._key is None:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1", "replace"), self._key)
        return scheme.lower() == "bearer" and matches

    def record(
        self,
        route: str,
        method: str,
        path: str,
        status: int,
        seconds: float,
        state: Mapping[str, Any],
    ) -> None:
        """`state` has `headers` and `request_id`, and may have `model`, `operator` and `error`."""
        model, operator = state.get("model", ""), state.get("operator", "")
        self._metrics.count_request(route, status, seconds, model, operator)
        level = logging.DEBUG if route in _QUIET else logging.INFO
        if _log.isEnabledFor(level):
            names = {key: state[key] for key in ("model", "operator") if key in state}
            fields = {"request_id": state["request_id"], "method": method, **names}
            fields |= {"path": path[:300], "status": status, "ms": round(seconds * 1e3, 3)}
            if trace := _TRACEPARENT.match(state["headers"].get("traceparent", "")):
                fields |= {"traceparent": trace[0], "trace_id": trace[1]}
            if "error" in state:
                fields["error"] = state["error"][:1000]
            log_request(level, fields)


def request_id_of(headers: Mapping[str, str]) -> str:
    given = headers.get("x-request-id")
    return given if given and _REQUEST_ID.fullmatch(given) else os.urandom(12).hex()


def report_fault(request_id: str) -> str:
    """Logs the exception being handled. Returns what the client is told."""
    _log.exception("internal error", extra={"fields": {"request_id": request_id}})
    return f"internal error; the server's log has it under the id {request_id}"
