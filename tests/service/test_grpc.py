"""Every call of `tritonclient.grpc`, and the health service, against a Triton repository."""

import asyncio
import io
import queue
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import bittrue
from bittrue_service.repository.layout import DEMO
from bittrue_service.server import main
from bittrue_service.settings import Settings
from support.harness.server import Server, wait_for
from support.models.graphs import echo_model, weighing_model, weighing_request, write_repository

KEY = {"authorization": "Bearer secret"}
ECHOED = {"bool": "bool", "uint8": "uint", "int16": "int", "int64": "int64", "float32": "fp32"}
FILES = {
    "weigh/1/model.tflite": weighing_model((1, 1)),
    "weigh/2/model.tflite": weighing_model((3, 4)),
    "weigh/3/model.tflite": weighing_model((9, 9)),
    "weigh/names.txt": "total",
    "weigh/config.pbtxt": """
        name: "weigh"
        max_batch_size: 4
        version_policy: { specific: { versions: [1, 2] } }
        input [{ name: "x", data_type: TYPE_INT8, dims: [2] }]
        output [{ name: "y", data_type: TYPE_INT8, dims: [1], label_filename: "names.txt" }]
        instance_group [{ count: 2, kind: KIND_CPU }]
    """,
    "held/1/model.tflite": weighing_model(),
    "held/config.pbtxt": """
        max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 50000000 }
    """,
    "chain/config.pbtxt": 'platform: "ensemble"',
    "digits.tflite": (DEMO / "digits/model.tflite").read_bytes(),
    **{f"{dtype}.tflite": echo_model(dtype) for dtype in (*ECHOED, "float16")},
}


@contextmanager
def started(root, *flags):
    with Server(root, "--grpc-port=0", *flags) as server:
        server.grpc = next(line["grpc"] for line in server.until_ready().log if "grpc" in line)
        with connect(server) as server.client, channel_to(server) as server.channel:
            yield server


def options():
    """Without a pool of its own, a channel shares its connection with the others."""
    return [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def connect(server, module=triton):
    return module.InferenceServerClient(server.grpc, channel_args=options())


def channel_to(server):
    return grpc.insecure_channel(server.grpc, options())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = write_repository(tmp_path_factory.mktemp("triton"), FILES)
    with started(root, "--model-control", "--api-key=secret", "--max-body-bytes=6000000") as server:
        server.http.headers.update(KEY)
        yield server


@pytest.fixture
def client(server):
    return server.client


def tensor(values, name="x"):
    given = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return [given.set_data_from_numpy(values)]


def rows(*values):
    return tensor(np.int8(values))


def weigh(client, *values, model="weigh", **options):
    return client.infer(model, rows(*values), headers=KEY, **options).as_numpy("y").tolist()


@contextmanager
def refused(code, fragment):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert caught.value.status() == f"StatusCode.{code}"
    assert fragment in caught.value.message()


def test_liveness_and_readiness(client):
    assert client.is_server_live() and client.is_server_ready()
    asked = [("weigh", ""), ("weigh", "1"), ("weigh", "3"), ("chain", ""), ("none", "")]
    assert [client.is_model_ready(*each, headers=KEY) for each in asked] == [1, 1, 0, 0, 0]


def test_metadata_and_configuration(client):
    assert "statistics" in client.get_server_metadata(KEY).extensions
    metadata = client.get_model_metadata("weigh", headers=KEY, as_json=True)
    assert metadata["versions"] == ["1", "2"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "INT8", "shape": ["-1", "2"]}]
    config = client.get_model_config("weigh", "1", KEY, as_json=True)["config"]
    assert config["max_batch_size"] == 4
    assert config["output"] == [{"name": "y", "data_type": "TYPE_INT8", "dims": ["1"]}]
    held = client.get_model_config("held", headers=KEY).config
    assert held.dynamic_batching.max_queue_delay_microseconds == 50_000_000


