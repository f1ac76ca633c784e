"""Admits requests within the limits, and hands their work to the pool.

Only the event loop's thread changes the counts here, so they need no lock.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from bittrue import LimitExceeded
from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.errors import ClientLeft, Unavailable
from bittrue_service.processes.shared_state import SharedState
from bittrue_service.scheduling.memory_budget import MemoryBudget
from bittrue_service.scheduling.queue import Dispatcher, Job
from bittrue_service.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")
# Awaited once the request has been read. It returns when the client has left.
Departure: TypeAlias = Callable[[], Awaitable[object]]

# About what it costs to wake a worker and then the event loop. Cheaper work runs on the loop.
HAND_OFF_SECONDS = 150e-6
_SMALL_REQUEST_BYTES = 4096
# A shorter body is not checked against --max-memory, though it counts.
_UNCOUNTED_BODY_BYTES = 2**20
# Watching for a client's departure takes a task, which a job that ends sooner than this is spared.
_UNWATCHED_SECONDS = 0.1


class Scheduler:
    def __init__(
        self, pool: WorkerPool, settings: Settings, place: SharedState, memory: MemoryBudget
    ) -> None:
        self.pool, self.settings, self.memory = pool, settings, memory
        self.dispatcher = Dispatcher(pool, memory)
        self.max_queue = place.share_of(settings.max_queue)
        self.held = place.bytes_held
        self.room_for_small = place.share_of(settings.max_bytes_in_flight // 8)

    @property
    def bytes_held(self) -> int:
        """By this process."""
        return self.held.own

    @property
    def waiting(self) -> int:
        return max(self.dispatcher.backlog, 0)

    def admit(self, departure: Departure) -> "Ticket":
        return Ticket(self, departure)


class Ticket:
    """One request's claim on memory and workers. It is used as a context manager."""

    def __init__(self, scheduler: Scheduler, departure: Departure) -> None:
        self._scheduler, self.settings, self._departure = scheduler, scheduler.settings, departure
        self.arrived = time.perf_counter()
        self.idle_timeout = self.settings.idle_timeout
        self._waited = 0.0
        self._job: Job | None = None
        self._bytes = self._bytes_of_small_room = 0
        # The request, and a job that outlives it, both keep the body alive.
        self._holders = 1

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    @property
    def seconds_left(self) -> float:
        return self.settings.deadline - (time.perf_counter() - self.arrived)

    @property
    def queue_seconds(self) -> float:
        """A job may read it while it runs."""
        job = self._job
        return self._waited + (job.batch.began - job.queued if job and job.batch else 0)

    def check_room(self, size: int) -> None:
        limit = self.settings.max_bytes_in_flight
        if self._bytes + size > limit:
            raise LimitExceeded(
                f"the body needs more than all {limit:,} bytes allowed in flight "
                "(--max-bytes-in-flight)"
            )
        if not self._fits_small_room(size) and self._scheduler.held.total() + size > limit:
            raise Unavailable(
                f"the server already holds its {limit:,} bytes of requests and replies"
            )
        if (held := self._bytes + size) > _UNCOUNTED_BODY_BYTES:
            # Its pieces are joined, which takes as much again.
            self._scheduler.memory.require(held + size, 2 * held)

    def _fits_small_room(self, size: int) -> bool:
        """Small requests have room of their own, so that large ones cannot shut them out.

        It is counted apart, because replies cannot be refused and so can pass the limit.
        """
        return size <= min(_SMALL_REQUEST_BYTES - self._bytes, self._scheduler.room_for_small)

    def check_queue(self) -> None:
        limit = self._scheduler.max_queue
        if self._scheduler.dispatcher.backlog >= limit:
            raise Unavailable(f"every worker is busy, and the queue of {limit} requests is full")

    def hold(self, size: int) -> None:
        self.check_room(size)
        if self._fits_small_room(size):
            self._bytes_of_small_room += size
            self._scheduler.room_for_small -= size
        self._bytes += size
        self._scheduler.held.add(size)

    def too_late(self, doing: str) -> Unavailable:
        return Unavailable(f"the deadline of {self.settings.deadline:g} s passed {doing}")

    def hold_reply(self, size: int) -> bool:
        """Whether it is large enough to count. If so, its sender leaves the ticket once more."""
        if size <= _SMALL_REQUEST_BYTES:
            return False
        self._bytes += size
        self._scheduler.held.add(size)
        self._holders += 1
        return True

    async def run(self, job: Callable[[], Result], patience: float = math.inf) -> Result:
        """Runs a job on a worker. It is dropped if the client leaves, if the deadline passes, or
        if no worker has taken it after `patience` seconds."""
        result: Result = await self.run_in_batch(job, _call_each, None, 1, patience)
        return result

    async def run_in_batch(
        self,
        item: Item,
        work: Callable[[list[Item]], Sequence[Result | BaseException]],
        kind: Hashable,
        share: float,
        patience: float,
        delay: float = 0,
    ) -> Result:
        """Like `run`, but `work` may get other requests' items too, as `Job` describes."""
        self.check_queue()
        dispatcher, wait = self._scheduler.dispatcher, _Wait(self._departure)

        def finished() -> None:
            self._release()
            wait.end(_DONE)

        job = self._job = Job(item, work, finished, kind, share, delay, self._bytes)
        dispatcher.add(job)
        self._holders += 1
        wait.until(self.seconds_left)
        if patience < self.seconds_left:
            wait.after(patience, lambda: dispatcher.withdraw(job))
        cause = None
        try:
            cause = await wait.cause
            if cause is _LEFT:
                raise ClientLeft
            if cause is _LATE:
                raise self.too_late("before the work was done")
            if job.batch is None:
                raise timed_out(patience)
            if isinstance(job.outcome, BaseException):
                raise job.outcome
            result: Result = job.outcome
            return result
        finally:
            wait.close()
            if cause is not _DONE:
                dispatcher.abandon(job)
            # An error's traceback holds this frame; the frame must not hold the error in turn.
            self._waited, self._job, job.outcome = self.queue_seconds, None, None

    async def wait_for(self, future: Future[Any], doing: str) -> None:
        """Waits for work that no worker does, and that other requests may share."""
        wait, loop = _Wait(self._departure), asyncio.get_running_loop()

        def finished(_future: Future[Any]) -> None:
            # After a forced exit, the loop is closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(wait.end, _DONE)

        future.add_done_callback(finished)
        wait.until(self.seconds_left)
        try:
            cause = await wait.cause
        finally:
            wait.close()
        if cause is not _DONE:
            raise ClientLeft if cause is _LEFT else self.too_late(doing)

    def _release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._scheduler.held.add(-self._bytes)
            self._scheduler.room_for_small += self._bytes_of_small_room


