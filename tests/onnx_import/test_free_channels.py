"""Inputs that declare more free sizes than they have, as Hugging Face's exports do."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle


@pytest.mark.parametrize(
    ("shape", "taps", "is_positional"),
    [((1, 3, 20, 24), (3, 3), False), ((1, 80, 3000), (1,), True)],
)
def test_free_channels_follow_from_the_first_convolution(shape, taps, is_positional):
    net = Net()
    x = net.input("x", ["batch", "channels", "height", "width"][: len(shape)])
    y = net.conv(net.Cast(x, to=1), shape[1], 4, taps)
    if is_positional:
        y = net.Add(y, net.random(4, shape[2]))
    content, feeds = net.model(y).SerializeToString(), {"x": net.random(*shape)}
    model = bittrue.load(content)
    assert model.inputs[0].shape_signature[1] == shape[1]
    np.testing.assert_allclose(model.run(feeds)[y], oracle.run(content, feeds)[y], atol=1e-4)
