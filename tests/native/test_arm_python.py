"""The library in a real aarch64 Python under qemu-user: it finds the CPU, compiles and runs."""

import json

import numpy as np
import pytest

import bittrue
from support.case import assert_same
from support.cases.emulated_cases import NETWORKS
from support.models.graphs import write_repository
from support.oracles.vendors import RUNTIMES
from support.programs import output_of, program
from support.public_models import ROOT

PYTHON = RUNTIMES / "python-aarch64"
WORKER = ROOT / "tests/support/harness/arm_python_worker.py"
_BASE = "fp asimd evtstrm aes pmull sha1 sha2 crc32"
# qemu's CPU, and the implementer, part and features that the guest's /proc/cpuinfo shows.
# Linux in a virtual machine on an Apple M4 lists sve2 without sve, and SVE is illegal there.
M4_GUEST = "max,sve=off,sme=off,pauth=off", 0x61, 0x000, f"{_BASE} atomics asimddp sve2"
CORTEX_A53 = "cortex-a53", 0x41, 0xD03, _BASE
KINDS = ["demo", "QDQ", "ConvInteger", "float32 classifier", "hybrid layers", "packed weights"]


def run_in_arm_python(cpu, folder, profiles):
    qemu, (name, implementer, part, features) = program("qemu-aarch64"), cpu
    if not PYTHON.exists():
        pytest.skip(f"needs {PYTHON}; scripts/install_arm_python.sh installs it")
    # qemu looks here first for any absolute path. Otherwise the guest sees this machine's cpuinfo.
    (root := folder / "root").mkdir()
    for each in ("lib", "lib64"):
        (root / each).symlink_to(PYTHON / "aarch64-conda-linux-gnu/sysroot/lib64")
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text(
        f"processor\t: 0\nFeatures\t: {features}\nCPU implementer\t: {implementer:#04x}\n"
        f"CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {part:#05x}\nCPU revision\t: 0\n"
    )
    # The package reads its version from its installed metadata.
    write_repository(folder, {"bittrue.dist-info/METADATA": f"Version: {bittrue.__version__}"})
    variables = {
        "PYTHONPATH": f"{ROOT / 'kernels'}:{folder}",
        "LD_LIBRARY_PATH": str(PYTHON / "lib"),
        "BITTRUE_CACHE_DIR": "off",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = PYTHON / "bin/python3.11", WORKER, folder, json.dumps(profiles)
    return json.loads(
        output_of(qemu, "-cpu", name, "-L", root, *command, env=variables, timeout=600)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "isa", "names"),
    [(M4_GUEST, "neon-dot", KINDS), (CORTEX_A53, "portable", ["demo"])],
    ids=["sve2 without sve", "no dot product"],
)
def test_models_equal_the_reference(cpu, isa, names, tmp_path):
    profiles, expected = {}, {}
    for name in names:
        content, feeds, profiles[name] = NETWORKS[name]()
        (tmp_path / f"{name}.model").write_bytes(content)
        np.savez(tmp_path / f"{name}.npz", **feeds)
        expected[name] = bittrue.load(content, profiles[name], "reference").run(feeds)
    report = run_in_arm_python(cpu, tmp_path, profiles)
    assert report == {"machine": "aarch64", "isa": isa, "backends": dict.fromkeys(names, "native")}
    for name, outputs in expected.items():
        with np.load(tmp_path / f"{name}.out.npz") as actual:
            assert_same([actual[each] for each in outputs], list(outputs.values()), name)
