"""Times bittrue beside MNN itself on int8 .mnn files, on one thread. Run it on an idle machine.

MNN runs in a process of its own, in the newest release that takes the file, so its times include
a pipe's round trip. `scripts/install_runtimes.sh` installs the releases.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import bittrue
from bittrue.conformance.compare import differing
from timing import interleaved, speed_up

TARGET = 1.2
# Softmax's exponential differs in its last bits.
_FLOAT_TOLERANCE = 1e-4
_HERE = Path(__file__).resolve().parent
_RUNTIMES = Path(os.environ.get("BITTRUE_TEST_RUNTIMES", _HERE.parent / "build/runtimes"))


@contextmanager
def _mnn(path: Path, scratch: Path) -> Iterator[tuple[str, Callable[[], bool]]]:
    """The release's name, and a call that runs the model once."""
    for release in sorted(_RUNTIMES.glob("mnn-*"), reverse=True):
        command = [release / "bin/python", "-I", _HERE / "hosts/in_mnn.py", path, scratch]
        pipe = subprocess.PIPE
        with subprocess.Popen(list(map(str, command)), bufsize=0, stdin=pipe, stdout=pipe) as host:
            if _run_once(host):
                yield release.name, partial(_run_once, host)
                return
    raise SystemExit(f"no MNN in {_RUNTIMES} runs {path}; run scripts/install_runtimes.sh")


def _run_once(host: "subprocess.Popen[bytes]") -> bool:
    assert host.stdin and host.stdout
    host.stdin.write(b"\n")
    # MNN prints its own messages to the same stream.
    return any(line.endswith(b"done\n") for line in host.stdout)


def mnn_speed_ups(folder: Path, seconds: float) -> dict[str, float]:
    """Prints a table, for the files under `folder` that have int8 tensors."""
    print("\n| Model | bittrue | MNN | Release | Speed-up |\n|---|---:|---:|---|---:|")
    ratios, rng = {}, np.random.default_rng(0)
    for path in sorted(folder.rglob("*.mnn")):
        name, model = (
            path.parent.name if path.stem == "model" else path.stem,
            bittrue.load(path, threads=1),
        )
        inputs = {x.name: rng.uniform(-1, 1, x.shape or ()).astype(x.dtype) for x in model.inputs}
        if all(
            values.dtype != np.int8
            for values in bittrue.load(path, backend="reference").trace(inputs).values()
        ):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(Path(scratch, "inputs.npz"), allow_pickle=False, **inputs)
            with _mnn(path, Path(scratch)) as (release, peer):
                times = interleaved({"bittrue": partial(model.run, inputs), "MNN": peer}, seconds)
            theirs = dict(np.load(Path(scratch, "outputs.npz")))
        differs = any(
            differing(theirs[key], x, _FLOAT_TOLERANCE).any()
            for key, x in model.run(inputs).items()
        )
        ratios[name] = speed_up(times["bittrue"], times["MNN"])
        own, other = (statistics.median(each) * 1e3 for each in times.values())
        cells = (
            f"`{name}`",
            f"{own:.3f}{' ≠' * differs}",
            f"{other:.3f}",
            release,
            f"{ratios[name]:.2f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it is searched for .mnn files")
    parser.add_argument("--seconds", type=float, default=3, help="per model")
    options = parser.parse_args()
    ratios = mnn_speed_ups(options.folder, options.seconds)
    return 0 if min(ratios.values(), default=0) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
