"""Starting and stopping."""

import json
import signal
import socket
import threading

import pytest
from starlette.testclient import TestClient
from typer.testing import CliRunner

from bittrue.runtime.executor import Executor
from bittrue_service import cli
from bittrue_service.http.app import create_app
from bittrue_service.service import Service
from bittrue_service.settings import Settings
from support.harness.server import Server, assert_refused, wait_for
from support.models.graphs import weighing_model, weighing_request, write_repository


def test_live_while_loading_and_ready_once_warm(monkeypatch):
    warm = threading.Event()
    monkeypatch.setattr(Executor, "warm_up", lambda _: warm.wait(60))
    with TestClient(create_app(Service(Settings()))) as client:
        try:
            assert client.get("/v2/health/live").json() == {"live": True}
            assert_refused(client.get("/v2/health/ready"), 503, "loading")
            assert_refused(client.post("/v2/models/digits/infer"), 503, "loading")
            assert client.post("/v2/repository/index").json()[0]["state"] == "LOADING"
        finally:
            warm.set()
        wait_for(lambda: client.get("/v2/health/ready").status_code == 200, "readiness")


@pytest.mark.slow
def test_sigterm_turns_readiness_off_finishes_what_was_accepted_and_exits_0(tmp_path):
    write_repository(tmp_path, {"m.tflite": weighing_model()})
    body = json.dumps(weighing_request([1, 2]))
    settings = {"BITTRUE_MODELS": str(tmp_path), "BITTRUE_DRAIN_DELAY": "2", "BITTRUE_THREADS": "9"}
    with Server("--threads", "3", env=settings) as server:
        host, port = server.until_ready().address.split(":")
        assert (host, server.log[0]["threads"]) == ("127.0.0.1", 3)

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex((host, int(port))) != 0

        with socket.create_connection((host, port), timeout=60) as slow:
            head = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
            slow.sendall(f"{head}\r\n{body[:10]}".encode())
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: server.http.get("/v2/health/ready").status_code == 503, "the drain")
            assert server.http.post("/v2/models/m/infer", content=body).status_code == 200
            wait_for(refuses_connections, "the listener to close")
            slow.sendall(body[10:].encode())
            assert b'"data":[11]' in slow.makefile("rb").read()
        assert server.process.wait(60) == 0


def test_the_log_keeps_a_users_text_inside_one_json_line():
    with Server() as server:
        server.until_ready().http.get('/v2/models/a%0A{"x":1}', headers={"X-Request-Id": "mine"})
        (line,) = wait_for(lambda: [x for x in server.log if "request_id" in x], "the log")
    assert (line["request_id"], line["status"]) == ("mine", 404)
    assert line["path"] == '/v2/models/a\n{"x":1}'


@pytest.mark.parametrize(
    ("arguments", "variables", "fragment"),
    [
        (["nowhere"], {}, "nowhere': No such file"),
        (["--threads", "0"], {}, "--threads (BITTRUE_THREADS) is '0'"),
        ([], {"BITTRUE_PORT": "http"}, "--port (BITTRUE_PORT) is 'http'"),
        (["--api-key", " "], {}, "blank"),
        ([], {"BITTRUE_ISA": "mmx"}, "portable"),
        (["--port", "TAKEN"], {}, "Choose another"),
    ],
)
def test_a_wrong_start_gets_one_line(arguments, variables, fragment, monkeypatch):
    monkeypatch.setattr("bittrue_service.server.main.configure_logging", lambda _: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [each.replace("TAKEN", str(taken.getsockname()[1])) for each in arguments]
        result = CliRunner().invoke(cli.app, ["serve", *arguments], env=variables)
    assert result.exit_code == 2
    assert fragment in result.stderr and result.stderr.count("\n") == 1
