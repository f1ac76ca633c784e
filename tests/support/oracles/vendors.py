"""The real MNN and MindSpore Lite, as oracles. Each call starts a process, so give it many jobs.

`.ci/run` installs each under `build/runtimes`, since they need other versions of Python or numpy.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support.public_models import ROOT
from support.tiers import slow

RUNTIMES = Path(os.environ.get("BITTRUE_TEST_RUNTIMES", ROOT / "build/runtimes"))
MNN, OLD_MNN, MINDSPORE = "mnn-3.6.1", "mnn-3.0.0", "mindspore-2.0.0"
_WORKER = Path(__file__).with_name("vendor_worker.py")


def run(runtime, jobs):
    """The outputs by name, for each pair of a model's bytes and its inputs by name."""
    slow()
    python, suffix = RUNTIMES / runtime / "bin/python", "ms" if runtime == MINDSPORE else "mnn"
    if not python.exists():
        pytest.skip(f"needs {runtime} in {RUNTIMES}; scripts/install_runtimes.sh installs it")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, (model, feeds) in enumerate(jobs):
            np.savez(folder / f"{number}.npz", **feeds)
            (folder / f"{number}.{suffix}").write_bytes(model)
        command = [python, "-I", _WORKER, folder, str(len(jobs))]
        worker = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=300
        )
        done, log = (
            len(list(folder.glob("*.out.npz"))),
            worker.stdout[-800:] + worker.stderr[-1500:],
        )
        assert worker.returncode == 0, f"{runtime} failed on job {done}: {log}"
        return [dict(np.load(folder / f"{number}.out.npz")) for number in range(len(jobs))]
