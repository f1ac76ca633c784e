"""Times bittrue beside LiteRT's default (XNNPACK), ONNX Runtime and OpenVINO.

The engines that can run a model take turns on it, with equal threads. Run it on an idle machine.
"""

import argparse
import operator
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

import beside_mnn
import bittrue
import exports
from bittrue.conformance.compare import differing
from bittrue.native.isa import current_isa
from bittrue.runtime.thread_pool import available_cpus
from bittrue.tensor import Array
from bittrue_service.repository.layout import DEMO, find_models
from chart import draw_chart
from exports import FLOAT32, FULL_INT8, PARTLY_QUANTIZED
from loading import load_seconds, size_targets
from peak import Peak, multiply_adds
from peers import PEERS, Engine, exact_answers, random_inputs
from resnet import resnet18
from targets import Target, print_targets
from timing import interleaved, speed_up

MOBILENET, RESNET = "mobilenet_v2_224_int8", "generated ResNet-18"
_LEAST_SPEED_UPS = {FULL_INT8: 1.1, PARTLY_QUANTIZED: 1.1, FLOAT32: 0.95}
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
            f"{self.share_of_peak:.0%}" if self.share_of_peak else "",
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


def one_thread_targets(rows: dict[str, Row], kinds: dict[str, str]) -> list[Target]:
    ratios = {name: row.speed_up for name, row in rows.items() if row.speed_up}
    targets = []
    for kind, least in _LEAST_SPEED_UPS.items():
        if own := [name for name in ratios if kinds[name] == kind]:
            name = min(own, key=ratios.__getitem__)
            targets.append(Target(f"The lowest speed-up of {kind}, `{name}`", ratios[name], least))
    # The recurrent models are so far ahead that they would hide the rest.
    if counted := [
        x for name, x in ratios.items() if kinds[name] == FULL_INT8 and "lstm" not in name
    ]:
        mean = statistics.geometric_mean(counted)
        targets.append(Target("Geometric mean of full int8, without the LSTMs", mean, 2))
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="?", type=Path, default=DEMO, help="a file or repository")
    parser.add_argument("--exports", type=Path, default=exports.FOLDER, help="made if empty")
    parser.add_argument("--no-exports", action="store_true", help="download and export no model")
    parser.add_argument("--minilm", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="time just these models")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="per model")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups")
    parser.add_argument("--mnn", type=Path, metavar="FOLDER", help="time its .mnn files beside MNN")
    options = parser.parse_args()
    threadpool_limits(1, "blas")
    files = {each.name: each.file for each in find_models(options.models)}
    options.exports.mkdir(parents=True, exist_ok=True)
    files[RESNET] = options.exports / "resnet18.tflite"
    files[RESNET].write_bytes(resnet18())
    files = {name: path for name, path in files.items() if name in (options.only or files)}
    kinds = dict.fromkeys(files, FULL_INT8)
    for kind, makers in () if options.no_exports else exports.MODELS.items():
        for name in (each for each in makers if each in (options.only or makers)):
            files[name], kinds[name] = makers[name](options.exports), kind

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

    targets = one_thread_targets(rows, kinds) if options.threads == 1 else []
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
    sys.exit(main())