def test_infer_on_both_transports(server, client):
    assert weigh(client, [1, 2], [3, -4]) == [[11], [-7]]
    assert weigh(client, [1, 2], model_version="1", compression_algorithm="gzip") == [[3]]
    over_http = server.http.post("/v2/models/weigh/infer", json=weighing_request([1, 2])).json()
    assert (over_http["model_version"], over_http["outputs"][0]["data"]) == ("2", [11])
    for name in ("first", "second"):
        chosen = {"parameters": {"profile": "xnnpack"}, "priority": 1, "timeout": 10**7}
        reply = client.infer("weigh", rows([1, 2]), request_id=name, headers=KEY, **chosen)
        response = reply.get_response()
        assert (response.id, response.parameters["profile"].string_param) == (name, "xnnpack")
        assert response.outputs[0].parameters["scale"].double_param == 1


def test_classes_floats_and_photos(server, client):
    top = [triton.InferRequestedOutput("y", class_count=1)]
    reply = client.infer("weigh", tensor(np.float32([[1, 2]])), outputs=top, headers=KEY)
    assert reply.as_numpy("y").tolist() == [[b"11:0:total"]]
    Image.fromarray(np.uint8(np.tri(8) * 255)).save(file := io.BytesIO(), "PNG")
    photos = tensor(np.array([file.getvalue()] * 2, object), "image")
    png = {"content": file.getvalue(), "headers": {"Content-Type": "image/png"}}
    expected = server.http.post("/v2/models/digits/infer", **png).json()["outputs"][0]["data"]
    reply = client.infer("digits", photos, headers=KEY)
    assert reply.as_numpy("probabilities").tolist() == [expected] * 2


def typed(server, model, datatype, size, **contents):
    request = service_pb2.ModelInferRequest(model_name=model)
    request.inputs.add(name="x", datatype=datatype, shape=[size], contents=contents)
    stub = service_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    return triton.InferResult(stub.ModelInfer(request, metadata=KEY.items())).as_numpy("y")


@pytest.mark.parametrize("dtype", [*ECHOED, "float16"])
def test_raw_and_typed_contents(server, client, dtype):
    values = np.array([0, 1, 200, -3]).astype(dtype)
    echoed = client.infer(dtype, tensor(values), headers=KEY).as_numpy("y")
    np.testing.assert_array_equal(echoed, values, strict=True)
    if dtype in ECHOED:
        contents = {f"{ECHOED[dtype]}_contents": values.tolist()}
        listed = typed(server, dtype, np_to_triton_dtype(values.dtype), 4, **contents)
        np.testing.assert_array_equal(listed, values, strict=True)


def test_typed_contents_are_never_wrapped(server):
    with pytest.raises(grpc.RpcError, match="256 at index 1, which is not UINT8"):
        typed(server, "uint8", "UINT8", 2, uint_contents=[1, 256])
    with pytest.raises(grpc.RpcError, match="0 values in uint_contents"):
        typed(server, "uint8", "UINT8", 2, int_contents=[1, 2])


def test_async_infer_and_streams(client):
    results = queue.Queue()

    def done(result, error):
        results.put(error.message() if error else result.as_numpy("y").item())

    client.async_infer("weigh", rows([1, 2]), done, headers=KEY)
    assert results.get(timeout=60) == 11
    client.start_stream(done, headers=KEY)
    for model, row in (("weigh", [1, 0]), ("none", [1, 0]), ("weigh", [0, 1])):
        client.async_stream_infer(model, rows(row))
    client.stop_stream()
    first, error, last = (results.get(timeout=60) for _ in range(3))
    assert (first, error[:13], last) == (3, "unknown model", 4)
    client.start_stream(done)
    client.async_stream_infer("weigh", rows([1, 0]))
    assert "API key" in results.get(timeout=60)
    client.stop_stream()


@pytest.mark.slow
def test_a_stream_does_not_pay_the_queue_delay(tmp_path):
    files = {name: content for name, content in FILES.items() if name.startswith("held")}
    results = queue.Queue()
    with started(write_repository(tmp_path, files)) as server:
        server.client.start_stream(lambda result, error: results.put(error or result))
        # With the delay, it would run out of time first.
        server.client.async_stream_infer("held", rows([1, 2]), timeout=5_000_000)
        server.client.stop_stream()
    assert results.get(timeout=60).as_numpy("y").item() == 11


