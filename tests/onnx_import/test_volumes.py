"""Three-dimensional windows, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import Net, quantized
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


@pytest.mark.parametrize(
    "attributes",
    [
        PADDED | {"output_padding": [1, 0, 1]},
        {"group": 2, "dilations": [2, 1, 2], "strides": [3, 2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2, 2]},
    ],
)
def test_transposed_convolution(attributes):
    net = Net()
    weights, bias = net.random(4, 3, 3, 2, 3), net.random(3 * attributes.get("group", 1))
    result = net.ConvTranspose(net.input("x", ("n", 4, "d", "h", 7)), weights, bias, **attributes)
    assert_close(net, result, [(1, 4, 1, 6, 7), (2, 4, 4, 3, 7)])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantized_convolutions(form, tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input("x", (2, 3, 7, 8, 9)), 3, 8, (3, 2, 3), **PADDED))
    x = net.conv(x, 8, 8, (2, 3, 3), group=8, auto_pad="SAME_LOWER")
    x = net.conv(
        net.MaxPool(x, kernel_shape=[2, 2, 2]), 8, 6, (2, 2, 1), group=2, dilations=[1, 2, 1]
    )
    model = quantized(net.model(x), tmp_path, form, per_channel=form != "dynamic")
    feeds = {"x": net.random(2, 3, 7, 8, 9)}
    unsigned = oracle.as_on_vnni(model, tmp_path)
    results = {"onnxruntime": oracle.run(unsigned, feeds, oracle.UNOPTIMIZED)[x]}
    if oracle.HAS_ONLY_AVX2:
        (results["onnxruntime-avx2"],) = oracle.default_session(model).run(None, feeds)
    for profile, expected in results.items():
        assert len(np.unique(expected)) > 40
        for backend in ("reference", "auto"):
            loaded = bittrue.load(model.SerializeToString(), profile=profile, backend=backend)
            np.testing.assert_array_equal(loaded.run(feeds)[x], expected, strict=True)


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [2, 2, 2], "strides": [2, 1, 2]},
        {"kernel_shape": [2, 2, 4]},
        {"kernel_shape": [3, 2, 4]},
        {"kernel_shape": [2, 2, 3], "count_include_pad": 1} | PADDED,
    ],
)
def test_quantized_average(attributes):
    """With equal scales, many averages are ties."""
    x = np.random.default_rng(0).integers(0, 256, (2, 300, 3, 2, 4), np.uint8)
    operands = [x, *(np.float32(0.1), np.uint8(77)) * 2]
    model, feeds = oracle.one_node("QLinearAveragePool", operands, [np.uint8], attributes)
    actual = bittrue.load(model.SerializeToString(), backend="reference").run(feeds)
    for name, expected in oracle.run(model, feeds).items():
        np.testing.assert_array_equal(actual[name], expected, strict=True)