_DONE, _LEFT, _LATE = "done", "left", "late"


class _Wait:
    """`cause` gets the first of what can end a request's wait for its job."""

    def __init__(self, departure: Departure) -> None:
        self._departure, self._loop = departure, asyncio.get_running_loop()
        self.cause: asyncio.Future[str] = self._loop.create_future()
        self._pending: list[asyncio.Handle | asyncio.Future[Any]] = []

    def until(self, seconds: float) -> None:
        unwatched = min(seconds, _UNWATCHED_SECONDS)
        self.after(unwatched, lambda: self._watch(seconds - unwatched))

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self._pending.append(self._loop.call_later(seconds, action))

    def end(self, cause: str) -> None:
        if not self.cause.done():
            self.cause.set_result(cause)

    def close(self) -> None:
        while self._pending:
            self._pending.pop().cancel()

    def _watch(self, seconds: float) -> None:
        left = asyncio.ensure_future(self._departure())
        left.add_done_callback(lambda _: self.end(_LEFT))
        self._pending.append(left)
        self.after(seconds, lambda: self.end(_LATE))


def _call_each(jobs: list[Callable[[], Result]]) -> list[Result]:
    return [job() for job in jobs]


def timed_out(patience: float) -> Unavailable:
    return Unavailable(f"the request's timeout of {patience * 1e6:.0f} us passed in the queue")
