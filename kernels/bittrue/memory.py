"""Declares large allocations before they are made, so that a server can refuse them in time.

A server gives each job an account. On a thread with none, as in the library, nothing is counted.
"""

import math
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from bittrue.tensor import Array, DType, Shape

# Less than this is not worth counting.
SMALL_BYTES = 2**16
# A thread keeps an arena of up to this size between jobs.
_KEPT_ARENA_BYTES = 2**20
# Any job may reuse a spare arena of up to this size, so that changing shapes cost no new pages.
_SHARED_ARENA_BYTES = 2**26


class Account(Protocol):
    """Any thread may call it. What is still taken when the job ends is given back then."""

    def take(self, size: int, is_resident: bool = False) -> None:
        """Raises a `MemoryError` if there is no room."""

    def give_back(self, size: int) -> None: ...


class _ThreadState(threading.local):
    account: Account | None = None
    arena: Array | None = None
    arena_account: Account | None = None
    # Of the aligned part of the arena.
    arena_size = -1
    arena_address = 0


thread_state = _ThreadState()
# Large arenas that no job uses now, and since when. Reusing one saves faulting its pages in again.
_spare_arenas: list[tuple[Array, float]] = []
_spares_lock = threading.Lock()


@contextmanager
def charged_to(account: Account | None) -> Iterator[None]:
    before, thread_state.account = thread_state.account, account
    try:
        yield
    finally:
        thread_state.account = before


def claim(size: int) -> None:
    """For memory that the job may hold until it ends."""
    if size >= SMALL_BYTES and (account := thread_state.account):
        account.take(size)


@contextmanager
def reserved(size: int) -> Iterator[None]:
    """For temporaries that are gone when the block ends."""
    if size < SMALL_BYTES or not (account := thread_state.account):
        yield
        return
    account.take(size)
    try:
        yield
    finally:
        account.give_back(size)


def require_room(size: int = 0) -> None:
    """For what a model keeps. A server measures that once it exists, so nothing stays counted.

    Each step of a load calls it, so that many small steps cannot add up unseen.
    """
    with reserved(SMALL_BYTES + size):
        pass


def empty(shape: Shape, dtype: DType) -> Array:
    """`np.empty`, counted for as long as the array lives."""
    account = thread_state.account
    if not account or (size := math.prod(shape) * dtype.itemsize) < SMALL_BYTES:
        return np.empty(shape, dtype)
    account.take(size)
    array = np.empty(shape, dtype)
    weakref.finalize(array, account.give_back, size)
    return array


def new_arena(size: int) -> Array:
    """Replaces the calling thread's arena with one of at least `size` bytes."""
    release_arena()
    is_large = size > _KEPT_ARENA_BYTES
    spare = _spare_arena(size) if is_large else None
    if account := thread_state.account if is_large else None:
        account.take(size if spare is None else len(spare), is_resident=spare is not None)
    thread_state.arena = arena = np.zeros(size, np.uint8) if spare is None else spare
    thread_state.arena_account = account
    return arena


def _spare_arena(size: int) -> Array | None:
    """With none that fits, the oldest goes, so there are never more than were in use at once."""
    with _spares_lock:
        for place, (arena, _) in enumerate(_spare_arenas):
            # One far too large would count against this job, and crowd out others.
            if size <= len(arena) <= max(2 * size, _SHARED_ARENA_BYTES):
                return _spare_arenas.pop(place)[0]
        del _spare_arenas[:1]
        return None


def release_arena() -> None:
    """Makes the calling thread's arena a spare one, if it is large. No kernel may be using it."""
    if (arena := thread_state.arena) is not None and len(arena) > _KEPT_ARENA_BYTES:
        thread_state.arena, thread_state.arena_size = None, -1
        with _spares_lock:
            _spare_arenas.append((arena, time.monotonic()))
        if thread_state.arena_account:
            thread_state.arena_account.give_back(len(arena))


def spare_bytes() -> int:
    return sum(len(arena) for arena, _ in _spare_arenas[:])


def free_spare_arenas(unused_for: float = 0) -> None:
    with _spares_lock:
        newest = time.monotonic() - unused_for
        _spare_arenas[:] = [each for each in _spare_arenas if each[1] > newest]
