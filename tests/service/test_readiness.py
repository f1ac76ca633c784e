"""What the probes and the index say while models load, fail and are unloaded."""

import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from bittrue.runtime.executor import Executor
from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.http.app import create_app
from bittrue_service.repository import store
from bittrue_service.repository.polling import Poller
from bittrue_service.service import Service
from bittrue_service.settings import Settings
from support.harness.server import Server, assert_refused, serving, wait_for
from support.models.graphs import weighing_model, weighing_request, write_repository

GOOD, BAD = {"good.tflite": weighing_model()}, {"bad.tflite": b"broken"}
READY = "/v2/health/ready"


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """In a process that has imported every test, each takes longer than a load."""
    monkeypatch.setattr(store, "return_freed_memory", lambda: None)


def states(client):
    return {x["name"]: x["state"] for x in client.post("/v2/repository/index").json()}


@pytest.mark.parametrize(
    ("files", "settings", "status"),
    [
        ({}, {"strict_readiness": True}, 200),
        (BAD, {}, 503),
        ({"m/1/model.pt": ""}, {}, 503),
        ({"model.pt": ""}, {"model_name": "m"}, 503),
        (GOOD | BAD, {}, 200),
        (GOOD | BAD, {"strict_readiness": True}, 503),
        (GOOD, {"strict_readiness": True}, 200),
    ],
)
def test_readiness_follows_the_models(tmp_path, files, settings, status):
    with serving(write_repository(tmp_path, files), **settings) as client:
        assert client.get(READY).status_code == status
        assert client.get("/v2/health/live").status_code == 200


def test_a_repair_or_an_unload_makes_it_ready(tmp_path):
    write_repository(tmp_path, GOOD | BAD | {"worse.tflite": ""})
    with serving(tmp_path, strict_readiness=True, model_control=True) as client:
        write_repository(tmp_path, {"bad.tflite": weighing_model()})
        assert client.post("/v2/repository/models/bad/load").status_code == 200
        assert_refused(client.get(READY), 503, "not every model")
        client.post("/v2/repository/models/worse/unload")
        assert client.get(READY).status_code == 200
        # The model loaded before goes on serving.
        write_repository(tmp_path, BAD)
        assert client.post("/v2/repository/models/bad/load").status_code == 400
        assert client.get(READY).status_code == 200


def test_live_before_the_scan(tmp_path, monkeypatch):
    go, scan = threading.Event(), store.find_models
    monkeypatch.setattr(store, "find_models", lambda *given: go.wait(60) and scan(*given))
    service = Service(Settings(models=write_repository(tmp_path, GOOD)), scans_later=True)
    with TestClient(create_app(service)) as client:
        try:
            assert client.get("/v2/health/live").status_code == 200
            assert_refused(client.post("/v2/models/good/infer"), 503, "loading")
        finally:
            go.set()
        wait_for(lambda: client.get(READY).status_code == 200, "readiness")


def test_a_folder_is_listed_as_often_for_many_files_as_for_few(tmp_path, monkeypatch):
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path) or iterdir(path))

    def listings(count):
        write_repository(tmp_path, {f"m{n}.tflite": "" for n in range(count)})
        listed.clear()
        repository = store.Repository(tmp_path, None, WorkerPool(1))
        Poller(repository).poll()
        repository.load_all()
        assert len(repository.index_with_new_files()) == count
        return len(listed)

    assert 0 < listings(2) == listings(40)


def test_the_index_answers_while_loads_wait(tmp_path, monkeypatch):
    names, go = [f"m{n}" for n in range(40)], threading.Event()
    with serving(write_repository(tmp_path, GOOD), model_control=True) as client:
        write_repository(tmp_path, {f"{name}.tflite": "" for name in names})
        monkeypatch.setattr(Executor, "warm_up", lambda _: go.wait(60))
        with ThreadPoolExecutor(len(names) + 1) as pool:
            try:
                first = pool.submit(client.post, "/v2/repository/models/good/load")
                wait_for(lambda: client.service.loading, "the first load")
                for name in names:
                    pool.submit(client.post, f"/v2/repository/models/{name}/load")
                waiting = dict.fromkeys(names, "LOADING") | {"good": "READY"}
                wait_for(lambda: states(client) == waiting, "the index", 30)
                assert not first.done()
            finally:
                go.set()
        assert states(client) == dict.fromkeys(names, "UNAVAILABLE") | {"good": "READY"}


STUCK = """
import time
from bittrue.runtime.executor import Executor
from bittrue_service import cli
from bittrue_service.operators import run
def stick(*_):
    open("stuck", "w").close()
    time.sleep(3600)
{} = stick
cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("place", ["Executor.warm_up", "run.run_prepared"])
def test_a_second_sigint_waits_for_no_load_and_no_operator(tmp_path, place):
    command = sys.executable, "-c", STUCK.format(place)
    with ThreadPoolExecutor(1) as pool, Server(command=command, cwd=tmp_path) as server:
        example = server.http.get("/v2/ops/Add").json()["example"]
        pool.submit(server.http.post, "/v2/ops/Add/infer", json=example)
        wait_for((tmp_path / "stuck").exists, "the work to begin")
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def test_a_control_character_in_a_name_is_escaped_in_the_metrics(tmp_path):
    with serving(write_repository(tmp_path, {"a\x1b[2J\r.tflite": weighing_model()})) as client:
        client.post("/v2/models/a%1B[2J%0D/infer", json=weighing_request([1, 2])).raise_for_status()
        text = client.get("/metrics").text
    assert text.replace("\n", "").isprintable()
    samples = (x for family in text_string_to_metric_families(text) for x in family.samples)
    assert {x.labels.get("model") or "" for x in samples} == {"", r"a\x1b[2J\r"}


def test_an_empty_profile_is_logged_as_the_default(tmp_path, caplog):
    write_repository(tmp_path, GOOD | {"config.toml": 'profile = ""'})
    with caplog.at_level(logging.WARNING), serving(tmp_path) as client:
        assert client.get(READY).status_code == 200
    assert "its empty profile means the default, litert" in caplog.text
