"""--max-memory: what is refused, with which status, and what is given back."""

import base64
import io
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bittrue import LimitExceeded, memory
from bittrue.ops.elementwise.base import ElementwiseKernel
from bittrue_service.errors import Unavailable
from bittrue_service.processes.shared_state import SharedState
from bittrue_service.repository.overrides import Overrides
from bittrue_service.scheduling import memory_budget
from bittrue_service.scheduling.memory_budget import MemoryBudget
from support.harness.server import Server, assert_refused, serving, wait_for, with_binary
from support.models.graphs import GraphBuilder, weighing_model, weighing_request, write_repository
from support.models.unfolding import folded_many_times, packed_many_times, stretching

pytestmark = pytest.mark.slow

MIB = 2**20
UNIT = {"scale": 1, "zero_point": 0}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def int8(*shape, **fields):
    data = [3] * int(np.prod(shape))
    return {"datatype": "INT8", "shape": shape, "quantization": UNIT, "data": data, **fields}


def padded(side):
    """One value becomes `side` squared."""
    return {
        "parameters": {"binary_data_output": True},
        "attributes": {"padding": [[side - 1, 0], [side - 1, 0]]},
        "inputs": [int8(1, 1, 1, 1)] * 2,
        "outputs": [{"datatype": "INT8", "quantization": UNIT}],
    }


def widening_model():
    """An image of any size gets 256 channels, of which the largest is kept."""
    g, free = GraphBuilder(), (1, -1, -1)
    x = g.input("x", (1, 4, 4, 1), signature=(*free, 1))
    for name, shape in (("wide", (256, 1, 1, 1)), ("y", (1, 1, 1, 256))):
        weights = g.constant(np.eye(1, 256).reshape(shape))
        x = g.node("Conv2D", [x, weights], name, (1, 4, 4, shape[0]), signature=(*free, shape[0]))
    return g.model(x)


def image_request(side):
    tensor = {"name": "x", "datatype": "INT8", "shape": [1, side, side, 1]}
    tensor["parameters"] = {"binary_data_size": side * side}
    document = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    return with_binary(document, b"\x05" * side * side)


@pytest.fixture
def resident(monkeypatch):
    """The size of the process, as a test sets it."""
    size = [0]
    monkeypatch.setattr(memory_budget, "resident_bytes", lambda: size[0])
    memory.free_spare_arenas()
    return size


@pytest.fixture
def small(resident, tmp_path):
    """A server with 56 MiB for requests."""
    files = {"m.tflite": weighing_model(), "wide.tflite": widening_model()}
    with serving(write_repository(tmp_path, files), max_memory="64MiB") as client:
        yield client


def test_what_cannot_fit_gets_413_and_what_must_wait_gets_503(small):
    def conv(side):
        return small.post("/v2/ops/Conv2D/infer", json=padded(side))

    assert_refused(conv(8001), 413, "--max-memory", "67,108,864")
    assert_refused(small.post("/v2/models/wide/infer", **image_request(600)), 413, "--max-memory")
    with small.service.memory.charging():
        memory.claim(56 * MIB)
        assert_refused(refusal := conv(600), 503, "memory")
        assert refusal.headers["Retry-After"]
        assert_refused(small.post("/v2/models/m/infer", content=bytes(4 * MIB)), 503, "memory")
        reply = small.post("/v2/models/m/infer", json=weighing_request([1, 2]))
        assert reply.json()["outputs"][0]["data"] == [11]
    assert conv(600).content.endswith(bytes(600 * 600 - 1) + b"\x09")
    assert "bittrue_memory_reserved_bytes 0.0" in small.get("/metrics").text


def test_a_requests_own_body_makes_it_too_large_and_not_too_early(small):
    count, binary = 20 * MIB, {"binary_data_size": 20 * MIB}
    body = {"inputs": [{"datatype": "UINT8", "shape": [count], "parameters": binary}]}
    body["parameters"] = {"binary_data_output": True}
    reply = small.post("/v2/ops/Identity/infer", **with_binary(body, bytes(count)))
    assert_refused(reply, 413, "--max-memory")


