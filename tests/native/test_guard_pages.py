"""Native kernels with an unreadable page against each end of every buffer in turn.

An access that strays kills the process, which pytest reports as the test's failure.
"""

import ctypes
import mmap
import subprocess
import sys

import numpy as np
import pytest

from support.case import assert_same
from support.cases.random_cases import OPS, Draw
from support.engines import ISAS, using
from support.harness.kernel_calls import run_kernels_with
from support.public_models import ROOT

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


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("op", OPS)
def test_no_access_leaves_its_buffer(op, isa, guard_pages):
    for seed in range(300, 304):
        case = Draw(op, seed).case()
        with using(isa) as backend:
            assert_same(case.run(backend=backend), case.run(), case)
    assert len(guard_pages) == 4


@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
def test_the_guard_pages_do_bite(at_end, offset):
    script = (
        "import ctypes, resource, numpy as np; from native.test_guard_pages import guarded\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"x = guarded(np.zeros(5, np.uint8), {at_end})\n"
        f"ctypes.string_at(x.ctypes.data + {offset}, 1)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests").returncode < 0