def test_the_asyncio_client(server):
    async def call():
        async with connect(server, tritonclient.grpc.aio) as client:
            return (await client.infer("weigh", rows([1, 2]), headers=KEY)).as_numpy("y").item()

    assert asyncio.run(call()) == 11


def gauge(server, name):
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def test_both_transports_share_a_batch_statistics_and_metrics(server, client):
    abandoned = client.async_infer("held", rows([9, 9]), lambda **_: None, headers=KEY)
    wait_for(lambda: gauge(server, "bittrue_bytes_in_flight"), "the call to arrive")
    abandoned.cancel()
    wait_for(lambda: not gauge(server, "bittrue_bytes_in_flight"), "the call to leave")
    with ThreadPoolExecutor(1) as caller:
        waiting = caller.submit(weigh, client, [1, 2], model="held")
        reply = server.http.post("/v2/models/held/infer", json=weighing_request([2, 1])).json()
        assert (waiting.result(), reply["outputs"][0]["data"]) == ([[11]], [10])
    (statistics,) = client.get_inference_statistics("held", headers=KEY).model_stats
    assert (statistics.inference_count, statistics.execution_count) == (2, 1)
    assert statistics.inference_stats.success.ns > 0
    assert len(client.get_inference_statistics(headers=KEY).model_stats) > 5
    counted = 'bittrue_requests_total{model="held",operator="",route="ModelInfer",status='
    assert [gauge(server, f'{counted}"{status}"') for status in (200, 499)] == [1, 1]


def test_the_repository(client):
    index = {x.name: x for x in client.get_model_repository_index(KEY).models}
    assert (index["weigh"].state, index["chain"].state) == ("READY", "UNAVAILABLE")
    assert "ensemble" in index["chain"].reason
    client.load_model("up", KEY, "{}", {"file:1/model.tflite": weighing_model((5, 6))})
    assert weigh(client, [1, 2], model="up") == [[17]]
    client.unload_model("up", KEY)
    assert not client.is_model_ready("up", headers=KEY)


def test_refusals(server, client):
    with refused("UNAUTHENTICATED", "API key"):
        client.infer("weigh", rows([1, 2]), headers={"authorization": "Bearer wrong"})
    with refused("NOT_FOUND", "unknown model"):
        weigh(client, [1, 2], model="é" * 50_000)
    with refused("INVALID_ARGUMENT", "the model takes [-1, 2]"):
        weigh(client, [1, 2, 3])
    with refused("INVALID_ARGUMENT", "has 2 bytes, but shape [2, 2] takes 4"):
        client.infer("weigh", [rows([1, 2])[0].set_shape([2, 2])], headers=KEY)
    with refused("RESOURCE_EXHAUSTED", "max_batch_size"):
        weigh(client, *[[1, 2]] * 5)
    with refused("RESOURCE_EXHAUSTED", "--max-body-bytes"):
        client.infer("uint8", tensor(np.zeros(6_000_000, np.uint8)), headers=KEY)
    with refused("UNIMPLEMENTED", "sequences"):
        weigh(client, [1, 2], sequence_id=7)
    with refused("UNIMPLEMENTED", "shared memory"):
        client.infer("weigh", [rows([1, 2])[0].set_shared_memory("region", 2)], headers=KEY)
    for call in ("get_system_shared_memory_status", "get_trace_settings", "get_log_settings"):
        with refused("UNIMPLEMENTED", ""):
            getattr(client, call)(headers=KEY)
    raw = server.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    with pytest.raises(grpc.RpcError, match="not a valid ModelInferRequest"):
        raw(b"\xff", metadata=KEY.items())


