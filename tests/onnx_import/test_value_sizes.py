"""Sizes that depend on values, against ONNX Runtime."""

import numpy as np
import pytest

import bittrue
from bittrue.native.backend import NativeBackend
from support.models.onnx_flow import assert_like_the_runtime, typed_model
from support.models.onnx_models import Net
from support.oracles.onnxruntime import onnx

ZERO = np.float32(0)


def detector(center=0, most=5, floor=0.25):
    net = Net()
    boxes, scores = net.input("boxes", ("n", "k", 4)), net.input("scores", ("n", 3, "k"))
    limits = np.array([most]), np.float32([0.25]), "" if floor is None else np.float32([floor])
    selected = net.NonMaxSuppression(boxes, scores, *limits, center_point_box=center)
    rows = net.GatherND(boxes, net.Gather(selected, np.array([0, 2]), axis=1))
    return typed_model(net, selected, net.Sigmoid(net.MatMul(rows, net.random(4, 8))))


def detections(seed, batch=2, count=40, gain=1):
    """Scores tie, overlaps meet the threshold, and some boxes are flat or flipped."""
    rng = np.random.default_rng(seed)
    boxes = rng.integers(-1, 6, (batch, count, 4)).astype(np.float32)
    return {"boxes": boxes, "scores": np.float32(gain * rng.integers(0, 8, (batch, 3, count)) / 8)}


@pytest.mark.parametrize(
    ("center", "most", "floor"),
    [
        (0, 5, 0.25),
        pytest.param(1, 2**63 - 1, 0.25, marks=pytest.mark.slow),
        pytest.param(0, 100, None, marks=pytest.mark.slow),
        pytest.param(0, 0, 0.25, marks=pytest.mark.slow),
    ],
)
def test_suppression(center, most, floor):
    requests = [detections(0), detections(1, 1, 300), detections(2, gain=0), detections(3, 1, 1)]
    _, wanted = assert_like_the_runtime(detector(center, most, floor), requests)
    assert not most or len({len(next(iter(each.values()))) for each in wanted}) > 2


@pytest.mark.slow
def test_the_nodes_around_stay_native_and_no_request_compiles(monkeypatch, caplog):
    model = bittrue.load(detector(most=100).SerializeToString())
    executor = model._executor
    slow = {executor.graph.nodes[n].op for n, x in executor.node_backends.items() if x != "native"}
    assert slow == {"NonMaxSuppression"}
    monkeypatch.setattr(NativeBackend, "compile", None)
    counts = {len(model.run(detections(n))[model.outputs[0].name]) for n in range(8)}
    assert len(counts) > 3 and not caplog.messages
    assert [each.shape_signature for each in model.outputs] == [(-1, 3), (-1, 8)]


def masked(net, x):
    places = net.Transpose(net.NonZero(net.Greater(x, ZERO)))
    return places, net.ScatterND(x, places, net.Neg(net.GatherND(x, places)))


def count_of(net, x):
    flags = net.Cast(net.Greater(x, ZERO), to=onnx.TensorProto.INT64)
    return net.ReduceSum(net.Reshape(flags, np.array([-1])))


def made_from_a_count(net, x):
    count = count_of(net, x)
    shape = net.Concat(count, np.array([4]), axis=0)
    steps = net.Range(np.int64(2), net.Squeeze(count), np.int64(1))
    spread = net.Expand(net.random(4), shape)
    turned = net.Reshape(spread, net.Concat(count, np.array([2, 2]), axis=0))
    return steps, turned, net.ConstantOfShape(shape), net.Tile(x, net.Min(shape, np.array([2])))


def cut_by_a_count(net, x):
    count, flat = count_of(net, x), net.Reshape(x, np.array([-1]))
    head, tail = (
        net.Slice(flat, np.array([0]), count),
        net.Slice(flat, net.Neg(count), np.array([99])),
    )
    padded = net.Pad(flat, net.Concat(count, np.array([1]), axis=0))
    return head, tail, padded, *net.TopK(flat, count, outputs=2)


def compressed(net, x):
    is_kept = net.Greater(net.ReduceMax(x, axes=[1], keepdims=0), np.float32(1))
    flags = net.Reshape(net.Less(x, ZERO), np.array([-1]))
    return net.Compress(x, is_kept, axis=0), net.Compress(x, flags)


def distinct(net, x):
    rows = net.Unique(net.Sign(x), axis=0, outputs=4)
    return *net.Unique(net.Round(x), sorted=0, outputs=4), *rows


@pytest.mark.parametrize(
    "build",
    [
        masked,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (made_from_a_count, cut_by_a_count, compressed, distinct)
        ),
    ],
)
def test_what_follows_a_count(build):
    net = Net()
    model = typed_model(net, *build(net, net.input("x", ("n", 3))))
    values = [net.random(7, 3), net.random(40, 3), -np.ones((2, 3), "f"), np.ones((1, 3), "f")]
    assert_like_the_runtime(model, [{"x": each} for each in values])


@pytest.mark.slow
def test_a_shape_that_is_an_input():
    net = Net()
    model = typed_model(net, net.Reshape(net.input("x", (4, 6)), net.input("to", (2,), "int64")))
    x = net.random(4, 6)
    requests = [{"x": x, "to": np.array(each)} for each in ([3, 8], [-1, 2], [0, 6], [24, 1])]
    loaded, _ = assert_like_the_runtime(model, requests)
    with pytest.raises(bittrue.InvalidInput, match=r"do not fill the shape \[5, 5\]"):
        loaded.run({"x": x, "to": np.array([5, 5])})


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_a_computed_size_counts_against_the_limits(backend):
    net = Net()
    model = typed_model(net, net.ConstantOfShape(net.input("size", (2,), "int64")))
    loaded = bittrue.load(model.SerializeToString(), backend=backend)
    for size in (2**20, 2**62):
        with pytest.raises(bittrue.LimitExceeded, match="the limit is 268,435,456 elements"):
            loaded.run({"size": np.array([size, size])})


def test_a_trace_has_the_sizes_of_its_request():
    model, feeds = detector(), detections(0)
    loaded = bittrue.load(model.SerializeToString(), backend="reference")
    traced = loaded.trace(feeds)
    assert list(traced) == [node.output[0] for node in model.graph.node]
    for name, values in loaded.run(feeds).items():
        np.testing.assert_array_equal(traced[name], values, strict=True)
