"""Admits requests within the limits, and hands their work to the pool.

Only the event loop's thread changes the counts here, so they need no lock.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from bittrue import LimitExceeded
from bittrue.runtime.pool import WorkerPool
from bittrue_service.errors import Unavailable
from bittrue_service.settings import Settings
from bittrue_service.wire.reply import Reply

Result = TypeVar("Result")

# About what it costs to wake a worker and then the event loop. Cheaper work runs on the loop.
HAND_OFF_SECONDS = 150e-6
_SMALL_REQUEST_BYTES = 4096


class Scheduler:
    def __init__(self, pool: WorkerPool, settings: Settings) -> None:
        self.pool, self.settings = pool, settings
        self.bytes_held = 0
        self.jobs = 0

    @property
    def waiting(self) -> int:
        return max(self.jobs - self.pool.threads, 0)

    def admit(self, receive: Receive) -> "Ticket":
        return Ticket(self, receive)


class Ticket:
    """One request's claim on memory and workers. It is used as a context manager."""

    def __init__(self, scheduler: Scheduler, receive: Receive) -> None:
        self._scheduler, self._settings, self.receive = scheduler, scheduler.settings, receive
        self.arrived = time.perf_counter()
        self.idle_timeout = self._settings.idle_timeout
        self.queue_seconds = 0.0
        self._bytes = 0
        # The request, and a job that outlives it, both keep the body alive.
        self._holders = 1

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    @property
    def seconds_left(self) -> float:
        return self._settings.deadline - (time.perf_counter() - self.arrived)

    def check_room(self, size: int) -> None:
        limit = self._settings.max_bytes_in_flight
        if self._bytes + size > limit:
            raise LimitExceeded(f"the body needs more than all {limit:,} bytes allowed in flight")
        # Small requests have some room of their own, so that large ones cannot shut them out.
        spare = limit // 8 if self._bytes + size <= _SMALL_REQUEST_BYTES else 0
        if self._scheduler.bytes_held + size > limit + spare:
            raise Unavailable(
                f"the server already holds its {limit:,} bytes of requests and replies"
            )

    def check_queue(self) -> None:
        limit = self._settings.max_queue
        if self._scheduler.jobs >= self._scheduler.pool.threads + limit:
            raise Unavailable(f"every worker is busy, and the queue of {limit} requests is full")

    def hold(self, size: int) -> None:
        self.check_room(size)
        self._bytes += size
        self._scheduler.bytes_held += size

    def too_late(self, doing: str) -> Unavailable:
        return Unavailable(f"the deadline of {self._settings.deadline:g} s passed {doing}")

    def deliver(self, reply: Response) -> Response:
        """A large reply counts as held until it has been sent, which the deadline bounds too."""
        if not isinstance(reply, Reply) or reply.size <= _SMALL_REQUEST_BYTES:
            return reply
        self._bytes += reply.size
        self._scheduler.bytes_held += reply.size
        self._holders += 1
        return _Delivery(
            reply, max(self.seconds_left, 0) + self._settings.idle_timeout, self._release
        )

    async def run(self, job: Callable[[], Result], patience: float = math.inf) -> Result:
        """Runs a job on a worker. It is dropped if the client leaves, if the deadline passes, or
        if no worker has taken it after `patience` seconds."""
        self.check_queue()
        loop, stop, queued = asyncio.get_running_loop(), threading.Event(), time.perf_counter()
        # A cancelled job stays in the pool's queue for a while, so it must let go of the body.
        pending = [job]

        def timed() -> Result:
            self.queue_seconds += time.perf_counter() - queued
            return pending.pop()()

        woken = loop.create_future()

        def wake(_cause: object = None) -> None:
            if not woken.done():
                woken.set_result(None)

        def finished() -> None:
            pending.clear()
            self._scheduler.jobs -= 1
            self._release()
            wake()

        def notify_loop(_future: object) -> None:
            with suppress(RuntimeError):  # The loop has closed: the server was forced to exit.
                loop.call_soon_threadsafe(finished)

        future = self._scheduler.pool.submit(timed, stop)
        self._scheduler.jobs += 1
        self._holders += 1
        future.add_done_callback(notify_loop)
        # With the body read, the only message still to come is that the client has left.
        left = asyncio.ensure_future(self.receive())
        left.add_done_callback(wake)
        timers = [loop.call_later(self.seconds_left, wake)]
        if patience < self.seconds_left:
            timers.append(loop.call_later(patience, future.cancel))
        try:
            await woken
            if future.cancelled():
                raise timed_out(patience)
            if future.done():
                return future.result()
            raise ClientDisconnect if left.done() else self.too_late("before the work was done")
        finally:
            stop.set()
            future.cancel()
            left.cancel()
            for timer in timers:
                timer.cancel()
            # An error's traceback holds this frame; the frame must not hold the error in turn.
            del future

    def _release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._scheduler.bytes_held -= self._bytes


def timed_out(patience: float) -> Unavailable:
    return Unavailable(f"the request's timeout of {patience * 1e6:.0f} us passed in the queue")


class _Delivery(Response):
    def __init__(self, reply: Reply, seconds: float, release: Callable[[], None]) -> None:
        super().__init__()
        self._reply, self._seconds, self._release = reply, seconds, release

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # The server closes a connection whose reply was left unfinished.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._seconds):
                    await self._reply(scope, receive, send)
        finally:
            self._release()
