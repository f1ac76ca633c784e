"""The service inside this process, so that a local file takes the same path as `--url`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from threadpoolctl import threadpool_limits

from bittrue_service.cli.terminal import warn
from bittrue_service.client import Client
from bittrue_service.http.app import create_app
from bittrue_service.service import Service
from bittrue_service.settings import Settings

# A server's limits protect its other users. Here there are none, and Ctrl-C is the deadline.
_UNLIMITED: dict[str, Any] = {
    **dict.fromkeys(("max_body_bytes", "max_reply_bytes", "max_bytes_in_flight"), 2**40),
    **dict.fromkeys(("max_work", "max_op_work", "max_memory"), 2**60),
    **dict.fromkeys(("deadline", "idle_timeout"), 1e7),
    "max_elements": 2**31,
    "max_queue": 2**16,
}


@contextmanager
def local_client(models: Path | None, threads: int | None) -> Iterator[Client]:
    """Opens no socket, and loads no model until it is asked to."""
    # Unlike the constructor, this reads no BITTRUE_* variable. Those are meant for a server.
    settings = Settings.model_construct(
        models=models, threads=threads, model_control=True, **_UNLIMITED
    )
    service, log, handler = Service(settings), logging.getLogger("bittrue"), _Warnings()
    log.addHandler(handler)
    try:
        with (
            threadpool_limits(1, "blas"),
            start_blocking_portal() as portal,
            Client(transport=_InProcess(service, portal), timeout=None) as client,
        ):
            yield client
    finally:
        service.pool.close()
        log.removeHandler(handler)


class _InProcess(httpx.BaseTransport):
    def __init__(self, service: Service, portal: BlockingPortal) -> None:
        self._app, self._portal = httpx.ASGITransport(create_app(service)), portal

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._portal.call(self._exchange, request)

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        reply = await self._app.handle_async_request(request)
        return httpx.Response(reply.status_code, headers=reply.headers, content=await reply.aread())


class _Warnings(logging.Handler):
    """Passes on what the log alone would hold. A refusal comes back as an error anyway."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING or record.exc_info:
            warn(self.format(record))
