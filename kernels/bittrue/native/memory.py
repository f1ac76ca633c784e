"""Aligned memory, and each worker's arena."""

import threading

import numpy as np

from bittrue.tensor import Array

# A cache line, and the widest vector.
ALIGNMENT = 64

_workers = threading.local()


def aligned_size(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def aligned_bytes(size: int) -> Array:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address(block) % ALIGNMENT
    return block[start : start + size]


def address(array: Array) -> int:
    return array.ctypes.data


def arena_address(size: int) -> int:
    """The calling thread's working memory. All models share it, as a thread runs one at a time."""
    if getattr(_workers, "size", -1) < size:
        _workers.arena = aligned_bytes(size)
        _workers.size, _workers.address = size, address(_workers.arena)
    return int(_workers.address)
