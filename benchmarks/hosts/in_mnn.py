"""Runs a .mnn file once for each line that it reads, under a Python that has MNN.

Usage: in_mnn.py MODEL FOLDER. The inputs are in FOLDER/inputs.npz, and the first outputs go to
FOLDER/outputs.npz. It imports only MNN's engine: the converters in `MNN.tools` upload usage data.
"""

import sys
from pathlib import Path
from typing import Any

import MNN  # type: ignore[import-not-found]
import numpy as np


def main(model: str, folder: Path) -> None:
    interpreter = MNN.Interpreter(model)
    session = interpreter.createSession({"numThread": 1})
    if interpreter.runSession(session) != 0:
        sys.exit(1)

    def with_host(tensor: Any, *values: Any) -> tuple[Any, Any]:
        shape, layout = tensor.getShape(), tensor.getDimensionType()
        return tensor, MNN.Tensor(shape, MNN.Halide_Type_Float, *values, layout)

    inputs = np.load(folder / "inputs.npz")
    fed = [with_host(interpreter.getSessionInput(session, name), inputs[name]) for name in inputs]
    read = {name: with_host(x) for name, x in interpreter.getSessionOutputAll(session).items()}
    for count, _ in enumerate(sys.stdin):
        for tensor, host in fed:
            tensor.copyFrom(host)
        interpreter.runSession(session)
        for tensor, host in read.values():
            tensor.copyToHostTensor(host)
        if not count:
            outputs = {name: host.getNumpyData() for name, (_, host) in read.items()}
            np.savez(folder / "outputs.npz", **outputs)
        print("done", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