def test_the_tables_of_a_long_axis_count(resident, tmp_path):
    files = {"asked.onnx": stretching(), "fixed.onnx": stretching(10**6)}
    values = {"name": "x", "datatype": "FP32", "shape": [4], "data": [5] * 4}

    def inputs(length):
        return [values, {"name": "sizes", "datatype": "INT64", "shape": [1], "data": [length]}]

    with serving(write_repository(tmp_path, files), max_memory="64MiB") as client:
        assert_refused(client.get("/v2/models/fixed"), 413, "--max-memory")
        reply = client.post("/v2/models/asked/infer", json={"inputs": inputs(4)})
        assert reply.json()["outputs"][0]["data"] == [5]
        native = {"attributes": {"axes": [0], "mode": "cubic"}, "parameters": {"backend": "native"}}
        native["parameters"]["binary_data_output"] = True
        for route, fields in (("models/asked", {}), ("ops/Interpolate", native)):
            reply = client.post(f"/v2/{route}/infer", json={"inputs": inputs(10**6), **fields})
            assert_refused(reply, 413, "--max-memory")


def test_an_upload_in_ascii_needs_little_more_than_its_size(resident, tmp_path):
    file = base64.b64encode(weighing_model() + bytes(6 * MIB)).decode()
    with serving(tmp_path, max_memory="64MiB", model_control=True) as client:
        body = {"parameters": {"config": "{}", "file:1/model.tflite": file}}
        assert client.post("/v2/repository/models/m/load", json=body).status_code == 200


@on_linux
def test_a_small_file_that_unfolds_is_refused_and_leaves_nothing(tmp_path):
    limit, packed = 192 * MIB, packed_many_times(300, side=2048)
    write_repository(tmp_path, {"a.tflite": packed, "m.tflite": weighing_model()})
    with Server(tmp_path, "--model-control", "--max-memory", limit, "--threads", 2) as server:
        before = server.until_ready().memory("RssAnon")
        assert_refused(server.http.get("/v2/models/a"), 413, "--max-memory")
        file = base64.b64encode(folded_many_times(150)).decode()
        body = {"parameters": {"config": "{}", "file:1/model.tflite": file}}
        reply = server.http.post("/v2/repository/models/m/load", json=body)
        assert_refused(reply, 413, "--max-memory", "still serves")
        reply = server.http.post("/v2/models/m/infer", json=weighing_request([1, 2]))
        assert reply.json()["outputs"][0]["data"] == [11]
        assert server.memory("VmHWM") - server.memory("RssFile") < limit
        assert server.memory("RssAnon") < before + 20 * MIB


def test_a_small_photo_of_many_pixels_is_refused_before_it_is_decoded(small):
    Image.new("1", (3000, 3000)).save(file := io.BytesIO(), "PNG")
    headers = {"Content-Type": "image/png"}
    reply = small.post("/v2/models/wide/infer", content=file.getvalue(), headers=headers)
    assert_refused(reply, 413, "--max-memory")


def test_a_refusal_never_passes_for_a_profile_that_differs(client, monkeypatch):
    resize, calls = ElementwiseKernel.resize, []

    def second_is_huge(kernel, call):
        calls.append(call)
        memory.claim(2**61 * (len(calls) > 1))
        return resize(kernel, call)

    monkeypatch.setattr(ElementwiseKernel, "resize", second_is_huge)
    body = {"inputs": [int8(1)] * 2, "outputs": [int8(1, data=[6])]}
    assert_refused(client.post("/v2/ops/Add/verify", json=body), 413, "--max-memory")


@pytest.mark.parametrize(
    ("place", "route"),
    [
        ("operators.run.run_prepared", "/v2/ops/Conv2D/infer"),
        ("http.routes.models.read_body", "/v2/models/weigh/infer"),
        ("http.routes.repository.parse_document", "/v2/repository/index"),
    ],
)
def test_a_memory_error_is_a_503(client, monkeypatch, place, route):
    monkeypatch.setattr(f"bittrue_service.{place}", lambda *_: np.empty(2**62, np.uint8))
    assert_refused(client.post(route, json=padded(2)), 503, "out of memory")


def test_a_load_that_does_not_fit_leaves_the_old_model(resident, tmp_path):
    write_repository(tmp_path, {"m.tflite": weighing_model()})
    with serving(tmp_path, max_memory="16MiB", model_control=True) as client:
        write_repository(tmp_path, {"m.tflite": weighing_model((1, 1)) + bytes(12 * MIB)})
        assert_refused(client.post("/v2/repository/models/m/load"), 413, "--max-memory", "still")
        reply = client.post("/v2/models/m/infer", json=weighing_request([1, 2]))
        assert reply.json()["outputs"][0]["data"] == [11]


