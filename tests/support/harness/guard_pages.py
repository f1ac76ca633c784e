"""Calls each kernel with an unreadable page against each end of every buffer in turn."""

import ctypes
import mmap

import numpy as np
import pytest

from support.harness.kernel_calls import run_kernels_with

PAGE = mmap.PAGESIZE
KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)
_libc = ctypes.CDLL(None)


def guarded(array, at_end):
    """A copy whose first or last byte touches a page that can be neither read nor written."""
    inner = -(-array.nbytes // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    for start in (0, PAGE + inner):
        assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + start), PAGE, 0) == 0
    start = PAGE + (inner - array.nbytes) * at_end
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.fixture
def guard_pages(monkeypatch):
    """Gives the names of the kernels that ran."""
    calls = []

    def call_guarded(code, routine, operands):
        kernel = KERNEL(code.address(routine.name))
        for at_end in (False, True):
            # Scratch memory holds noise, which no result may depend on.
            scratch = np.full(routine.scratch_size, 0xA5, np.uint8)
            *copies, constants, scratch = (
                guarded(each, at_end) for each in (*operands, routine.constants, scratch)
            )
            pointers = np.array([each.ctypes.data for each in copies], np.uint64)
            memory = [each.ctypes.data for each in (pointers, constants, scratch)]
            # Parts run one by one, from the last, as another thread might take them.
            gave_up = [kernel(*memory, part, part + 1) for part in reversed(range(routine.parts))]
        calls.append(routine.name)
        return copies, any(gave_up)

    run_kernels_with(monkeypatch, call_guarded)
    return calls
