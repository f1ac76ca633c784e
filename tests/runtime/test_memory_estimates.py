"""Every operator in the registry declares its memory before it takes it. Slices change no bit."""

import itertools
import signal
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import pytest

from bittrue import Error, Tensor, TensorSpec, load
from bittrue.api.run_op import run_prepared
from bittrue.limits import Limits
from bittrue.memory import charged_to
from bittrue.ops import built_in_operators, slicing
from bittrue.ops.examples import codes, int8, plain
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.lru_cache import LruCache
from bittrue.runtime.thread_pool import WorkerPool
from support.cases.extreme_cases import Request, ordinary_requests, stretched
from support.models.graphs import GraphBuilder

resource = pytest.importorskip("resource")

MIB = 2**20
POOL = WorkerPool(1)
LIMITS = Limits(elements=2**19, work=2**26)
# What no request changes, such as the making of a table for all 16-bit values.
UNDECLARED = 8 * MIB


class Meter:
    """An account that refuses past 1 GiB, as a server would."""

    held = peak = _going = 0
    # The most that was ever allocated beyond 1.25 times what had been declared by then.
    excess = 0

    def take(self, size, is_resident=False):
        if self.held + size > 1024 * MIB:
            raise MemoryError
        self.give_back(-size)

    def give_back(self, size):
        if tracemalloc.is_tracing():
            taken = tracemalloc.get_traced_memory()[1]
            self.excess = max(self.excess, taken - 1.25 * (self.held + self._going))
            tracemalloc.reset_peak()
        # An array's bytes are given back just before they are freed.
        self._going = max(size, 0)
        self.held -= size
        self.peak = max(self.peak, self.held)


def measured(action):
    """A refusal counts too."""
    tracemalloc.start()
    try:
        with charged_to(meter := Meter()), suppress(Error, MemoryError):
            action()
        meter.give_back(0)
        return meter
    finally:
        tracemalloc.stop()


@contextmanager
def capped(seconds):
    """To 2 GiB more than the process has now, and to that much CPU time."""

    def give_up(*_):
        pytest.fail(f"it took over {seconds} s")

    with open("/proc/self/statm") as file:  # noqa: PTH123
        in_use = int(file.read().split()[5]) * resource.getpagesize()
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_DATA),
        signal.signal(signal.SIGPROF, give_up),
    )
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2048 * MIB, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def run(request, limits, backend="reference"):
    return [each.data for each in run_prepared(request.prepare(limits, backend), POOL)[0]]


