"""Operands and attributes that follow from a free size, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from support.case import assert_same
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle

SCALE, ZERO = np.float32(0.05), np.uint8(128)


def height(net, x):
    return net.Gather(net.Shape(x), np.int64([2]))


def float_range(net, x):
    return net.Range(np.float32(0), net.Squeeze(net.Cast(height(net, x), to=1)), np.float32(0.75))


def top_five(net, x):
    return net.TopK(x, net.Min(height(net, x), np.int64([5])), axis=2, outputs=2)[0]


def resized_by_computed_scales(net, x):
    scale = net.Div(np.float32([8]), net.Cast(height(net, x), to=1))
    return net.Resize(x, "", net.Concat(np.float32([1, 1]), scale, scale, axis=0), mode="nearest")


def padded_before(net, x):
    weights = np.random.default_rng(0).integers(0, 256, (4, 3, 3, 3), np.uint8)
    operands = net.QuantizeLinear(x, SCALE, ZERO), SCALE, ZERO, weights, SCALE, ZERO
    y = net.QLinearConv(*operands, np.float32(0.5), ZERO, strides=[2, 2], auto_pad="SAME_LOWER")
    return net.DequantizeLinear(y, SCALE, ZERO)


def pooled_with_ceil_mode(net, x):
    def rounded(value):
        return net.DequantizeLinear(net.QuantizeLinear(value, SCALE, ZERO), SCALE, ZERO)

    return rounded(net.AveragePool(rounded(x), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1))


@pytest.mark.parametrize(
    "layer",
    [float_range, top_five, resized_by_computed_scales, padded_before, pooled_with_ceil_mode],
)
def test_it_loads_and_takes_any_size(layer):
    net = Net()
    network = net.model(layer(net, net.input("x", ["batch", 3, "height", "width"])), opset=18)
    model = bittrue.load(network.SerializeToString())
    for shape in ((1, 3, 2, 3), (2, 3, 9, 8), (1, 3, 16, 21)):
        feeds = {"x": net.random(*shape)}
        assert_same(list(model.run(feeds).values()), list(oracle.run(network, feeds).values()))


def test_two_wrong_sizes_are_refused_in_the_callers_terms():
    net = Net()
    network = net.model(net.SpaceToDepth(net.input("x", [1, 3, "h", "w"]), blocksize=4))
    with pytest.raises(bittrue.InvalidInput, match=r"'x' has size 33 on axis 2 .* 32 or 36"):
        bittrue.load(network.SerializeToString()).run({"x": net.random(1, 3, 33, 47)})


def test_shapes_that_leave_the_compiled_code_are_logged_once(caplog):
    net = Net()
    network = net.model(net.Relu(net.Squeeze(net.input("x", [2, "length"]))))
    model = bittrue.load(network.SerializeToString())
    for length, shape in ((5, (2, 5)), (1, (2,)), (1, (2,))):
        assert next(iter(model.run({"x": net.random(2, length)}).values())).shape == shape
    assert ["reference kernels" in each for each in caplog.messages] == [True]
