"""Float results that a quantizer would see, bit for bit, and layouts that node cases never have."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle


def both(source, feeds, backend="reference"):
    actual = bittrue.load(source.SerializeToString(), backend=backend).run(feeds)
    expected = oracle.run(source, feeds, oracle.UNOPTIMIZED)
    return [(actual[name], values) for name, values in expected.items()]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("Erf", {}), ("Tanh", {}), ("Sigmoid", {}), ("Gelu", {"approximate": "tanh"})],
)
def test_functions_are_exact(op, attributes, backend):
    net = Net()
    edges = np.float32([0, np.inf, -np.inf, np.nan, 1e-30])
    x = np.concatenate([net.random(20_001, spread=1.5), net.random(2000, spread=10), edges])
    source = net.model(getattr(net, op)(net.input("x", x.shape), **attributes), opset=20)
    np.testing.assert_array_equal(*both(source, {"x": x}, backend)[0])


def test_the_gelu_operator_is_exact(backend):
    x = Net().random(5001, spread=2)
    (actual,) = bittrue.run_op("Gelu", [bittrue.Tensor(x)], profile="onnxruntime", backend=backend)
    (expected,) = oracle.run_node("Gelu", [x], ["float32"])
    np.testing.assert_allclose(actual.data, expected, 0, 0 if oracle.USES_AVX2 else 1e-5)


@pytest.mark.parametrize("length", [1, 3, 4, 7, 9, 14, 49, 384])
def test_means_over_the_last_axes_are_exact(length):
    net = Net()
    source = net.model(net.ReduceMean(net.input("x", (2, 7, length)), axes=[-1]))
    np.testing.assert_array_equal(*both(source, {"x": net.random(2, 7, length)})[0])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 20, 32), (3, 32, 20)),
        ((2, 9, 300), (2, 300, 65)),
        ((2, 9, 300), (2, 300, 64)),
        ((2, 2, 2100), (2, 2100, 5)),
        ((1, 600), (600, 70)),
    ],
    ids=str,
)
def test_products_are_exact(a, b):
    net = Net()
    feeds = {"a": net.random(*a)} | ({"b": net.random(*b)} if len(b) > 2 else {})
    right = net.input("b", b) if "b" in feeds else net.random(*b)
    source = net.model(net.MatMul(net.input("a", a), right))
    np.testing.assert_array_equal(*both(source, feeds)[0])


@pytest.mark.parametrize("length", [3, 8, 13, 128, 197])
def test_softmax_is_that_of_avx2(length):
    net = Net()
    source = net.model(net.Softmax(net.input("x", (50, length))))
    actual, expected = both(source, {"x": net.random(50, length, spread=20)})[0]
    np.testing.assert_allclose(actual, expected, 0, 0 if oracle.USES_AVX2 else 2.0**-20)


def ints(*values):
    return np.array(values, np.int64)


# Each takes a tensor [batch, 4, 6, 8] that is stored with its channels last.
AFTER_A_CONVOLUTION = {
    "add": lambda n, x: n.Add(n.Mul(n.random(4, 1, 1), x), n.random(8)),
    "higher rank": lambda n, x: n.Sub(x, n.random(2, 1, 1, 6, 1)),
    "shuffle": lambda n, x: n.Reshape(
        n.Transpose(n.Reshape(x, ints(0, 2, 2, 6, 8)), perm=[0, 2, 1, 3, 4]), ints(-1, 4, 6, 8)
    ),
    "tokens": lambda n, x: n.Transpose(n.Reshape(x, ints(0, 4, 48)), perm=[0, 2, 1]),
    "regroup": lambda n, x: n.Reshape(x, ints(0, 1, 3, 8, 1, 8, 1)),
    "flatten": lambda n, x: n.Flatten(x, axis=2),
    "slice": lambda n, x: n.Slice(x, ints(-1, 1), ints(-99, 3), ints(3, 1), ints(-2, 1)),
    "gather": lambda n, x: n.Gather(n.Gather(x, ints(-1, 0), axis=1), np.int64(2), axis=3),
    "pad": lambda n, x: n.Pad(x, ints(0, 1, -1, 2, 0, 0, 1, -3), np.float32(3)),
    "edge": lambda n, x: n.Pad(x, ints(0, 0, 2, 1, 0, 1, 0, 3), mode="edge"),
    "split": lambda n, x: n.Concat(*n.Split(x, axis=2, outputs=3)[::-1], axis=1),
    "squeeze": lambda n, x: n.Squeeze(n.Unsqueeze(x, ints(2, -1)), ints(5)),
    "reduce": lambda n, x: n.ReduceMax(n.ReduceSum(x, ints(2), keepdims=0), axes=[1]),
    "argmax": lambda n, x: n.Cast(n.ArgMax(x, axis=2), to=1),
    "top": lambda n, x: n.TopK(x, ints(2), axis=2, outputs=2)[0],
    "softmax": lambda n, x: n.Softmax(x, axis=2),
    "across samples": lambda n, x: n.Softmax(x, axis=0),
    "layer": lambda n, x: n.LayerNormalization(x, n.random(6, 8), n.random(6, 8), axis=2),
    "response": lambda n, x: n.LRN(x, size=3, alpha=2.0),
    "instance": lambda n, x: n.InstanceNormalization(x, n.random(4), n.random(4)),
    "shape": lambda n, x: n.Add(x, n.Cast(n.ReduceSum(n.Shape(x, end=2)), to=1)),
    "pixels": lambda n, x: n.DepthToSpace(x, blocksize=2, mode="CRD"),
    "resize": lambda n, x: n.Resize(x, "", np.float32([1, 1, 0.7, 2.2]), mode="linear"),
    "pool": lambda n, x: n.AveragePool(
        x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1
    ),
}


@pytest.mark.parametrize("batch", [2, "free"])
@pytest.mark.parametrize("name", AFTER_A_CONVOLUTION)
def test_operator_on_a_tensor_with_channels_last(name, batch):
    net = Net()
    image = net.conv(net.input("x", (batch, 3, 6, 8)), 3, 4, (1, 1))
    source = net.model(AFTER_A_CONVOLUTION[name](net, image))
    ((actual, expected),) = both(source, {"x": net.random(2, 3, 6, 8)})
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
