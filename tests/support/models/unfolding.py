"""Small model files that take far more memory than their size."""

import numpy as np

from bittrue import Quantization
from support.models.graphs import GraphBuilder
from support.models.onnx_models import Net


def folded_many_times(count, size=2**19):
    """Each node turns the one constant into float32, which is done at load."""
    g, floats = GraphBuilder(), {"dtype": "float32", "quantization": None}
    y, weights = g.input("x", (size,), **floats), g.constant(np.arange(size) % 100)
    for n in range(count):
        term = g.node("Dequantize", [weights], f"term{n}", (size,), **floats)
        y = g.node("Add", [y, term], f"sum{n}", (size,), **floats)
    return g.model(y)


def packed_many_times(count, side=1024):
    """The layers share their weights, but no two of them their packed form."""
    g = GraphBuilder()
    y, weights = g.input("x", (1, side)), g.constant(np.eye(side))
    for n in range(count):
        y = g.node(
            "FullyConnected", [y, weights], f"y{n}", (1, side), quantization=Quantization(2 + n)
        )
    return g.model(y)


def stretching(length=None):
    """Cubic, to `length` values, or else to as many as its second input says."""
    net = Net()
    x = net.input("x", (4,))
    sizes = np.array([length]) if length else net.input("sizes", (1,), "int64")
    return net.model(net.ReduceMax(net.Resize(x, "", "", sizes, mode="cubic"))).SerializeToString()
