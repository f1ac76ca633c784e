"""Sampling, scattering, transforms and noise."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_flow import assert_like_the_runtime, subgraph, typed_model
from support.models.onnx_models import Net

REFERENCE = ["reference"]


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(mode, padding_mode, align_corners):
    net = Net()
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    result = net.GridSample(net.input("x", (2, 3, 4, 5)), net.input("at", (2, 9, 8, 2)), **options)
    # Eighths fall on pixels, and halfway between them.
    grids = net.random(2, 9, 8, 2, spread=1.5), np.round(net.random(2, 9, 8, 2) * 8) / 8
    requests = [{"x": net.random(2, 3, 4, 5), "at": each} for each in grids]
    assert_like_the_runtime(typed_model(net, result), requests, 1e-5, REFERENCE)


@pytest.mark.parametrize(("opset", "sampling_ratio"), [(11, 2), (16, 0)])
def test_roi_align(opset, sampling_ratio):
    net = Net()
    x, regions = net.input("x", (2, 3, 9, 11)), net.input("regions", (30, 4))
    options = {"output_height": 3, "output_width": 2, "sampling_ratio": sampling_ratio}
    result = net.RoiAlign(x, regions, np.arange(30) % 2, spatial_scale=0.5, **options)
    corners = np.sort(net.random(30, 2, 2, spread=12) + 10, 1).reshape(30, 4)
    feeds = {"x": net.random(2, 3, 9, 11), "regions": corners}
    assert_like_the_runtime(typed_model(net, result, opset=opset), [feeds], 1e-5, REFERENCE)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_scatters_with_repeated_and_negative_indexes(reduction):
    net = Net()
    x, indexes = net.input("x", (4, 5)), net.rng.integers(-4, 4, (3, 9))
    rows = net.ScatterND(x, indexes[..., None], net.random(3, 9, 5), reduction=reduction)
    elements = net.ScatterElements(x, indexes, net.random(3, 9), axis=1, reduction=reduction)
    model = typed_model(net, rows, elements, opset=18)
    assert_like_the_runtime(model, [{"x": net.random(4, 5)}], backends=REFERENCE)


def test_a_scatter_outside_the_tensor_is_refused():
    net = Net()
    result = net.ScatterND(net.random(4), net.input("at", (1, 1), "int64"), net.random(1))
    loaded = bittrue.load(net.model(result).SerializeToString(), backend="reference")
    with pytest.raises(bittrue.InvalidInput, match="holds the index -5, for an axis of size 4"):
        loaded.run({"at": np.array([[-5]])})


@pytest.mark.slow
@pytest.mark.parametrize(("length", "onesided"), [(16, 1), (20, 1), (16, 0)])
def test_short_time_transform(length, onesided):
    net = Net()
    x, window = net.input("x", ("n", "t", 1)), np.hanning(length).astype("f")
    model = typed_model(net, net.STFT(x, np.int64(5), window, np.int64(length), onesided=onesided))
    assert_like_the_runtime(model, [{"x": net.random(2, t, 1)} for t in (length, 99)])


@pytest.mark.parametrize("length", [1, 8, 15, 400])
@pytest.mark.parametrize("inverse", [0, 1])
def test_a_transform_has_the_runtimes_bits(length, inverse):
    net = Net()
    model = typed_model(net, net.DFT(net.input("x", (3, length, 2)), inverse=inverse))
    assert_like_the_runtime(model, [{"x": net.random(3, length, 2)}], backends=REFERENCE)


@pytest.mark.parametrize("backend", ["reference", pytest.param("auto", marks=pytest.mark.slow)])
def test_angles_have_the_runtimes_bits(backend):
    """The runtime gives the last values of a tensor to the C library, unless they fill a vector."""
    net = Net()
    x = net.input("x", (6, 4000))
    values = net.random(6, 4000) * np.float32([1e-3, 1, 100, 3e4, 1e9, 1e36])[:, None]
    values[0, :8] = 0, 1, -1, np.inf, -np.inf, np.nan, 25966, 18838
    model = typed_model(net, net.Sin(x), net.Cos(x), net.Atan(x))
    assert_like_the_runtime(model, [{"x": values}], backends=[backend])


def in_a_quantized_graph(net, x):
    return net.DynamicQuantizeLinear(x, outputs=3)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channels", "filters", "taps", "attributes"),
    [
        (300, 4, 20, {"strides": [5]}),
        (8, 1, 3, {"strides": [2], "group": 8, "pads": [1, 1], "output_padding": [1]}),
        (12, 3, 7, {"strides": [3], "group": 2, "pads": [3, 0]}),
        (5, 2, 2, {"strides": [4]}),
    ],
)
def test_a_transposed_signal_has_the_runtimes_bits(channels, filters, taps, attributes):
    net = Net()
    x, bias = net.input("x", ("n", channels, "t")), net.random(filters * attributes.get("group", 1))
    result = net.ConvTranspose(x, net.random(channels, filters, taps), bias, **attributes)
    model = typed_model(net, result, in_a_quantized_graph(net, result))
    assert_like_the_runtime(model, [{"x": net.random(2, channels, t)} for t in (9, 90)])


@pytest.mark.slow
def test_a_stretched_signal_and_a_mean_over_time_have_the_runtimes_bits():
    net = Net()
    x = net.input("x", ("t", 2, 9))
    stretched = net.Resize(x, "", np.float32([1, 1, 30]), mode="linear")
    means = net.ReduceMean(x, axes=[0]), net.ReduceSum(x, np.array([0]), keepdims=0)
    model = typed_model(net, stretched, *means, in_a_quantized_graph(net, x))
    assert_like_the_runtime(model, [{"x": net.random(t, 2, 9)} for t in (1, 45, 700)])


def test_noise_follows_from_the_request():
    net = Net()
    x = net.input("x", ("n",))
    normal, again = (net.RandomNormalLike(x, mean=3.0, scale=2.0) for _ in range(2))
    model = net.model(normal, again, net.RandomUniformLike(x, low=-1.0, high=5.0), net.Bernoulli(x))
    first, second = (bittrue.load(model.SerializeToString(), backend="reference") for _ in range(2))
    feeds = {"x": np.full(40_000, 0.25, "f")}
    results = list(first.run(feeds).values())
    np.testing.assert_array_equal(results, list(second.run(feeds).values()))
    # A mean's standard error is 0.01 at most.
    np.testing.assert_allclose(np.mean(results, 1), [3, 3, 2, 0.25], atol=0.05)
    np.testing.assert_allclose(np.std(results, 1), [2, 2, 3**0.5, 0.1875**0.5], atol=0.05)
    other = first.run({"x": feeds["x"] * 2})[normal]
    assert np.abs(np.corrcoef([*results[:2], other]) - np.eye(3)).max() < 0.03


def test_each_iteration_has_its_own_noise():
    net = Net()
    net.input("x", (1,))
    body = subgraph(
        lambda b, _, going: [going, b.RandomUniform(shape=[4])], at=("int64", ()), go=("bool", ())
    )
    model = net.model(rows := net.Loop(np.int64(3), np.array(True), body=body))
    loaded = bittrue.load(model.SerializeToString(), backend="reference")
    assert np.unique([loaded.run({"x": np.float32([n])})[rows] for n in range(2)]).size == 24
