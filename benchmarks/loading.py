"""How long `bittrue.load` takes in a new process, and the memory that a large model takes."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from servers import bittrue_server
from synthetic import branching_tflite, dense_onnx, dense_tflite
from targets import Target, print_targets

_SCRIPT = """
import sys, time, bittrue
started = time.perf_counter()
bittrue.load(sys.argv[1])
print(time.perf_counter() - started)
"""
_FEW_NODES, _MANY_NODES = 250, 2000
_GRAPHS: dict[str, Callable[[int], bytes]] = {
    "a chain.tflite": lambda nodes: dense_tflite([32] * (nodes + 1)),
    "a chain.onnx": lambda nodes: dense_onnx([32] * (nodes + 1)),
    "parallel branches.tflite": lambda nodes: branching_tflite(nodes // 2, 32),
}
_LARGE = {
    f"{layers}{suffix}": partial(write, widths, dtype)
    for suffix, write in ((".tflite", dense_tflite), (".onnx", dense_onnx))
    for layers, widths, dtype in (
        ("one int8 layer", [25088, 4096], "int8"),
        ("six int8 layers", [4096] * 7, "int8"),
        ("six dynamic-range layers", [4096] * 7, "dynamic-range"),
        ("six float32 layers", [2048] * 7, "float32"),
    )
} | {"ten 4-bit layers.onnx": partial(dense_onnx, [4096] * 11, "4-bit")}


def load_seconds(path: Path, rounds: int = 3) -> tuple[float, float]:
    """The medians, without `import bittrue`."""
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, which a checkout may lack.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}

        def seconds(cache: int) -> float:
            settings = {**os.environ, **bytecode, "BITTRUE_CACHE_DIR": f"{scratch}/{cache}"}
            command = [sys.executable, "-c", _SCRIPT, str(path)]
            return float(subprocess.check_output(command, env=settings))

        seconds(-1)
        cold, cached = zip(*((seconds(n), seconds(n)) for n in range(rounds)), strict=True)
    return statistics.median(cold), statistics.median(cached)


def size_targets() -> list[Target]:
    """What loading costs for each node of a long graph, and for each byte of a large file."""
    with tempfile.TemporaryDirectory() as folder:
        return [*_node_targets(Path(folder)), *_memory_targets(Path(folder))]


def _node_targets(folder: Path) -> Iterator[Target]:
    for name, write in _GRAPHS.items():
        path, milliseconds = folder / name, []
        for nodes in (_FEW_NODES, _MANY_NODES):
            path.write_bytes(write(nodes))
            milliseconds.append(load_seconds(path, rounds=1)[0] * 1e3 / nodes)
        what, (few, many) = f"{_MANY_NODES:,} nodes as {path.stem}, {path.suffix}", milliseconds
        yield Target(f"Milliseconds a node to load {what}", many, 3, is_upper=True)
        yield Target(f"The same, against {_FEW_NODES} nodes", many / few, 1.2, is_upper=True)


def _memory_targets(folder: Path) -> Iterator[Target]:
    """The higher of a cold load and one from the cache, each beyond a server with the demo."""
    with mock.patch.dict(os.environ, BITTRUE_CACHE_DIR=str(folder)):
        with bittrue_server({}) as server:
            idle = server.megabytes()
        for name, write in _LARGE.items():
            path, sizes = folder / name, []
            megabytes = path.write_bytes(write()) / 1e6
            for _ in range(2):
                with bittrue_server({"large": path}) as server:
                    sizes.append([server.megabytes(each) - idle for each in ("VmRSS", "VmHWM")])
            path.unlink()
            at_rest, peak = (max(each) / megabytes for each in zip(*sizes, strict=True))
            what = f"Memory over the file's {megabytes:.0f} MB, {path.stem}, {path.suffix}"
            yield Target(f"{what}, at rest", at_rest, 1.3, is_upper=True)
            yield Target("The same, at its peak", peak, 2.2, is_upper=True)


if __name__ == "__main__":
    sys.exit(0 if print_targets(size_targets()) else 1)
