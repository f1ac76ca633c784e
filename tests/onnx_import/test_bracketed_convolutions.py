"""Float32 convolutions between a DequantizeLinear and a QuantizeLinear, which integers estimate."""

from unittest import mock

import numpy as np
import pytest

import bittrue
from bittrue.native.fusion import convolutions
from support.case import assert_informative, assert_same
from support.engines import ISAS, using
from support.models.onnx_models import Net
from support.oracles import onnxruntime as oracle

f32 = np.float32
FILTERS = 19


def layer(sides, depth, taps, scales, output_scale, **window):
    net = Net(depth)
    # The pool puts the channels last, as any earlier layer would.
    x = net.MaxPool(net.input("x", (2, depth, *sides), "int8"), kernel_shape=[1, 1])
    x = net.DequantizeLinear(x, f32(0.1), np.int8(-100))
    codes = np.clip(net.rng.normal(0, 30, (FILTERS, depth, *taps)).round(), -127, 127)
    codes[:, 0, 0, 0], codes[0] = 127, 0
    weights = net.DequantizeLinear(codes.astype(np.int8), f32(scales), axis=0)
    y = net.Conv(x, weights, f32(output_scale * net.rng.integers(-9, 9, FILTERS)), **window)
    return net.model(net.QuantizeLinear(y, f32(output_scale), np.int8(3)), dtype="int8")


def check(source, isa, shapes, spread, watched="Settling", error=None):
    spy = mock.Mock(wraps=getattr(convolutions, watched), side_effect=error)
    with using(isa) as backend, mock.patch.object(convolutions, watched, spy):
        model = bittrue.load(source.SerializeToString(), "onnxruntime-unoptimized", backend)
    assert spy.called
    for shape in shapes:
        feeds = {
            "x": np.random.default_rng(0).integers(-100 - spread, -99 + spread, shape, np.int8)
        }
        (expected,) = oracle.run(source, feeds, oracle.UNOPTIMIZED).values()
        assert_informative(expected)
        assert_same(next(iter(model.run(feeds).values())), expected, shape)


@pytest.mark.parametrize(
    "isa", [pytest.param(x, marks=[pytest.mark.slow] * (x != "avx2")) for x in ISAS]
)
@pytest.mark.usefixtures("guard_pages")
def test_ties_go_as_the_float32_sum_falls(isa):
    """One true sum in twenty lies on a tie, so only the roundings decide it."""
    source = layer((9, 11), 32, (3, 3), 0.003, 0.1 * 0.003 * 20, pads=[1] * 4)
    check(source, isa, [(2, 32, 9, 11)], spread=1)


@pytest.mark.parametrize("half", ["write_estimate", "Settling"])
@pytest.mark.slow
def test_if_one_half_is_refused_the_nodes_run_as_they_are(half):
    source = layer((9, 11), 32, (3, 3), 0.003, 0.1 * 0.003 * 20, pads=[1] * 4)
    check(source, "portable", [(2, 32, 9, 11)], 1, half, bittrue.Unsupported("refused"))


@pytest.mark.slow
def test_a_dequantize_that_drops_the_zero_point_is_followed():
    content = layer((9, 11), 32, (3, 3), 0.003, 0.6).SerializeToString()
    feeds = {"x": np.random.default_rng(0).integers(-128, 128, (2, 32, 9, 11), np.int8)}
    (actual,), (expected,) = (
        bittrue.load(content, "mnn-npu,onnxruntime", backend).run(feeds).values()
        for backend in ("native", "reference")
    )
    assert_informative(expected)
    assert_same(actual, expected)


@pytest.mark.parametrize(
    ("depth", "taps", "window"),
    [
        (128, (3, 3), {"pads": [1] * 4}),
        (45, (1, 1), {}),
        (7, (3, 2), {"strides": [2, 3], "dilations": [1, 2], "pads": [2, 0, 1, 3]}),
    ],
)
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_scales_for_each_filter_at_free_sizes(depth, taps, window):
    scales = np.random.default_rng(1).uniform(0.002, 0.004, FILTERS)
    source = layer(("height", "width"), depth, taps, scales, 0.1, **window)
    check(source, list(ISAS)[-2], [(2, depth, *sides) for sides in ((2, 3), (7, 7), (40, 51))], 28)
