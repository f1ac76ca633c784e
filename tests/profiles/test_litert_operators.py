"""One-operator models against the real LiteRT's reference kernels."""

import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from support.case import (
    Case,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    indexes,
    spec,
    tensor,
)
from support.cases.random_cases import CHANNELS, OPS, Draw
from support.oracles import litert

EVERY_VALUE = np.arange(-128, 128)


def check(case):
    expected = litert.run_case(case)
    assert_informative(expected)
    assert_every_engine_gives(case, expected)
    return expected


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("op", OPS)
def test_seeded_case(op, seed):
    check(Draw(op, seed).case())


@pytest.mark.parametrize("op", OPS)
@pytest.mark.slow
def test_many_seeded_models_on_the_reference_backend(op):
    for seed in range(100, 200):
        case = Draw(op, seed).case()
        model = bittrue.load(case.model(), backend="reference")
        assert_same(model.run(case.feeds)["output"], litert.run_case(case), case)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("op", ["Quantize", "Dequantize"])
def test_uint8_conversions(op, seed):
    check(Draw(op, seed, "uint8").case())


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
@pytest.mark.slow
def test_channels_around_the_block_widths(op, channels):
    depth = 5 if op == "Conv2D" else channels
    shape = (1, 5, 7, depth)
    fixed = {"taps": (3, 3), "dilations": (1, 1), "strides": (1, 1), "padding": "SAME"}
    check(Draw(op, channels).case(depth=depth, channels=channels, shape=shape, **fixed))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 14, 15, 29])
def test_pixels_and_depth_around_the_tile_sizes(count):
    check(Draw("FullyConnected", count).case(rows=count, depth=count, channels=40))


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
def test_an_image_of_many_bands(op):
    fixed = {"taps": (3, 3), "dilations": (1, 1), "strides": (2, 1), "padding": "SAME"}
    check(Draw(op, 0).case(depth=24, channels=24, shape=(2, 73, 61, 24), **fixed))


@pytest.mark.parametrize("output_scale", [0.3, 0.75, 1, 2, 4, 8, 3, 6, 1000])
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D", "FullyConnected"])
def test_every_small_total_at_ratios_with_ties(op, output_scale):
    values = EVERY_VALUE.reshape((256, 1) if op == "FullyConnected" else (1, 16, 16, 1))
    weights = np.full((1,) * values.ndim, 100 if output_scale > 100 else 1)
    inputs = [tensor(values), tensor(weights), tensor([0], dtype="int32")]
    check(Case(op, inputs, spec(output_scale, 3)))


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D", "FullyConnected"])
def test_totals_near_the_ends_of_int32(op):
    bias = np.linspace(-(2**31) + 2**15, 2**31 - 2**15, 40).astype(np.int32)
    shape = {"Conv2D": (40, 1, 1, 1), "DepthwiseConv2D": (1, 1, 1, 40), "FullyConnected": (40, 1)}
    scales = 2.0 ** -np.linspace(23, 33, 40)
    axis = shape[op].index(40)
    inputs = [
        tensor(np.reshape([-128, 127], (2, 1, 1, 1)[: len(shape[op])])),
        tensor(np.full(shape[op], -128), scales, axis=axis),
        tensor(bias, scales, dtype="int32", axis=0),
    ]
    check(Case(op, inputs, spec(1, -5)))


@pytest.mark.parametrize("code", [-128, 127])
def test_the_largest_products_do_not_saturate_on_the_way(code):
    weights = np.repeat(np.arange(-128, 128, 15), 64).reshape(-1, 1, 1, 64)
    weights[-1] = 127
    inputs = [
        tensor(np.full((1, 2, 2, 64), code), zero_point=-1 - code),
        tensor(weights),
        tensor(np.zeros(len(weights)), dtype="int32"),
    ]
    check(Case("Conv2D", inputs, spec(2**14 + 77)))


