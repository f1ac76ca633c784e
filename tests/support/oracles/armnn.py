"""The real Arm NN (CpuRef), as an oracle. Each call starts a process, so give it many jobs."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

_PYTHON = Path("/usr/bin/python3")
_WORKER = Path(__file__).with_name("armnn_worker.py")


def run(jobs):
    """The outputs by name, for each pair of a model's bytes and its inputs by name."""
    if not _is_installed():
        pytest.skip("needs Debian's python3-pyarmnn")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, (model, feeds) in enumerate(jobs):
            np.savez(folder / f"{number}.npz", **feeds)
            if model is not None:
                (folder / f"{number}.tflite").write_bytes(model)
        worker = _python(_WORKER, folder, str(len(jobs)))
        done = len(list(folder.glob("*.out.npz")))
        assert worker.returncode == 0, f"Arm NN failed on job {done}: {worker.stderr[-600:]}"
        return [_read(folder / f"{number}.out.npz") for number in range(len(jobs))]


def run_cases(cases):
    return [each["output"] for each in run([_job(case) for case in cases])]


def _job(case):
    if case.op == "FakeQuantize":
        return None, {"input": case.inputs[0].data, **case.attributes}
    return case.model("armnn"), case.feeds


def _read(path):
    with np.load(path) as arrays:
        return dict(arrays)


@cache
def _is_installed():
    return _PYTHON.exists() and _python("-c", "import pyarmnn").returncode == 0


def _python(*arguments):
    return subprocess.run([_PYTHON, "-I", *arguments], capture_output=True, text=True, timeout=300)
