"""Two real replicas behind the real nginx with the shipped configuration, on loopback."""

import gzip
import http.client
import json
import re
import signal
import socketserver
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from behind_nginx import SHIPPED, configure_nginx, nginx_before
from support.harness.server import Server, wait_for
from support.oracles import litert
from support.programs import output_of, program
from support.public_models import model_bytes

MIB = 2**20
MODEL = "mlperf_vww_int8"
INFER = f"/v2/models/{MODEL}/infer"


def exchange(connection, body, headers=None, path=INFER):
    connection.request("POST", path, body, headers or {})
    response = connection.getresponse()
    return response.status, response.headers, json.loads(response.read())


def connect(address):
    return closing(http.client.HTTPConnection(address, timeout=120))


@pytest.fixture(scope="module")
def images():
    """Request bodies, and LiteRT's answer to each."""
    rng, cases = np.random.default_rng(0), []
    for _ in range(8):
        patches = rng.integers(-128, 128, (1, 12, 12, 3), np.int8)
        image = patches.repeat(8, 1).repeat(8, 2)
        (answer,) = litert.run(model_bytes(MODEL), {"input_1_int8": image}).values()
        tensor = {"name": "input_1_int8", "datatype": "INT8", "shape": image.shape}
        body = json.dumps({"inputs": [{**tensor, "data": image.ravel().tolist()}]}).encode()
        cases.append((body, answer.ravel().tolist()))
    assert len({tuple(answer) for _, answer in cases}) > 4
    return cases


@pytest.fixture
def cluster(tmp_path):
    program("nginx")
    (tmp_path / f"{MODEL}.tflite").write_bytes(model_bytes(MODEL))
    with ExitStack() as stack:

        def start(port=0):
            limits = "--threads", 1, "--max-queue", 16
            return stack.enter_context(Server(tmp_path, "--port", port, "--model-control", *limits))

        replicas = [each.until_ready() for each in (start(), start())]
        address = stack.enter_context(nginx_before(each.address for each in replicas))
        yield SimpleNamespace(address=address, replicas=replicas, start=start)


@contextmanager
def load(address, images, connections, pause=0.0):
    """Yields the growing list of outcomes: "exact", "busy", or what went wrong."""
    outcomes, stop, give_up = [], threading.Event(), time.monotonic() + 240

    def client(number):
        with connect(address) as connection:
            while not stop.wait(pause) and time.monotonic() < give_up:
                body, answer = images[(number := number + 1) % len(images)]
                status, headers, reply = exchange(connection, body)
                if status == 200 and reply["outputs"][0]["data"] == answer:
                    outcomes.append("exact")
                else:
                    is_busy = status == 503 and headers["Retry-After"] and reply["error"]
                    outcomes.append("busy" if is_busy else f"{status} {reply}")

    with ThreadPoolExecutor(connections) as pool:
        clients = [pool.submit(client, number) for number in range(connections)]
        try:
            yield outcomes
        finally:
            stop.set()
        for each in clients:
            each.result()


def served(replica):
    return replica.http.get(f"/v2/models/{MODEL}/stats").json()["model_stats"][0]["inference_count"]


def test_the_upstream_for_docker_is_valid(tmp_path):
    banner = subprocess.run([program("nginx"), "-v"], capture_output=True, text=True).stderr
    if [int(part) for part in re.findall(r"\d+", banner)[:3]] < [1, 27, 3]:
        pytest.skip(f"needs nginx 1.27.3 or newer, not {banner.strip()}")
    command, _ = configure_nginx(tmp_path, (SHIPPED / "upstream.conf").read_text())
    output_of(*command, "-t")


def test_restarts_reloads_and_a_kill_lose_no_request(cluster, images):
    replicas = cluster.replicas

    def until_both_serve():
        before = list(map(served, replicas))
        wait_for(
            lambda: all(served(x) > n + 10 for x, n in zip(replicas, before, strict=True)), "load"
        )

    with load(cluster.address, images, connections=8, pause=0.01) as outcomes:
        for position, old in enumerate(replicas):
            until_both_serve()
            old.process.terminate()
            assert old.process.wait(120) == 0
            replicas[position] = cluster.start(old.address.split(":")[1]).until_ready()
        for replica in replicas:
            assert replica.http.post(f"/v2/repository/models/{MODEL}/load").status_code == 200
        until_both_serve()
        # Stopped first, it is sure to die with requests in hand.
        replicas[0].process.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        replicas[0].process.kill()
        so_far = len(outcomes)
        wait_for(lambda: len(outcomes) > so_far + 100, "load on the survivor")
    assert set(outcomes) == {"exact"}


def test_overload_gets_right_answers_or_503_in_bounded_memory(cluster, images):
    idle = [replica.memory() for replica in cluster.replicas]
    # A batch is much more work for a replica than for the client that sends it.
    batches = []
    for body, answer in images[:2]:
        (tensor,) = json.loads(body)["inputs"]
        tensor |= {"shape": [6, *tensor["shape"][1:]], "data": tensor["data"] * 6}
        batches.append((json.dumps({"inputs": [tensor]}).encode(), answer * 6))
    with load(cluster.address, batches, connections=256) as outcomes:
        wait_for(lambda: len(outcomes) > 1500 and outcomes.count("exact") > 100, "the load")
    assert set(outcomes) == {"exact", "busy"}
    for replica, before in zip(cluster.replicas, idle, strict=True):
        assert replica.memory("VmHWM") - before < 300 * MIB
        assert "bittrue_bytes_in_flight 0.0" in replica.http.get("/metrics").text


def test_a_huge_body_and_a_gzip_bomb_are_refused_with_memory_flat(cluster, images):
    bomb = gzip.compress(bytes(50 * MIB)) * 40
    idle = [replica.memory("VmHWM") for replica in cluster.replicas]

    def huge():
        return (bytes(10**6) for _ in range(200))

    for address in (cluster.address, cluster.replicas[0].address) * 2:
        for body, headers in (
            (huge(), {"Content-Length": 200 * 10**6}),
            (huge(), {}),
            (bomb, {"Content-Encoding": "gzip"}),
        ):
            with connect(address) as connection:
                status, _, reply = exchange(connection, body, headers)
            assert status == 413 and "67,108,864" in reply["error"]
    for replica, before in zip(cluster.replicas, idle, strict=True):
        # A body of unknown size is held until it passes the limit of 64 MiB, and no longer.
        assert replica.memory("VmHWM") - before < 90 * MIB
    with connect(cluster.address) as connection:
        assert exchange(connection, images[0][0])[2]["outputs"][0]["data"] == images[0][1]


def test_a_request_that_kills_replicas_reaches_only_two():
    program("nginx")
    reached = []

    class Dying(socketserver.BaseRequestHandler):
        def handle(self):
            reached.append(self.request.recv(2**16))

    with ExitStack() as stack:
        addresses = []
        for _ in range(5):
            server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Dying))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            addresses.append(f"127.0.0.1:{server.server_address[1]}")
        with nginx_before(addresses) as address, connect(address) as connection:
            assert exchange(connection, b"{}")[0] == 503
    assert len(reached) == 2
