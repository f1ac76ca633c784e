"""Groups whose weights are stored as float32."""

import numpy as np
import pytest

import bittrue
from support.case import assert_same
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle


def assert_equals_the_runtime(op, weigh, seed):
    net = Net(seed)
    shape, taps = ((4096, 8), ()) if op == "Gemm" else ((1, 8, 64, 64), (3, 3))
    x = net.DequantizeLinear(net.input("x", shape, "uint8"), np.float32(0.02), np.uint8(128))
    real = getattr(net, op)(x, weigh(net, net.random(8, 8, *taps)), net.random(8))
    y = net.QuantizeLinear(real, np.float32(0.1), np.uint8(128))
    content = net.model(y, dtype="uint8").SerializeToString()
    feeds = {"x": net.rng.integers(0, 256, shape).astype(np.uint8)}
    traced, expected = bittrue.load(content).trace(feeds), oracle.run(content, feeds)[y]
    # ConvTranspose is summed in float32, so a sum at a tie has no one right code.
    settled = np.abs(traced[real] * 10 % 1 - 0.5) > 1e-3 if op == "ConvTranspose" else ...
    assert_same(traced[y][settled], expected[settled])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "Gemm"])
def test_float_weights_between_pairs_are_quantized(op, seed):
    assert_equals_the_runtime(op, lambda _net, weights: weights, seed)


@pytest.mark.parametrize("op", ["Conv", "Gemm"])
@pytest.mark.parametrize("channels", [(), (8,)])
def test_weights_behind_their_own_pair_are_fused(op, channels):
    """Exports of quantization-aware training look like this."""

    def weigh(net, weights):
        # No pair of products saturates the runtime's sums on a CPU without VNNI.
        scales = net.rng.uniform(0.07, 0.09, channels).astype(np.float32)
        parameters, axis = (scales, np.zeros(channels, np.int8)), int(op == "Gemm")
        codes = net.QuantizeLinear(weights, *parameters, axis=axis)
        return net.DequantizeLinear(codes, *parameters, axis=axis)

    assert_equals_the_runtime(op, weigh, 0)
