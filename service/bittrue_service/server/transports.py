"""uvicorn's server, with the gRPC server started and drained beside it."""

import asyncio
import socket
from importlib import import_module

import uvicorn

from bittrue_service.extras import require
from bittrue_service.service import Service


def require_grpc() -> None:
    for module in ("grpc", "grpc_health"):
        require(module, "grpc", "--grpc-port")


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Transports(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, grpc_address: str | None) -> None:
        super().__init__(config)
        self._service, self._grpc_address = service, grpc_address

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Before the models load, so that a server that is ready is so on both ports.
        if self._grpc_address:
            transport = import_module("bittrue_service.grpc.server")
            self._grpc = transport.GrpcServer(self._service, self._grpc_address)
            await self._grpc.start()
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._grpc_address:
            # uvicorn waits for its tasks before the workers are closed, unless exit is forced.
            stop = asyncio.create_task(self._grpc.stop(self.config.timeout_graceful_shutdown))
            self.server_state.tasks.add(stop)
            stop.add_done_callback(self.server_state.tasks.discard)
        await super().shutdown(sockets)
        if self._grpc_address:
            await self._grpc.stop(0)
