import itertools
import random
import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bittrue.native.arena import aligned_size
from bittrue.native.memory_planner import Lifetime, plan_arena
from bittrue.runtime.thread_pool import WorkerPool


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("count", "chunk"), [(0, 1), (1, 5), (10, 3), (200, 1)])
def test_spread_covers_each_item_once(threads, count, chunk):
    done = []
    WorkerPool(threads).spread(count, chunk, done.extend)
    assert sorted(done) == list(range(count))


def test_jobs_that_spread_work_cannot_deadlock_a_full_pool():
    pool, done, all_busy = WorkerPool(2), [], threading.Barrier(2)

    def job():
        all_busy.wait(60)
        pool.spread(10, 1, done.extend)

    for future in [pool.submit(job, threading.Event()) for _ in range(2)]:
        future.result(60)
    assert len(done) == 20


def test_a_helpers_failure_reaches_the_caller():
    both = threading.Barrier(2)

    def work(_items):
        both.wait(60)
        if threading.current_thread().name.startswith("bittrue-worker"):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        WorkerPool(2).spread(2, 1, work)


def test_a_stopped_job_gives_up_between_chunks():
    pool, stop, done = WorkerPool(1), threading.Event(), []
    future = pool.submit(
        lambda: pool.spread(9, 3, lambda part: (done.extend(part), stop.set())), stop
    )
    with pytest.raises(CancelledError):
        future.result(60)
    assert done == [0, 1, 2]


def laid_out(lives, size_of=lambda size: size):
    offsets, ends = {}, {}
    for name, below in plan_arena(lives).items():
        offsets[name] = max((ends[each] for each in below), default=0)
        ends[name] = offsets[name] + aligned_size(size_of(lives[name].size))
    return offsets, max(ends.values(), default=0)


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9), st.integers(0, 4)), max_size=20))
def test_buffers_that_live_together_never_overlap(entries):
    """The order is planned for other sizes than those that then come."""
    planned = {n: Lifetime(size, at, at + span) for n, (size, at, span) in enumerate(entries)}
    lives = {n: replace(x, size=x.size * 37 % 501) for n, x in planned.items()}
    offsets, size = laid_out(planned, lambda size: size * 37 % 501)
    assert all(offsets[n] % 64 == 0 and offsets[n] + lives[n].size <= size for n in lives)
    for moment in range(14):
        alive = [
            (offsets[n], x.size) for n, x in lives.items() if x.first <= moment <= x.last and x.size
        ]
        assert all(a + length <= b for (a, length), (b, _) in itertools.pairwise(sorted(alive)))


def test_a_chain_needs_only_two_buffers():
    assert laid_out({step: Lifetime(640, step, step + 1) for step in range(30)})[1] == 1280


def test_many_live_buffers_each_rest_on_few():
    rng = random.Random(0)
    lives = {n: Lifetime(rng.randrange(9000), n, n + rng.randrange(300)) for n in range(600)}
    assert sum(map(len, plan_arena(lives).values())) <= 3 * len(lives)
    offsets, size = laid_out(lives)
    needed = 0
    for moment in range(0, 900, 3):
        alive = [(offsets[n], x.size) for n, x in lives.items() if x.first <= moment <= x.last]
        assert all(a + length <= b for (a, length), (b, _) in itertools.pairwise(sorted(alive)))
        needed = max(needed, sum(length for _, length in alive))
    assert size < 1.25 * needed
