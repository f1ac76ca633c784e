"""Runs each NAME.model of a folder on NAME.npz, and prints how. It is started under qemu."""

import json
import platform
import sys
from pathlib import Path

import numpy as np

import bittrue
from bittrue.native.isa import current_isa

folder, backends = Path(sys.argv[1]), {}
for name, profile in json.loads(sys.argv[2]).items():
    model = bittrue.load(folder / f"{name}.model", profile, threads=2)
    np.savez(folder / f"{name}.out.npz", **model.run(dict(np.load(folder / f"{name}.npz"))))
    backends[name] = model.backend
print(json.dumps({"machine": platform.machine(), "isa": current_isa().name, "backends": backends}))
