"""The queue between the event loop and the workers, which batches the jobs that wait.

A worker takes the oldest job, and with it those of its kind that are already queued. A job with a
delay is first held back that long, or until enough of its kind have come to fill a batch.
"""

import asyncio
import itertools
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.scheduling.memory_budget import MemoryBudget

# How far down the queue a worker looks for jobs to batch.
_MAX_CONSIDERED = 256
# Shares such as 1/3 do not add up exactly.
_ROUNDING = 1e-12


@dataclass(eq=False, slots=True)
class Job:
    """`work` takes the items of a batch, and returns a result or an exception for each.

    Jobs of an equal `kind`, other than None, may share a batch while their `share`s of it add up
    to at most 1. `finished` is called on the loop, once, when no worker holds the item any more.
    """

    item: Any
    work: Callable[[list[Any]], Sequence[Any]]
    finished: Callable[[], None]
    kind: Hashable = None
    share: float = 1
    delay: float = 0
    body_bytes: int = 0
    # These are the dispatcher's to set.
    queued: float = field(default_factory=time.perf_counter)
    batch: "_Batch | None" = None
    outcome: Any = None
    is_abandoned: bool = False


@dataclass(slots=True)
class _Batch:
    stop: threading.Event
    began: float = 0
    wanted: int = 0


class Dispatcher:
    """Its public methods are for the event loop's thread."""

    def __init__(self, pool: WorkerPool, memory: MemoryBudget) -> None:
        self._pool, self._memory = pool, memory
        self._lock = threading.Lock()
        # In the order of arrival.
        self._queue: dict[Job, None] = {}
        # By kind, the jobs that are held back and the timer that releases them. Only on the loop.
        self._held: dict[Hashable, tuple[list[Job], asyncio.TimerHandle]] = {}
        # Workers that have been asked to take a batch, and those that are running one.
        self._called = self._running = 0

    @property
    def backlog(self) -> int:
        """The jobs that wait for a busy worker. Below 0, that many workers are idle."""
        held = sum(len(jobs) for jobs, _ in self._held.values()) if self._held else 0
        with self._lock:
            return held + len(self._queue) + self._running - self._pool.threads

    def add(self, job: Job) -> None:
        if job.delay and job.kind is not None:
            self._hold(job)
        else:
            self._enqueue([job])

    def withdraw(self, job: Job) -> bool:
        """Finishes a job that no worker has taken. Returns whether it was one."""
        if job.kind in self._held and job in (held := self._held[job.kind][0]):
            held.remove(job)
        else:
            with self._lock:
                if job not in self._queue:
                    return False
                del self._queue[job]
        _finish([job])
        return True

    def abandon(self, job: Job) -> None:
        """A running batch is asked to stop once all its jobs have been abandoned."""
        job.is_abandoned = True
        if not self.withdraw(job) and job.batch:
            job.batch.wanted -= 1
            if not job.batch.wanted:
                job.batch.stop.set()

    def _enqueue(self, jobs: list[Job]) -> None:
        with self._lock:
            for job in jobs:
                self._queue[job] = None
            self._call_a_worker(asyncio.get_running_loop())

    def _hold(self, job: Job) -> None:
        kind = job.kind
        if kind in self._held and _filled([*self._held[kind][0], job]) > 1 + _ROUNDING:
            self._release(kind)
        if kind not in self._held:
            timer = asyncio.get_running_loop().call_later(job.delay, self._release, kind)
            self._held[kind] = [], timer
        (held := self._held[kind][0]).append(job)
        if _filled(held) >= 1 - _ROUNDING:
            self._release(kind)

    def _release(self, kind: Hashable) -> None:
        jobs, timer = self._held.pop(kind)
        timer.cancel()
        self._enqueue(jobs)

    def _call_a_worker(self, loop: asyncio.AbstractEventLoop) -> None:
        # One call for each batch, so that chunks of a long run get their turns in the pool too.
        if self._called < min(len(self._queue), self._pool.threads - self._running):
            batch = _Batch(threading.Event())
            self._pool.submit(lambda: self._serve(batch, loop), batch.stop)
            self._called += 1

    def _serve(self, batch: _Batch, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            self._called -= 1
            if not self._queue:
                return
            jobs = self._take()
            self._running += 1
            batch.began, batch.wanted = time.perf_counter(), len(jobs)
            for job in jobs:
                job.batch = batch
        _run(jobs, self._memory)
        # After a forced exit, the pool and the loop are closed.
        with suppress(RuntimeError):
            with self._lock:
                self._running -= 1
                self._call_a_worker(loop)
            loop.call_soon_threadsafe(_finish, jobs)

    def _take(self) -> list[Job]:
        first = next(iter(self._queue))
        jobs, room = [first], 1 - first.share
        if first.kind is not None:
            # Workers that are on their way get their part of the queue.
            most = math.ceil(len(self._queue) / (self._called + 1))
            for job in itertools.islice(self._queue, 1, _MAX_CONSIDERED):
                if len(jobs) < most and job.kind == first.kind and job.share <= room + _ROUNDING:
                    jobs.append(job)
                    room -= job.share
        for job in jobs:
            del self._queue[job]
        return jobs


def _filled(jobs: list[Job]) -> float:
    return sum(job.share for job in jobs)


def _run(jobs: list[Job], memory: MemoryBudget) -> None:
    # An error's traceback holds this frame, so no local name may hold an outcome in turn.
    try:
        with memory.charging(is_shared=len(jobs) > 1, body=jobs[0].body_bytes):
            _assign(jobs, jobs[0].work([job.item for job in jobs]))
    except BaseException as failure:
        _assign(jobs, [failure] * len(jobs))


def _assign(jobs: list[Job], outcomes: Sequence[Any]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        job.outcome = outcome


def _finish(jobs: list[Job]) -> None:
    for job in jobs:
        job.item = None
        if job.is_abandoned:
            job.outcome = None
        job.finished()
