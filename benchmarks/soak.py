"""Runs two replicas behind nginx under ordinary and costly traffic, all on loopback (Linux only).

    python benchmarks/soak.py [--seconds 600] [--short]

A replica whose peak resident memory passes 2 GiB counts as dead, as its container would be. nginx
must be on PATH. The exit status is 1 if a target is missed.
"""

import argparse
import http.client
import itertools
import json
import os
import queue
import re
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from multiprocessing import get_context
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

from behind_nginx import nginx_before
from bittrue.tensor import Array
from servers import HOST, Server, bittrue_server
from soak_models import GRPC_INFER, Request, ordinary, post, write_repository
from soak_requests import COSTLY, SLOW
from targets import Target, print_targets

_CAP = 2**31
_EVERY = COSTLY | SLOW
_ORDINARY_CLIENTS, _COSTLY_CLIENTS = 3, 4
# The server gives memory back after five idle seconds.
_SETTLE_SECONDS = 7
_TIMEOUT = 150
_STATUSES = {"OK": 200, "RESOURCE_EXHAUSTED": 413, "UNAVAILABLE": 503, "INTERNAL": 500}
_GRPC_OPTIONS = {"grpc.enable_http_proxy": 0, "grpc.max_receive_message_length": -1}


class Soak:
    def __init__(self, front: str, replicas: Sequence[Server], stack: ExitStack) -> None:
        self.front, self.replicas, self.stop = front, replicas, threading.Event()
        # nginx carries HTTP only, so gRPC goes to the replicas in turn.
        targets = (f"{HOST}:{each.grpc_port}" for each in replicas)
        channels = (grpc.insecure_channel(x, list(_GRPC_OPTIONS.items())) for x in targets)
        self._calls = itertools.cycle(
            [stack.enter_context(each).unary_unary(GRPC_INFER) for each in channels]
        )
        self.outcomes: dict[str, list[tuple[object, float]]] = defaultdict(list)
        self.faults: list[str] = []

    def send(self, request: Request, address: str = "") -> tuple[object, bytes]:
        if request.path == GRPC_INFER:
            try:
                return 200, next(self._calls)(request.body, timeout=_TIMEOUT)
            except grpc.RpcError as error:
                return _STATUSES.get(error.code().name, error.code().name), error.details().encode()
        connection = http.client.HTTPConnection(address or self.front, timeout=_TIMEOUT)
        try:
            with closing(connection):
                method = "GET" if request.body is None else "POST"
                connection.request(method, request.path, request.body, request.headers)
                return (response := connection.getresponse()).status, response.read()
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__, b""

    def attempt(
        self,
        kind: str,
        request: Request,
        allowed: Sequence[int],
        answer: Array | None = None,
        address: str = "",
    ) -> None:
        started = time.perf_counter()
        status, content = self.send(request, address)
        if status == 200 and answer is not None:
            status = 200 if np.array_equal(_values(request, content), answer.ravel()) else "wrong"
        self.outcomes[kind].append((status, time.perf_counter() - started))
        if status not in allowed:
            self.faults.append(f"{kind}: {status} {content[:300]!r}")

    def ordinary_client(self, seed: int, count: int | None = None) -> None:
        for kind, request, answer in itertools.islice(ordinary(seed), count):
            if self.stop.wait(0.02):
                return
            self.attempt(f"ordinary: {kind}", request, (200, 503), answer)

    def costly_client(self, first_round: queue.SimpleQueue[str], seed: int, end: float) -> None:
        """Each is sent at least once, however short the time."""
        rng = np.random.default_rng(seed)
        while not first_round.empty() or time.monotonic() < end:
            kind = str(rng.choice(list(_EVERY)))
            with suppress(queue.Empty):
                kind = first_round.get_nowait()
            self.attempt(kind, _EVERY[kind](), (200, 413, 503))

    def control(self, replica: Server, action: str, model: str) -> None:
        request = post(f"/v2/repository/models/{model}/{action}", {})
        allowed = (200, 404, 503) if model == "sent" else (200, 503)
        self.attempt(action, request, allowed, address=f"{HOST}:{replica.port}")

    def loading_client(self) -> None:
        steps = ("load", "spare"), ("load", "wide"), ("unload", "spare"), ("unload", "sent")
        for step, replica in itertools.cycle(itertools.product(steps, self.replicas)):
            if self.stop.wait(1):
                return
            self.control(replica, *step)

    def warm_up(self) -> None:
        """Imports on first use and the two cached documents are paid once, and are no growth."""
        self.ordinary_client(0, count=50)
        requests = Request("/v2/ops"), Request("/openapi.json")
        for replica in self.replicas:
            for request in (*requests, post("/v2/ops/Add/vectors", {"count": 1})):
                self.attempt("warm-up", request, (200,), address=f"{HOST}:{replica.port}")

    def at_rest(self) -> list[float]:
        for replica, model in itertools.product(self.replicas, ("spare", "sent")):
            self.control(replica, "unload", model)
        give_up = time.monotonic() + _TIMEOUT
        # A job may outlive its request for a while.
        while time.monotonic() < give_up and not all(
            b"reserved_bytes 0.0" in each.fetch("/metrics") for each in self.replicas
        ):
            time.sleep(0.5)
        time.sleep(_SETTLE_SECONDS)
        return [replica.megabytes() for replica in self.replicas]


