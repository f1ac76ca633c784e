"""Damaged files give a result or one of our errors, promptly and in little memory.

Where one loads, native code must still give the integers that the reference backend gives.

BITTRUE_TEST_FUZZ_SECONDS asks for a longer run, and BITTRUE_TEST_FUZZ_SEED for its first seed.
"""

import copy
import itertools
import math
import os
import random
import signal
import time
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import bittrue
from bittrue.api.selection import select
from bittrue.formats import read_model
from bittrue.runtime.sections.executor import executor_for
from bittrue.runtime.thread_pool import WorkerPool
from support.case import assert_same
from support.cases import mindspore_cases, mnn_cases
from support.models import onnx_damage, vendor_files
from support.models.damage import altered, flipped
from support.models.random_onnx import random_narrow, random_quantized
from support.models.valid import NETWORKS, sound_model
from support.oracles.onnxruntime import one_node

SECONDS = float(os.environ.get("BITTRUE_TEST_FUZZ_SECONDS", 0))
FIRST_SEED = int(os.environ.get("BITTRUE_TEST_FUZZ_SEED", 0))
QUICK_SEEDS = 70
DAMAGES_PER_SEED = 10
CPU_SECONDS = 5
MAX_BYTES = 2**27
# A damaged file may be a sound one for larger tensors. We load it, but do not run it.
MAX_ELEMENTS, MAX_WORK = 2**18, 2**24

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _short_loops(monkeypatch):
    monkeypatch.setattr("bittrue.runtime.budget.LOOP_ITERATIONS", 20)


@contextmanager
def bounded(most_bytes=MAX_BYTES):
    def give_up(*_):
        pytest.fail(f"it takes more than {CPU_SECONDS} s")

    previous = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    tracemalloc.start()
    try:
        yield
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
        assert peak < most_bytes, f"it allocates {peak:,} bytes"


def values_for(spec, shape, high, rng):
    values = rng.integers(high, size=shape)
    if spec.dtype.kind == "f" and high > 2:
        values = (values - 100) / 32
    return np.asarray(values).astype(spec.dtype)


def results(content, backend):
    """For inputs of the stored shapes, and then with each free size one larger."""
    graph, file_format = read_model(content)
    profile = file_format.default_profile
    executor = executor_for(graph, select(profile, backend), WorkerPool(1))
    model, rng, answers = bittrue.Model(executor), np.random.default_rng(0), []
    for high, growth in ((2, 0), (256, 0), (256, 1)):
        shapes = [
            tuple(
                n + growth * (free < 0) for n, free in zip(x.shape, x.shape_signature, strict=True)
            )
            for x in model.inputs
        ]
        try:
            cost = executor.cost(shapes)
            if sum(map(math.prod, shapes)) + cost.output_elements > MAX_ELEMENTS:
                break
            if cost.work > MAX_WORK:
                break
            pairs = zip(model.inputs, shapes, strict=True)
            feeds = {x.name: values_for(x, shape, high, rng) for x, shape in pairs}
            answers.append(list(model.run(feeds, states=True).values()))
        except bittrue.Error:
            answers.append([])
    return answers


def check_native_code(content, answers):
    try:
        # Compiling a copy reserves addresses for its operands, though it never touches them.
        with bounded(MAX_BYTES if answers else math.inf):
            compiled = results(content, "auto")
    except bittrue.Error:
        # It may notice a wrong constant sooner than the reference backend does.
        assert not any(answers)
        return
    for pair in zip(compiled, answers, strict=True):
        assert_same(*([x for x in each if x.dtype.kind != "f"] for each in pair))


def outcome(content, backend="reference"):
    try:
        with bounded():
            answers = results(content, "reference")
    except bittrue.Error as error:
        return type(error).__name__
    if backend != "reference":
        check_native_code(content, answers)
    return "ran" if any(answers) else "loaded"


