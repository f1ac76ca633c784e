"""Times traffic whose shapes keep changing, beside ONNX Runtime, from the first request on.

Each case loads both engines anew with no disk cache, and they take turns on every request.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer

import bittrue
import exports
from bittrue.tensor import Array
from loading import load_seconds
from targets import Target, print_targets

Feeds: TypeAlias = dict[str, Array]
# Gives the next request from our outputs for the one before, which is None at first.
Traffic: TypeAlias = Callable[[Feeds | None], Feeds | None]

_ROOT = Path(__file__).resolve().parents[1]


def sentences() -> list[str]:
    """English prose of natural lengths: that of this project's own manual."""
    pages = (page.read_text("utf-8") for page in sorted(_ROOT.glob("docs/**/*.md")))
    prose = (x for page in pages for x in page.split("\n\n") if x[:1].isalpha())
    found = [" ".join(x.split()) for text in prose for x in text.replace(".\n", ". ").split(". ")]
    np.random.default_rng(0).shuffle(found)
    return found


def embeddings(batch_sizes: list[int]) -> Traffic:
    tokenizer = Tokenizer.from_file(str(exports.minilm("tokenizer.json"))).compile()
    texts, rng = sentences(), np.random.default_rng(0)

    def requests() -> Iterator[Feeds]:
        for size in batch_sizes:
            # The file pads every text to 128 tokens. Servers pad only to the batch's longest.
            rows = [np.trim_zeros(tokenizer.encode(str(x)).ids) for x in rng.choice(texts, size)]
            longest = max(map(len, rows))
            ids = np.array([np.pad(row, (0, longest - len(row))) for row in rows], np.int64)
            mask = np.sign(ids)
            yield {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}

    made = iter(list(requests()))
    return lambda _outputs: next(made, None)


def decoding(prompt_length: int = 16, tokens: int = 100) -> Traffic:
    """Greedy, with past keys and values."""

    def following(outputs: Feeds | None) -> Feeds | None:
        if outputs is None:
            ids = np.random.default_rng(0).integers(300, 5000, (1, prompt_length))
            names = (f"past_key_values.{n}.{kind}" for n in range(6) for kind in ("key", "value"))
            past = dict.fromkeys(names, np.zeros((1, 12, 0, 64), np.float32))
        else:
            ids = outputs.pop("logits")[:, -1:].argmax(-1)
            past = {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
        done = past["past_key_values.0.key"].shape[2]
        positions = np.arange(done, done + ids.shape[1])[None]
        mask = np.ones((1, done + ids.shape[1]), np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **past}
        return feeds if done < prompt_length + tokens else None

    return following


def images(count: int = 30) -> Traffic:
    rng = np.random.default_rng(0)
    sizes = rng.integers(128, 513, (count, 2))
    made = iter([{"image": rng.normal(size=(1, 3, *x)).astype(np.float32)} for x in sizes])
    return lambda _outputs: next(made, None)


def race(path: Path, traffic: Traffic, threads: int) -> tuple[Array, Array]:
    """The seconds of each request: ours, and ONNX Runtime's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session, model = (
        onnxruntime.InferenceSession(path, options),
        bittrue.load(path, threads=threads),
    )
    engines = [model.run, lambda feeds: session.run(None, feeds)]
    seconds: tuple[list[float], list[float]] = [], []
    outputs = None
    while feeds := traffic(outputs):
        for turn in (0, 1) if len(seconds[0]) % 2 else (1, 0):
            started = time.perf_counter()
            result = engines[turn](feeds)
            seconds[turn].append(time.perf_counter() - started)
            outputs = outputs if turn else result
    return np.array(seconds[0]), np.array(seconds[1])


def _peaks_on_large_images() -> list[int]:
    """The process's peak after each of two 1920x1080 images through three int8 convolutions."""
    rng, nodes, name = np.random.default_rng(0), [], "image"
    constants: dict[str, Any] = {"scale": np.float32(0.02), "zero": np.uint8(128)}
    constants["none"] = np.int8(0)
    for layer, shape in enumerate([(16, 3, 3, 3), (16, 16, 3, 3), (3, 16, 3, 3)]):
        constants[f"w{layer}"] = rng.integers(-60, 60, shape, np.int8)
        operands = [name, "scale", "zero", f"w{layer}", "scale", "none", "scale", "zero"]
        nodes.append(helper.make_node("QLinearConv", operands, [name := f"y{layer}"], pads=[1] * 4))
    source, result = (
        helper.make_tensor_value_info(x, TensorProto.UINT8, [1, 3, "h", "w"])
        for x in ("image", name)
    )
    weights = [numpy_helper.from_array(np.asarray(x), key) for key, x in constants.items()]
    graph = helper.make_graph(nodes, "three layers", [source], [result], weights)
    content = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    model = bittrue.load(content.SerializeToString(), threads=1)
    image, peaks = rng.integers(0, 256, (1, 3, 1080, 1920), np.uint8), []
    for _ in range(2):
        Path("/proc/self/clear_refs").write_text("5")
        model.run({"image": image})
        status = Path("/proc/self/status").read_text()
        peaks.append(int(status.partition("VmHWM:")[2].split()[0]))
    return peaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=exports.FOLDER, help="made if empty")
    parser.add_argument("--only", nargs="+", choices=("sentences", "batches", "decoder", "images"))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    os.environ |= {"BITTRUE_CACHE_DIR": "off", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime.disable_telemetry_events()
    threadpool_limits(1, "blas")
    minilm, file = exports.minilm(), partial(exports.exported, options.models)
    sizes = np.random.default_rng(0).integers(1, 33, 40).tolist()
    cases: dict[str, tuple[str, Path, Traffic, float]] = {
        "sentences": ("MiniLM, 300 single sentences", minilm, embeddings([1] * 300), 1.3),
        "batches": ("MiniLM, 40 batches of 1 to 32", minilm, embeddings(sizes), 1.1),
        "decoder": ("distilgpt2, 100 tokens", file("distilgpt2.onnx"), decoding(), 1.0),
        "images": ("ResNet-18, 30 sizes", file("resnet18.onnx"), images(), 1.2),
    }
    print("| Traffic | bittrue, s | ONNX Runtime, s | Speed-up | Slowest, ms | Its slowest, ms |")
    print("|---|" + "---:|" * 5)
    targets = []
    for name in options.only or cases:
        what, path, traffic, target = cases[name]
        ours, theirs = race(path, traffic, options.threads)
        speed_up, slowest = theirs.sum() / ours.sum(), (ours.max() * 1e3, theirs.max() * 1e3)
        totals = f"{ours.sum():.2f} | {theirs.sum():.2f} | {speed_up:.2f}"
        print(f"| {what} | {totals} | {slowest[0]:.0f} | {slowest[1]:.0f} |", flush=True)
        targets.append(Target(what, speed_up, target))
        targets.append(
            Target("Its slowest request, over the peer's", slowest[0] / slowest[1], 2, True)
        )
    if not options.only:
        cold, cached = load_seconds(minilm)
        targets.append(Target("Seconds to load MiniLM, cold", cold, 3, is_upper=True))
        targets.append(Target("Seconds to load MiniLM from the cache", cached, 0.5, is_upper=True))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            first, second = fresh.submit(_peaks_on_large_images).result()
        what = f"Peak memory for the first 1920x1080 image ({first // 1024} MB), over the second's"
        targets.append(Target(what, first / second, 1.01, is_upper=True))
    return 0 if print_targets(targets) else 1


if __name__ == "__main__":
    sys.exit(main())
