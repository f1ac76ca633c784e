"""Runs the app in uvicorn, and drains it on SIGTERM."""

import gc
import logging
import os
import signal
import socket
import sys
import time
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn
from threadpoolctl import threadpool_limits

import bittrue
from bittrue.native.kernel import lowerings
from bittrue.runtime.catalog import default_catalog
from bittrue_service.allocator import reuse_freed_memory
from bittrue_service.http.app import create_app
from bittrue_service.http.connection import Connection
from bittrue_service.observability.logs import configure_logging
from bittrue_service.processes.shared_state import SharedState
from bittrue_service.repository import hub
from bittrue_service.server.supervisor import Ends, supervise
from bittrue_service.server.transports import Transports, address_of, require_grpc
from bittrue_service.server.worker import ChildServer
from bittrue_service.service import Service
from bittrue_service.settings import Settings

# Longer than a load balancer keeps an idle connection, so that the balancer closes it first.
_KEEP_ALIVE_SECONDS = 75
# How long a busy worker may keep the event loop from the GIL. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0005


def serve(settings: Settings) -> None:
    if settings.processes > 1 and not hasattr(os, "fork"):
        raise bittrue.Unsupported("--processes needs a system with fork; run replicas instead")
    configure_logging(settings.log_level)
    if settings.grpc_port is not None:
        require_grpc()
    if settings.models and hub.is_hub_source(settings.models):
        settings = settings.model_copy(update={"models": hub.download(settings.models)})
    reuse_freed_memory()
    service = Service(settings, SharedState(settings.processes), scans_later=True)
    listener = _listen(settings.host, settings.port)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Connections inherit it: the kernel drops a client that leaves its reply unread.
        patience = min(int(settings.idle_timeout * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
    url = f"http://{address_of(listener)}"
    reserved = None if settings.grpc_port is None else _reserve(settings.host, settings.grpc_port)
    grpc_address = address_of(reserved) if reserved else None
    fields = {"url": url, "threads": service.total_threads, "processes": settings.processes}
    fields |= {"max_memory": service.memory.limit}
    fields |= {"grpc": grpc_address} if grpc_address else {}
    logging.getLogger("bittrue").info("listening on %s", url, extra={"fields": fields})
    sys.setswitchinterval(_SWITCH_SECONDS)
    # numpy's matrix products would start threads of their own, and spin against the workers.
    threadpool_limits(1, "blas")
    if settings.processes == 1:
        _DrainingServer(_configure(service), service, grpc_address).run([listener])
        return
    # That service has only checked the settings, so that a mistake is reported once.
    service.pool.close()
    serve_as_child = partial(_serve_as_child, settings, grpc_address, os.getpid())
    if not supervise(listener, service.place, settings.drain_delay, serve_as_child):
        raise SystemExit(1)


def _serve_as_child(
    settings: Settings, grpc_address: str | None, parent: int, place: SharedState, ends: Ends
) -> None:
    service = Service(settings, place, scans_later=True)
    ChildServer(_configure(service), service, grpc_address, ends, parent).run()


def _configure(service: Service) -> uvicorn.Config:
    settings = service.settings
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=cast(Any, partial(Connection, idle_timeout=settings.idle_timeout)),
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=int(settings.deadline) + 5,
    )
    # A full collection would otherwise stop every request for a walk over all that was imported.
    gc.freeze()
    service.before_first_load = _freeze_kernels
    return config


def _freeze_kernels() -> None:
    """Every load and unload ends in a collection. No model exists yet for this to keep alive."""
    default_catalog()
    lowerings()
    gc.collect()
    gc.freeze()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise bittrue.InvalidInput(
            f"cannot listen on {host} port {port}: {error}. Choose another with --host or --port"
        ) from None


def _reserve(host: str, port: int) -> socket.socket:
    """grpcio takes no connections from outside, so each process listens on this port itself.

    It is bound before it is marked as shared, so a port that another server has is an error.
    """
    try:
        reserved = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((host, port))
        if hasattr(socket, "SO_REUSEPORT"):
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    except OSError as error:
        raise bittrue.InvalidInput(
            f"cannot listen on {host} port {port}: {error}. Choose another with --grpc-port"
        ) from None
    return reserved


class _DrainingServer(Transports):
    """Readiness goes off at once. Connections are taken until the drain delay has passed, and
    then every accepted request is finished. A signal that ends in that is a clean exit."""

    _closes_at: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._service.place.draining and sig == signal.SIGINT:
            # Python would wait for every thread, and a kernel or a load cannot be interrupted.
            os._exit(0)
        elif not self._service.place.draining:
            self._service.place.begin_drain()
            delay = self._service.settings.drain_delay if sig == signal.SIGTERM else 0
            self._closes_at = time.monotonic() + delay

    async def on_tick(self, counter: int) -> bool:
        due = self._closes_at is not None and time.monotonic() >= self._closes_at
        return await super().on_tick(counter) or due
