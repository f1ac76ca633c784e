"""The profile for a CPU without VNNI, where byte products saturate in pairs."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import bittrue
from support.models.onnx_models import feeds_for
from support.models.random_onnx import random_quantized
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx
from support.public_models import shared

PROFILE = "onnxruntime-avx2"
SATURATES = oracle.USES_AVX2 and not llvm.get_host_cpu_features().get("avxvnni")
f32 = np.float32


def run(model, feeds, profile):
    return next(iter(bittrue.load(model.SerializeToString(), profile).run(feeds).values()))


def assert_follows_this_cpu(model, feeds):
    """Returns whether saturation shows. On a CPU with VNNI, the runtime has the exact sums."""
    saturated, exact = (run(model, feeds, each) for each in (PROFILE, "onnxruntime"))
    expected = oracle.default_session(model).run(None, feeds)[0]
    np.testing.assert_array_equal(saturated if SATURATES else exact, expected)
    return bool((saturated != exact).any())


def test_each_pair_saturates_and_an_odd_product_does_not():
    weights = np.int8([[127, -128, 127], [127, -128, -128], [127, -128, 127]])
    model, feeds = oracle.one_node("MatMulInteger", [np.uint8([[255] * 3]), weights], ["int32"])
    assert run(model, feeds, PROFILE).tolist() == [[32767 + 32385, -32768 - 32640, -255 + 32385]]


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "saturates"),
    [(3, 16, 1, True), (8, 16, 1, True), (6, 6, 2, True), (4, 8, 4, True), (6, 6, 6, False)],
)
def test_convolution(channels, filters, groups, saturates):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (1, channels, 7, 7)).astype(np.uint8)
    w = rng.integers(-128, 128, (filters, channels // groups, 3, 3)).astype(np.int8)
    operands = [x, f32(0.02), np.uint8(200), w, f32(0.01), np.int8(0), f32(0.2), np.uint8(100)]
    node = oracle.one_node("QLinearConv", operands, ["uint8"], {"group": groups, "pads": [1] * 4})
    assert assert_follows_this_cpu(*node) == saturates


@pytest.mark.slow
def test_random_networks(tmp_path):
    models = (random_quantized(seed, tmp_path) for seed in range(17, 29))
    assert sum(assert_follows_this_cpu(each, feeds_for(each, 9)) for each in models) >= 2


def test_shufflenet():
    model = onnx.load(shared("models/shufflenet_v2_qoperator/model.onnx"))
    assert assert_follows_this_cpu(model, feeds_for(model, 0))
