"""Three-dimensional windows, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle

PADDED = {"pads": [1, 0, 2, 0, 1, 1], "strides": [2, 1, 2]}


def assert_close(net, result, shapes):
    model = net.model(result)
    loaded = bittrue.load(model.SerializeToString(), backend="reference")
    for shape in shapes:
        feeds = {"x": net.random(*shape)}
        expected = oracle.run(model, feeds)[result]
        np.testing.assert_allclose(loaded.run(feeds)[result], expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "attributes",
    [{}, PADDED, {"group": 2, "dilations": [2, 1, 2]}, {"group": 4, "auto_pad": "SAME_UPPER"}],
)
def test_convolution(attributes):
    net = Net()
    result = net.conv(net.input("x", ("n", 4, "d", "h", 7)), 4, 8, (3, 2, 3), **attributes)
    assert_close(net, result, [(1, 4, 5, 6, 7), (2, 4, 8, 3, 7)])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", PADDED | {"ceil_mode": 1}),
        ("AveragePool", PADDED),
        ("AveragePool", PADDED | {"count_include_pad": 1}),
        ("AveragePool", {"auto_pad": "SAME_UPPER", "strides": [2, 2, 1]}),
    ],
)
def test_pooling(op, attributes):
    net = Net()
    x = net.input("x", ("n", 4, "d", "h", 7))
    result = getattr(net, op)(x, kernel_shape=[3, 2, 3], **attributes)
    assert_close(net, result, [(1, 4, 5, 6, 7), (2, 4, 8, 3, 7)])
