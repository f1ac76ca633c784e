"""Limits, the queue, and what runs where."""

import asyncio
import gzip
import itertools
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from bittrue.runtime.executor import Executor
from bittrue_service.errors import Unavailable
from bittrue_service.http.app import create_app
from bittrue_service.http.fair_start import FairStart
from bittrue_service.service import Service
from bittrue_service.settings import Settings
from support.harness.server import assert_refused, serving, wait_for
from support.models.graphs import weighing_model, weighing_request, write_repository

INFER = "/v2/models/m/infer"
# Too much JSON to parse on the event loop, so it always goes to a worker.
FOR_A_WORKER = json.dumps(weighing_request([1, 2])) + " " * 10_000


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    files = {"m.tflite": weighing_model(), "few/model.tflite": weighing_model()}
    files["few/config.toml"] = "max_batch_size = 2"
    return write_repository(tmp_path_factory.mktemp("models"), files)


@pytest.mark.parametrize(
    ("setting", "limit", "fragment"),
    [
        ("max_elements", 6, "elements"),
        ("max_reply_bytes", 15, "reply"),
        ("max_work", 6, "operations"),
        ("max_body_bytes", 105, "bytes"),
        ("max_bytes_in_flight", 105, "bytes"),
    ],
)
def test_a_limit_admits_up_to_its_value(models, setting, limit, fragment):
    flag = f"(--{setting.replace('_', '-')})"
    with serving(models, **{setting: limit}) as client:
        within, beyond = (json.dumps(weighing_request(*[[1, 2]] * count)) for count in (3, 4))
        assert client.post(INFER, content=within).status_code == 200
        assert_refused(client.post(INFER, content=beyond), 413, fragment, str(limit), flag)


def test_other_limits(models):
    with serving(models, max_body_bytes=1000, max_json_depth=5, max_rank=1) as client:
        bomb = {"content": gzip.compress(bytes(1001)), "headers": {"Content-Encoding": "gzip"}}
        assert_refused(client.post(INFER, **bomb), 413, "decompressed", "(--max-body-bytes)")
        assert_refused(
            client.post(INFER, content=iter([b" " * 600] * 2)),
            413,
            "1,000 bytes (--max-body-bytes)",
        )
        assert_refused(
            client.post(INFER, content="[" * 6 + "]" * 6), 413, "5 deep (--max-json-depth)"
        )
        assert_refused(
            client.post(INFER, json=weighing_request([1, 2])), 413, "rank 2", "(--max-rank)"
        )
        three = weighing_request(*[[1, 2]] * 3)
        assert_refused(
            client.post("/v2/models/few/infer", json=three),
            413,
            "3 samples",
            "is 2 (the model's max_batch_size)",
        )
        assert client.service.scheduler.bytes_held == 0


def test_json_that_is_deep_or_bulky_beside_its_data(client):
    url = "/v2/models/weigh/infer"
    assert_refused(client.post(url, content="[" * 100_000), 413, "32 deep")
    assert_refused(client.post(url, json={"id": "x" * 3_000_000}), 413, "no flag raises")
    assert_refused(client.post("/v2/repository/index", content=" " * 70_000), 413, "no flag raises")


@pytest.mark.parametrize("setting", ["max_op_work", "max_elements", "max_rank", "max_reply_bytes"])
def test_an_operators_refusal_names_its_flag(client, tmp_path, setting):
    example = client.get("/v2/ops/Conv2D").json()["example"]
    with serving(tmp_path, **{setting: 2}) as limited:
        response = limited.post("/v2/ops/Conv2D/infer", json=example)
    assert_refused(response, 413, f"(--{setting.replace('_', '-')})")


def test_only_cheap_work_runs_on_the_event_loop(models, monkeypatch):
    threads, run = [], Executor.run
    with serving(models) as client:
        monkeypatch.setattr(
            Executor,
            "run",
            lambda *args, **_: threads.append(threading.current_thread().name) or run(*args),
        )
        plan = client.service.repository.entry("m", None).served.default._plan
        for seconds_per_sample, samples in ((1e-5, 1), (1e-5, 50), (1e-2, 1)):
            plan.seconds_per_sample = seconds_per_sample
            assert client.post(INFER, json=weighing_request(*[[1, 2]] * samples)).status_code == 200
    assert [name.startswith("bittrue-worker") for name in threads] == [False, True, True]