def damaged_files(seed):
    """What each file is, the file, and its backend. Compiling is slow, so few are native."""
    rng = random.Random(seed)
    name, content = sound_model(rng)
    for number in range(DAMAGES_PER_SEED):
        damaged, how = altered(content, rng) if number > 1 else (flipped(content, rng), "bytes")
        backend = "auto" if rng.random() < (0.4 if SECONDS else 0.05) else "reference"
        yield f"seed {seed}, file {number}: {name}, damaged in {how}", damaged, backend


def seeds(quick=QUICK_SEEDS):
    end = time.monotonic() + SECONDS
    yield from range(FIRST_SEED, FIRST_SEED + quick)
    later = itertools.count(FIRST_SEED + quick)
    yield from itertools.takewhile(lambda _seed: time.monotonic() < end, later)


@cache
def vendor_pieces():
    files = [*map(mnn_cases.mnn_case, mnn_cases.CASES), mnn_cases.eltwise_int8()]
    files += map(mindspore_cases.mindspore_case, mindspore_cases.CASES)
    return [list(file.pieces()) for file in files]


def damaged_vendor_files(seed):
    rng = random.Random(seed)
    for number in range(DAMAGES_PER_SEED // 2):
        name, sound = rng.choice(rng.choice(vendor_pieces()))
        file = copy.deepcopy(sound)
        how = vendor_files.altered(file, rng) if number else "bytes"
        with np.errstate(invalid="ignore"):
            damaged = bytes(file) if number else flipped(bytes(file), rng)
        backend = "auto" if rng.random() < (0.1 if SECONDS else 0.02) else "reference"
        yield f"seed {seed}, file {number}: {name}, damaged in {how}", damaged, backend


@pytest.mark.parametrize(
    "files", [damaged_files, pytest.param(damaged_vendor_files, marks=pytest.mark.slow)]
)
def test_damaged_bytes_and_fields(files):
    outcomes = Counter()
    for seed in seeds():
        for label, content, backend in files(seed):
            try:
                outcomes[outcome(content, backend)] += 1
            except BaseException as error:
                error.add_note(f"{label}, on {backend}")
                raise
    # Damage that the reader always stopped, or that never mattered, would test little.
    assert min(outcomes["ran"], outcomes["InvalidModel"]) > outcomes.total() / 5, outcomes
    assert outcomes["Unsupported"], outcomes


def transformer_node(seed, _folder):
    from onnx_import import test_caches, test_expansions, test_packed_weights

    nodes = [*test_caches.NODES.values(), *((*each, 1) for each in test_expansions.NODES)]
    op, operands, attributes, outputs = random.Random(seed).choice(nodes)
    if seed % 5 == 0:
        return test_packed_weights.n_bits(4, 32, seed % 2 * 4)[0]
    if seed % 5 == 1:
        return test_packed_weights.gathered_blocks(np.uint8, 4, (0, 2), True, np.float16)[0]
    return one_node(op, operands, ["float32"] * outputs, attributes)[0]


@pytest.mark.slow
@pytest.mark.parametrize("make", [random_quantized, random_narrow, transformer_node])
def test_damaged_onnx_files(make, tmp_path):
    outcomes = Counter()
    for seed in seeds(quick=8):
        rng, model = random.Random(seed), make(seed, tmp_path)
        damaged = [onnx_damage.altered(model, rng) for _ in range(DAMAGES_PER_SEED)]
        for content, how in (*damaged, (flipped(model.SerializeToString(), rng), "bytes")):
            try:
                outcomes[outcome(content, "auto" if rng.random() < 0.03 else "reference")] += 1
            except BaseException as error:
                error.add_note(f"seed {seed}, damaged in {how}")
                raise
    assert min(outcomes["ran"], outcomes["InvalidModel"]) > outcomes.total() / 10, outcomes
    assert outcomes["Unsupported"], outcomes


@pytest.mark.parametrize("name", ["signature", "resource variable"])
def test_truncation_at_every_length(name):
    content = NETWORKS[name]()
    outcomes = [outcome(content[:length]) for length in range(len(content) + 1)]
    assert outcomes[-1] == "ran"
    # The last bytes are padding, or belong to a table that nothing reads.
    assert set(outcomes[:-32]) == {"InvalidModel"}
