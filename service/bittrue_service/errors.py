"""The service's own failures, and the one table from failures to statuses."""

from bittrue import Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported


class Forbidden(Error):
    """The server was started without this ability."""


class NotFound(Error):
    """No model, version or operator has the name."""


class Unavailable(Error):
    """The server is overloaded or not ready. Trying again, or elsewhere, may work."""


class ClientLeft(Exception):
    """Nobody waits for the reply any more. It is no failure of the request."""


STATUSES: dict[type[Error], int] = {
    InvalidInput: 400,
    InvalidModel: 400,
    Forbidden: 403,
    NotFound: 404,
    LimitExceeded: 413,
    Unsupported: 501,
    Unavailable: 503,
}


def status_of(error: Error) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
