"""uvicorn's HTTP/1.1 connection, with what a public server needs and that one lacks."""

import asyncio
import json
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bittrue_service.wire import IS_RECEIVED

_MAX_HEAD_BYTES = 2**16


class Connection(HttpToolsProtocol):
    """Bounds a request's head in size and time, answers in JSON, and declines upgrades.

    Java's client and `curl --http2` offer an upgrade with their first request. The parser then
    stops at the end of the head, so the request is parsed again without the offer.
    """

    def __init__(self, *args: Any, idle_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._idle_timeout = idle_timeout
        self._head_timer: asyncio.TimerHandle | None = None
        self._head_bytes = 0
        self._in_head = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # uvicorn starts this timer only after a first response.
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._refuse(400, f"the request is not valid HTTP: {error}")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        else:
            if self._in_head:
                self._watch_head(len(data))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head, self._head_bytes = True, 0

    def on_headers_complete(self) -> None:
        self._in_head = False
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if self.scope["method"] == "POST":
                self.cycle.transport = cast(asyncio.Transport, _HeadWithBody(self.transport))

    def on_body(self, body: bytes) -> None:
        # uvicorn copies a piece into a bytearray and out again. Added to empty bytes, it is itself.
        cycle: Any = self.cycle
        if not cycle.body:
            cycle.body = b""
        elif isinstance(cycle.body, bytes):
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self.scope["state"][IS_RECEIVED] = True

    def _decline_upgrade(self, rest: bytes) -> None:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(405, "this server is not a proxy")
            return
        fields = (b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(head + rest)

    def _watch_head(self, received: int) -> None:
        if self._head_timer is None:
            # This first piece may hold the end of the request before, so it does not count.
            late = f"the headers took over {self._idle_timeout:g} s to arrive"
            self._head_timer = self.loop.call_later(self._idle_timeout, self._refuse, 408, late)
            return
        self._head_bytes += received
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(431, f"the headers are over the limit of {_MAX_HEAD_BYTES:,} bytes")

    def _refuse(self, status: int, message: str) -> None:
        if not self.transport.is_closing():
            body = json.dumps({"error": message})
            head = "content-type: application/json\r\nconnection: close"
            head += f"\r\ncontent-length: {len(body)}"
            self.transport.write(f"HTTP/1.1 {status} \r\n{head}\r\n\r\n{body}".encode())
            self.transport.close()


class _HeadWithBody:
    """A reply's transport. Its head waits for its body: one packet less, and one wake-up less."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None and not data.startswith(b"HTTP/1.1 100 "):
            self._head = data
        elif self._head:
            self._transport.write(self._head + data)
            self._head = b""
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