def requests_for(op, count):
    rng = np.random.default_rng(zlib.crc32(op.encode()))
    ordinary = list(ordinary_requests(op, rng))
    chosen = [ordinary[n] for n in rng.permutation(len(ordinary))]
    return itertools.islice(itertools.cycle(chosen), count(len(chosen))), rng


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(built_in_operators()))
def test_extreme_requests_stay_within_their_estimate(op):
    requests, rng = requests_for(op, lambda rules: min(max(rules, 4), 12))
    for number, ordinary in enumerate(requests):
        with capped(seconds=60):
            request = stretched(ordinary, rng, LIMITS, attempts=30)
            # Compiling takes long, so only each operator's first request is native too.
            for backend in ("reference", "auto")[: 1 if number else 2]:
                meter = measured(partial(run, request, LIMITS, backend))
                assert meter.excess <= UNDECLARED, f"{backend}: {request}"


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(built_in_operators()))
def test_slices_give_the_bits_of_the_whole(op, monkeypatch):
    limits = Limits(elements=2**12, work=2**22)
    requests, rng = requests_for(op, lambda rules: rules * (1 if rules > 30 else 3))
    for ordinary in requests:
        monkeypatch.setattr(slicing, "SLICE_ELEMENTS", 2**40)
        request = stretched(ordinary, rng, limits, attempts=8)
        try:
            step, whole = request.prepare(limits), run(request, limits)
        except Error:
            continue
        monkeypatch.setattr(slicing, "SLICE_ELEMENTS", max(whole[0].size // rng.integers(1, 20), 1))
        if step.kernel.resize(step.call).parts == 1:
            continue
        for ours, wanted in zip(run(request, limits), whole, strict=True):
            if default_catalog().tolerance(step.key):
                np.testing.assert_allclose(ours, wanted, rtol=1e-6, err_msg=f"{request}")
            else:
                assert ours.tobytes() == wanted.tobytes(), f"{request}"


ONE = codes([[[[3]]]])
FLOAT32 = TensorSpec("float32")
TINY_REQUESTS = [
    Request("Conv2D", [ONE, ONE], [int8()], {"padding": [[2000, 0], [2000, 0]]}, None),
    Request(
        "TransposeConv",
        [plain([1, 2000, 2000, 1]), ONE, ONE],
        [int8()],
        {"strides": [2000] * 2},
        None,
    ),
    Request("BatchMatMul", [codes([[1]] * 2000), codes([[1] * 2000])], [int8()], {}, None),
    Request("FullyConnected", [codes([[1]] * 2000), codes([[1]] * 2000)], [int8()], {}, None),
    Request(
        "Interpolate",
        [Tensor(np.arange(4, dtype=np.float32)), plain([3_000_000], "int64")],
        [FLOAT32],
        {"axes": [0], "mode": "cubic"},
        None,
    ),
]


@pytest.mark.parametrize("tiny", TINY_REQUESTS, ids=lambda request: request.op)
def test_temporaries_do_not_grow_with_the_output(tiny):
    results = []
    meter = measured(lambda: results.extend(run(tiny, Limits(2**26, 2**33))))
    assert results[0].size >= 3_000_000
    assert meter.excess <= UNDECLARED and meter.peak <= results[0].nbytes + 64 * MIB


def zeros(*shape, dtype="int8"):
    values = np.zeros(shape, dtype)
    return codes(values) if dtype == "int8" else Tensor(values)


LARGE_REQUESTS = [
    Request("Gather", [zeros(4096, 1024), plain([1, 2])], [], {}, None),
    Request("Concatenation", [zeros(2048, 1024)] * 2, [int8()], {"axis": 0}, None),
    Request("ArgMax", [zeros(4096, 1024), plain(1)], [TensorSpec("int64")], {}, None),
    Request("Mean", [zeros(4096, 1024), plain([1])], [int8()], {}, None),
    Request("NonZero", [zeros(4096, 1024), plain(8)], [TensorSpec("int64")], {}, None),
]


@pytest.mark.parametrize("large", LARGE_REQUESTS, ids=lambda request: request.op)
def test_what_is_only_read_is_not_declared_many_times_over(large):
    results = []
    meter = measured(lambda: results.extend(run(large, Limits(2**26, 2**33))))
    assert results and meter.excess <= UNDECLARED and meter.peak <= 48 * MIB


def test_a_branch_declares_nothing_for_its_operands():
    shape, g = (2048, 1024), GraphBuilder()
    branch = g.graph(g.node("Relu", [g.input("x", shape)], "y", shape))
    g = GraphBuilder()
    inputs = g.input("go", (1,), dtype="bool", quantization=None), g.input("x", shape)
    g.control("If", inputs, [y := g.tensor("y", shape)], branch, branch)
    model, results = load(g.model(y)), {}
    feeds = {"go": np.ones(1, bool), "x": np.full(shape, 3, np.int8)}
    meter = measured(lambda: results.update(model.run(feeds)))
    assert (results["y"] == 3).all() and meter.peak <= 16 * MIB


def test_a_heavy_plan_takes_the_place_of_many_in_a_cache():
    cache = LruCache(10, weight=lambda value: value)
    for weight in (1, 2, 3, 6):
        cache.put(weight, weight)
    assert [cache.get(key) for key in (1, 2, 3, 6)] == [None, None, 3, 6]
    cache.put("huge", 50)
    assert (len(cache), cache.get("huge")) == (1, 50)
