"""Receives a request's body within the limits, and splits its JSON from its binary tensors."""

import asyncio
import zlib
from collections.abc import Iterator, Mapping

from starlette.requests import Request
from starlette.types import Receive

from bittrue import InvalidInput, LimitExceeded, Unsupported
from bittrue_service.errors import ClientLeft, Unavailable
from bittrue_service.scheduling.admission import Ticket
from bittrue_service.wire import HEADER_LENGTH, IS_RECEIVED
from bittrue_service.wire.body import Body

# The most that one step inflates, so that the event loop stays responsive and a bomb small.
_INFLATE_STEP = 2**20
# A larger body is sure to need a worker, so a full queue refuses it before it is read.
_SMALL_BODY_BYTES = 2**16
# Reads a gzip or a zlib header, whichever is there.
_ANY_HEADER = 32 + zlib.MAX_WBITS


async def read_body(request: Request, ticket: Ticket, limit: int) -> Body:
    """Framing follows the length header alone: clients send every sort of Content-Type."""
    state, receive = request.scope["state"], request.receive
    headers = state["headers"]
    announced = _count(headers, "Content-Length") or 0
    if announced > limit:
        raise LimitExceeded(
            f"the body has {announced:,} bytes; the limit is {limit:,}{_flag(ticket, limit)}"
        )
    if announced > _SMALL_BODY_BYTES:
        ticket.check_room(announced)
        ticket.check_queue()
    if IS_RECEIVED in state and announced and "content-encoding" not in headers:
        # It is all there, of the announced length, so nothing needs timing.
        ticket.hold(announced)
        if (message := await receive())["type"] == "http.disconnect":
            raise ClientLeft
        content: bytes = message["body"]
    else:
        ticket.check_room(announced)
        content = await _receive(headers, receive, ticket, limit)
    stated = _count(headers, HEADER_LENGTH)
    if stated is not None and stated > len(content):
        raise InvalidInput(
            f"the body is truncated: {HEADER_LENGTH} is {stated}, but it has {len(content)} bytes"
        )
    length = len(content) if stated is None else stated
    return Body(content[:length], memoryview(content)[length:], is_raw=stated == 0)


async def _receive(
    headers: Mapping[str, str], receive: Receive, ticket: Ticket, limit: int
) -> bytes:
    encoding = headers.get("content-encoding", "").strip().lower()
    inflater = None if encoding in ("", "identity") else _Inflater(encoding)
    pieces, size, received, more = [], 0, 0, True
    try:
        async with asyncio.timeout(None) as timeout:
            while more:
                patience = min(ticket.seconds_left, ticket.idle_timeout)
                timeout.reschedule(asyncio.get_running_loop().time() + patience)
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeft
                chunk, more = message.get("body", b""), message.get("more_body", False)
                received += len(chunk)
                for piece in inflater.inflate(chunk) if inflater else (chunk,):
                    size += len(piece)
                    if max(size, received) > limit:
                        unpacked = " once decompressed" if inflater else ""
                        raise LimitExceeded(
                            f"the body{unpacked} is over the limit of {limit:,} bytes"
                            + _flag(ticket, limit)
                        )
                    ticket.hold(len(piece))
                    pieces.append(piece)
                    if inflater:
                        await asyncio.sleep(0)
        if inflater and received and not inflater.is_complete:
            raise InvalidInput(f"the body is truncated: its {encoding} stream does not end")
        return b"".join(pieces)
    except TimeoutError:
        so_far = f"with only {received:,} bytes of the body received"
        if patience < ticket.idle_timeout:
            raise ticket.too_late(so_far) from None
        raise Unavailable(f"nothing came for {patience:g} s, {so_far}") from None
    finally:
        # An error's traceback keeps this frame alive for a while.
        pieces.clear()


def _flag(ticket: Ticket, limit: int) -> str:
    is_own = limit < ticket.settings.max_body_bytes
    return " on this route, which no flag raises" if is_own else " (--max-body-bytes)"


def _count(headers: Mapping[str, str], name: str) -> int | None:
    text = headers.get(name.lower())
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InvalidInput(f"the header {name} is {text!r:.80}; it must be a number of bytes")
    return None if text is None else int(text)


class _Inflater:
    def __init__(self, encoding: str) -> None:
        if encoding not in ("gzip", "x-gzip", "deflate"):
            raise Unsupported(
                f"Content-Encoding is {encoding!r:.80}; gzip and deflate are supported"
            )
        self._encoding = encoding
        self._stream = zlib.decompressobj(_ANY_HEADER)

    @property
    def is_complete(self) -> bool:
        return self._stream.eof

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._stream.eof and data:
                # A gzip body may be several members, one after another.
                self._stream = zlib.decompressobj(_ANY_HEADER)
            try:
                piece = self._stream.decompress(data, _INFLATE_STEP)
            except zlib.error as error:
                raise InvalidInput(f"the body is not valid {self._encoding}: {error}") from None
            yield piece
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not data and (self._stream.eof or len(piece) < _INFLATE_STEP):
                return
