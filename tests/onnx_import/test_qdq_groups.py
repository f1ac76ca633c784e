"""QDQ graphs as other tools write them: which groups are fused, and what they then give."""

import numpy as np
import pytest

import bittrue
from bittrue.formats import read_model
from support.models.onnx_models import Net, as_fma, inner_tensors
from support.oracles import onnxruntime as oracle


def pair(net, x, scale=0.05, zero_point=120, dtype=np.uint8):
    parameters = np.float32(scale), np.array(zero_point, dtype)
    return net.DequantizeLinear(net.QuantizeLinear(x, *parameters), *parameters)


def weights(net, *shape, axis=None):
    # No pair of products saturates the runtime's sums on a CPU without VNNI.
    stored = net.rng.integers(-64, 65, shape).astype(np.int8)
    if axis is None:
        return net.DequantizeLinear(stored, np.float32(0.003), np.int8(0))
    scales = net.rng.uniform(0.002, 0.004, shape[axis]).astype(np.float32)
    return net.DequantizeLinear(stored, scales, np.zeros(shape[axis], np.int8), axis=axis)


def convolution(net, x, *bias):
    return net.Conv(x, weights(net, 4, 4, 3, 3, axis=0), *bias)


def rows(net, x):
    return pair(net, net.Reshape(x, np.array([-1, 16])))


def gemm(net, x, bias_scale, **attributes):
    bias = net.DequantizeLinear(np.int32([-900, 40, 0, 700, 2000]), np.float32(bias_scale))
    return net.Gemm(rows(net, x), weights(net, 16, 5), bias, **attributes)


def signed(net, x):
    return pair(net, x, zero_point=3, dtype=np.int8)


GRAPHS = {
    "float bias": lambda n, x: pair(n, convolution(n, pair(n, x), n.random(4))),
    "idle relu": lambda n, x: pair(n, n.Relu(convolution(n, pair(n, x))), zero_point=0),
    "needed relu": lambda n, x: pair(n, n.Relu(convolution(n, pair(n, x)))),
    "idle clip": lambda n, x: pair(
        n, n.Clip(convolution(n, pair(n, x)), np.float32(0), np.float32(6)), 6 / 255, 0
    ),
    "carried forward": lambda n, x: pair(
        n, convolution(n, n.Transpose(pair(n, x), perm=[0, 1, 3, 2]))
    ),
    "carried backward": lambda n, x: pair(
        n, n.Reshape(n.MaxPool(convolution(n, pair(n, x)), kernel_shape=[2, 2]), np.array([1, -1]))
    ),
    "no quantizer": lambda n, x: convolution(n, pair(n, x)),
    "float product": lambda n, x: n.MatMul(rows(n, x), weights(n, 16, 5, axis=1)),
    "float gemm": lambda n, x: n.Gemm(rows(n, x), weights(n, 5, 16, axis=0), transB=1),
    "two activations": lambda n, x: pair(n, n.MatMul(pair(n, x), pair(n, n.Neg(x), 0.03)), 0.1),
    "signed": lambda n, x: signed(n, convolution(n, signed(n, x))),
    "signed and shared": lambda n, x: n.Add(
        *(signed(n, convolution(n, each)) for each in [signed(n, x)] * 2)
    ),
    "two pairs": lambda n, x: n.Neg(pair(n, pair(n, x, 0.02, 200), 0.011, 90)),
    "three pairs": lambda n, x: n.Neg(pair(n, pair(n, pair(n, x, 0.02, 200), 0.011, 90), 0.01)),
    "two pairs of two types": lambda n, x: n.Neg(signed(n, pair(n, x, 0.02))),
    "a copy between": lambda n, x: pair(n, n.Identity(convolution(n, n.Dropout(pair(n, x))))),
    "gemm with alpha": lambda n, x: pair(n, gemm(n, x, 0.05 * 0.003, alpha=2.0)),
    "gemm with another bias scale": lambda n, x: pair(n, gemm(n, x, 0.001)),
    "float gemm with a float bias": lambda n, x: n.Gemm(rows(n, x), weights(n, 16, 5), n.random(5)),
    "matmul and add": lambda n, x: pair(
        n, n.Add(n.random(5), n.MatMul(rows(n, x), weights(n, 16, 5))), 0.01
    ),
    "batched matmul and add": lambda n, x: pair(
        n, n.Add(n.MatMul(pair(n, x), weights(n, 8, 5, axis=1)), n.random(5)), 0.01
    ),
    "weights alone": lambda n, x: n.MatMul(x, weights(n, 8, 5, axis=1)),
    "weights alone before a relu": lambda n, x: n.Neg(n.Relu(n.MatMul(x, weights(n, 8, 5)))),
    "float product before a relu": lambda n, x: n.Neg(
        n.Relu(n.MatMul(rows(n, x), weights(n, 16, 5)))
    ),
    "float gemm before a relu": lambda n, x: n.Neg(n.Relu(gemm(n, x, 0.001))),
    "float gemm before a last relu": lambda n, x: n.Relu(gemm(n, x, 0.001)),
    "where": lambda n, x: pair(
        n, n.Where(n.Less(x, np.float32(0)), pair(n, x, 0.02), pair(n, n.Abs(x))), 0.03
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_group(name, tmp_path):
    net = Net()
    source = net.model(GRAPHS[name](net, net.input("x", (1, 4, 8, 8))))
    reference, feeds = as_fma(source, tmp_path), {"x": net.random(1, 4, 8, 8)}
    content = source.SerializeToString()
    ((output, actual),) = bittrue.load(content, backend="reference").run(feeds).items()
    assert len(np.unique(actual)) > 10
    np.testing.assert_allclose(actual, inner_tensors(reference, feeds)[output], rtol=0, atol=1e-5)

    graph, _ = read_model(content)
    sums = (node for node in graph.nodes if node.op in ("Conv2D", "MatMul", "PackedMatMul"))
    in_float = sum(graph.tensors[node.outputs[0]].dtype == np.float32 for node in sums)
    float_ops = ("Conv", "FusedConv", "MatMul", "Gemm", "FusedGemm", "MatMulNBits")
    assert in_float == sum(node.op_type in float_ops for node in reference.graph.node)


@pytest.mark.parametrize("name", GRAPHS)
def test_group_as_written(name):
    net = Net()
    source = net.model(GRAPHS[name](net, net.input("x", (1, 4, 8, 8))))
    feeds = {"x": net.random(1, 4, 8, 8)}
    model = bittrue.load(source.SerializeToString(), "onnxruntime-unoptimized", "reference")
    trace, expected = model.trace(feeds), inner_tensors(source, feeds)
    packed = {node.input[1] for node in source.graph.node if node.op_type in ("MatMul", "Gemm")}
    assert expected.keys() - packed <= trace.keys() <= expected.keys()
    for key, values in trace.items():
        np.testing.assert_allclose(
            values, expected[key], 0, 0 if oracle.USES_AVX2 else 1e-5, err_msg=key
        )


def test_scales_along_the_summed_axis_stay_in_float():
    """The runtime fuses this group too, and then reads the scales as the output channels'."""
    net = Net()
    x = pair(net, net.input("x", (1, 4, 8, 8)))
    source = net.model(pair(net, net.Conv(x, weights(net, 4, 4, 1, 1, axis=1)), 0.01))
    feeds = {"x": net.random(1, 4, 8, 8)}
    ((output, actual),) = bittrue.load(source.SerializeToString()).run(feeds).items()
    np.testing.assert_array_equal(actual, inner_tensors(source, feeds)[output])