def _values(request: Request, content: bytes) -> Array:
    if request.path == GRPC_INFER:
        reply = service_pb2.ModelInferResponse.FromString(content)
        return np.frombuffer(reply.raw_output_contents[0], np.int8)
    reply = json.loads(content)
    is_text = "data" in reply
    return np.array(reply["data"][0]["embedding"] if is_text else reply["outputs"][0]["data"])


def probe(replicas: Sequence[Server], stop: Path) -> list[float]:
    """In a process of its own, so that the clients' work does not count. A failure is infinite."""
    seconds, parent = [], os.getppid()
    while not stop.exists() and os.getppid() == parent:
        for replica in replicas:
            started = time.perf_counter()
            try:
                replica.fetch("/v2/health/ready")
                seconds.append(time.perf_counter() - started)
            except OSError:
                seconds.append(np.inf)
        time.sleep(0.05)
    return seconds


def run(soak: Soak, seconds: float, folder: Path) -> list[float]:
    first_round = queue.SimpleQueue[str]()
    for kind in _EVERY if seconds else COSTLY:
        first_round.put(kind)
    end = time.monotonic() + seconds
    with ProcessPoolExecutor(1, get_context("spawn")) as prober, ThreadPoolExecutor(16) as pool:
        prober.submit(int).result()
        health = prober.submit(probe, soak.replicas, folder / ".stop")
        steady = [pool.submit(soak.ordinary_client, n) for n in range(1, 1 + _ORDINARY_CLIENTS)]
        steady.append(pool.submit(soak.loading_client))
        try:
            clients = range(_COSTLY_CLIENTS)
            list(pool.map(lambda seed: soak.costly_client(first_round, seed, end), clients))
        finally:
            soak.stop.set()
            (folder / ".stop").touch()
        for each in steady:
            each.result()
        return health.result()


def print_outcomes(soak: Soak) -> None:
    print("| Request | Statuses | Slowest, s |\n|---|---|---:|")
    for kind, outcomes in sorted(soak.outcomes.items()):
        counts = sorted(Counter(str(status) for status, _ in outcomes).items())
        statuses = ", ".join(f"{count:,} x {status}" for status, count in counts)
        print(f"| {kind} | {statuses} | {max(seconds for _, seconds in outcomes):.2f} |")
    print(*soak.faults[:20], sep="\n", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    short = "send each costly request but the slowest once, and allow health a second"
    parser.add_argument("--short", action="store_true", help=short)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_repository(folder)
        os.environ["BITTRUE_CACHE_DIR"] = "off"
        flags = [str(folder), f"--max-memory={_CAP}", "--model-control", "--strict-readiness"]
        flags += ["--threads=2", "--log-level=warning"]
        replicas = [stack.enter_context(bittrue_server({}, *flags, grpc=True)) for _ in range(2)]
        front = stack.enter_context(nginx_before(f"{HOST}:{each.port}" for each in replicas))
        soak = Soak(front, replicas, stack)
        soak.warm_up()
        before = soak.at_rest()
        health = run(soak, 0 if options.short else options.seconds, folder)
        after, peaks = soak.at_rest(), [each.megabytes("VmHWM") for each in replicas]
        print_outcomes(soak)
        print()
        for sizes in zip(before, peaks, after, strict=True):
            print(
                "A replica began at {:.0f} MB, peaked at {:.0f}, and ended at {:.0f}.".format(
                    *sizes
                )
            )
        # nginx may have hidden one by trying the other replica.
        metrics = b"".join(each.fetch("/metrics") for each in replicas)
    answered = [x for kind, y in soak.outcomes.items() if "ordinary" in kind for x, _ in y]
    growth = max(100 * (end / start - 1) for start, end in zip(before, after, strict=True))
    p99 = 1e3 * float(np.percentile(health, 99, method="higher"))
    internal_errors = re.findall(rb'total{.*status="500"', metrics)
    targets = [
        Target("Peak memory of a replica, MiB", max(peaks) * 1e6 / 2**20, _CAP / 2**20, True),
        Target("Wrong answers and other statuses", len(soak.faults), 1, True),
        Target("Routes that gave a 500", len(internal_errors), 1, True),
        Target("Ordinary requests answered, %", 100 * answered.count(200) / len(answered), 50),
        Target("Failed health probes", int(np.isinf(health).sum()), 1, True),
        Target("Health at p99, ms", p99, 1000 if options.short else 100, True),
        Target("Growth of memory, %", growth, 10, True),
    ]
    sys.exit(not print_targets(targets))


if __name__ == "__main__":
    main()