@contextmanager
def held_server(models, monkeypatch, **settings):
    """A server on a real socket, with one worker whose runs wait until `release` is set."""
    service = Service(Settings(models=models, threads=1, **settings))
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None))
    listener = socket.create_server(("127.0.0.1", 0))
    service.address = listener.getsockname()
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    service.release, service.runs, run = threading.Event(), [], Executor.run

    def held(*arguments, **_):
        service.runs.append(arguments)
        service.release.wait(60)
        return run(*arguments)

    url = "http://{}:{}".format(*service.address)
    try:
        wait_for(lambda: service.repository.started, "start-up")
        monkeypatch.setattr(Executor, "run", held)
        with (
            httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
            ThreadPoolExecutor(4) as pool,
        ):
            service.http = http
            service.post = lambda: pool.submit(http.post, INFER, content=FOR_A_WORKER)
            try:
                yield service
            finally:
                service.release.set()
    finally:
        server.should_exit = True
        thread.join()


def begin_request(address, length, sent):
    connection = socket.create_connection(address, timeout=60)
    connection.sendall(
        f"POST {INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n{sent}".encode()
    )
    return connection


def assert_try_again(response, fragment):
    assert_refused(response, 503, fragment)
    assert response.headers["retry-after"] == "1"


def test_a_full_queue_refuses_at_once_and_health_still_answers(models, monkeypatch):
    with held_server(models, monkeypatch, max_queue=1) as service:
        accepted = [service.post(), service.post()]
        wait_for(lambda: service.scheduler.waiting == 1, "the queue to fill")
        assert_try_again(service.post().result(), "queue of 1")
        assert service.http.get("/v2/health/ready").status_code == 200
        assert "bittrue_queue_length 1.0" in service.http.get("/metrics").text
        service.release.set()
        assert [each.result().json()["outputs"][0]["data"] for each in accepted] == [[11], [11]]


def test_bytes_in_flight(models, monkeypatch):
    with held_server(models, monkeypatch, max_bytes_in_flight=15_000) as service:
        first = service.post()
        wait_for(lambda: service.runs, "the first request to run")
        assert_try_again(service.post().result(), "15,000 bytes")
        service.release.set()
        assert first.result().status_code == service.post().result().status_code == 200


def test_replies_past_the_limit_leave_small_requests_their_room(models):
    scheduler = Service(Settings(models=models, max_bytes_in_flight=16_000)).scheduler
    with scheduler.admit(None) as large:
        large.hold_reply(100_000)
        for _ in range(2):
            with scheduler.admit(None) as first, scheduler.admit(None) as second:
                first.hold(1_500)
                second.hold(500)
                with pytest.raises(Unavailable, match="16,000 bytes"):
                    second.hold(1)


def test_an_abandoned_request_leaves_the_queue(models, monkeypatch):
    with held_server(models, monkeypatch) as service:
        first = service.post()
        wait_for(lambda: service.runs, "the first request to run")
        with begin_request(service.address, len(FOR_A_WORKER), FOR_A_WORKER):
            wait_for(lambda: service.scheduler.waiting == 1, "the second to queue")
        wait_for(lambda: service.scheduler.waiting == 0, "the second to leave")
        service.release.set()
        assert first.result().status_code == service.post().result().status_code == 200
        assert (len(service.runs), service.scheduler.bytes_held) == (2, 0)


def test_the_deadline_ends_the_wait(models, monkeypatch):
    with held_server(models, monkeypatch, deadline=0.5) as service:
        for response in [service.post(), service.post()]:
            assert_try_again(response.result(), "deadline of 0.5 s")
        service.release.set()
        wait_for(lambda: service.scheduler.bytes_held == 0, "the running job to end")
        assert len(service.runs) == 1


def test_a_requests_own_timeout_ends_its_wait(models, monkeypatch):
    monkeypatch.setattr("bittrue_service.inference.infer.HAND_OFF_SECONDS", 0)
    with held_server(models, monkeypatch) as service:
        service.post()
        wait_for(lambda: service.runs, "the first request to run")
        impatient = weighing_request([1, 2], parameters={"timeout": 1000})
        assert_try_again(service.http.post(INFER, json=impatient), "timeout of 1000 us")


def test_a_slow_sender_holds_no_worker(models, monkeypatch):
    with held_server(models, monkeypatch, deadline=3, max_queue=0) as service:
        service.release.set()
        with begin_request(service.address, 500, '{"inputs"') as slow:
            wait_for(lambda: service.scheduler.bytes_held, "the first bytes")
            assert service.post().result().status_code == 200
            assert slow.recv(4096).startswith(b"HTTP/1.1 503")


def test_few_requests_begin_in_each_pass_of_the_loop_and_in_order():
    async def passes():
        gate, begun, counts = FairStart(), [], []

        async def request(number):
            await gate.enter()
            begun.append(number)

        tasks = [asyncio.create_task(request(number)) for number in range(20)]
        await asyncio.sleep(0)
        tasks[5].cancel()
        for _ in range(30):
            counts.append(len(begun))
            await asyncio.sleep(0)
        return begun, counts

    begun, counts = asyncio.run(passes())
    assert begun == [number for number in range(20) if number != 5]
    assert max(after - before for before, after in itertools.pairwise([0, *counts])) == 2
