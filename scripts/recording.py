"""What the recorders share: run seeded cases on a real runtime, compare them all, and keep a few.

The runtime lives in a virtual environment of its own, where a script in runtimes/ drives it.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph
from bittrue.tensor import Array

# The cases and the file format are the tests' own, and the tests are not an installed package.
_SCRIPTS = Path(__file__).resolve().parent
sys.path.insert(0, str(_SCRIPTS.parent / "tests"))
Draw = importlib.import_module("support.random_cases").Draw
make_case = importlib.import_module("support.case").Case
_recorded = importlib.import_module("support.recorded")

Case: TypeAlias = Any
Family: TypeAlias = Callable[[int], Case]

_KEPT_PER_FAMILY = 3
_MAX_KEPT_BYTES = 2500
_MIN_KEPT_VALUES = 6


class Job(NamedTuple):
    """A model file and its inputs. `decode` turns the runtime's output into the case's."""

    suffix: str
    model: bytes
    feeds: Mapping[str, Array]
    decode: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class Recorder:
    profile: str
    families: Mapping[str, Family]
    # Public models, and how many of their leading nodes the profile covers.
    models: Mapping[str, int]
    case_job: Callable[[Case], Job]
    graph_job: Callable[[Graph, Mapping[str, Array]], Job]

    def main(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(
            description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        parser.add_argument("python", type=Path, help="the interpreter that has the runtime")
        parser.add_argument("--seeds", type=int, default=100, help="cases of each family")
        arguments = parser.parse_args()
        python = arguments.python.absolute()
        operators, models, differences = [], [], 0
        for name, family in self.families.items():
            cases = [family(seed) for seed in range(arguments.seeds)]
            results = self._run(python, name, [self.case_job(case) for case in cases])
            differences += _compare(name, results, [case.run(self.profile) for case in cases])
            operators += [
                _recorded.operator_record(f"{name}-{seed}", cases[seed], results[seed])
                for seed in _worth_keeping(cases, results)
            ]
        for name, count in self.models.items():
            graph, feeds = _recorded.leading_nodes(name, count)
            (result,) = self._run(python, name, [self.graph_job(graph, feeds)])
            ours = bittrue.load(write_tflite(graph), self.profile, "reference").run(feeds)
            differences += _compare(name, [result], [ours["output"]])
            models.append({"name": name, "nodes": count, "sha256": _recorded.digest(result)})
        _recorded.write_records(f"{self.profile}_operators", operators)
        _recorded.write_records(f"{self.profile}_models", models)
        if differences:
            sys.exit(f"{differences} values differ from the runtime's")

    def _run(self, python: Path, name: str, jobs: Sequence[Job]) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            for number, job in enumerate(jobs):
                Path(folder, f"{number}{job.suffix}").write_bytes(job.model)
                feeds: dict[str, Any] = dict(job.feeds)
                np.savez(Path(folder, f"{number}.npz"), **feeds)
            command = [python, "-B", _SCRIPTS / "runtimes" / f"run_{self.profile}.py", folder]
            log = subprocess.run(list(map(str, command)), capture_output=True, cwd=folder).stderr
            paths = [Path(folder, f"{number}.npy") for number in range(len(jobs))]
            if failed := [path.stem for path in paths if not path.exists()]:
                sys.exit(f"{log.decode(errors='replace')}{name}: no result for seeds {failed}")
            return [job.decode(np.load(path)) for job, path in zip(jobs, paths, strict=True)]


def _compare(name: str, theirs: Sequence[Array], ours: Sequence[Array]) -> int:
    counts = [int(np.sum(a != b)) for a, b in zip(theirs, ours, strict=True)]
    seeds = f" (seeds {np.flatnonzero(counts).tolist()})" if any(counts) else ""
    print(f"{name}: {sum(counts)} of {sum(x.size for x in theirs):,} values differ{seeds}")
    return sum(counts)


def _worth_keeping(cases: Sequence[Case], results: Sequence[Array]) -> list[int]:
    """The first small cases with varied results, and the first that tells them from LiteRT's."""
    small = [
        seed
        for seed, (case, result) in enumerate(zip(cases, results, strict=True))
        if result.nbytes + sum(x.data.nbytes for x in case.inputs) <= _MAX_KEPT_BYTES
        and len(np.unique(result)) >= _MIN_KEPT_VALUES
    ]
    others = small[_KEPT_PER_FAMILY:]
    telling = (seed for seed in others if _differs_from_litert(cases[seed], results[seed]))
    return [*small[:_KEPT_PER_FAMILY], *next(([seed] for seed in telling), others[:1])]


def _differs_from_litert(case: Case, result: Array) -> bool:
    try:
        return not np.array_equal(case.run("litert"), result)
    except bittrue.Error:
        return False


def activation(seed: int) -> str:
    """Those that both runtimes fuse."""
    return ("NONE", "RELU", "RELU6")[seed % 3]


def weighted_sum(op: str, seed: int, dtype: str = "int8", **fixed: Any) -> Case:
    """Every fourth pair of seeds is small enough to keep. The depth multiplier is 1."""
    draw = Draw(op, seed, dtype)
    is_small = seed % 8 < 2
    depth = draw.between(2, 9 if is_small else 70)
    channels = depth if op == "DepthwiseConv2D" else draw.between(2, 9 if is_small else 70)
    fixed = {"depth": depth, "channels": channels, "activation": activation(seed), **fixed}
    if op == "FullyConnected":
        fixed["keep_num_dims"] = False
    return draw.case(**fixed)


def near_ties(op: str, seed: int) -> Case:
    """Totals of about 10^8 that step across a tie, where a ratio's last bit decides the code."""
    rng, channels = np.random.default_rng(seed), 12
    source, output = rng.uniform(0.01, 0.1, 2).astype(np.float32)
    scales = np.float32(rng.uniform(1.1e-6, 2e-6, channels))
    ties = rng.integers(-120, 120, channels) + 0.5
    bias = np.round(ties * output / (np.float64(source) * scales)).astype(np.int32)
    depth = channels if op == "DepthwiseConv2D" else 1
    codes = np.repeat(np.arange(-12, 12, dtype=np.int8), depth)
    shape, weight_shape, axis = {
        "Conv2D": ((1, 4, 6, 1), (channels, 1, 1, 1), 0),
        "DepthwiseConv2D": ((1, 4, 6, channels), (1, 1, 1, channels), 3),
        "FullyConnected": ((24, 1), (channels, 1), 0),
    }[op]
    inputs = [
        Tensor(codes.reshape(shape), Quantization(source)),
        Tensor(np.ones(weight_shape, np.int8), Quantization(scales, 0, axis)),
        Tensor(bias, Quantization(scales * source, 0, 0)),
    ]
    return make_case(
        op,
        inputs,
        TensorSpec("int8", Quantization(output)),
        {"padding": "VALID"} if len(shape) == 4 else {},
    )


def decimal_scales(op: str, seed: int, columns: int = 24, **attributes: Any) -> Case:
    """Scales such as 0.05 and 0.3 put many results a last bit away from a tie."""
    rng = np.random.default_rng(seed)
    first, second, output = rng.integers(1, 9, 3) / 20
    spread = 16 if op == "Mul" else 128
    inputs = [
        Tensor(
            rng.integers(-spread, spread, shape).astype(np.int8),
            Quantization(scale, int(rng.integers(-5, 5))),
        )
        for scale, shape in ((first, (32, columns)), (second, (1, columns)))
    ]
    quantization = Quantization(output * (1 if op == "Mul" else 2), int(rng.integers(-40, 40)))
    return make_case(op, inputs, TensorSpec("int8", quantization), attributes)