@pytest.mark.parametrize(
    "scales", [(1, 1, 2), (1, 1, 4), (0.5, 1, 2), (0.1, 0.2, 0.3), (0.0123, 0.0456, 0.0501)]
)
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_every_pair_of_codes(op, scales):
    first, second = np.meshgrid(EVERY_VALUE, EVERY_VALUE)
    output_scale = scales[0] * scales[1] * scales[2] * 128 if op == "Mul" else scales[2]
    output_scale = max(output_scale, 60 * scales[0] * scales[1]) if op == "Mul" else output_scale
    inputs = [tensor(first, scales[0], 3), tensor(second, scales[1], -7)]
    check(Case(op, inputs, spec(output_scale, 1)))


def test_the_ratio_of_mul_has_the_runtimes_precision():
    """A ratio taken in float32 and one in float64 part only on a few of all 65,536 pairs."""
    rng = np.random.default_rng(0)
    first, second = np.meshgrid(EVERY_VALUE, EVERY_VALUE)
    for scales in rng.uniform(0.01, 0.03, (150, 3)):
        inputs = [tensor(first, scales[0], -128), tensor(second, scales[1], -100)]
        case = Case("Mul", inputs, spec(scales[2] * 4, -128))
        assert_same(case.run(), litert.run_case(case), case)


@pytest.mark.parametrize("scale", [0.004, 0.03, 0.11, 0.9, 20.0])
def test_softmax_of_every_distance(scale):
    """Rows of three reach the rare totals at which a float softmax rounds the other way."""
    rows = np.stack([np.full((256, 256), 127), *np.meshgrid(EVERY_VALUE, EVERY_VALUE)], -1)
    case = Case("Softmax", [tensor(rows, scale)], spec(1 / 256, -128))
    assert_every_engine_gives(case, litert.run_case(case))


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7, 49])
def test_mean_of_every_total(count):
    totals = np.arange(-120 * count, 120 * count)
    values = (totals[:, None] + np.arange(count)) // count
    check(Case("Mean", [tensor(values), indexes([1])], spec()))


@pytest.mark.parametrize("filter_size", [(1, 2), (2, 2), (2, 3), (7, 7)])
def test_average_ties_and_borders(filter_size):
    image = np.random.default_rng(0).integers(-9, 9, (1, 9, 9, 20))
    attributes = {"filter_size": filter_size, "padding": "SAME"}
    check(Case("AveragePool2D", [tensor(image, 0.5, 4)], spec(0.5, 4), attributes))


@pytest.mark.parametrize("activation", ["RELU", "RELU1", "RELU6"])
@pytest.mark.parametrize("scale", [0.4, 2 / 7, 12 / 35, 0.01])
def test_activation_limits_on_ties(activation, scale):
    inputs = [tensor(EVERY_VALUE, scale), tensor([0], scale)]
    check(Case("Add", inputs, spec(scale, -9), {"activation": activation}))


def test_quantize_just_below_a_half():
    values = np.float32([0.49999997, -0.49999997, 0.5, -0.5, 1.5, 2.5, 127.5, -128.5, 1e9, -1e9])
    check(Case("Quantize", [Tensor(values)], spec()))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_conversions_per_channel(axis):
    rng = np.random.default_rng(axis)
    shape = (3, 5, 37)
    count = shape[axis]
    quantization = Quantization(rng.uniform(0.01, 0.1, count), rng.integers(-9, 9, count), axis)
    real = Tensor(rng.normal(0, 2, shape).astype(np.float32))
    codes = check(Case("Quantize", [real], TensorSpec("int8", quantization)))
    check(Case("Dequantize", [Tensor(codes, quantization)], TensorSpec("float32")))


def test_fully_connected_with_a_weight_zero_point():
    case = Draw("FullyConnected", 2).case(per_channel=False, activation="NONE")
    values, weights, bias = case.inputs
    weights = tensor(weights.data, weights.quantization.scale, 9)
    check(case.but(inputs=[values, weights, bias]))
