"""Times bittrue beside LiteRT's default (XNNPACK), each through its Python call.

The engines take turns within one run, so both meet the same noise. Run it on an idle machine.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import bittrue
from bittrue.conformance.compare import differing
from bittrue.native.isa import current_isa
from bittrue.tensor import Array
from bittrue_service.repository.layout import DEMO, find_models

Engine = Callable[[], list[Array]]

# The least speed-up over XNNPACK that a model must show on one thread.
TARGETS = {"mobilenet_v2_224_int8": 1.0}
# Float outputs count as exact within this share of their largest magnitude.
FLOAT_TOLERANCE = 1e-5


def litert(path: Path, inputs: dict[str, Array], threads: int, resolver: Any) -> Engine:
    interpreter = Interpreter(
        str(path), num_threads=threads, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    fed = [(each["index"], inputs[each["name"]]) for each in interpreter.get_input_details()]
    outputs = [each["index"] for each in interpreter.get_output_details()]

    def run() -> list[Array]:
        for index, values in fed:
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def random_inputs(model: bittrue.Model) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    return {x.name: rng.integers(-128, 128, x.shape or ()).astype(x.dtype) for x in model.inputs}


def interleaved(engines: list[Engine], seconds: float) -> list[list[float]]:
    """Each engine's times. A turn's first call is not timed: it brings weights back to cache."""
    times: list[list[float]] = [[] for _ in engines]
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop or len(times[0]) < 5:
        for engine, taken in zip(engines, times, strict=True):
            engine()
            started = time.perf_counter()
            engine()
            taken.append(time.perf_counter() - started)
    return times


def measure(name: str, path: Path, threads: int, seconds: float) -> float:
    """Prints the model's row, and returns the median ratio of the peer's time to ours."""
    model = bittrue.load(path, threads=threads)
    inputs = random_inputs(model)
    expected = litert(path, inputs, 1, OpResolverType.BUILTIN_REF)()
    engines = [
        lambda: list(model.run(inputs).values()),
        litert(path, inputs, threads, OpResolverType.AUTO),
    ]
    exact = [
        not any(
            differing(*pair, FLOAT_TOLERANCE).any() for pair in zip(expected, engine(), strict=True)
        )
        for engine in engines
    ]
    ours, theirs = interleaved(engines, seconds)
    ratio = statistics.median(peer / own for own, peer in zip(ours, theirs, strict=True))
    cells = [f"{statistics.median(each) * 1e3:.3f}" for each in (ours, theirs)]
    cells += [f"{ratio:.2f}", *("yes" if each else "no" for each in exact)]
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="?", type=Path, default=DEMO, help="a file or repository")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="time just these models")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="per model")
    options = parser.parse_args()

    print(f"{current_isa().name}, {options.threads} thread(s), batch 1, medians\n")
    print("| Model | bittrue, ms | XNNPACK, ms | Speed-up | bittrue exact | XNNPACK exact |")
    print("|---|---:|---:|---:|---|---|")
    ratios, notes = {}, []
    for source in find_models(options.models):
        if options.only and source.name not in options.only:
            continue
        try:
            ratios[source.name] = measure(
                source.name, source.file, options.threads, options.seconds
            )
        except (bittrue.Error, RuntimeError, ValueError) as error:
            engine = "bittrue" if isinstance(error, bittrue.Error) else "LiteRT"
            notes.append(f"{engine} cannot run {source.name}: {error!s:.100}")
    if ratios:
        mean = math.exp(statistics.fmean(map(math.log, ratios.values())))
        notes.insert(0, f"Geometric mean of the speed-ups: {mean:.2f}")
    missed = [name for name, least in TARGETS.items() if ratios.get(name, least) < least]
    missed = missed if options.threads == 1 else []
    notes += [f"Target missed: {name} is under {TARGETS[name]:.2f}" for name in missed]
    print("", *notes, sep="\n")
    return 1 if missed or not ratios else 0


if __name__ == "__main__":
    sys.exit(main())
