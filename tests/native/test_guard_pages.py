"""Native kernels with an unreadable page against each end of every buffer in turn.

An access that strays kills the process, which pytest reports as the test's failure.
"""

import ctypes
import mmap
import subprocess
import sys

import numpy as np
import pytest

from bittrue.native import program
from support.case import assert_same
from support.engines import ISAS, using
from support.random_cases import OPS, Draw
from support.shared import ROOT

PAGE = mmap.PAGESIZE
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
    run, calls = program.CompiledRoutine.run, []

    def run_guarded(routine, inputs, outputs, parts):
        for at_end in (False, True):
            # Scratch memory holds noise, which no result may depend on.
            scratch = guarded(np.full(routine._scratch_size, 0xA5, np.uint8), at_end)
            monkeypatch.setattr(program, "arena_address", lambda _, x=scratch: x.ctypes.data)
            routine._constants = guarded(routine._constants, at_end)
            results = [guarded(each, at_end) for each in outputs]
            run(routine, [guarded(each, at_end) for each in inputs], results, parts)
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        calls.append(routine)

    monkeypatch.setattr(program.CompiledRoutine, "run", run_guarded)
    # One thread: the stand-in for the arena is not per thread.
    monkeypatch.setattr("bittrue.runtime.step._WORK_PER_SHARE", 2**62)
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