def test_a_load_that_must_wait_leaves_nothing_of_its_model(small, monkeypatch):
    built = []

    def half_built(*_):
        built.append(weakref.ref(weights := np.ones(3)))
        memory.claim(30 * MIB)
        return weights

    monkeypatch.setattr("bittrue_service.repository.store.from_disk", half_built)
    with small.service.memory.charging():
        memory.claim(40 * MIB)
        with pytest.raises(Unavailable) as refusal:
            small.service.repository.load("m", Overrides())
    assert "others hold" in str(refusal.value) and built[0]() is None


def test_what_nobody_declared_counts_and_so_do_other_processes(resident):
    resident[0], place = 100 * MIB, SharedState(2)
    first, second = (MemoryBudget(800 * MIB, place.of_process(n)) for n in range(2))

    def take(budget, size):
        with budget.charging():
            memory.claim(size * MIB)

    # An eighth is headroom, and each process holds 100 MiB.
    take(first, 500)
    with pytest.raises(LimitExceeded):
        take(first, 501)
    with second.charging():
        memory.claim(300 * MIB)
        with pytest.raises(Unavailable):
            take(first, 300)
    resident[0] = 400 * MIB
    with pytest.raises(Unavailable):
        take(first, 300)
    resident[0] = 100 * MIB
    take(first, 300)


def test_a_lone_job_that_grows_until_nothing_is_left_gets_413(resident):
    resident[0] = 100 * MIB
    budget = MemoryBudget(800 * MIB, SharedState())
    resident[0] += 20 * MIB
    with pytest.raises(LimitExceeded), budget.charging():
        for _ in range(800):
            memory.claim(MIB)


def test_a_load_is_charged_with_what_it_has_kept(resident):
    budget = MemoryBudget(80 * MIB, SharedState())
    with pytest.raises(LimitExceeded), budget.charging(is_load=True):
        for _ in range(100):
            memory.require_room()
            resident[0] += MIB
    assert resident[0] == 70 * MIB


def test_threads_never_hold_more_than_the_limit(resident):
    budget, lock, held, seen = MemoryBudget(80 * MIB, SharedState()), threading.Lock(), [], []

    def job(_):
        try:
            with budget.charging(), memory.reserved(30 * MIB):
                with lock:
                    held.append(1)
                    seen.append(len(held))
                time.sleep(0.002)
                held.pop()
        except Unavailable:
            seen.append(0)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(job, range(100)))
    assert (min(seen), max(seen), budget.reserved) == (0, 2, 0)


@on_linux
def test_memory_is_given_back_when_idle_and_on_unload(tmp_path):
    write_repository(tmp_path, {"wide.tflite": widening_model()})
    with Server(tmp_path, "--model-control", "--threads", 2) as server:
        before = server.until_ready().memory()

        def grow():
            for side in (900, 1000):
                reply = server.http.post("/v2/models/wide/infer", **image_request(side))
                assert reply.content.endswith(b"\x05" * side * side)
            assert server.memory() > before + 200 * MIB

        grow()
        wait_for(lambda: server.memory() < 1.1 * before, "the memory to be given back", 30)
        grow()
        server.http.post("/v2/repository/models/wide/unload")
        assert server.memory() < 1.1 * before


@on_linux
def test_tiny_requests_for_huge_results_take_little_more_than_those():
    sizes = {"datatype": "INT64", "shape": [1], "data": [12_000_000]}
    cubic = {
        "parameters": {"binary_data_output": True},
        "attributes": {"axes": [0], "mode": "cubic"},
        "inputs": [{"datatype": "FP32", "shape": [4], "data": [0, 1, 2, 3]}, sizes],
    }
    with Server("--max-memory", "512MiB", "--threads", 2) as server:
        server.until_ready()
        for op, body, size in (("Conv2D", padded(8001), 8001**2), ("Interpolate", cubic, 48e6)):
            reply = server.http.post(f"/v2/ops/{op}/infer", json=body)
            assert reply.status_code == 200 and len(reply.content) > size
        assert server.memory("VmHWM") < 512 * MIB
