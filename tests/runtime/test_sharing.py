"""A lone request is split within its kernels, over the workers that are idle."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bittrue
from bittrue.native import program
from bittrue.native.linking import InArena, Invocation, Linked
from bittrue.native.memory_planner import Lifetime
from bittrue.native.routine import Routine
from bittrue.runtime.thread_pool import WorkerPool
from support.case import assert_same
from support.models.graphs import GraphBuilder
from support.models.random_graphs import RandomGraph
from support.oracles import litert

KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)


@pytest.fixture(autouse=True)
def _everything_is_worth_sharing(monkeypatch):
    monkeypatch.setattr(program, "_MIN_SHARED_PROGRAM", 1)
    monkeypatch.setattr(program, "_MIN_SHARE", 1)


def program_of(*stages, parts=8):
    """Its kernels are Python functions of a range of parts."""

    class Code:
        def __init__(self):
            self.kernels = [KERNEL(lambda *x, f=f: f(range(*x[3:])) or 0) for f in stages]

        def address(self, name):
            return ctypes.cast(self.kernels[int(name)], ctypes.c_void_p).value

    routines = (
        Routine(str(n), [], False, [], [1], 0, parts, 1000, np.zeros(1)) for n in range(len(stages))
    )
    invocations = [Invocation(each, [InArena("x")]) for each in routines]
    return program.Program(Linked(Code(), invocations, {"x": Lifetime(1, 0, len(stages))}))


def is_idle(pool):
    return pool.shortage[0] == -pool.threads


def test_each_part_runs_once_on_some_thread_and_stages_keep_their_order():
    pool, log, together = WorkerPool(3), [], threading.Barrier(3)

    def first(parts):
        together.wait(60)
        time.sleep(0.02 * parts.start)
        log.extend(("first", part) for part in parts)

    def second(parts):
        log.extend(("second", part) for part in parts)

    assert program_of(first, second).run_shared([], pool)
    assert sorted(log[:8]) == [("first", part) for part in range(8)]
    assert sorted(log[8:]) == [("second", part) for part in range(8)]
    assert is_idle(pool)


def test_the_caller_does_not_wait_for_busy_workers():
    pool, release, threads = WorkerPool(2), threading.Event(), set()
    jobs = [pool.submit(release.wait, threading.Event()) for _ in range(2)]
    assert program_of(lambda _: threads.add(threading.get_ident())).run_shared([], pool)
    assert threads == {threading.get_ident()} and not any(job.done() for job in jobs)
    release.set()


def test_a_helper_leaves_for_a_request_that_needs_its_thread():
    pool, together, served, owner = WorkerPool(2), threading.Barrier(2), threading.Event(), []

    def stage(_parts):
        together.wait(60)
        if threading.get_ident() in owner:
            pool.submit(served.set, threading.Event())
            # Both of the pool's threads are in this run, so only the helper can serve the job.
            return not served.wait(60)
        return False

    def request():
        owner.append(threading.get_ident())
        return program_of(stage, lambda _: False).run_shared([], pool)

    assert pool.submit(request, threading.Event()).result(90)
    pool.close()
    assert is_idle(pool)


def test_a_kernel_that_gives_up_on_any_thread_fails_the_run():
    for part in (0, 7):
        assert not program_of(lambda parts, x=part: x in parts).run_shared([], WorkerPool(2))


@pytest.mark.parametrize(("seed", "dtype"), [(5, "int8"), (6, "uint8"), (7, "int16")])
def test_threads_never_change_a_result(seed, dtype):
    network = RandomGraph(seed, dtype, steps=16)
    content, feeds = network.model(), network.feeds
    model, expected = bittrue.load(content, threads=5), list(litert.run(content, feeds).values())
    with ThreadPoolExecutor(2) as callers:
        for results in callers.map(model.run, [feeds] * 40):
            assert_same(list(results.values()), expected)
    assert len(model._executor._pool._executor._threads) > 0


def test_idle_workers_sleep():
    g = GraphBuilder()
    x = g.input("x", (1, 100_000))
    model = bittrue.load(g.model(g.node("Add", [x, x], "y", (1, 100_000))), threads=3)
    model.run({"x": np.ones((1, 100_000), np.int8)})
    workers = model._executor._pool._executor._threads
    clocks = [time.pthread_getcpuclockid(each.ident) for each in workers]
    for _ in range(100):
        before = list(map(time.clock_gettime_ns, clocks))
        time.sleep(0.05)
        if before == list(map(time.clock_gettime_ns, clocks)):
            break
    else:
        pytest.fail("a worker keeps running")
    assert clocks
