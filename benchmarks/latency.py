"""Times bittrue beside LiteRT's default (XNNPACK), ONNX Runtime and OpenVINO.

The engines that can run a model take turns on it, with equal threads. Run it on an idle machine.
"""

import argparse
import operator
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

import beside_mnn
import bittrue
from bittrue.conformance.compare import differing
from bittrue.native.isa import current_isa
from bittrue.runtime.thread_pool import available_cpus
from bittrue.tensor import Array
from bittrue_service.repository.layout import DEMO, find_models
from chart import draw_chart
from loading import load_seconds, size_targets
from peak import Peak, multiply_adds
from peers import PEERS, Engine, exact_answers, random_inputs
from resnet import resnet18
from targets import Target, print_targets
from timing import interleaved, speed_up

MOBILENET, MINILM, RESNET = "mobilenet_v2_224_int8", "all-MiniLM-L6-v2", "generated ResNet-18"
# Float outputs count as exact within this share of their largest magnitude.
FLOAT_TOLERANCE = 1e-5
# Peers' threads spin for some milliseconds after a call.
_PAUSE_SECONDS = 0.05
_BATCH = 16
_PEAK_REPEATS = 50


@dataclass(frozen=True)
class Row:
    milliseconds: dict[str, float]
    is_exact: dict[str, bool]
    speed_ups: dict[str, float]
    share_of_peak: float
    peak: float

    @property
    def speed_up(self) -> float | None:
        return min(self.speed_ups.values(), default=None)

    def cells(self) -> list[str]:
        times = [
            f"{self.milliseconds[name]:.3f}{'' if self.is_exact[name] else ' ≠'}"
            if name in self.is_exact
            else ""
            for name in ("bittrue", *PEERS)
        ]
        return [
            *times,
            f"{self.speed_up:.2f}" if self.speed_up else "",
            f"{self.share_of_peak:.0%}",
        ]


def measure(path: Path, threads: int, seconds: float, peak: Peak) -> Row:
    model = bittrue.load(path, threads=threads)
    inputs = random_inputs(model)
    engines: dict[str, Engine] = {"bittrue": lambda: list(model.run(inputs).values())}
    # LiteRT carries a recurrent state on, so only an engine's first answer can be compared.
    firsts, answers = {"bittrue": engines["bittrue"]()}, exact_answers(path, inputs)
    for name, (suffixes, start) in PEERS.items():
        if path.suffix in suffixes:
            try:
                engine = start(path, inputs, threads)
                firsts[name], engines[name] = engine(), engine
            except (RuntimeError, ValueError) as error:
                print(f"{name} cannot run {path}: {str(error).strip()!r:.200}", file=sys.stderr)
    is_exact = {name: any(_agrees(first, x) for x in answers) for name, first in firsts.items()}
    times = interleaved({**engines, "peak": peak}, seconds, _PAUSE_SECONDS * (threads > 1))
    asked = multiply_adds(model, inputs) / (threads * peak.multiply_adds)
    return Row(
        {name: statistics.median(times[name]) * 1e3 for name in engines},
        is_exact,
        {name: speed_up(times["bittrue"], times[name]) for name in engines if name in PEERS},
        asked * speed_up(times["bittrue"], times["peak"]),
        peak.multiply_adds / statistics.median(times["peak"]),
    )


def _agrees(actual: list[Array], expected: list[Array]) -> bool:
    return all(
        (x.dtype, x.shape) == (y.dtype, y.shape) and not differing(x, y, FLOAT_TOLERANCE).any()
        for x, y in zip(expected, actual, strict=True)
    )


def one_thread_targets(rows: dict[str, Row]) -> list[Target]:
    ratios = {name: row.speed_up for name, row in rows.items() if row.speed_up}
    targets = []
    if ratios:
        targets.append(
            Target(
                "Geometric mean of the speed-ups", statistics.geometric_mean(ratios.values()), 1.5
            )
        )
    if MINILM in ratios:
        targets.append(Target("MiniLM's speed-up", ratios.pop(MINILM), 0.9))
    if ratios:
        name = min(ratios, key=ratios.__getitem__)
        targets.append(Target(f"The lowest other speed-up, `{name}`", ratios[name], 1.0))
    if MOBILENET in rows:
        targets.append(
            Target("MobileNet v2 against XNNPACK", rows[MOBILENET].speed_ups["XNNPACK"], 1.5)
        )
    if RESNET in rows:
        targets.append(Target("ResNet-18's share of the peak", rows[RESNET].share_of_peak, 0.85))
    return targets


