"""Counts what jobs declare through `bittrue.memory` against --max-memory.

A reservation counts before its pages are touched, which the process's size alone would not show.
Whatever nobody declares, such as models and caches, is measured.
"""

import math
import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bittrue import Error, LimitExceeded
from bittrue.memory import charged_to, free_spare_arenas, release_arena, spare_bytes
from bittrue.runtime.cgroups import memory_limit
from bittrue_service.allocator import return_freed_memory
from bittrue_service.errors import Unavailable
from bittrue_service.processes.shared_state import SharedState

_MIB = 2**20
# A job may take this much without asking, so that large requests cannot shut small ones out.
_FREE_BYTES = 4 * _MIB
# This part of the limit is left for those jobs, for mapped code, and for what estimates miss.
_HEADROOM = 1 / 8
# A job of this size leaves enough in the heap to be worth a collection.
_LARGE_BYTES = 16 * _MIB
_NEARLY_ALL = 0.9
_IDLE_SECONDS = 5
_FRESH_SECONDS = 0.1
_STATM = Path("/proc/self/statm")


def default_limit() -> int:
    """The container's limit, or else the machine's memory."""
    physical = 2**62
    # Windows has no sysconf.
    with suppress(AttributeError, ValueError, OSError):
        physical = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    return min(memory_limit() or physical, physical)


def resident_bytes() -> int:
    """Without mapped files, which the kernel can drop. Only Linux tells; elsewhere it is 0."""
    try:
        _, resident, mapped, *_ = _STATM.read_bytes().split()
    except OSError:
        return 0
    return (int(resident) - int(mapped)) * mmap.PAGESIZE


class NoRoom(MemoryError):
    """It is no `Error`, since code that tries several profiles takes those for an answer."""


