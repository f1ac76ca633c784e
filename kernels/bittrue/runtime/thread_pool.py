"""The worker threads."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakSet

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.memory import charged_to, release_arena, thread_state
from bittrue.runtime.cgroups import cpu_quota

Result = TypeVar("Result")

MAX_THREADS = 1024

_current_job = threading.local()
_pools: WeakSet["WorkerPool"] = WeakSet()


class WorkerPool:
    """Threads start when first needed, sleep when idle, and end when the pool is dropped."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and not (isinstance(threads, int) and 0 < threads <= MAX_THREADS):
            raise InvalidInput(f"threads is {threads!r:.80}; it must be 1 to {MAX_THREADS}")
        self.threads = threads or available_cpus()
        self._begin_anew()
        _pools.add(self)

    def _begin_anew(self) -> None:
        self._executor = ThreadPoolExecutor(self.threads, thread_name_prefix="bittrue-worker")
        # Jobs that run or wait, less the threads. Generated code reads it.
        self.shortage = np.array([-self.threads], np.int64)
        self._counting = threading.Lock()

    def submit(self, job: Callable[[], Result], stop: threading.Event) -> Future[Result]:
        """Once `stop` is set, a job that spreads work gives up before its next chunk."""

        def run() -> Result:
            _current_job.stop = stop
            try:
                return job()
            finally:
                _current_job.stop = None

        return self._start(run)

    @contextmanager
    def lending(self, most: int, work: Callable[[int, int], bool]) -> Iterator[int]:
        """Starts `work(thread, threads)` on threads that are idle now, numbered from 1.

        Gives `threads`, which counts the caller too, and is at most `most`. `work` returns early,
        with False, if it sees a shortage.
        """
        lent: set[int] = set()

        def help_and_release(thread: int) -> None:
            try:
                help_while_idle(thread)
            finally:
                release_arena()

        def help_while_idle(thread: int) -> None:
            while not work(thread, threads):
                # All helpers see the shortage, but only as many as are needed leave.
                with self._counting:
                    if thread not in lent:
                        return
                    if self.shortage[0] > 0:
                        lent.remove(thread)
                        self.shortage[0] -= 1
                        return

        with self._counting_caller():
            with self._counting:
                threads = min(most, 1 + max(-int(self.shortage[0]), 0))
                lent.update(range(1, threads))
                self.shortage[0] += len(lent)
            try:
                # A pool that is closing takes no jobs; the caller then does the rest.
                with suppress(RuntimeError):
                    for thread in range(1, threads):
                        self._executor.submit(help_and_release, thread)
                yield threads
            finally:
                # The helpers count as idle at once, though they may still wait for the GIL.
                with self._counting:
                    self.shortage[0] -= len(lent)
                    lent.clear()

    def spread(self, count: int, chunk: int, work: Callable[[range], None]) -> None:
        """Calls `work` on consecutive ranges of `chunk` items, until all `count` are done.

        The caller works too, and waits only for chunks that another thread has begun. So a job of
        this pool may itself spread work, even when every worker is busy.
        """
        if count <= chunk:
            if count:
                work(range(count))
            return
        chunks = _Chunks(count, chunk, work)
        with self._counting_caller():
            for _ in range(min(self.threads, math.ceil(count / chunk)) - 1):
                self._offer(chunks)
            while chunks.run_next():
                pass
            chunks.wait()

    def close(self) -> None:
        """Finishes the jobs already submitted."""
        self._executor.shutdown()

    def _offer(self, chunks: "_Chunks") -> None:
        # A helper queues again after each chunk, so that a long batch cannot starve other jobs.
        def help_once() -> None:
            if chunks.run_next():
                self._offer(chunks)

        # A pool that is closing takes no jobs; the caller then does the rest.
        with suppress(RuntimeError):
            self._start(help_once)

    def _start(self, job: Callable[[], Result]) -> Future[Result]:
        def counted() -> Result:
            _current_job.is_counted = True
            try:
                return job()
            finally:
                release_arena()

        self._count(1)
        try:
            future = self._executor.submit(counted)
        except RuntimeError:
            self._count(-1)
            raise
        future.add_done_callback(lambda _future: self._count(-1))
        return future

    @contextmanager
    def _counting_caller(self) -> Iterator[None]:
        """A thread from outside the pool takes a CPU too."""
        is_new = not getattr(_current_job, "is_counted", False)
        _current_job.is_counted = True
        self._count(is_new)
        try:
            yield
        finally:
            self._count(-is_new)
            _current_job.is_counted = not is_new

    def _count(self, change: int) -> None:
        with self._counting:
            self.shortage[0] += change


def _after_fork() -> None:
    """The child has none of the threads, so its jobs would queue for ever, with their arrays."""
    for pool in _pools:
        pool._begin_anew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def check_stop() -> None:
    """A long job calls this now and then, to give up once nobody waits for its result."""
    if (stop := getattr(_current_job, "stop", None)) is not None and stop.is_set():
        raise CancelledError


class _Chunks:
    def __init__(self, count: int, chunk: int, work: Callable[[range], None]) -> None:
        self._count, self._chunk, self._work = count, chunk, work
        self._stop: threading.Event | None = getattr(_current_job, "stop", None)
        self._account = thread_state.account
        self._next = 0
        self._running = 0
        self._failure: BaseException | None = None
        self._changed = threading.Condition()

    def run_next(self) -> bool:
        with self._changed:
            if self._next >= self._count or self._failure is not None:
                return False
            start, self._next = self._next, min(self._next + self._chunk, self._count)
            items = range(start, self._next)
            self._running += 1
        try:
            if self._stop is not None and self._stop.is_set():
                raise CancelledError
            with charged_to(self._account):
                self._work(items)
        except BaseException as failure:
            self._failure = self._failure or failure
        with self._changed:
            self._running -= 1
            self._changed.notify()
        return True

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._running == 0)
        if self._failure is not None:
            raise self._failure


def available_cpus() -> int:
    """The CPUs that this process may run on, or fewer if its cgroup has a smaller quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpus or 1, cpu_quota() or MAX_THREADS)
