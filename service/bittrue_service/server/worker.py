"""A process that serves the connections that its supervisor hands it."""

import asyncio
import os
import pickle
import signal
import socket
from contextlib import suppress
from types import FrameType
from typing import Any

import uvicorn

from bittrue_service.processes.link import Link
from bittrue_service.server.supervisor import SIGNALS, Ends
from bittrue_service.server.transports import Transports
from bittrue_service.service import Service


class ChildServer(Transports):
    """It finishes its requests and exits once the supervisor sends no more, or has died."""

    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        grpc_address: str | None,
        ends: Ends,
        parent: int,
    ) -> None:
        super().__init__(config, service, grpc_address)
        self._ends, self._parent = ends, parent
        self._adopting: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self._service.link = Link(self._ends.calls, self._answer)
        await self._service.link.open()
        await super().startup([])
        self._ends.connections.setblocking(False)
        asyncio.get_running_loop().add_reader(self._ends.connections, self._take_connection)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(*self._adopting)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # A terminal sends its SIGINT to the supervisor too, which must not count it twice.
        if sig == signal.SIGTERM and os.getppid() == self._parent:
            os.kill(self._parent, sig)

    async def _answer(self, message: bytes) -> Any:
        action, arguments = pickle.loads(message)
        return await action(self._service, *arguments)

    def _take_connection(self) -> None:
        try:
            marker, descriptors, _, _ = socket.recv_fds(self._ends.connections, 1, 1)
        except BlockingIOError:
            return
        except ConnectionError:
            marker, descriptors = b"", []
        if not marker:
            asyncio.get_running_loop().remove_reader(self._ends.connections)
            self._service.place.begin_drain()
            self.should_exit = True
        for descriptor in descriptors:
            self._adopting.add(task := asyncio.create_task(self._adopt(descriptor)))
            task.add_done_callback(self._adopting.discard)

    async def _adopt(self, descriptor: int) -> None:
        config, connection = self.config, socket.socket(fileno=descriptor)
        protocol: Any = config.http_protocol_class
        # The client may have left meanwhile.
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol(config, self.server_state, self.lifespan.state), connection
            )
