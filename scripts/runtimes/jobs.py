"""The loop that runs inside a runtime's own environment, which may be as old as Python 3.7."""

from __future__ import annotations

import os
import sys
import traceback
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np


def serve(run: Callable[[Path, dict[str, Any]], Any]) -> None:
    """For each NAME.npz of inputs in the folder given, writes the model's output to NAME.npy.

    Each job has a process of its own, so one that crashes the runtime only lacks its result.
    """
    for inputs in sorted(Path(sys.argv[1]).glob("*.npz")):
        child = os.fork()
        if child:
            os.waitpid(child, 0)
            continue
        try:
            np.save(inputs.with_suffix(".npy"), run(inputs.with_suffix(""), dict(np.load(inputs))))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
