"""The service's own failures, and the one table from failures to responses."""

import json
from collections.abc import Mapping

from starlette.responses import Response

from bittrue import Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported


class Forbidden(Error):
    """The server was started without this ability."""


class NotFound(Error):
    """No model, version or operator has the name."""


class Unavailable(Error):
    """The server is overloaded or not ready. Trying again, or elsewhere, may work."""


STATUSES: dict[type[Error], int] = {
    InvalidInput: 400,
    InvalidModel: 400,
    Forbidden: 403,
    NotFound: 404,
    LimitExceeded: 413,
    Unsupported: 501,
    Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_LONGEST_MESSAGE = 20_000


def status_of(error: Error) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps({"error": message[:_LONGEST_MESSAGE]})
    return Response(body, status, headers or _HEADERS.get(status), "application/json")
