"""The real tritonclient, sync and aio, against a real server."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from bittrue.formats.tflite.reader import read_tflite
from support.case import assert_same
from support.harness.server import Server
from support.models.graphs import weighing_model
from support.oracles import litert
from support.public_models import (
    TFLITE_MODELS,
    keyword_samples,
    litert_bytes,
    model_bytes,
    random_input,
    recorded_input,
    shared,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, "--model-control") as server:
        yield server.until_ready()


class Blocking:
    """The aio client behind the sync client's interface."""

    def __init__(self, address):
        async def connect():
            return triton_aio.InferenceServerClient(address)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(connect())

    def __getattr__(self, name):
        method = getattr(self._client, name)
        assert inspect.iscoroutinefunction(method)
        return lambda *args, **options: self._runner.run(method(*args, **options))

    def close(self):
        self._runner.run(self._client.close())
        self._runner.close()


@pytest.fixture(params=[triton.InferenceServerClient, Blocking], ids=["sync", "aio"])
def client(request, server):
    client = request.param(server.address)
    yield client
    client.close()


def tensor(name, values, binary=True, dtype=np.int8):
    values = np.asarray(values, dtype)
    given = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return given.set_data_from_numpy(values, binary_data=binary)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("weigh") and client.is_model_ready("weigh", "1")
    assert not any(map(client.is_model_ready, ("broken", "nope")))
    assert {"binary_tensor_data", "statistics"} < set(client.get_server_metadata()["extensions"])
    assert client.get_model_metadata("weigh", "1")["inputs"][0]["shape"] == [-1, 2]
    config = client.get_model_config("pair")
    assert config["max_batch_size"] == 4
    assert config["input"][0] == {"name": "a", "data_type": "TYPE_INT8", "dims": [2, 2]}
    assert client.get_model_config("echo_bool")["max_batch_size"] == 0


@pytest.mark.parametrize("binary_out", [None, False, True])
@pytest.mark.parametrize("binary_in", [False, True])
def test_infer(client, binary_in, binary_out):
    outputs = None if binary_out is None else [triton.InferRequestedOutput("y", binary_out)]
    inputs = [tensor("x", [[1, 2], [-3, 4]], binary_in)]
    result = client.infer("weigh", inputs, "1", outputs, request_id="r", priority=1, timeout=10**8)
    assert result.as_numpy("y").tolist() == [[3], [1]]
    assert result.get_response()["id"] == "r"


@pytest.mark.parametrize("binary", [False, True])
def test_non_finite_floats(client, binary):
    values = np.float32([np.nan, -np.inf, 0.1])
    outputs = [triton.InferRequestedOutput("y", binary)]
    result = client.infer("echo_float32", [tensor("x", values, binary, np.float32)], "", outputs)
    np.testing.assert_array_equal(result.as_numpy("y"), values, strict=True)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm):
    result = client.infer(
        "weigh",
        [tensor("x", [[1, 2]] * 2000)],
        request_compression_algorithm=algorithm,
        response_compression_algorithm=algorithm,
    )
    assert result.as_numpy("y").tolist() == [[11]] * 2000


def test_classification(client):
    inputs = [tensor("a", [[[5, 9], [2, 1]]]), tensor("b", [[[1, 1], [1, 1]]], binary=False)]
    outputs = [triton.InferRequestedOutput("total", class_count=2)]
    result = client.infer("pair", inputs, outputs=outputs)
    assert result.as_numpy("total").tolist() == [[b"9:1:east", b"5:0:north"]]


def test_errors_reach_the_caller(client):
    with pytest.raises(InferenceServerException, match=r"\[400\].*'x' has shape \[1, 3\]"):
        client.infer("weigh", [tensor("x", [[1, 2, 3]])])


