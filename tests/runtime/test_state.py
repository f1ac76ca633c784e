"""State that the caller carries from run to run."""

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, Unsupported
from bittrue.formats import read_model
from bittrue.formats.tflite.writer import write_tflite
from support.case import assert_same
from support.models.graphs import GraphBuilder, weighing_model
from support.models.stateful import INT32, initializer, int32s, streaming_model
from support.oracles import litert
from support.public_models import model_bytes, random_input


def assert_follows_litert(content, feeds, **options):
    model, state, results = bittrue.load(content, **options), {}, []
    for feed, expected in zip(feeds, litert.run_in_turn(content, feeds), strict=True):
        state = model.run(feed | state, states=True)
        for name, values in expected.items():
            results.append(state.pop(name))
            assert_same(results[-1], values)
    return results


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("name", ["mnist_lstm_int8", "dtln_lstm_int8"])
def test_public_models(name, backend):
    content = model_bytes(name)
    model = bittrue.load(content, backend=backend)
    (spec,) = model.inputs
    feeds = [{spec.name: random_input(spec, seed)} for seed in range(12)]
    results = assert_follows_litert(content, feeds, backend=backend)
    assert (results[-1] != model.run(feeds[-1]).popitem()[1]).any(), "the state has no effect"
    traced = model.trace(feeds[0])
    for tensor, expected in litert.trace(content, feeds[0]).items():
        assert_same(traced[tensor], expected, tensor)
    assert_follows_litert(write_tflite(read_model(content)[0]), feeds[:3])


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_resource_variable(backend):
    feeds = [{"x": np.int8([[x]])} for x in (1, -2, 3, 4)]
    results = assert_follows_litert(streaming_model(), feeds, backend=backend)
    assert np.ravel(results).tolist() == [22, 3, 6, 16]


def test_every_run_starts_anew_and_state_is_listed_apart():
    model = bittrue.load(streaming_model())
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["x", "y"]
    assert [(x.name, x.shape_signature) for x in model.states] == [("past", (-1, 2))]
    for _ in range(2):
        model.run({"x": [[9]]}, states=True)["past"][...] = 0
        assert {k: v.tolist() for k, v in model.run({"x": [[1]]}).items()} == {"y": [[22]]}


def test_a_model_without_state():
    model = bittrue.load(weighing_model())
    assert (model.states, list(model.run({"x": [[1, 2]]}, states=True))) == ((), ["y"])


@pytest.mark.parametrize("samples", [0, 3, 5000])
def test_each_sample_has_its_own_state(samples):
    rng, model = np.random.default_rng(0), bittrue.load(streaming_model(), threads=2)
    window = rng.integers(-9, 9, (samples, 3), np.int8)
    past = window[:, :2].copy()
    result = model.run({"x": window[:, 2:], "past": past}, states=True)
    assert_same(result["y"], window @ np.int8([[1], [2], [3]]))
    assert_same(result["past"], window[:, 1:])
    assert_same(past, window[:, :2])
    assert_same(model.run({"x": window[:, 2:]})["y"], 19 + 3 * window[:, 2:])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"past": [[1, 2]]}, r"state 'past' has shape \[1, 2\]; .* takes \[2, 2\]"),
        ({"past": np.zeros((2, 2), np.int16)}, "'past' has datatype int16"),
        ({"pest": [[1, 2]]}, "unknown input 'pest'; the model has 'x', state 'past'"),
    ],
)
def test_wrong_state(extra, message):
    with pytest.raises(InvalidInput, match=message):
        bittrue.load(streaming_model()).run({"x": [[1], [2]], **extra})


def counting(start=None, shape=()):
    """`y = x + calls`, where the state `calls` grows by one after each run."""
    g = GraphBuilder()
    x = g.input("x", (1,), **INT32)
    if start:
        g.control("CallOnce", [], [], start)
    handle = g.handle("calls")
    calls = g.node("ReadVariable", [handle], "read", (), **INT32)
    g.assign(handle, g.node("Add", [calls, g.indexes(np.ones(shape))], "more", shape, **INT32))
    return g, g.node("Add", [x, calls], "y", (1,), **INT32)


def test_a_state_with_no_batch_axis_gains_one_and_starts_at_zero():
    g, y = counting()
    model = bittrue.load(g.model(y))
    first = model.run(int32s(x=[10, 20]), states=True)
    assert (first["y"].tolist(), first["calls"].tolist()) == ([10, 20], [1, 1])
    assert model.run(int32s(x=[10, 20], calls=[3, 4]))["y"].tolist() == [13, 24]


def test_an_initial_value_that_is_computed():
    start = GraphBuilder()
    product = start.node("Mul", [start.indexes(6), start.indexes(7)], "product", (), **INT32)
    start.assign(start.handle("calls"), product)
    g, y = counting(start.graph())
    assert np.ravel(assert_follows_litert(g.model(y), [int32s(x=0)] * 2)).tolist() == [42, 43]


def test_a_state_must_keep_its_shape():
    g, y = counting(shape=(2,))
    with pytest.raises(Unsupported, match=r"'calls' would go from shape \[\] to \[2\]"):
        bittrue.load(g.model(y))


def test_a_late_initializer_is_refused():
    g, y = counting()
    g.control("CallOnce", [], [], initializer("calls", 1, **INT32))
    with pytest.raises(Unsupported, match="CallOnce: it must be the first node"):
        bittrue.load(g.model(y))