def scaling_targets(path: Path, seconds: float) -> list[Target]:
    """Also prints what two threads give a bare loop, as virtual CPUs may share one core."""
    models = {threads: bittrue.load(path, threads=threads) for threads in (1, 2)}
    cases = {"batch": random_inputs(models[1], _BATCH), "lone": random_inputs(models[1])}
    engines: dict[str, Callable[[], object]] = {
        f"{case} {threads}": partial(model.run, inputs)
        for case, inputs in cases.items()
        for threads, model in models.items()
    }
    loops = [partial(_repeat, Peak()) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        engines["loop 1"] = lambda: [loop() for loop in loops]
        engines["loop 2"] = lambda: list(pool.map(operator.call, loops))
        times = interleaved(engines, 10 * seconds)
    batch, lone, bare = (speed_up(times[f"{x} 2"], times[f"{x} 1"]) for x in (*cases, "loop"))
    print(f"Two threads against one, on that bare loop: {bare:.2f}")
    what = "MobileNet v2, two threads against one"
    return [
        Target(f"{what}, a batch of {_BATCH}", batch, 1.8),
        Target(f"{what}, a lone request", lone, 1.5),
    ]


def _repeat(peak: Peak) -> None:
    for _ in range(_PEAK_REPEATS):
        peak()


def loading_targets(path: Path) -> list[Target]:
    cold, cached = load_seconds(path)
    return [
        Target("Seconds to load MobileNet v2, cold", cold, 2, is_upper=True),
        Target("Seconds to load MobileNet v2 from the cache", cached, 0.3, is_upper=True),
    ]


def download_minilm() -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="?", type=Path, default=DEMO, help="a file or repository")
    parser.add_argument("--minilm", action="store_true", help="also download and time MiniLM")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="time just these models")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="per model")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups")
    parser.add_argument("--mnn", type=Path, metavar="FOLDER", help="time its .mnn files beside MNN")
    options = parser.parse_args()
    threadpool_limits(1, "blas")
    files = {each.name: each.file for each in find_models(options.models)}
    files[RESNET] = scratch / "resnet18.tflite"
    files[RESNET].write_bytes(resnet18())
    files = {name: path for name, path in files.items() if name in (options.only or files)}
    if options.minilm:
        files[MINILM] = download_minilm()

    print(f"{current_isa().name}, {options.threads} thread(s), median ms. ≠ is not exact.\n")
    print(f"| Model | bittrue | {' | '.join(PEERS)} | Speed-up | Of peak |")
    print("|---|" + "---:|" * (len(PEERS) + 3))
    rows, peak = {}, Peak()
    for name, path in files.items():
        try:
            rows[name] = measure(path, options.threads, options.seconds, peak)
            print(f"| `{name}` | {' | '.join(rows[name].cells())} |", flush=True)
        except (bittrue.Error, RuntimeError, ValueError) as error:
            print(f"{name} was not timed: {error!s:.200}", file=sys.stderr)
    if not rows:
        return 1
    rate = statistics.median(row.peak for row in rows.values())
    print(f"\nPeak: {rate / 1e9:.0f} G multiply-adds/s on one thread")
    if options.chart:
        draw_chart(
            {name: row.speed_ups for name, row in rows.items() if row.speed_up}, options.chart
        )

    targets = one_thread_targets(rows) if options.threads == 1 else []
    if MOBILENET in rows:
        targets += (
            scaling_targets(files[MOBILENET], options.seconds) if available_cpus() > 1 else []
        )
        targets += loading_targets(files[MOBILENET]) + ([] if options.only else size_targets())
    if options.mnn:
        ratios = beside_mnn.mnn_speed_ups(options.mnn, options.seconds)
        targets += [Target(f"`{x}` against MNN", ratios[x], beside_mnn.TARGET) for x in ratios]
    return 0 if print_targets(targets) and len(rows) == len(files) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
