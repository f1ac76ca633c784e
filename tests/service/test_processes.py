"""`--processes`, against real servers."""

import base64
import http.client
import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bittrue_service.processes.shared_state import SharedState
from bittrue_service.service import Service
from bittrue_service.settings import Settings
from support.harness.server import Server, wait_for
from support.models.graphs import weighing_model, weighing_request, write_repository

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

BODY = json.dumps(weighing_request([1, 2]))
INFER = "/v2/models/m/infer"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_repository(tmp_path_factory.mktemp("processes"), {"m.tflite": weighing_model()})


@pytest.fixture(scope="module")
def server(models):
    flags = "--processes", 3, "--model-control", "--max-bytes-in-flight", 100_000
    with Server(models, *flags) as server:
        yield server.until_ready()


def state_of(pid):
    with suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return "Z", 0


def children_of(server):
    pids = (int(each.name) for each in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if state_of(pid)[1] == server.process.pid]


def have_ended(pids):
    return all(state_of(pid)[0] == "Z" for pid in pids)


def ask(server, path, body=None):
    """Over a new connection, and so of the next process."""
    with closing(http.client.HTTPConnection(server.address, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        return response.status, response.read().decode()


def answers(server, path=INFER):
    replies = [ask(server, path, BODY) for _ in range(3)]
    return [json.loads(text)["outputs"][0]["data"][0] if n == 200 else n for n, text in replies]


def metric(server, name, **labels):
    families = text_string_to_metric_families(ask(server, "/metrics")[1])
    samples = (sample for family in families for sample in family.samples)
    (value,) = (x.value for x in samples if x.name == name and labels.items() <= x.labels.items())
    return value


def begin_request(server, body=BODY, sent=10):
    connection = socket.create_connection(server.address.split(":"), timeout=60)
    head = f"POST {INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body[:sent]).encode())
    wait_for(lambda: metric(server, "bittrue_bytes_in_flight") == sent, "the request to begin")
    return connection


def test_connections_are_dealt_out_evenly(server):
    def sockets(pid):
        found = set()
        for each in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                found.add(str(each.readlink()))
        return {name for name in found if name.startswith("socket:")}

    before = {pid: sockets(pid) for pid in children_of(server)}
    with ExitStack() as stack:
        for _ in range(6):
            connection = stack.enter_context(closing(http.client.HTTPConnection(server.address)))
            connection.request("GET", "/v2")
            assert connection.getresponse().status == 200
        assert [len(sockets(pid) - old) for pid, old in before.items()] == [2, 2, 2]


def test_every_process_reports_the_sums(server):
    assert ask(server, "/v2/repository/models/m/unload", "")[0] == 200
    assert ask(server, "/v2/repository/models/m/load", "")[0] == 200
    assert answers(server) + answers(server) == [11] * 6
    for _ in range(3):
        assert metric(server, "bittrue_requests_total", route="infer", model="m") == 6
    assert metric(server, "bittrue_batch_size_bucket", model="m", le="1.0") == 6
    assert metric(server, "bittrue_model_ready", model="m") == 1
    for path in ("/v2/models/stats", "/v2/models/m/stats", "/v2/models/m/versions/1/stats"):
        (report,) = json.loads(ask(server, path)[1])["model_stats"]
        assert (report["inference_count"], report["execution_count"]) == (6, 6)
        assert report["batch_stats"][0]["compute_infer"]["count"] == 6


def test_load_and_unload_reach_every_process(server):
    def load(content):
        file = base64.b64encode(content).decode()
        body = json.dumps({"parameters": {"config": "{}", "file:1/model.tflite": file}})
        return ask(server, "/v2/repository/models/new/load", body)

    assert load(weighing_model((5, 5)))[0] == 200
    assert answers(server, "/v2/models/new/infer") == [15] * 3
    status, text = load(b"not a model")
    assert status == 400 and "still serves" in text
    assert answers(server, "/v2/models/new/infer") == [15] * 3
    assert ask(server, "/v2/models/new/ready")[0] == 200
    assert ask(server, "/v2/repository/models/new/unload", "")[0] == 200
    assert answers(server, "/v2/models/new/infer") == [404] * 3


def test_the_limit_on_bytes_in_flight_is_for_all_together(server):
    large = BODY.ljust(60_000)
    with begin_request(server, large, sent=50_000):
        assert [ask(server, INFER, large)[0] for _ in range(3)] == [503] * 3
    wait_for(lambda: ask(server, INFER, large)[0] == 200, "the room to be given back")


def test_threads_and_the_queue_are_shared_out_and_readiness_waits_for_all(models):
    settings, whole = Settings(models=models, processes=3, threads=4, max_queue=8), SharedState(3)
    services = [Service(settings, whole.of_process(index)) for index in range(3)]
    assert [each.pool.threads for each in services] == [2, 1, 1]
    assert [each.scheduler.max_queue for each in services] == [3, 3, 2]
    for each in services:
        assert not any(other.is_started for other in services)
        each.start()
    assert all(each.is_started for each in services)
    assert (
        Service(settings.model_copy(update={"threads": 1}), whole.of_process(2)).pool.threads == 1
    )


def refuses_connections(server):
    host, port = server.address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) != 0


@pytest.mark.parametrize(
    ("event", "status"),
    [("SIGTERM", 0), ("SIGTERM to a child", 0), ("Ctrl-C", 0), ("the supervisor dies", -9)],
)
def test_accepted_requests_finish_and_no_process_is_left(models, event, status):
    options = {"env": {"BITTRUE_PROCESSES": "2"}, "start_new_session": True}
    with Server(models, "--drain-delay", 2 if event == "SIGTERM" else 0, **options) as server:
        children, pid = children_of(server.until_ready()), server.process.pid
        assert len(children) == 2
        with begin_request(server) as slow:
            match event:
                case "SIGTERM":
                    os.kill(pid, signal.SIGTERM)
                    wait_for(lambda: ask(server, "/v2/health/ready")[0] == 503, "the drain")
                    assert ask(server, "/v2/health/ready")[0] == 503
                    assert answers(server) == [11] * 3
                case "SIGTERM to a child":
                    os.kill(children[0], signal.SIGTERM)
                case "Ctrl-C":
                    os.killpg(pid, signal.SIGINT)
                case _:
                    os.kill(pid, signal.SIGKILL)
            wait_for(lambda: refuses_connections(server), "the listener to close")
            slow.sendall(BODY[10:].encode())
            assert b'"data":[11]' in slow.makefile("rb").read()
        assert server.process.wait(60) == status
        wait_for(lambda: have_ended(children), "the processes to end")
        assert {line["level"] for line in server.log} == {"info"}


def test_a_second_interrupt_waits_for_nothing(models):
    with Server(models, "--processes", 2, "--idle-timeout", 60) as server:
        children = children_of(server.until_ready())
        with begin_request(server):
            server.process.send_signal(signal.SIGINT)
            wait_for(lambda: refuses_connections(server), "the listener to close")
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(30) == 0 and have_ended(children)


def test_when_a_process_dies_the_whole_exits_with_an_error(models):
    with Server(models, "--processes", 2) as server:
        children = children_of(server.until_ready())
        os.kill(children[0], signal.SIGKILL)
        assert server.process.wait(60) == 1 and have_ended(children)
        (line,) = (x for x in server.log if x["level"] != "info")
        assert (line["pid"], line["status"]) == (children[0], -signal.SIGKILL)