class MemoryBudget:
    """Any thread may use it."""

    def __init__(self, limit: int, place: SharedState) -> None:
        self.limit, self._usable = limit, int(limit * (1 - _HEADROOM))
        self._bodies, self._used, self._floors = place.bytes_held, place.memory, place.memory_floor
        # An array's finalizer gives its bytes back, and may run inside any other call.
        self.lock = threading.RLock()
        self.reserved = 0
        self._undeclared, self._measured_at, self._collected_at = 0, 0.0, 0.0
        # When a large request last asked for memory, and when any job last ended.
        self._large_at, self._job_at = math.inf, 0.0
        self.note_new_floor()

    @contextmanager
    def charging(
        self, is_shared: bool = False, is_load: bool = False, body: int = 0
    ) -> Iterator[None]:
        """Runs a job on an account of its own. One that `is_shared` may fit once it is split.

        What a load keeps is known only once it exists, so it is charged with the measured growth.
        The job's own `body` is counted elsewhere, but would be there on an idle server too.
        """
        account = _Account(self, is_shared, is_load, body)
        try:
            with charged_to(account):
                yield
        except MemoryError:
            account.refusal = account.refusal or out_of_memory()
        except Exception:
            # A parser may have taken the refusal for a damaged file.
            if account.refusal is None:
                raise
        finally:
            release_arena()
            account.close()
            self._job_at = time.monotonic()
        if account.refusal:
            raise type(account.refusal)(str(account.refusal))

    def refusal(self, more: int, in_all: int) -> Error | None:
        """Why a request that then holds `in_all` bytes cannot have `more`, if it cannot."""
        with self.lock:
            if in_all >= _LARGE_BYTES:
                self._large_at = time.monotonic()
            if more >= _MIB or time.monotonic() - self._measured_at > _FRESH_SECONDS:
                self._measure()
            if in_all > (most := self._usable - self._floors.total()):
                return self._too_large(in_all, most)
            if self.free() < more <= most - self.reserved:
                self._make_room()
            if more <= self.free():
                return None
            # One that grows step by step runs out just short of `most`, with nobody else to blame.
            if in_all > _NEARLY_ALL * most and self.reserved <= in_all - more:
                return self._too_large(in_all, in_all - more + self.free())
        return Unavailable(
            f"the request needs at least {in_all:,} bytes of memory, which others hold now"
        )

    def refusal_of_load(self, more: int, held: int) -> Error | None:
        why = None
        # The growth may be garbage, so a refusal stands only after a collection.
        for prepare in (self._measure, self._make_room):
            prepare()
            in_all = held + self._undeclared - self._floors.own
            if in_all <= _FREE_BYTES or not (why := self.refusal(max(more, 0), in_all)):
                return None
        return why

    def require(self, more: int, in_all: int) -> None:
        if refusal := self.refusal(more, in_all):
            raise type(refusal)(str(refusal))

    def count(self, change: int) -> None:
        with self.lock:
            self.reserved += change
            self._publish()

    def free(self) -> int:
        """As last measured."""
        return self._usable - self._used.total() - self._bodies.total()

    def is_exhausted(self) -> bool:
        """Whether half the headroom is gone too."""
        with self.lock:
            self._measure()
            return self.free() < (self._usable - self.limit) // 2

    def note_new_floor(self) -> None:
        """After a load or an unload: what is in use now is no request's to have."""
        with self.lock:
            self._measure()
            self._floors.own = self._undeclared

    def give_back_idle_memory(self) -> None:
        """To be called every second or so."""
        free_spare_arenas(unused_for=_IDLE_SECONDS)
        with self.lock:
            self._measure()
            long_ago = time.monotonic() - _IDLE_SECONDS
            # Under steady traffic the heap would only grow again, and a collection stops requests.
            has_grown = self._undeclared - self._floors.own > _FREE_BYTES
            is_due = self._large_at < long_ago or (has_grown and self._job_at < long_ago)
        if is_due:
            self._large_at = math.inf
            return_freed_memory()
            self.note_new_floor()

    def _too_large(self, in_all: int, most: int) -> LimitExceeded:
        return LimitExceeded(
            f"the request needs at least {in_all:,} bytes of memory, but only "
            f"{max(most, 0):,} of the server's {self.limit:,} can go to it (--max-memory)"
        )

    def _make_room(self) -> None:
        free_spare_arenas()
        # A collection stops every thread, so refusals in a row do not each make one.
        if time.monotonic() - self._collected_at > 1:
            return_freed_memory()
            self._collected_at = time.monotonic()
        self._measure()

    def _measure(self) -> None:
        """Any part of the reservations may be resident, so the size gives only two bounds."""
        most = max(resident_bytes() - spare_bytes() - self._bodies.own, 0)
        self._undeclared = min(max(self._undeclared, most - self.reserved), most)
        self._floors.own = min(self._floors.own, self._undeclared)
        self._measured_at = time.monotonic()
        self._publish()

    def _publish(self) -> None:
        self._used.own = self._undeclared + self.reserved + spare_bytes()


class _Account:
    def __init__(self, budget: MemoryBudget, is_shared: bool, is_load: bool, body: int) -> None:
        self._budget, self._is_shared, self._is_load = budget, is_shared, is_load
        self._body, self._held, self._counted = body, 0, 0
        self._is_closed = False
        self.refusal: Error | None = None

    def take(self, size: int, is_resident: bool = False) -> None:
        with self._budget.lock:
            in_all = self._body + self._held + size
            more = self._held + size - _FREE_BYTES - self._counted
            check = self._budget.refusal_of_load if self._is_load else self._budget.refusal
            # A spare arena that is reused adds nothing to the process.
            if (more > 0 or self._is_load) and not is_resident and (why := check(more, in_all)):
                self.refusal = Unavailable(str(why)) if self._is_shared else why
                raise NoRoom(str(why))
            self._change(size)

    def give_back(self, size: int) -> None:
        with self._budget.lock:
            self._change(-size)

    def close(self) -> None:
        self._is_closed = True
        if self._held:
            self.give_back(self._held)

    def _change(self, size: int) -> None:
        self._held += size
        counted = 0 if self._is_closed else max(self._held - _FREE_BYTES, 0)
        change, self._counted = counted - self._counted, counted
        if change:
            self._budget.count(change)


def out_of_memory() -> Unavailable:
    return Unavailable("the server is out of memory")