def test_statistics(client):
    def count(*model):
        report = client.get_inference_statistics(*model)["model_stats"]
        return sum(each["inference_count"] for each in report)

    scopes = [(), ("weigh",), ("weigh", "2"), ("weigh", "1")]
    before = [count(*scope) for scope in scopes]
    client.infer("weigh", [tensor("x", [[1, 2]] * 3)])
    assert [count(*scope) - old for scope, old in zip(scopes, before, strict=True)] == [3, 3, 3, 0]


def test_repository(client):
    index = {(x["name"], x["version"]): x["state"] for x in client.get_model_repository_index()}
    assert (index["weigh", "2"], index["broken", "1"]) == ("READY", "UNAVAILABLE")
    client.unload_model("pair")
    assert not client.is_model_ready("pair")
    client.load_model("pair", config='{"max_batch_size": 9}')
    assert client.get_model_config("pair")["max_batch_size"] == 9
    client.load_model("pair")
    assert client.get_model_config("pair")["max_batch_size"] == 4
    client.load_model("sent é", config="{}", files={"file:1/model.tflite": weighing_model((2, 2))})
    assert client.infer("sent é", [tensor("x", [[1, 2]])]).as_numpy("y").tolist() == [[6]]


def test_async_infer_and_bodies_made_by_hand(server):
    with triton.InferenceServerClient(server.address, concurrency=4) as client:
        pending = [client.async_infer("weigh", [tensor("x", [[k, 0]])]) for k in range(8)]
        assert [each.get_result().as_numpy("y").item() for each in pending] == list(range(0, 24, 3))
        body, length = client.generate_request_body([tensor("x", [[1, 2]])])
        header = "Inference-Header-Content-Length"
        reply = server.http.post(
            "/v2/models/weigh/infer", content=body, headers={header: str(length)}
        )
        result = client.parse_response_body(reply.content, header_length=int(reply.headers[header]))
        assert result.as_numpy("y").item() == 11


def ask(server, model, name, values, outputs, binary=True):
    with triton.InferenceServerClient(server.address, network_timeout=120) as client:
        wanted = [triton.InferRequestedOutput(each, binary) for each in outputs]
        result = client.infer(model, [tensor(name, values, binary, values.dtype)], outputs=wanted)
    return [result.as_numpy(each) for each in outputs]


def check_answers(server, name):
    (given,) = server.http.get(f"/v2/models/{name}").json()["inputs"]
    graph = read_tflite(model_bytes(name))
    spec = graph.tensors[graph.inputs[0]]
    assert (given["name"], given["datatype"]) == (spec.name, np_to_triton_dtype(spec.dtype))
    for make, binary in ((random_input, True), (recorded_input, False)):
        values = make(spec, 0)
        expected = litert.run(litert_bytes(name), {spec.name: values})
        answers = ask(server, name, spec.name, values, expected, binary)
        assert_same(answers, list(expected.values()), name)


def check_keyword_spotting(server):
    name, (features, labels) = "mlperf_kws_int8", keyword_samples()
    ((output, expected),) = litert.run(model_bytes(name), {"input_1": features[:160]}).items()

    def spot(samples, binary):
        return ask(server, name, "input_1", samples, [output], binary)[0]

    def converse(number):
        return [
            spot(features[n : n + 1], binary=n % 2 == 0)
            for n in range(10 * number, 10 * number + 10)
        ]

    for binary in (False, True):
        assert (spot(features, binary).argmax(1) == labels).sum() == 901
    with ThreadPoolExecutor(16) as clients:
        answers = np.reshape(list(clients.map(converse, range(16))), expected.shape)
    assert np.array_equal(answers, expected)


def test_the_public_models():
    """One test, so that the repository is loaded once however the suite is spread."""
    assert {x.parent.name for x in shared("models").glob("*/*.tflite")} == set(TFLITE_MODELS)
    with Server(shared("models")) as server:
        server.until_ready()
        for name in TFLITE_MODELS:
            check_answers(server, name)
        check_keyword_spotting(server)
        index = server.http.post("/v2/repository/index").json()
    assert len(index) == len(list(shared("models").iterdir()))
    assert not [x for x in index if "internal error" in x["reason"]]
