"""Float16 graphs are rounded where ONNX Runtime rounds them."""

import ml_dtypes
import numpy as np
import pytest

import bittrue
from support.case import assert_same
from support.free_sizes import only_compiled_code
from support.models.onnx_models import NETWORKS, Net, feeds_for
from support.oracles import onnxruntime as oracle

f16, SHAPE = np.float16, (4, 64)


def grown(net, x):
    """A result that float16 cannot hold."""
    return net.Mul(x, f16(1.337))


def remainder(net, y, x):
    """It is all rounding error, if `y` was rounded."""
    return net.Sub(y, net.Mul(x, f16(1.336)))


def reshaped(net, x):
    return net.Reshape(x, np.int64(SHAPE))


def four_bits(net, x):
    weights = net.rng.integers(-8, 8, (64, 64)).astype(ml_dtypes.int4)
    return net.MatMul(
        x, net.DequantizeLinear(weights, f16(net.random(2, 64)), axis=0, block_size=32)
    )


BETWEEN = {
    "nothing": lambda n, y: y,
    "one move": lambda n, y: n.Slice(y, np.int64([0]), np.int64([4])),
    "two moves": lambda n, y: n.Transpose(n.Gather(y, np.arange(4)), perm=[0, 1]),
    "a move with no float16 kernel": lambda n, y: n.Pad(
        n.Tile(y, np.int64([1, 1])), np.int64([0] * 4)
    ),
    "a clip": lambda n, y: n.Clip(y, f16(-1), f16(2)),
    "a maximum and a move": lambda n, y: reshaped(n, n.Max(y, f16(-1))),
    "casts": lambda n, y: n.Cast(n.Add(n.Cast(y, to=1), np.float32(1e-4)), to=10),
    "a pair": lambda n, y: n.DequantizeLinear(n.QuantizeLinear(y, f16(0.01)), f16(0.01)),
    "a choice": lambda n, y: n.Where(n.Greater(y, f16(0)), y, n.Neg(y)),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_where_it_rounds(name):
    net = Net()
    x = net.input("x", SHAPE, f16)
    model = net.model(remainder(net, BETWEEN[name](net, grown(net, x)), x), opset=21, dtype=f16)
    feeds = {"x": f16(net.random(*SHAPE))}
    (actual,) = bittrue.load(model.SerializeToString(), backend="reference").run(feeds).values()
    assert len(np.unique(actual)) > 10
    assert_same(actual, oracle.default_session(model).run(None, feeds)[0])


def test_weights_with_float16_scales():
    net = Net()
    model = net.model(four_bits(net, net.input("x", SHAPE, f16)), opset=21, dtype=f16)
    feeds = {"x": f16(net.random(*SHAPE))}
    (actual,) = bittrue.load(model.SerializeToString(), backend="reference").run(feeds).values()
    (expected,) = oracle.default_session(model).run(None, feeds)
    np.testing.assert_allclose(actual, expected, 2**-10, 1e-4, strict=True)


def test_a_trace_has_the_files_datatypes():
    net = Net()
    y = grown(net, x := net.input("x", SHAPE, f16))
    model, feeds = net.model(remainder(net, y, x), dtype=f16), {"x": f16(net.random(*SHAPE))}
    trace = bittrue.load(model.SerializeToString(), backend="reference").trace(feeds)
    assert_same(trace[y], feeds["x"] * f16(1.337))


def test_generated_code_rounds_as_numpy_does():
    """Every float16, the ties between them, and the neighbours of those."""
    halves = np.arange(0x7C01, dtype=np.uint16).view(f16).astype(np.float32)
    ties = np.append((halves[:-2] + halves[1:-1]) / 2, np.float32(65520))
    near = [np.nextafter(ties, np.float32(end)) for end in (0, np.inf)]
    x = np.concatenate([halves, ties, *near, np.float32([1e-45, 3e38, np.nan])])
    x, net = np.concatenate([x, -x]), Net()
    model = net.model(net.Cast(net.input("x", x.shape), to=10), dtype=f16)
    loaded = bittrue.load(model.SerializeToString())
    with only_compiled_code(), np.errstate(over="ignore"):
        (actual,) = loaded.run({"x": x}).values()
        assert_same(actual.view(np.uint16), x.astype(f16).view(np.uint16))


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_converted_network(name):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(NETWORKS[name]()))
    converted.topological_sort()
    feeds = {key: f16(each) for key, each in feeds_for(converted.model, 0).items()}
    actual = bittrue.load(converted.model.SerializeToString()).run(feeds)
    for key, expected in oracle.run(converted.model, feeds).items():
        limit = 2**-10 * np.abs(expected).max()
        np.testing.assert_allclose(actual[key], expected, 0, limit, strict=True)
