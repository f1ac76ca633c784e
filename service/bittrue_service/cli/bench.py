"""`bittrue bench`."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from typing import Annotated

import numpy as np

from bittrue import InvalidInput
from bittrue_service.cli.command import Report
from bittrue_service.cli.inputs import Files, Reading, gather, input_lines
from bittrue_service.cli.target import Choice, Model, ModelName, Server, heading, opened, option
from bittrue_service.cli.terminal import Screen, counted, progress
from bittrue_service.wire import Json

_WARM_UPS = 3
_TICK_SECONDS = 0.25


def bench(
    model: ModelName,
    choice: Choice,
    reading: Reading,
    server: Server,
    files: Files = None,
    seconds: Annotated[float, option("How long to send requests", min=0, max=86_400)] = 3,
    batch: Annotated[int, option("Repeat the input this often in a request", min=1, max=2**24)] = 1,
    concurrency: Annotated[int, option("Requests in flight", min=1, max=100)] = 1,
) -> Report:
    """Time a model's requests, and the model's own part in them."""
    with opened(model, server, choice) as target:
        inputs, is_batched = gather(target, files, reading), bool(target.config["max_batch_size"])
        if batch > 1 and not is_batched:
            raise InvalidInput(f"--batch is {batch}, but this model does not take batches")
        arrays = inputs.arrays
        if batch > 1:
            arrays = {name: np.repeat(x, batch, axis=0) for name, x in arrays.items()}
        send = partial(target.client.infer, target.name, arrays, **target.options)
        with progress("Warming up"):
            reply = [send() for _ in range(_WARM_UPS)][-1].reply
        before = _computed(target, reply)
        latencies, elapsed = _measure(send, seconds, concurrency)
        runs, nanoseconds = _computed(target, reply) - before
    samples = len(next(iter(arrays.values()))) if is_batched else 1
    points = np.percentile(latencies, (0, 50, 90, 99, 100), method="inverted_cdf") * 1e3
    document = {key: reply[key] for key in ("model_name", "model_version", "parameters")}
    document |= {"inputs": inputs.describe(), "batch": samples, "concurrency": concurrency}
    document |= {
        "requests": len(latencies),
        "seconds": elapsed,
        "samples_per_second": len(latencies) * samples / elapsed,
        "latency_ms": dict(zip(("min", "p50", "p90", "p99", "max"), points.tolist(), strict=True)),
        # Unless the counts agree, they are of other clients' requests too, or of another replica.
        "model_ms": float(nanoseconds / runs / 1e6) if runs == len(latencies) else None,
    }
    return Report(document, _draw)


def _computed(model: Model, reply: Json) -> np.typing.NDArray[np.int64]:
    statistics = model.client.statistics(model.name, version=reply["model_version"])
    computing = statistics["model_stats"][0]["inference_stats"]["compute_infer"]
    return np.array([computing["count"], computing["ns"]], np.int64)


def _measure(send: Callable[[], object], seconds: float, senders: int) -> tuple[list[float], float]:
    """Each sender makes its next request when the last is answered, and at least one."""
    stop, started, latencies = threading.Event(), time.perf_counter(), list[float]()

    def keep_sending() -> None:
        while True:
            sent = time.perf_counter()
            send()
            latencies.append((now := time.perf_counter()) - sent)
            if stop.is_set() or not now - started < seconds:
                return

    with progress("Timing", seconds) as advance, ThreadPoolExecutor(senders) as pool:
        running = [pool.submit(keep_sending) for _ in range(senders)]
        try:
            while running:
                done, pending = wait(running, _TICK_SECONDS, FIRST_EXCEPTION)
                for sender in done:
                    sender.result()
                running = list(pending)
                advance(_TICK_SECONDS)
        finally:
            stop.set()
        return latencies, time.perf_counter() - started


def _draw(result: Json, screen: Screen) -> None:
    screen.say(heading(result), *input_lines(result["inputs"]))
    times = result["latency_ms"]
    screen.table(
        ("Milliseconds", *(f">{key}" for key in times)),
        [("request", *(f"{each:.3f}" for each in times.values()))],
    )
    model_ms = result["model_ms"]
    screen.say(
        f"{result['samples_per_second']:,.1f} samples a second, "
        f"over {counted(result['requests'], 'request')} of {counted(result['batch'], 'sample')}, "
        f"{result['concurrency']} at a time.",
        *([] if model_ms is None else [f"The model itself took {model_ms:.3f} ms on average."]),
    )
