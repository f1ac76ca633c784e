"""Runs .tflite files and JSON models on MNN, with one CPU thread.

Never import `MNN.tools`: its wrappers install packages and upload usage data. The compiled
converter that they wrap, `_tools`, does neither.
"""

from pathlib import Path
from typing import Any

import _tools  # type: ignore[import-not-found]
import MNN  # type: ignore[import-not-found]
import numpy as np
from jobs import serve


def run(job: Path, feeds: dict[str, Any]) -> Any:
    """A converted model takes and gives real values, and converts them to codes inside."""
    form = "tflite" if job.with_suffix(".tflite").exists() else "json"
    files = ["--modelFile", f"{job}.{form}", "--MNNModel", f"{job}.mnn"]
    _tools.mnnconvert(["convert", "--framework", form.upper(), "--keepInputFormat=1", *files])
    expr = MNN.expr
    module = MNN.nn.load_module_from_file(f"{job}.mnn", list(feeds), ["output"], thread_num=1)
    inputs = [expr.const(x, list(x.shape), expr.NHWC, expr.float) for x in feeds.values()]
    (output,) = module.forward(inputs)
    # The array is a view of the variable's memory, so the variable must outlive the copy.
    output = expr.convert(output, expr.NHWC)
    return np.array(output.read())


if __name__ == "__main__":
    serve(run)
