"""Custom options and INT4 constants; damage to files that have them, state or subgraphs."""

from contextlib import suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from flatbuffers import flexbuffers

import bittrue
from bittrue.formats import read_model
from bittrue.formats.tflite.custom import read_custom_options
from bittrue.formats.tflite.writer import write_tflite
from formats.test_tflite_blockwise import blockwise
from formats.test_tflite_reports import densifying
from formats.test_tflite_run_time_shapes import UPSAMPLING
from support.cases.recurrent_cases import MAKERS
from support.models.file_objects import packed
from support.models.graphs import GraphBuilder
from support.models.stateful import add_count, add_loop, loop_model, loop_parts, streaming_model
from support.oracles import litert

MODELS = {
    "variable": streaming_model,
    "loops": lambda: loop_model(lambda body: add_loop(body, [0, 1], loop_parts(add_count))),
    "lstm": lambda: write_tflite(replace(MAKERS["LSTM"](14, "int8").graph(), inputs=(0,))),
    "svdf": lambda: write_tflite(replace(MAKERS["SVDF"](1, "hybrid").graph(), inputs=(0,)), True),
    # These are for `make test-all`.
    "sparse": lambda: packed(densifying(np.eye(4, 16, dtype="int8"), (0, 1), {0: 2, 1: 4}, {1})),
    "blockwise": lambda: packed(blockwise("FullyConnected", (2, 16), (3, 16), 8)),
    "fed shape": UPSAMPLING.model,
}


def damaged(content, seed):
    rng, result = np.random.default_rng(seed), bytearray(content)
    for position in rng.integers(len(content), size=rng.integers(1, 3)):
        result[position] = rng.choice([0, 1, 2, 3, 9, 13, 127, 255, rng.integers(256)])
    return bytes(result)


def load_and_run(content):
    model = bittrue.load(content, backend="reference", threads=1)
    if sum(np.prod(x.shape) for x in model.inputs + model.states) < 10**5:
        model.run({x.name: np.ones(x.shape, x.dtype) for x in model.inputs}, states=True)


@mock.patch("bittrue.runtime.budget.LOOP_ITERATIONS", 20)
@pytest.mark.parametrize(
    "name",
    [*list(MODELS)[:4], *(pytest.param(x, marks=pytest.mark.slow) for x in list(MODELS)[4:])],
)
def test_damaged_models(name):
    content, ran = MODELS[name](), 0
    for seed in range(100):
        with suppress(bittrue.Error):
            load_and_run(damaged(content, seed))
            ran += 1
    assert 0 < ran < 100


def test_custom_options():
    content = bytes(flexbuffers.Dumps({"a": 1.5, "b": [1, 2], "c": "text", "_other": {"d": 1}}))
    assert read_custom_options(content, "abcd", "node 0") == {"a": 1.5, "b": (1, 2), "c": "text"}
    with pytest.raises(bittrue.Unsupported, match=r"the options \['b', 'c'\] are not"):
        read_custom_options(content, "a", "node 0")
    refusals = 0
    for seed in range(1000):
        try:
            read_custom_options(damaged(content, seed), "abcd", "node 0")
        except bittrue.Error:
            refusals += 1
    assert refusals


def test_int4_constants_of_odd_length():
    g, weights = GraphBuilder(), [[-8, 7, -1, 3]]
    x, w, odd = g.input("x", (1, 4)), g.constant(weights), g.constant([5, -6, -7])
    y = g.node("FullyConnected", [x, w], "y", (1, 1))
    content, feeds = g.model(y, int4_constants={w, odd}), {"x": np.int8([[1, 2, 3, 4]])}
    graph, _ = read_model(content)
    assert (graph.int4_constants, graph.constants[odd].tolist()) == ({w, odd}, [5, -6, -7])
    assert bittrue.load(content).run(feeds)["y"] == litert.run(content, feeds)["y"] == 15
