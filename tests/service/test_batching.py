"""Requests that wait for a worker run as one batch. Workers are held, so nothing here is timed."""

import asyncio
import gc
import threading

import httpx
import pytest

from bittrue.runtime.executor import Executor
from bittrue.runtime.thread_pool import WorkerPool, check_stop
from bittrue_service.http.app import create_app
from bittrue_service.processes.shared_state import SharedState
from bittrue_service.scheduling.memory_budget import MemoryBudget
from bittrue_service.scheduling.queue import Dispatcher, Job
from bittrue_service.service import Service
from bittrue_service.settings import Settings
from bittrue_service.wire.body import Body
from support.harness.server import assert_refused
from support.models.graphs import GraphBuilder, echo_model, weighing_model, write_repository
from support.models.stateful import INT32, streaming_model


def dividing_model():
    g = GraphBuilder()
    return g.model(
        g.node("FloorDiv", [g.indexes([[60]]), g.input("x", (1, 1), **INT32)], "y", (1, 1), **INT32)
    )


def rows_model():
    """`y = -x`, for rows of any length."""
    g, options = GraphBuilder(), {"signature": (-1, -1), **INT32}
    x = g.input("x", (1, 2), **options)
    return g.model(g.node("Sub", [g.indexes([0]), x], "y", (1, 2), **options))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    files = {
        "m.tflite": weighing_model(),
        "other.tflite": weighing_model((1, 1)),
        "few/model.tflite": weighing_model(),
        "few/config.toml": "max_batch_size = 3",
        "divide.tflite": dividing_model(),
        "stream.tflite": streaming_model(),
        "whole.tflite": echo_model("int8", 2),
        "rows.tflite": rows_model(),
    }
    return write_repository(tmp_path_factory.mktemp("gathering"), files)


def tensor(rows, name="x", datatype="INT8"):
    return {"name": name, "datatype": datatype, "shape": [len(rows), len(rows[0])], "data": rows}


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)


class Rig:
    """One worker. `runs` lists the samples of each run after the one that holds it."""

    def __init__(self, models, monkeypatch, **settings):
        monkeypatch.setattr("bittrue_service.inference.infer.HAND_OFF_SECONDS", 0)
        monkeypatch.setattr("bittrue_service.inference.batching.LONGEST_BATCH_SECONDS", 1000)
        self.service = Service(Settings(models=models, threads=1, **settings))
        self.service.start()
        transport = httpx.ASGITransport(create_app(self.service))
        self.http = httpx.AsyncClient(transport=transport, base_url="http://test")
        self.runs, self.tasks, self.free, run = [], [], threading.Event(), Executor.run
        self.free.set()

        def held(executor, inputs, states=False):
            self.runs.append(len(inputs["x"]))
            assert self.free.wait(60)
            return run(executor, inputs, states)

        monkeypatch.setattr(Executor, "run", held)

    def post(self, model, *inputs, **fields):
        body = {"inputs": inputs, **fields}
        return asyncio.create_task(self.http.post(f"/v2/models/{model}/infer", json=body))

    async def hold(self):
        self.runs.clear()
        self.free.clear()
        self.first = self.post("other", tensor([[1, 1]]))
        await until(lambda: self.runs)
        self.runs.clear()

    async def queue(self, model, *inputs, **fields):
        waiting = self.service.scheduler.waiting
        self.tasks.append(self.post(model, *inputs, **fields))
        await until(lambda: self.service.scheduler.waiting > waiting)

    async def release(self):
        self.free.set()
        await self.first
        replies = await asyncio.gather(*self.tasks, return_exceptions=True)
        assert self.service.scheduler.bytes_held == 0
        return replies


@pytest.fixture
def anyio_backend():
    return "asyncio"


pytestmark = pytest.mark.anyio


@pytest.fixture
def rig(models, monkeypatch):
    made = Rig(models, monkeypatch)
    yield made
    made.free.set()


def data(reply, output=0):
    return reply.json()["outputs"][output]["data"]


