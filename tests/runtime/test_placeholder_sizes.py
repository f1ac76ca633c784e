"""A .tflite file stores 1 for each free size, which the model need not be able to take."""

import numpy as np
import pytest

import bittrue
from support.case import assert_same
from support.models.graphs import GraphBuilder
from support.oracles import litert
from support.public_models import shared

WINDOW = {"filter_size": (5, 3), "strides": (2, 2), "padding": "VALID"}


def model_with(op):
    g = GraphBuilder()
    x = g.input("x", (1, 1, 1, 2), signature=(-1, -1, -1, 2))
    if op == "MirrorPad":
        return g.model(
            g.node(op, [x, g.indexes([[0, 0], [4, 2], [2, 1], [0, 0]])], "y", (1, 7, 4, 2))
        )
    return g.model(g.node(op, [x], "y", (1, 1, 1, 2), WINDOW))


@pytest.mark.parametrize("op", ["MirrorPad", "MaxPool2D"])
def test_it_loads_and_names_the_least_size(op, backend):
    model = bittrue.load(content := model_with(op), backend=backend)
    assert model.inputs[0].shape_signature == (-1, -1, -1, 2)
    for shape in (model.inputs[0].shape, (2, 5, 3, 2), (1, 20, 9, 2)):
        feeds = {"x": np.random.default_rng(0).integers(-128, 128, shape, np.int8)}
        assert_same(model.run(feeds)["y"], litert.run(content, feeds)["y"])
    message = "input 'x' has size 4 on axis 1; the model takes at least 5"
    with pytest.raises(bittrue.InvalidInput, match=message):
        model.run({"x": np.zeros((1, 4, 9, 2), np.int8)})


@pytest.mark.parametrize("name", ["tflite-free-size", "tflite-free-size-c"])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_reported_files(name, backend):
    folder = shared(f"cases/{name}")
    model = bittrue.load(folder / "model.tflite", backend=backend)
    actual = model.run(dict(np.load(folder / "inputs.npz")))
    for tensor, expected in np.load(folder / "expected.npz").items():
        assert_same(actual[tensor], expected)
