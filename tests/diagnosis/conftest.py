import numpy as np
import pytest

from bittrue import Quantization
from support.harness.server import serving
from support.models.graphs import GraphBuilder, write_repository
from support.models.stateful import add_count, loop_model, streaming_model


def chain_model():
    """Three 1x1 convolutions that divide by 4, 1 and 2, and a sum of the first and last."""
    g, shape = GraphBuilder(), (1, 1, 6, 1)
    tensors = [g.input("x", shape)]
    for name, scale in (("quarter", 4), ("same", 4), ("half", 8)):
        operands = [tensors[-1], g.constant([[[[1]]]])]
        tensors.append(g.node("Conv2D", operands, name, shape, quantization=Quantization(scale)))
    total = g.node("Add", tensors[1::2], "total", shape, quantization=Quantization(4))
    sizes = g.node("Shape", [total], "sizes", (4,), dtype="int32", quantization=None)
    result = g.node("Reshape", [total, sizes], "y", shape, quantization=Quantization(4))
    return g.model(result, output_aliases={"result": result})


def float_model():
    g, real = GraphBuilder(), {"dtype": "float32", "quantization": None}
    weights = g.constant(np.arange(12).reshape(3, 4) / 7, **real)
    y = g.node("FullyConnected", [g.input("x", (1, 4), **real), weights], "y", (1, 3), **real)
    return g.model(g.node("Neg", [y], "z", (1, 3), **real))


@pytest.fixture(scope="session")
def small_models(tmp_path_factory):
    files = {
        "chain/3/model.tflite": chain_model(),
        "real.tflite": float_model(),
        "stream.tflite": streaming_model(),
        "loop.tflite": loop_model(add_count),
    }
    return write_repository(tmp_path_factory.mktemp("small_models"), files)


@pytest.fixture(scope="session")
def api(small_models):
    with serving(small_models) as client:
        yield client
