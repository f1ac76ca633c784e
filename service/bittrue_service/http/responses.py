"""Replies and errors as HTTP responses."""

import asyncio
import json
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from bittrue_service.scheduling.admission import Ticket
from bittrue_service.wire.encode import Encoded

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_LONGEST_MESSAGE = 20_000
_PIECE_BYTES = 2**18


def json_response(document: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(document), status, media_type="application/json")


def error_response(
    scope: Scope, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    error: object = message[:_LONGEST_MESSAGE]
    # OpenAI's clients show a message only in that API's own form.
    if scope["path"].startswith("/v1/"):
        kind = "invalid_request_error" if status < 500 else "server_error"
        error = {"message": error, "type": kind, "param": None, "code": None}
    body = json.dumps({"error": error})
    return Response(body, status, headers or _HEADERS.get(status), "application/json")


class Reply(Response):
    """Sent piece by piece, at the client's pace. A large one keeps its ticket until it has gone."""

    def __init__(self, encoded: Encoded, ticket: Ticket) -> None:
        size, media_type = sum(map(len, encoded.pieces)), encoded.media_type
        # What `Response` would work out, at a fraction of its cost.
        self.status_code, self.media_type, self.background, self.body = 200, media_type, None, b""
        self.raw_headers = [
            (b"content-length", b"%d" % size),
            (b"content-type", media_type.encode()),
        ]
        for name, value in encoded.headers.items():
            self.raw_headers.append((name.lower().encode(), value.encode()))
        self._pieces = deque([b"".join(encoded.pieces)] if size <= _PIECE_BYTES else encoded.pieces)
        self._ticket = ticket if ticket.hold_reply(size) else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (ticket := self._ticket) is None:
            await self._send(send)
            return
        # The server closes a connection whose reply was left unfinished.
        with ticket, suppress(TimeoutError):
            async with asyncio.timeout(max(ticket.seconds_left, 0) + ticket.idle_timeout):
                await self._send(send)

    async def _send(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while self._pieces:
            piece = self._pieces.popleft()
            await send(
                {"type": "http.response.body", "body": piece, "more_body": bool(self._pieces)}
            )