def test_a_traceparent_is_logged_on_both_transports(server, client):
    valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    for number, sent in enumerate((valid, f"00-{'0' * 32}-00f067aa0ba902b7-01", "nonsense")):
        headers = {**KEY, "traceparent": sent, "x-request-id": f"traced-{number}"}
        server.http.get("/v2", headers=headers)
        client.get_server_metadata(headers)
    lines = [line for line in server.log if line.get("request_id", "").startswith("traced")]
    assert [line.get("traceparent") for line in lines] == [valid] * 2 + [None] * 4


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_health_and_a_drain(tmp_path, processes):
    config = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 1500000 }"
    files = {name: content for name, content in FILES.items() if name.startswith(("we", "he"))}
    write_repository(tmp_path, files | {"held/config.pbtxt": config})
    with started(tmp_path, f"--processes={processes}") as server:
        for _ in range(12):
            with connect(server) as client:
                assert weigh(client, [1, 2]) == [[11]]
        client, health = server.client, health_pb2_grpc.HealthStub(server.channel)
        assert client.get_inference_statistics("weigh", "2").model_stats[0].inference_count == 12
        with refused("PERMISSION_DENIED", "--model-control"):
            client.unload_model("weigh")
        states, ask = health_pb2.HealthCheckResponse, health_pb2.HealthCheckRequest
        assert health.Check(ask()).status == states.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health.Check(ask(service="other"))
        watched = health.Watch(ask(service="inference.GRPCInferenceService"))
        assert next(watched).status == states.SERVING
        client.start_stream(lambda **_: None)
        with ThreadPoolExecutor(1) as caller:
            accepted = caller.submit(weigh, client, [1, 2], model="held")
            wait_for(lambda: accepted.done() or gauge(server, "bittrue_bytes_in_flight"), "a call")
            server.process.send_signal(signal.SIGTERM)
            assert accepted.result() == [[11]]
        assert [each.status for each in watched] == [states.NOT_SERVING]
        assert server.process.wait(30) == 0
        assert not [line for line in server.log if line["level"] == "error"]


@pytest.mark.slow
def test_a_drain_under_load_cancels_no_call(tmp_path):
    write_repository(tmp_path, {"weigh.tflite": weighing_model()})
    with started(tmp_path) as server, ThreadPoolExecutor(4) as callers:
        answered = set()

        def until_refused(caller):
            with connect(server) as client, pytest.raises(InferenceServerException) as refusal:
                for _ in range(100_000):
                    assert weigh(client, [1, 2]) == [[11]]
                    answered.add(caller)
            return refusal.value.status()

        statuses = callers.map(until_refused, range(4))
        wait_for(lambda: len(answered) == 4, "the callers")
        server.process.send_signal(signal.SIGTERM)
        assert set(statuses) == {"StatusCode.UNAVAILABLE"}


def test_a_port_that_another_server_has_is_refused(server):
    with pytest.raises(bittrue.InvalidInput, match="--grpc-port"):
        main._reserve("127.0.0.1", int(server.grpc.rpartition(":")[2]))


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.setattr(main, "configure_logging", lambda _: None)
    with pytest.raises(bittrue.Unsupported, match=r"pip install 'bittrue\[grpc\]'"):
        main.serve(Settings(port=0, grpc_port=0))


@pytest.mark.slow
def test_messages_stay_within_the_memory_limit(tmp_path):
    """Two bytes on the wire are an empty input, which takes many times that once parsed."""
    write_repository(tmp_path, {"uint8.tflite": echo_model("uint8")})
    limit, path = 768 * 2**20, "/inference.GRPCInferenceService/ModelInfer"
    with started(tmp_path, f"--max-memory={limit}") as server:
        with pytest.raises(grpc.RpcError, match="--max-memory"):
            server.channel.unary_unary(path)(b"\x2a\x00" * 30_000_000)
        request = service_pb2.ModelInferRequest(model_name="unknown")
        request.raw_input_contents.append(bytes(60_000_000))
        content = request.SerializeToString()

        def send(_):
            with channel_to(server) as channel, pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary(path)(content)
            return refusal.value.code().name

        assert send(0) == "NOT_FOUND"
        with ThreadPoolExecutor(16) as pool:
            assert set(pool.map(send, range(16))) <= {"UNAVAILABLE", "NOT_FOUND"}
        assert server.memory("VmHWM") < limit
        assert server.client.is_server_ready()
