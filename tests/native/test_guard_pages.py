"""Native kernels with an unreadable page against each end of every buffer in turn.

An access that strays kills the process, which pytest reports as the test's failure.
"""

import subprocess
import sys

import pytest

from support.case import assert_same
from support.cases.random_cases import OPS, Draw
from support.engines import ISAS, using
from support.public_models import ROOT


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.slow
def test_no_access_leaves_its_buffer(op, isa, guard_pages):
    for seed in range(300, 304):
        case = Draw(op, seed).case()
        with using(isa) as backend:
            assert_same(case.run(backend=backend), case.run(), case)
    assert len(guard_pages) == 4


@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
@pytest.mark.slow
def test_the_guard_pages_do_bite(at_end, offset):
    script = (
        "import ctypes, resource, numpy as np; from support.harness.guard_pages import guarded\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"x = guarded(np.zeros(5, np.uint8), {at_end})\n"
        f"ctypes.string_at(x.ctypes.data + {offset}, 1)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests").returncode < 0
