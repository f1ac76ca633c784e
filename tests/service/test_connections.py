"""What clients do to a connection, against a real server."""

import http.client
import json
import socket

import pytest

from support.harness.server import Server, wait_for
from support.models.graphs import weighing_request

pytestmark = pytest.mark.slow

BODY = json.dumps(weighing_request([1, 2]))
CLOSE = "Connection: close\r\n"


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository / "weigh", "--idle-timeout", 2) as server:
        yield server.until_ready()


def send(server, text):
    connection = socket.create_connection(server.address.split(":"), timeout=60)
    connection.sendall(text.encode())
    return connection


def post(path, body, headers=""):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"


def test_an_offer_to_upgrade_is_declined_and_the_request_served(server):
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAMAAABk",
    }
    for body in (BODY, BODY + " " * 1_000_000, iter([BODY.encode()])):
        response = server.http.post("/v2/models/weigh/infer", content=body, headers=offer)
        assert response.json()["outputs"][0]["data"] == [11]


def test_head(server):
    response = server.http.head("/v2/health/ready")
    assert (response.status_code, response.content) == (200, b"")


@pytest.mark.parametrize(
    ("sent", "status", "fragment"),
    [
        ("GET /v2 HTTP/1.1\r\nContent-Length: many\r\n\r\n", 400, "Content-Length"),
        ("GET /v2 HTTP/1.1\r\nHost:", 408, "2 s"),
        (post("/v2/models/weigh/infer", BODY)[:-5], 503, "nothing came for 2 s"),
    ],
    ids=["malformed", "stalled headers", "stalled body"],
)
def test_a_broken_request_is_answered_in_json(server, sent, status, fragment):
    with send(server, sent) as connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert response.status == status and fragment in json.load(response)["error"]


def test_endless_headers_are_cut_off(server):
    with send(server, "GET /v2 HTTP/1.1\r\nX: ") as connection, pytest.raises(ConnectionError):
        for _ in range(400):
            connection.sendall(b"a" * 100_000)


def test_a_reply_that_is_never_read_counts_as_held_and_is_dropped(server):
    def held():
        line = server.http.get("/metrics").text.split("\nbittrue_bytes_in_flight ")[1]
        return float(line.split()[0])

    shapes = [2048, 1], [2048]
    inputs = [{"datatype": "INT32", "shape": shape, "data": [1] * 2048} for shape in shapes]
    body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    with send(server, post("/v2/ops/Add/infer", body)):
        wait_for(lambda: held() > 2**24, "the reply to be counted")
        wait_for(lambda: held() == 0, "the reply to be dropped")


def test_a_client_that_asks_before_it_sends_and_one_that_does_not_wait(server):
    request = post("/v2/models/weigh/infer", BODY, "Expect: 100-continue\r\n")
    with send(server, request.removesuffix(BODY)) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        last = post("/v2/models/weigh/infer", BODY.replace("[1, 2]]", "[2, 2]]"), CLOSE)
        connection.sendall((BODY + post("/v2/models/weigh/infer", "") + last).encode())
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [each[:3] for each in replies] == [b"200", b"400", b"200"]
    assert b'"data":[11]' in replies[0] and b'"data":[14]' in replies[2]
