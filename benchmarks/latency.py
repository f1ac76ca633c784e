"""Times bittrue beside LiteRT's default (XNNPACK), or ONNX Runtime for an ONNX model.

The engines take turns within one run, so both meet the same noise. Run it on an idle machine.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

import bittrue
from bittrue.conformance.compare import differing
from bittrue.native.isa import current_isa
from bittrue_service.repository.layout import DEMO, find_models
from peers import Engine, peer, peer_name, random_inputs

# The least speed-up over XNNPACK that a model must show on one thread.
TARGETS = {"mobilenet_v2_224_int8": 1.0}
# Float outputs count as exact within this share of their largest magnitude.
FLOAT_TOLERANCE = 1e-5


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
    expected = peer(path, inputs, exact=True)()
    engines = [lambda: list(model.run(inputs).values()), peer(path, inputs, threads)]
    verdicts = []
    for engine in engines:
        pairs = zip(expected, engine(), strict=True)
        verdicts.append("no" if any(differing(*x, FLOAT_TOLERANCE).any() for x in pairs) else "yes")
    ours, theirs = interleaved(engines, seconds)
    ratio = statistics.median(other / own for own, other in zip(ours, theirs, strict=True))
    times = [f"{statistics.median(each) * 1e3:.3f}" for each in (ours, theirs)]
    cells = [f"`{name}`", peer_name(path), *times, f"{ratio:.2f}", *verdicts]
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratio


def download_minilm() -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="?", type=Path, default=DEMO, help="a file or repository")
    parser.add_argument("--minilm", action="store_true", help="also download and time MiniLM")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="time just these models")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="per model")
    options = parser.parse_args()
    threadpool_limits(1, "blas")
    sources = find_models(options.models)
    files = {x.name: x.file for x in sources if x.name in (options.only or [x.name])}
    if options.minilm:
        files["all-MiniLM-L6-v2"] = download_minilm()

    print(f"{current_isa().name}, {options.threads} thread(s), batch 1, medians\n")
    print("| Model | Peer | bittrue, ms | Peer, ms | Speed-up | bittrue exact | Peer exact |")
    print("|---|---|---:|---:|---:|---|---|")
    ratios, notes = {}, []
    for name, path in files.items():
        try:
            ratios[name] = measure(name, path, options.threads, options.seconds)
        except (bittrue.Error, RuntimeError, ValueError) as error:
            engine = "bittrue" if isinstance(error, bittrue.Error) else "The peer"
            notes.append(f"{engine} cannot run {name}: {error!s:.100}")
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        notes.insert(0, f"Geometric mean of the speed-ups: {mean:.2f}")
    targets = TARGETS if options.threads == 1 else {}
    missed = [name for name, least in targets.items() if ratios.get(name, least) < least]
    notes += [f"Target missed: {name} is under {targets[name]:.2f}" for name in missed]
    print("", *notes, sep="\n")
    return 1 if missed or not ratios else 0


if __name__ == "__main__":
    sys.exit(main())
