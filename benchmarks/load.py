"""Loads a server of its own on loopback for a fixed time, and probes its health throughout.

Every reply is compared with LiteRT's reference. Run it on an idle machine.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import aiohttp
import numpy as np

import bittrue
from bittrue_service.wire import HEADER_LENGTH
from bittrue_service.wire.datatypes import NAMES
from peers import peer, random_inputs

HOST = "127.0.0.1"
HEALTH_TARGET_MS = 100


def health_ms(port: int, path: str = "/v2/health/ready") -> float:
    """Over a new connection, as an orchestrator's probe is."""
    started = time.perf_counter()
    with closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("GET", path)
        if (status := connection.getresponse().status) != 200:
            raise ConnectionError(f"{path} answered {status}")
    return (time.perf_counter() - started) * 1e3


def probe(port: int, seconds: float) -> list[float]:
    times, stop = [], time.monotonic() + seconds
    while time.monotonic() < stop:
        times.append(health_ms(port))
        time.sleep(0.02)
    return times


@contextmanager
def server(model: Path) -> Iterator[tuple[int, int]]:
    """Yields the port and the process id, once the server is ready."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "bittrue_service", "serve", str(model), "--model-name=m"]
    command += [f"--host={HOST}", f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(1200):
                with suppress(ConnectionError):
                    health_ms(port)
                    break
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


class Request:
    def __init__(self, model: Path, binary: bool) -> None:
        inputs = random_inputs(bittrue.load(model, backend="reference"))
        self.answer = [x.ravel().tolist() for x in peer(model, inputs, exact=True)()]
        tensors = [
            {"name": name, "datatype": NAMES[values.dtype], "shape": values.shape}
            | (
                {"parameters": {"binary_data_size": values.nbytes}}
                if binary
                else {"data": values.ravel().tolist()}
            )
            for name, values in inputs.items()
        ]
        self.body = json.dumps({"inputs": tensors}, separators=(",", ":")).encode()
        self.headers = {HEADER_LENGTH: str(len(self.body)), "Accept-Encoding": "identity"}
        self.body += b"".join(values.tobytes() for values in inputs.values() if binary)


async def drive(
    port: int, request: Request, connections: int, seconds: float
) -> tuple[Counter[str], list[float]]:
    """Counts the outcomes, and lists the times of the right answers in milliseconds."""
    outcomes, times, stop = Counter[str](), [], time.monotonic() + seconds
    url = f"http://{HOST}:{port}/v2/models/m/infer"

    async def client(session: aiohttp.ClientSession) -> None:
        while time.monotonic() < stop:
            started = time.perf_counter()
            async with session.post(url, data=request.body, headers=request.headers) as response:
                outputs = json.loads(await response.read()).get("outputs", [])
            if [each["data"] for each in outputs] == request.answer:
                outcomes["exact"] += 1
                times.append((time.perf_counter() - started) * 1e3)
            else:
                outcomes["503" if response.status == 503 else "wrong"] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session) for _ in range(connections)))
    return outcomes, times


def peak_megabytes(pid: int) -> str:
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        return f"{int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f}"
    return "?"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model file with integer outputs")
    parser.add_argument("--connections", type=int, nargs="+", default=[8, 256])
    parser.add_argument("--seconds", type=float, default=10, help="per row")
    options, failed = parser.parse_args(), False

    print("| Body | Connections | Exact/s | p99, ms | 503s | Wrong | Health p99, ms | Peak MB |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    # The probe has a process of its own, so that it times the server and not this client.
    with server(options.model) as (port, pid), multiprocessing.Pool(1) as prober:
        for form in ("JSON", "binary"):
            request = Request(options.model, binary=form == "binary")
            for connections in options.connections:
                started = time.monotonic()
                probing = prober.apply_async(probe, (port, options.seconds))
                outcomes, times = asyncio.run(drive(port, request, connections, options.seconds))
                rate = outcomes["exact"] / (time.monotonic() - started)
                health = float(np.percentile(probing.get(), 99))
                slowest = np.percentile(times or [0], 99)
                print(
                    f"| {form} | {connections} | {rate:,.0f} | {slowest:.0f} "
                    f"| {outcomes['503']:,} | {outcomes['wrong']} | {health:.0f} "
                    f"| {peak_megabytes(pid)} |",
                    flush=True,
                )
                failed |= health > HEALTH_TARGET_MS or outcomes["wrong"] > 0 or not times
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