async def test_waiting_requests_share_a_run_and_each_gets_its_own_reply(rig):
    await rig.hold()
    await rig.queue("m", tensor([[1, 0]]), id="a")
    await rig.queue("m", tensor([[0, 1], [2, 2]], "features"), id="b")
    await rig.queue("m", tensor([[3.0, 0.0]], datatype="FP32"))
    await rig.queue("m", tensor([[5, 5]]), parameters={"binary_data_output": True})
    a, b, real, binary = await rig.release()
    assert rig.runs == [5]
    assert [(x.json()["id"], data(x)) for x in (a, b)] == [("a", [3]), ("b", [4, 14])]
    assert b.json()["outputs"][0]["shape"] == [2, 1]
    assert (data(real), binary.content[-1]) == ([9], 35)

    (report,) = (await rig.http.get("/v2/models/m/stats")).json()["model_stats"]
    assert (report["inference_count"], report["execution_count"]) == (5, 1)
    (batch,) = report["batch_stats"]
    assert (batch["batch_size"], batch["compute_infer"]["count"]) == (5, 1)
    each = report["inference_stats"]["compute_infer"]
    assert (each["count"], each["ns"]) == (4, 4 * batch["compute_infer"]["ns"])
    metrics = (await rig.http.get("/metrics")).text
    for line in (
        'batch_size_count{model="m"} 4.0',
        'run_size_count{model="m"} 1.0',
        'run_size_sum{model="m"} 5.0',
        'run_size_bucket{le="4.0",model="m"} 0.0',
        'run_size_bucket{le="8.0",model="m"} 1.0',
        'batch_size_bucket{le="1.0",model="m"} 3.0',
    ):
        assert f"bittrue_{line}\n" in metrics


async def test_only_requests_of_one_model_and_selection_gather(rig):
    reference = {"parameters": {"backend": "reference"}}
    await rig.post("m", tensor([[0, 0]]), **reference)
    await rig.hold()
    for _ in range(2):
        await rig.queue("m", tensor([[1, 2]]))
        await rig.queue("other", tensor([[1, 2]] * 2))
        await rig.queue("m", tensor([[2, 2]] * 3), **reference)
    assert list(map(data, await rig.release())) == [[11], [3] * 2, [14] * 3] * 2
    assert rig.runs == [2, 4, 6]


async def test_a_model_whose_samples_are_not_apart_runs_each_request_whole(rig):
    await rig.hold()
    for values in ([1, 2], [3, 4]):
        await rig.queue("whole", {"name": "x", "datatype": "INT8", "shape": [2], "data": values})
    assert list(map(data, await rig.release())) == [[1, 2], [3, 4]]
    assert rig.runs == [2, 2]


async def test_free_sizes_gather_by_shape(rig):
    short, long = tensor([[1, 2]], datatype="INT32"), tensor([[1, 2, 3]], datatype="INT32")
    for each in (short, long):
        await rig.post("rows", each)
    await rig.hold()
    for each in (short, long, short, short, long):
        await rig.queue("rows", each)
    replies = list(map(data, await rig.release()))
    assert (replies[:3], rig.runs) == ([[-1, -2], [-1, -2, -3], [-1, -2]], [3, 2])


async def test_a_batch_keeps_to_the_models_limit(rig):
    await rig.hold()
    for samples in (1, 1, 2, 1, 1):
        await rig.queue("few", tensor([[1, 2]] * samples))
    assert list(map(data, await rig.release())) == [[11], [11], [11] * 2, [11], [11]]
    assert rig.runs == [3, 3]


async def test_long_requests_run_alone(rig, monkeypatch):
    monkeypatch.setattr("bittrue_service.inference.batching.LONGEST_BATCH_SECONDS", 1e-9)
    await rig.hold()
    for _ in range(3):
        await rig.queue("m", tensor([[1, 2]]))
    await rig.release()
    assert rig.runs == [1, 1, 1]


async def test_a_bad_value_fails_only_its_own_request_and_leaves_no_body_behind(rig):
    # Zeros cannot warm this model up, so its time is unknown until it has run.
    await rig.post("divide", tensor([[1]], datatype="INT32"))
    await rig.hold()
    gc.collect()
    gc.disable()
    try:
        for divisor in (5, 0, 1.5, 20):
            await rig.queue("divide", tensor([[divisor]], datatype="INT32"))
        five, zero, fraction, twenty = await rig.release()
        await until(lambda: not any(type(each) is Body for each in gc.get_objects()))
    finally:
        gc.enable()
    assert (data(five), data(twenty), rig.runs) == ([12], [3], [3, 1, 1, 1])
    assert_refused(zero, 400, "zero")
    assert_refused(fraction, 400, "1.5")
    (report,) = (await rig.http.get("/v2/models/divide/stats")).json()["model_stats"]
    assert (report["execution_count"], report["inference_stats"]["fail"]["count"]) == (3, 2)


