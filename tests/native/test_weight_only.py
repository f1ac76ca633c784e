"""A .tflite dense layer behind a Dequantize keeps its weights at the bits of the file."""

import numpy as np
import pytest

import bittrue
from bittrue import Quantization
from support.case import assert_informative, assert_same
from support.models.graphs import GraphBuilder
from support.oracles import litert

REAL = {"dtype": "float32", "quantization": None}
SHAPE = (131, 501)


@pytest.mark.parametrize(
    ("limit", "zero_point", "rows", "share"),
    [(127, 0, 1, 1.2), pytest.param(100, 27, 9, 1.2, marks=pytest.mark.slow), (7, 0, 5, 0.7)],
)
@pytest.mark.usefixtures("guard_pages")
def test_it_equals_litert(limit, zero_point, rows, share):
    g, rng = GraphBuilder(), np.random.default_rng(0)
    scales = Quantization(rng.uniform(0.01, 0.02, SHAPE[0]), zero_point, 0)
    codes = g.constant(rng.integers(-limit, limit + 1, SHAPE), quantization=scales)
    weights = g.node("Dequantize", [codes], "weights", SHAPE, **REAL)
    operands = [
        g.input("x", (rows, SHAPE[1]), **REAL),
        weights,
        g.constant(rng.normal(size=SHAPE[0]), **REAL),
    ]
    content = g.model(
        g.node("FullyConnected", operands, "y", (rows, SHAPE[0]), {"activation": "RELU"}, **REAL)
    )
    feeds = {"x": rng.normal(size=(rows, SHAPE[1])).astype(np.float32)}
    model, expected = bittrue.load(content, backend="native"), litert.run(content, feeds)["y"]
    assert_informative(expected)
    assert_same(model.run(feeds)["y"], expected)
    (stage,) = model._executor.plans.stored.stages
    (invocation,) = stage.program.linked.invocations
    assert invocation.routine.constants.nbytes < share * np.prod(SHAPE) * 160 / SHAPE[0]


@pytest.mark.slow
def test_without_a_bias_the_sum_starts_from_a_positive_zero():
    g = GraphBuilder()
    codes = g.constant(np.full(SHAPE, -3), quantization=Quantization(0.01))
    weights = g.node("Dequantize", [codes], "weights", SHAPE, **REAL)
    operands = [g.input("x", (1, SHAPE[1]), **REAL), weights]
    content = g.model(g.node("FullyConnected", operands, "y", (1, SHAPE[0]), **REAL))
    feeds = {"x": np.zeros((1, SHAPE[1]), np.float32)}
    actual = bittrue.load(content, "xnnpack", "native").run(feeds)["y"]
    assert_same(actual, litert.run(content, feeds, litert.DEFAULT)["y"])
