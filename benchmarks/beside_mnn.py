"""Times bittrue beside MNN itself on int8 .mnn files, on one thread. Run it on an idle machine.

It imports only MNN's engine. The converters in `MNN.tools` upload usage data.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np

import bittrue
from bittrue.conformance.compare import differing
from bittrue.tensor import Array
from peers import Engine, Inputs
from timing import interleaved, speed_up

TARGET = 1.2
# Softmax's exponential differs in its last bits.
_FLOAT_TOLERANCE = 1e-4


def mnn_engine(path: Path, inputs: Inputs, outputs: list[str]) -> Engine | None:
    """None if this release cannot run the file. Both engines copy their inputs and outputs."""
    import MNN  # type: ignore[import-not-found, import-untyped, unused-ignore]

    interpreter = MNN.Interpreter(str(path))
    session = interpreter.createSession({"numThread": 1})
    if interpreter.runSession(session) != 0:
        return None
    fed = [interpreter.getSessionInput(session, name) for name in inputs]
    read = [interpreter.getSessionOutput(session, name) for name in outputs]
    sources = [
        MNN.Tensor(values.shape, MNN.Halide_Type_Float, values, tensor.getDimensionType())
        for tensor, values in zip(fed, inputs.values(), strict=True)
    ]
    targets = [MNN.Tensor(x.getShape(), MNN.Halide_Type_Float, x.getDimensionType()) for x in read]

    def run() -> list[Array]:
        for tensor, source in zip(fed, sources, strict=True):
            tensor.copyFrom(source)
        interpreter.runSession(session)
        for tensor, target in zip(read, targets, strict=True):
            tensor.copyToHostTensor(target)
        return [np.array(each.getNumpyData()) for each in targets]

    return run


def mnn_speed_ups(folder: Path, seconds: float) -> dict[str, float]:
    """Prints a table. It takes the files under `folder` that have int8 tensors."""
    print("\n| Model | bittrue | MNN | Speed-up |\n|---|---:|---:|---:|")
    ratios, rng = {}, np.random.default_rng(0)
    for path in sorted(folder.rglob("*.mnn")):
        name = path.parent.name if path.stem == "model" else path.stem
        model = bittrue.load(path, threads=1)
        inputs = {x.name: rng.uniform(-1, 1, x.shape or ()).astype(x.dtype) for x in model.inputs}
        if not any(values.dtype == np.int8 for values in model.trace(inputs).values()):
            continue
        if (peer := mnn_engine(path, inputs, [each.name for each in model.outputs])) is None:
            print(f"This release of MNN cannot run {path}", file=sys.stderr)
            continue
        pairs = zip(peer(), model.run(inputs).values(), strict=True)
        mark = " ≠" * any(differing(theirs, ours, _FLOAT_TOLERANCE).any() for theirs, ours in pairs)
        times = interleaved({"bittrue": partial(model.run, inputs), "MNN": peer}, seconds)
        ratios[name] = speed_up(times["bittrue"], times["MNN"])
        ours, theirs = (statistics.median(each) * 1e3 for each in times.values())
        print(f"| `{name}` | {ours:.3f}{mark} | {theirs:.3f} | {ratios[name]:.2f} |", flush=True)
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
