"""Float32 kernels that give the runtime's bits, since a quantizer after them sees the last one."""

import numpy as np
import pytest

import bittrue
from support.free_sizes import only_compiled_code
from support.models.onnx_models import Net, feeds_for
from support.oracles import onnxruntime as oracle

MS = {"domain": "com.microsoft"}


def computed(net, *shape):
    """Weights that the runtime cannot pack ahead."""
    return net.DequantizeLinear(
        net.rng.integers(-127, 128, shape).astype(np.int8), np.float32(0.003)
    )


def norm(op, factors, **attributes):
    return lambda n, x, width: getattr(n, op)(x, *n.random(factors, width), **attributes)


def pool(net, x, **attributes):
    return net.AveragePool(net.Mul(x, computed(net, 9)), kernel_shape=[3, 3], **attributes)


def skip(op, factors):
    return lambda n, x, width: getattr(n, op)(x, n.Abs(x), *n.random(factors, width), **MS)


NORMS = {
    "layer": norm("LayerNormalization", 2),
    "no bias": norm("LayerNormalization", 1, epsilon=0.1),
    "rms": norm("SimplifiedLayerNormalization", 1),
    "skip": skip("SkipLayerNormalization", 3),
    "skip rms": skip("SkipSimplifiedLayerNormalization", 2),
}
LAYERS = {
    "conv": (
        (2, 40, 9, 9),
        lambda n, x: n.Conv(x, computed(n, 6, 40, 3, 3), n.random(6), pads=[1] * 4),
    ),
    "strided groups": (
        (1, 8, 11, 12),
        lambda n, x: n.Conv(x, computed(n, 6, 4, 3, 2), group=2, strides=[2, 3], dilations=[2, 1]),
    ),
    "1d conv": ((1, 70, 30), lambda n, x: n.Conv(x, computed(n, 4, 70, 5), auto_pad="SAME_LOWER")),
    "depthwise": ((1, 6, 9, 9), lambda n, x: n.Conv(x, computed(n, 6, 1, 3, 5), group=6)),
    "one cell": ((2, 29, 1, 1), lambda n, x: n.Conv(x, computed(n, 7, 29, 1, 1))),
    "one window": ((1, 6, 3, 3), lambda n, x: n.Conv(x, computed(n, 2, 3, 3, 3), group=2)),
    "packed": ((1, 20, 6, 7), lambda n, x: n.Conv(x, n.random(9, 20, 3, 3), n.random(9))),
    "packed, thin": ((2, 3, 9, 9), lambda n, x: n.Conv(x, n.random(8, 3, 3, 3), pads=[1] * 4)),
    "packed, deep": ((1, 256, 3, 3), lambda n, x: n.Conv(x, n.random(5, 256, 2, 2))),
    "packed, pointwise": ((1, 300, 4, 3), lambda n, x: n.Conv(x, n.random(17, 300, 1, 1))),
    "packed, groups": ((1, 32, 5, 5), lambda n, x: n.Conv(x, n.random(16, 16, 3, 3), group=2)),
    "packed, depthwise": ((1, 12, 9, 9), lambda n, x: n.Conv(x, n.random(12, 1, 3, 3), group=12)),
    "odd channels": ((1, 19, 9, 9), lambda n, x: n.Conv(x, n.random(4, 19, 3, 3))),
    "one filter": ((1, 3, 9, 9), lambda n, x: n.Conv(x, computed(n, 1, 3, 3, 3))),
    "transposed": (
        (1, 20, 4, 5),
        lambda n, x: n.ConvTranspose(
            x,
            n.random(20, 6, 3, 4),
            n.random(6),
            strides=[2, 2],
            pads=[1, 0, 0, 2],
            output_padding=[1, 0],
        ),
    ),
    "deep gemm": ((3, 300), lambda n, x: n.Gemm(x, computed(n, 70, 300), n.random(70), transB=1)),
    "scaled gemm": (
        (3, 300),
        lambda n, x: n.Gemm(x, computed(n, 300, 70), n.random(70), alpha=0.7, beta=0.3),
    ),
    "average": ((2, 19, 7, 9), lambda n, x: n.GlobalAveragePool(x)),
    "pool": ((1, 4, 9, 9), lambda n, x: pool(n, x, pads=[1, 0, 1, 2], strides=[3, 2])),
    "pool with padding": ((1, 4, 9, 9), lambda n, x: pool(n, x, pads=[1] * 4, count_include_pad=1)),
    "two axes": ((5, 3, 7), lambda n, x: n.LayerNormalization(x, *n.random(2, 3, 7), axis=1)),
}


def assert_same_bits(source, backends):
    feeds = feeds_for(source, 0)
    ((name, expected),) = oracle.run(source, feeds).items()
    limit = 0 if oracle.USES_AVX2 else 1e-5 * np.abs(expected).max()
    for backend in backends:
        actual = bittrue.load(source.SerializeToString(), backend=backend).run(feeds)[name]
        np.testing.assert_allclose(actual, expected, 0, limit, strict=True)


@pytest.mark.parametrize("width", [5, 8, 15, 16, 19, 22, 100])
@pytest.mark.parametrize("name", NORMS)
def test_normalization(name, width):
    net = Net()
    source = net.model(NORMS[name](net, net.input("x", (3, 13, width)), width))
    assert_same_bits(source, ["reference", "native"] if width in (5, 22) else ["reference"])


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    net, (shape, layer) = Net(), LAYERS[name]
    assert_same_bits(net.model(layer(net, net.input("x", shape))), ["reference", "native"])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling_keeps_infinities(op):
    net = Net()
    source = net.model(getattr(net, op)(net.input("x", (1, 1, 2, 4)), kernel_shape=[2, 2]))
    feeds = {"x": np.float32([[[[np.inf, 1, 2, 3], [4, 5, 6, 7]]]])}
    ((name, expected),) = oracle.run(source, feeds).items()
    assert np.isinf(expected).sum() == 1
    np.testing.assert_array_equal(
        bittrue.load(source.SerializeToString()).run(feeds)[name], expected
    )


@pytest.mark.parametrize("exponent", [4, 5, 2.5])
def test_a_power_keeps_infinities(exponent):
    net = Net()
    source = net.model(net.Pow(net.input("x", (5,)), np.float32(exponent)))
    feeds = {"x": np.float32([np.inf, -np.inf, 1e30, -1e30, 4])}
    ((name, expected),) = oracle.run(source, feeds).items()
    assert np.isinf(expected).sum() >= 3
    np.testing.assert_array_equal(
        bittrue.load(source.SerializeToString()).run(feeds)[name], expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sums_of_integers_are_native(dtype):
    net = Net()
    x = net.input("x", ("n", 5, "length"), dtype)
    results = [net.ReduceSum(x, np.int64(axes)) for axes in ([2], [1], [0, 2])]
    source = net.model(*results, opset=18, dtype=dtype)
    loaded, reach = bittrue.load(source.SerializeToString()), 2**20 if dtype == "int32" else 2**40
    for shape in ((1, 5, 1), (2, 5, 7), (3, 5, 70)):
        feeds = {"x": net.rng.integers(-reach, reach, shape, dtype)}
        with only_compiled_code():
            actual = loaded.run(feeds)
        for name, expected in oracle.run(source, feeds).items():
            np.testing.assert_array_equal(actual[name], expected, strict=True)