async def test_states(rig):
    outputs = [{"name": "y"}, {"name": "past"}]
    await rig.hold()
    await rig.queue("stream", tensor([[1]]), tensor([[2, 3]], "past"), outputs=outputs)
    await rig.queue("stream", tensor([[2]]), outputs=outputs)
    # Joined, these two would have as many states as samples.
    await rig.queue("stream", tensor([[1]]), tensor([[0, 0]] * 2, "past"))
    await rig.queue("stream", tensor([[1]] * 2), tensor([[0, 0]], "past"))
    await rig.queue("stream", tensor([[4, 5]], "past"), tensor([[6]]), outputs=outputs)
    await rig.queue("stream", tensor([[3]]), outputs=outputs)
    replies = await rig.release()
    found = [(data(replies[n]), data(replies[n], 1)) for n in (0, 1, 4, 5)]
    assert found == [([11], [3, 1]), ([25], [7, 2]), ([32], [5, 6]), ([28], [7, 3])]
    for reply in replies[2:4]:
        assert_refused(reply, 400, "state 'past' has shape")
    assert rig.runs == [2, 2, 1, 2]


async def test_requests_that_time_out_or_leave_are_not_in_the_batch(rig):
    await rig.hold()
    for row in ([1, 0], [2, 0], [3, 0]):
        await rig.queue("m", tensor([row]))
    impatient = await rig.post("m", tensor([[4, 0]]), parameters={"timeout": 1000})
    assert_refused(impatient, 503, "timeout of 1000 us")
    rig.tasks[0].cancel()
    await until(lambda: rig.service.scheduler.waiting == 2)
    assert list(map(data, (await rig.release())[1:])) == [[6], [9]]
    assert rig.runs == [2]


class Work:
    """Jobs for a dispatcher, whose batches each wait for `proceed`."""

    def __init__(self, threads):
        self.pool = WorkerPool(threads)
        self.dispatcher = Dispatcher(self.pool, MemoryBudget(2**40, SharedState()))
        self.batches, self.finished, self.proceed = [], [], threading.Semaphore(0)

    def add(self, item):
        job = Job(item, self._work, lambda: self.finished.append(item), "alike", 0.01)
        self.dispatcher.add(job)
        return job

    def _work(self, items):
        self.batches.append(items)
        assert self.proceed.acquire(timeout=60)
        check_stop()
        return [-item for item in items]


async def test_an_idle_worker_takes_a_job_at_once_and_a_batch_wakes_the_loop_once(monkeypatch):
    work, loop, wakes = Work(threads=2), asyncio.get_running_loop(), []
    wake = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *x: wakes.append(x) or wake(*x))
    jobs = [work.add(1), work.add(2)]
    await until(lambda: len(work.batches) == 2)
    jobs += map(work.add, (3, 4, 5))
    work.proceed.release()
    await until(lambda: len(work.batches) == 3)
    work.proceed.release(2)
    await until(lambda: len(work.finished) == 5)
    assert sorted(work.batches) == [[1], [2], [3, 4, 5]]
    assert ([job.outcome for job in jobs], len(wakes)) == ([-1, -2, -3, -4, -5], 3)
    assert work.dispatcher.backlog == -2


@pytest.mark.parametrize("everyone_leaves", [False, True])
async def test_a_running_batch_stops_only_when_nobody_wants_it(everyone_leaves):
    work = Work(threads=1)
    work.add(1)
    await until(lambda: work.batches)
    second, third = work.add(2), work.add(3)
    work.proceed.release()
    await until(lambda: len(work.batches) == 2)
    for job in (second, third)[: 1 + everyone_leaves]:
        work.dispatcher.abandon(job)
    assert third.batch.stop.is_set() == everyone_leaves
    work.proceed.release()
    await until(lambda: len(work.finished) == 3)
    assert (second.outcome, third.outcome) == (None, None if everyone_leaves else -3)
