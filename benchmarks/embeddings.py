"""The embeddings part of the serving benchmark: bittrue, and a FastAPI app on ONNX Runtime."""

import base64
import http.client
import itertools
import json
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from bittrue.tensor import Array
from bittrue_service.repository.hub import download
from contest import Setup, compete, print_heading, ratio
from footprint import Verdict
from servers import HOST, Server, bittrue_server, fastapi_app
from traffic import Outcome

_SOURCE = "hf://Xenova/all-MiniLM-L6-v2"
_CLIENTS, _TARGET, _PATH = 16, 1.5, "/v1/embeddings"
_HEADERS = {"Content-Type": "application/json"}
_PROSE = (
    "The committee postponed its decision because two of its members had missed their train, and "
    "nobody else had read the report on the harbour's new lighthouse. Interest rates rose again in "
    "the third quarter, and bond prices fell accordingly. Whisk the eggs with sugar until pale, "
    "fold in the flour, and bake for twenty minutes. Where is the nearest railway station?"
)


def run(cpus: int, rounds: int, seconds: int) -> list[Verdict]:
    model, texts, verdicts = download(Path(_SOURCE)), _sentences(), []
    threads, processes = f"{cpus} threads", f"{cpus} processes"
    flags = str(model), "--log-level=warning", f"--threads={cpus}"
    starts = {
        Setup("bittrue", threads): bittrue_server({}, *flags),
        Setup("bittrue", processes): bittrue_server({}, *flags, f"--processes={cpus}"),
        Setup("FastAPI", "defaults"): fastapi_app(model, threads_a_run=0),
        Setup("FastAPI", "1 thread a run"): fastapi_app(model, threads_a_run=1),
    }
    with ExitStack() as stack:
        servers = {setup: stack.enter_context(start) for setup, start in starts.items()}
        ours = next(iter(servers.values()))
        alone = {text: _vectors(ours.fetch(_PATH, _body([text]), _HEADERS))[0] for text in texts}
        print_heading()
        for size in (1, 8):
            case = f"Embeddings, {size} a request"
            entrants = {
                setup: partial(_turn, server, alone, size, setup.is_ours)
                for setup, server in servers.items()
            }
            verdicts.append(ratio(case, compete(case, entrants, rounds, seconds), _TARGET))
    return verdicts


def _sentences() -> list[str]:
    """From 3 to 40 words."""
    rng, words = np.random.default_rng(0), _PROSE.split()
    spans = zip(rng.integers(0, len(words) - 40, 96), rng.integers(3, 41, 96), strict=True)
    return [" ".join(words[start : start + length]) for start, length in spans]


def _body(texts: list[str]) -> bytes:
    return json.dumps({"input": texts, "encoding_format": "base64"}).encode()


def _vectors(reply: bytes) -> list[Array]:
    data = json.loads(reply).get("data", ())
    return [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data]


def _turn(
    server: Server, alone: Mapping[str, Array], size: int, is_exact: bool, seconds: float
) -> Outcome:
    """Our vectors must have the bits that each text gets alone. A peer's must be near them."""

    def is_right(batch: list[str], vectors: list[Array]) -> bool:
        return len(vectors) == size and all(
            np.array_equal(vector, alone[text]) if is_exact else vector @ alone[text] > 0.9
            for text, vector in zip(batch, vectors, strict=True)
        )

    def client(number: int) -> list[tuple[bool, float]]:
        texts = itertools.cycle(np.random.default_rng(number).permutation(list(alone)).tolist())
        replies = []
        with closing(http.client.HTTPConnection(HOST, server.port, timeout=120)) as connection:
            while (sent := time.perf_counter()) < started + seconds:
                batch = list(itertools.islice(texts, size))
                connection.request("POST", _PATH, _body(batch), _HEADERS)
                vectors = _vectors(connection.getresponse().read())
                replies.append((is_right(batch, vectors), time.perf_counter() - sent))
        return replies

    before, started = server.cpu_seconds(), time.perf_counter()
    with ThreadPoolExecutor(_CLIENTS) as threads:
        replies = [each for own in threads.map(client, range(_CLIENTS)) for each in own]
    elapsed, cpu = time.perf_counter() - started, server.cpu_seconds() - before
    right, p99 = sum(x for x, _ in replies), np.percentile([x for _, x in replies], 99)
    return Outcome(right, 0, len(replies) - right, elapsed, float(p99) * 1e3, cpu)
