import asyncio
import inspect
import re
import socket
import sys

import httpx
import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue_service import AsyncClient, Client, Forbidden, NotFound, Unavailable
from support.harness.command import CHAIN_NAMES, CHAIN_VALUES
from support.models.graphs import weighing_model
from support.programs import output_of

X = np.array([[1, 2]], np.int8)
HALVES = Quantization(0.5)


class Awaiting:
    """An `AsyncClient` behind a blocking face, so that one test serves both."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(
            getattr(self._client, name)(*args, **kwargs)
        )


@pytest.fixture(params=["binary", "json", "async"])
def client(request, server):
    if request.param == "async":
        with asyncio.Runner() as runner:
            client = Awaiting(runner, AsyncClient(server.url, api_key="secret"))
            yield client
            client.aclose()
    else:
        with Client(server.url, api_key="secret", binary=request.param == "binary") as client:
            yield client


def test_every_route_has_a_method(server):
    sent = []
    hooks = {"request": [lambda x: sent.append((x.method.lower(), x.url.path))]}
    with Client(server.url, api_key="secret", event_hooks=hooks) as c:
        assert c.live() and c.ready() and c.metadata()["name"] == "bittrue"
        assert "bittrue_" in c.metrics() and c.statistics()["model_stats"]
        assert "broken" in {x["name"] for x in c.index()} - {x["name"] for x in c.index(ready=True)}
        for version, total in ((None, 11), (1, 3)):
            on = {"version": version}
            assert c.ready("weigh", **on) and c.config("weigh", **on)["max_batch_size"]
            assert c.metadata("weigh", **on)["versions"] == ["1", "2"]
            assert c.statistics("weigh", **on)["model_stats"][0]["name"] == "weigh"
            assert c.graph("weigh", **on)["nodes"][0]["op"] == "FullyConnected"
            assert c.infer("weigh", {"x": X}, **on)["y"] == total
            assert c.trace("weigh", {"x": X}, **on)["y"] == total
            assert c.verify("weigh", {"x": X}, {"y": np.int8([total])}, **on)["match"]
            assert c.verify_files("weigh", {"y.txt": b"%d" % total}, {"x": X}, **on)["match"]
            assert c.read_inputs("weigh", {"x.csv": b"1;2"}, **on)["x"].tolist() == X.tolist()
            assert c.compare("weigh", {"x": X}, "xnnpack", **on)["against"] == "xnnpack"
        c.load("sent", files={"1/model.tflite": weighing_model((5, 1))})
        assert c.infer("sent", {"x": X})["y"] == 7
        c.unload("sent")
        assert c.ops("add")["name"] == "Add" and len(c.ops()["ops"]) > 100
        (case,) = c.vectors("Add", count=1)
        assert c.verify_op("Add", **case)["match"] and c.run_op("Add", **case)
        paths = c.openapi()["paths"]
    for path, methods in paths.items():
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        for method in methods if path.startswith(("/v2", "/metrics")) else ():
            assert any(x == method and re.fullmatch(pattern, y) for x, y in sent), path


@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False]),
        np.array([2**64 - 1, 0], np.uint64),
        np.array([-32768, 1, 258, 7], ">i2")[::2],
        np.array([np.nan, -np.inf, -0.0, 0.1], np.float32),
        np.array([], np.float32),
    ],
    ids=str,
)
def test_values_come_back_bit_for_bit(client, values):
    echoed = client.infer(f"echo_{values.dtype.name}", {"x": values})["y"]
    assert echoed.dtype.name == values.dtype.name and echoed.flags.writeable
    assert echoed.tobytes() == values.astype(echoed.dtype).tobytes()


def test_conversions_and_the_rest_of_the_reply(client):
    inputs = {"a": np.float32([[[1, 2], [3, 4]]]), "b": np.ones((1, 2, 2), np.int8)}
    real = client.infer("pair", inputs, ["gap"], dequantize=True, profile="xnnpack", id="7")
    assert {name: x.tolist() for name, x in real.items()} == {"gap": [[[1, 2], [3, 4]]]}
    assert (real.reply["id"], real.reply["parameters"]["profile"]) == ("7", "xnnpack")
    top = client.infer("pair", inputs, "total", classification=2)["total"]
    assert top.tolist() == [["9:3:west: far", "7:2"]]
    assert client.infer("50% é?#", {"features": X}, ["sum"])["sum"] == 11


def test_layers(client):
    traced = client.trace("chain", {"in:0": X})
    assert [(name, x.tolist()) for name, x in traced.items()] == list(
        zip(CHAIN_NAMES, CHAIN_VALUES, strict=True)
    )
    assert len(traced.reply["nodes"]) == 3 and not client.trace("chain", {"in:0": X}, [])
    traced[CHAIN_NAMES[2]] += 1
    assert client.verify("chain", {"in:0": X}, traced)["first_divergence"]["node"] == 2


def test_operators(client):
    inputs = [Tensor(np.int8([1, 3]), Quantization([1, 2], axis=0))]
    (real,) = client.run_op("Dequantize", inputs, [TensorSpec("float32")])
    assert real.data.tolist() == [1, 6]
    (total,) = client.run_op("Add", [Tensor(X, HALVES)] * 2, [TensorSpec("int8", HALVES)])
    assert (total.data.tolist(), total.quantization) == ([[2, 4]], HALVES)
    verdict = client.verify_op("Add", [Tensor(X, HALVES)] * 2, [Tensor(np.int8([[2, 5]]), HALVES)])
    assert (verdict["match"], verdict["mismatches"]) == (False, 1)
    cases = client.vectors("Add", [{"datatype": "UINT8"}, {}], count=2, seed=3)
    assert [case["outputs"][0].data.dtype for case in cases] == [np.uint8] * 2
    assert client.export_vectors("Add", format="tflite", case=1)[4:8] == b"TFL3"


def test_binary_is_the_default(server):
    replies = []
    with Client(
        f"{server.address}/v2/", api_key="secret\n", event_hooks={"response": [replies.append]}
    ) as client:
        client.infer("weigh", {"x": X})
    assert replies[0].request.content.endswith(b"\x01\x02") and replies[0].content[-1] == 11


@pytest.mark.parametrize(
    ("call", "kind", "fragment"),
    [
        (lambda c: c.infer("weigh", {"x": X[0]}), bittrue.InvalidInput, "has shape [2]"),
        (lambda c: c.infer("weigh", {"x": np.array(["a"])}), bittrue.InvalidInput, "numeric"),
        (lambda c: c.infer("weigh", X), bittrue.InvalidInput, "by name"),
        (lambda c: c.infer("weigh", {"x": X}, dequantize=True), bittrue.InvalidInput, "outputs"),
        (lambda c: c.infer("weigh", {"x": X}, profil="x"), TypeError, "profil"),
        (lambda c: c.infer("broken", {"x": X}), bittrue.InvalidModel, "not ready"),
        (lambda c: c.load("broken"), bittrue.InvalidModel, "failed to load"),
        (lambda c: c.infer("weigh", {"x": X}, profile="neurun"), bittrue.Unsupported, "neurun"),
        (
            lambda c: c.infer("pair", dict.fromkeys("ab", np.ones((5, 2, 2), np.int8))),
            bittrue.LimitExceeded,
            "limit is 4",
        ),
        (lambda c: c.metadata("nothing"), NotFound, "unknown model 'nothing'"),
        (lambda c: c.metadata(".."), NotFound, "unknown model '..'"),
        (lambda c: c.metadata("weigh/config"), bittrue.InvalidInput, "slash"),
    ],
)
def test_errors_have_their_class(client, call, kind, fragment):
    with pytest.raises(kind, match=re.escape(fragment)):
        call(client)


def test_a_wrong_key_and_a_model_that_is_not_ready(server, client):
    assert client.ready("broken") is False
    with Client(server.url, api_key="é") as stranger, pytest.raises(Forbidden, match="API key"):
        stranger.ops()


def test_a_silent_or_closed_port_is_unavailable():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        with Client(f"127.0.0.1:{own.getsockname()[1]}", timeout=0.05) as client:
            with pytest.raises(Unavailable, match="refused"):
                client.live()
            own.listen()
            with pytest.raises(Unavailable, match="timed out"):
                client.live()


@pytest.mark.parametrize(("status", "fragment"), [(502, "Bad Gateway"), (200, "not a bittrue")])
def test_a_proxys_page_is_unavailable(status, fragment):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, text="<html>"))
    with Client(transport=transport) as client, pytest.raises(Unavailable, match=fragment):
        client.infer("weigh", {"x": X})


@pytest.mark.parametrize(
    "url", ["", "ftp://localhost", "http://", "localhost:x", "localhost:99999"]
)
def test_what_is_no_url(url):
    with pytest.raises(bittrue.InvalidInput, match="not a URL"):
        Client(url)


def test_methods_keep_their_signatures():
    assert list(inspect.signature(Client.infer).parameters)[1:4] == ["model", "inputs", "outputs"]


def test_imports_stay_light():
    script = (
        "import sys, bittrue_service.cli\n"
        "print(*sorted({'fastapi', 'uvicorn', 'httpx', 'PIL'} & set(sys.modules)), end='|')\n"
        "from bittrue_service import Client\n"
        "print(*sorted({'fastapi', 'uvicorn', 'httpx', 'PIL'} & set(sys.modules)), end='')"
    )
    assert output_of(sys.executable, "-c", script) == "|httpx"
