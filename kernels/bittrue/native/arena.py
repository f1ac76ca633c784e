"""Aligned memory, and each worker's arena."""

import ctypes
import sys
from collections.abc import Callable

import numpy as np

from bittrue.memory import new_arena, thread_state
from bittrue.tensor import Array

# A cache line, and the widest vector.
ALIGNMENT = 64


def aligned_size(size: int) -> int:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


def aligned_bytes(size: int) -> Array:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address(block) % ALIGNMENT
    return block[start : start + size]


def aligned(content: bytearray | memoryview) -> Array:
    """A bytearray is shifted within its own memory. Other writable memory stays, if it can."""
    size = len(content)
    if isinstance(content, bytearray):
        content += bytes(ALIGNMENT)
        block = np.frombuffer(content, np.uint8)
        start = -address(block) % ALIGNMENT
        ctypes.memmove(address(block) + start, address(block), size)
        return block[start : start + size]
    given = np.frombuffer(content, np.uint8)
    if given.flags.writeable and not address(given) % ALIGNMENT:
        return given
    copy = aligned_bytes(size)
    copy[:] = given
    return copy


def _address_reader() -> Callable[[Array], int]:
    """numpy's C interface has an array's address right after the object's header. Reading it there
    takes a fifth of the time of asking for it."""
    read, header = ctypes.c_size_t.from_address, object.__basicsize__

    def from_header(array: Array) -> int:
        return read(id(array) + header).value

    probe = np.empty(3)[1:]
    if sys.implementation.name == "cpython" and from_header(probe) == probe.ctypes.data:
        return from_header
    return lambda array: array.ctypes.data


address = _address_reader()


def arena_address(size: int) -> int:
    """The calling thread's working memory. All models share it, as a thread runs one at a time."""
    if thread_state.arena_size < size:
        arena = new_arena(size + ALIGNMENT)
        thread_state.arena_address = aligned_size(address(arena))
        thread_state.arena_size = len(arena) - ALIGNMENT
    return thread_state.arena_address
