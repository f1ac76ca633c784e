"""While loops over a sequence, which run as one native kernel."""

import runpy
from unittest import mock

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, LimitExceeded, Tensor, TensorSpec
from support.case import Case, assert_close, assert_same, indexes
from support.harness.guard_pages import guard_pages  # noqa: F401
from support.models.graphs import GraphBuilder
from support.models.stateful import BOOL, INT32, add_loop, int32s
from support.oracles import litert
from support.public_models import ROOT

keras_lstm = runpy.run_path(str(ROOT / "benchmarks/keras_lstm.py"))["keras_lstm"]


def sequence(steps):
    return {"t0": np.random.default_rng(steps).normal(size=(1, steps, 40)).astype(np.float32)}


def backends(model):
    return set(model._executor.node_backends.values())


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("steps", [5, pytest.param(-1, marks=pytest.mark.slow)])
def test_a_keras_lstm(steps, caplog):
    content = keras_lstm(steps=steps, cells=(28,) if steps > 0 else (28, 9))
    model, slow = bittrue.load(content), bittrue.load(content, backend="reference")
    assert backends(model) == {"native"}
    for length in [steps] if steps > 0 else [1, 6, 40]:
        feeds = sequence(length)
        (actual,), (expected,) = model.run(feeds).values(), litert.run(content, feeds).values()
        assert_close(actual, expected, 1e-5)
        assert_same([actual], list(slow.run(feeds).values()))
    assert not caplog.records
    # The native kernels leave such a value to the reference ones.
    feeds["t0"][0, 2, 3] = np.nan
    assert_same(list(model.run(feeds).values()), list(slow.run(feeds).values()))


def counting(end, update, step=1, first=0):
    """It carries a counter and two values, whose next ones `update` gives."""
    condition, body, g = GraphBuilder(), GraphBuilder(), GraphBuilder()
    for each in (condition, body):
        for name in ("i", "a", "b"):
            each.input(name, (1,), **INT32)
    goes_on = condition.node("Less", [0, condition.indexes([end])], "goes_on", (1,), **BOOL)
    later = body.node("Add", [0, body.indexes([step])], "later", (1,), **INT32)
    values = update(body)
    operands = [g.indexes([first]), *(g.input(name, (1,), **INT32) for name in "ab")]
    return g.model(add_loop(g, operands, (condition.graph(goes_on), body.graph(later, *values))))


def fibonacci(body):
    return body.node("Add", [1, 2], "sum", (1,), **INT32), 1


@pytest.mark.parametrize(
    ("content", "expected", "is_native"),
    [
        (counting(10, fibonacci), 144, True),
        (counting(10, fibonacci, first=7), 5, True),
        (counting(-4, fibonacci), 1, True),
        (counting(10, fibonacci, step=2), 13, False),
        (
            counting(
                3, lambda body: (body.node("Add", [1, 2], "sum", (1,), **INT32), body.indexes([50]))
            ),
            102,
            True,
        ),
        (counting(2, lambda body: (2, body.node("Add", [1, 0], "sum", (1,), **INT32))), 1, True),
    ],
    ids=["plain", "late", "never", "strided", "constant", "crossed"],
)
def test_what_a_loop_carries(content, expected, is_native):
    model = bittrue.load(content)
    assert [each.item() for each in model.run(int32s(a=1, b=1)).values()] == [expected]
    assert (backends(model) == {"native"}) == is_native


@mock.patch("bittrue.runtime.budget.LOOP_ITERATIONS", 9)
def test_a_count_over_the_limit():
    with pytest.raises(LimitExceeded, match="the limit is 9 iterations"):
        bittrue.load(counting(10, fibonacci)).run(int32s(a=1, b=1))


def test_an_error_inside_is_worded():
    def looked_up(body):
        return body.node("Gather", [body.indexes([4, 5, 6]), 0], "found", (1,), **INT32), 2

    with pytest.raises(InvalidInput, match="holds the index 3"):
        bittrue.load(counting(4, looked_up)).run(int32s(a=1, b=1))


@pytest.mark.parametrize("start", [(1, 2), (-3, 9)])
def test_an_update_whose_start_is_fed(start):
    inputs = [Tensor(np.arange(n, dtype="f").reshape(-1, m)) for n, m in ((44, 11), (6, 3))]
    case = Case(
        "DynamicUpdateSlice", [*inputs, indexes(start)], TensorSpec("float32"), {}, (0, 1, 2)
    )
    expected = litert.run_case(case)
    assert_same(bittrue.load(case.model(), backend="native").run(case.feeds)["output"], expected)
