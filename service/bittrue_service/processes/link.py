"""Messages between the supervisor and one of its processes, over a private pair of sockets."""

import asyncio
import itertools
import logging
import pickle
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from bittrue import Error
from bittrue_service.errors import Unavailable
from bittrue_service.scheduling.memory_budget import out_of_memory

_LENGTH = struct.Struct("Q")
_log = logging.getLogger("bittrue")


class Link:
    """Either end may call the other, whose `answer` runs as a task of its own for each call."""

    def __init__(self, end: socket.socket, answer: Callable[..., Awaitable[Any]]) -> None:
        self._socket, self._answer = end, answer
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        self.closed = asyncio.create_task(self._listen(reader))

    async def call(self, *arguments: Any) -> Any:
        """Returns what the other end's `answer` returns, or raises what it raises."""
        if self.closed.done():
            raise _gone()
        number = next(self._numbers)
        self._calls[number] = reply = asyncio.get_running_loop().create_future()
        try:
            self._send(number, "call", arguments)
            return await reply
        finally:
            del self._calls[number]

    def _send(self, number: int, kind: str, content: Any) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((number, kind, content))
            self._writer.writelines([_LENGTH.pack(len(message)), message])

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                self._receive(*pickle.loads(await reader.readexactly(length)))
        self._writer.close()
        for number in self._calls:
            self._receive(number, "error", _gone())

    def _receive(self, number: int, kind: str, content: Any) -> None:
        if kind == "call":
            self._tasks.add(task := asyncio.create_task(self._reply(number, content)))
            task.add_done_callback(self._tasks.discard)
        elif (reply := self._calls.get(number)) and not reply.done():
            (reply.set_exception if kind == "error" else reply.set_result)(content)

    async def _reply(self, number: int, arguments: tuple[Any, ...]) -> None:
        try:
            self._send(number, "result", await self._answer(*arguments))
        except Error as error:
            self._send(number, "error", error)
        except MemoryError:
            self._send(number, "error", out_of_memory())
        except Exception as error:
            _log.exception("internal error")
            self._send(number, "error", RuntimeError(f"in another process: {error!r}"))


def _gone() -> Unavailable:
    return Unavailable("the server is shutting down")
