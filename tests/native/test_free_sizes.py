"""Code that is compiled once runs every size, with an unreadable page against each buffer."""

import itertools
import random

import numpy as np
import pytest

import bittrue
from bittrue import Quantization
from bittrue.formats.tflite.writer import write_tflite
from bittrue.native import jit, program
from support.case import assert_informative, assert_same
from support.engines import ISAS, using
from support.free_sizes import freed, only_compiled_code
from support.models.graphs import GraphBuilder
from support.models.onnx_models import Net
from support.models.valid import OPERATORS
from support.oracles import litert
from support.oracles import onnxruntime as oracle

# 1, each side of every tile and vector, and large.
LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 31, 32, 33, 63, 65, 130, 301)
IMAGES = (*itertools.product((1, 2, 3), repeat=2), (4, 9), (7, 8), (16, 15), (17, 33), (90, 131))
ONLY_FIXED_SIZES = {"SpaceToBatchNd", "BatchToSpaceNd"}


def image_network():
    """Every way to convolve, and what classifiers and segmenters have around that."""
    g, rng = GraphBuilder(), np.random.default_rng(0)
    q, any_shape = {"quantization": Quantization(1, -3)}, (1, 1, 1, 1)

    def layer(op, x, shape, reach=127, **attributes):
        depth, count = (
            (shape[1] * shape[2], shape[3]) if op[0] == "D" else (np.prod(shape[1:]), shape[0])
        )
        scale = Quantization(1.5 / reach / depth**0.5)
        weights = g.constant(rng.integers(-reach, reach + 1, shape), quantization=scale)
        bias = g.constant(rng.integers(-99, 99, count), "int32", scale)
        attributes |= {"depth_multiplier": 1} if op[0] == "D" else {}
        return g.node(
            op,
            [x, weights, bias],
            f"t{len(g.nodes)}",
            any_shape,
            {"padding": "SAME"} | attributes,
            **q,
        )

    x = g.input("x", (1, 1, 1, 3), signature=(-1, -1, -1, 3), **q)
    first = layer("Conv2D", x, (32, 3, 3, 3), strides=(2, 2))
    winograd = layer("Conv2D", first, (32, 3, 3, 32))
    both = g.node("Add", [first, winograd], "sum", any_shape, **q)
    expanded = layer("Conv2D", both, (40, 1, 1, 32), reach=70)
    margins = g.indexes([[0, 0], [1, 1], [1, 1], [0, 0]])
    padded = g.node("Pad", [expanded, margins], "padded", any_shape, **q)
    depthwise = layer("DepthwiseConv2D", padded, (1, 3, 3, 40), padding="VALID", strides=(2, 2))
    dilated = layer("Conv2D", depthwise, (9, 3, 2, 40), reach=70, dilations=(2, 3))
    window = {"filter_size": (3, 3), "strides": (2, 1), "padding": "SAME"}
    pooled = g.node("AveragePool2D", [dilated], "pooled", any_shape, window, **q)
    sizes = g.node("Shape", [x], "shape", (4,), dtype="int32", quantization=None)
    corner = [sizes, g.indexes([1]), g.indexes([2])]
    sides = g.node("Slice", corner, "sides", (2,), dtype="int32", quantization=None)
    resized = g.node("ResizeBilinear", [pooled, sides], "resized", any_shape, **q)
    joined = g.node("Concatenation", [resized, x], "joined", any_shape, {"axis": 3}, **q)
    mask = g.node(
        "ArgMax", [joined, g.indexes(3)], "mask", (1, 1, 1), dtype="int64", quantization=None
    )
    mean = g.node(
        "Mean", [depthwise, g.indexes([1, 2])], "mean", (1, 40), quantization=Quantization(0.3)
    )
    return g.model(mask, mean, joined)


def attention_network():
    """A decoder's layer, as exporters write it, with a cache of past keys and values."""
    net, int64 = Net(3), np.int64
    x, mask = net.input("x", ["batch", "new", 24]), net.input("mask", ["batch", "all"])
    past = [net.input(name, ["batch", 2, "past", 12]) for name in ("keys", "values")]

    def size(tensor, axis):
        return net.Gather(net.Shape(tensor), int64([axis]))

    def heads():
        quantized, scale, zero_point = net.DynamicQuantizeLinear(x, outputs=3)
        weights = net.rng.integers(-60, 60, (24, 24), np.int8)
        product = net.Cast(net.MatMulInteger(quantized, weights, zero_point), to=1)
        scaled = net.Mul(product, net.Mul(scale, np.float32(0.004)))
        shape = net.Concat(size(x, 0), size(x, 1), int64([2, 12]), axis=0)
        return net.Transpose(net.Reshape(scaled, shape), perm=[0, 2, 1, 3])

    keys, values = (net.Concat(each, heads(), axis=2) for each in past)
    scores = net.Div(net.MatMul(heads(), net.Transpose(keys, perm=[0, 1, 3, 2])), np.float32(3.5))
    allowed = np.tril(np.ones((1, 1, 400, 400), bool))
    starts, ends = net.Concat(size(past[0], 2), int64([0]), axis=0), size(keys, 2)
    causal = net.Slice(allowed, starts, net.Concat(ends, ends, axis=0), int64([2, 3]))
    scores = net.Where(causal, scores, np.float32(-1e9))
    scores = net.Add(scores, net.Unsqueeze(mask, int64([1, 2])))
    mixed = net.Transpose(net.MatMul(net.Softmax(scores), values), perm=[0, 2, 1, 3])
    rows = net.Reshape(mixed, int64([0, -1, 24]))
    centered = net.Sub(rows, net.ReduceMean(rows, axes=[-1]))
    return net.model(centered, keys, net.ReduceMean(centered, axes=[1]))


def attention_inputs(batch, new, past):
    rng = np.random.default_rng([batch, new, past])
    shapes = {"x": (batch, new, 24), "mask": (batch, past + new)}
    shapes |= dict.fromkeys(("keys", "values"), (batch, 2, past, 12))
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def loaded(content, isa, **options):
    with using(isa) as backend:
        return bittrue.load(content, backend=backend, **options)


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.slow
def test_images_of_any_size_equal_litert(isa):
    model = loaded(content := image_network(), isa)
    for height, width in IMAGES:
        feeds = {
            "x": np.random.default_rng(width).integers(-128, 128, (2, height, width, 3), np.int8)
        }
        with only_compiled_code():
            actual = model.run(feeds)
        assert_same(
            list(actual.values()), list(litert.run(content, feeds).values()), (height, width)
        )
    assert_informative(actual["joined"][..., :9])


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.slow
def test_attention_of_any_length_equals_the_reference(isa):
    network = attention_network()
    model = loaded(network.SerializeToString(), isa)
    reference = bittrue.load(network.SerializeToString(), backend="reference")
    for sizes in (*((1 + n % 2, n, 0) for n in LENGTHS), *((1, 1, n) for n in LENGTHS), (3, 5, 9)):
        feeds = attention_inputs(*sizes)
        with only_compiled_code():
            actual = list(model.run(feeds).values())
        assert_same(actual, list(reference.run(feeds).values()), sizes)
    for ours, theirs in zip(actual, oracle.run(network, feeds).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("isa", ISAS)
def test_int8_attention_of_any_length_equals_litert(isa):
    g, q = GraphBuilder(), {"quantization": Quantization(0.1, 5)}
    x, y = (g.input(name, (1, 2, 1, 9), signature=(1, 2, -1, 9), **q) for name in "xy")
    steps = {"quantization": Quantization(4, -2)}
    scores = g.node("BatchMatMul", [x, y], "scores", (1, 2, 1, 1), {"adj_y": True}, **steps)
    shares = g.node(
        "Softmax",
        [scores],
        "shares",
        (1, 2, 1, 1),
        {"beta": 0.02},
        quantization=Quantization(1 / 256, -128),
    )
    mixed = g.node("BatchMatMul", [shares, y], "mixed", (1, 2, 1, 9), **q)
    turned = g.node("Transpose", [y, g.indexes([0, 1, 3, 2])], "turned", (1, 2, 9, 1), **q)
    content = g.model(mixed, g.node("BatchMatMul", [mixed, turned], "again", (1, 2, 1, 1), **steps))
    model, rng = loaded(content, isa), np.random.default_rng(0)
    for lengths in zip(LENGTHS, LENGTHS[5:] + LENGTHS[:5], strict=True):
        feeds = {
            k: rng.integers(-128, 128, (1, 2, n, 9), np.int8)
            for k, n in zip("xy", lengths, strict=True)
        }
        with only_compiled_code():
            actual = model.run(feeds)
        assert_same(list(actual.values()), list(litert.run(content, feeds).values()), lengths)
    assert_informative(actual["again"])


def test_a_batch_that_a_slice_cuts_runs_whole():
    net = Net()
    network = net.model(net.Slice(net.input("x", ["batch", 2]), np.int64([0]), np.int64([3])))
    values = net.random(5, 2)
    (actual,) = bittrue.load(network.SerializeToString()).run({"x": values}).values()
    assert_same(actual, values[:3])


@pytest.fixture(scope="module")
def attention():
    return bittrue.load(attention_network().SerializeToString(), threads=3)


@pytest.mark.slow
def test_threads_change_no_bit(attention, monkeypatch):
    monkeypatch.setattr(program, "_MIN_SHARED_PROGRAM", 1)
    monkeypatch.setattr(program, "_MIN_SHARE", 1)
    images = bittrue.load(image_network(), threads=3)
    image = {"x": np.random.default_rng(0).integers(-128, 128, (1, 75, 50, 3), np.int8)}
    for model, feeds in ((attention, attention_inputs(2, 77, 20)), (images, image)):
        shapes = tuple(feeds[each.name].shape for each in model.inputs)
        assert model._executor.plans.to_run(shapes).stages[0].program.max_threads >= 3
        traced = model.trace(feeds)
        for name, values in model.run(feeds).items():
            assert_same(values, traced[name])


def test_attention_takes_no_memory_by_the_square_of_the_length(attention):
    def arena(length):
        shapes = tuple(attention_inputs(4, length, 0)[x.name].shape for x in attention.inputs)
        return attention._executor.plans.to_run(shapes).stages[0].program.arena_size

    # One tensor of scores would take this much. What is left is mostly the mask's bytes.
    assert arena(400) < 4 * 2 * 400 * 400 * 4 // 4


def test_an_empty_request_compiles_nothing(attention, monkeypatch):
    monkeypatch.setattr(jit, "compile_source", None)
    model = bittrue.load(image_network(), backend="reference")
    assert model.run({"x": np.zeros((0, 5, 5, 3), np.int8)})["joined"].shape == (0, 5, 5, 12)
    with pytest.raises(bittrue.InvalidInput, match=r"'x' has size 0 on axis 1.*at least 1"):
        attention.run(attention_inputs(1, 0, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            attention_inputs(1, 500, 0),
            r"input 'x' has size 500 on axis 1 \('new'\); .* at most 400",
        ),
        (attention_inputs(1, 2, 399), "input '(x|keys)' has size .*; the model takes at most"),
        (
            {"mask": np.zeros((1, 9), np.float32)},
            r"'mask' has size 9 on axis 1 \('all'\); it must be 7",
        ),
    ],
    ids=["too long", "too long with its past", "unlike the others"],
)
def test_a_wrong_size_is_refused_in_the_callers_terms(attention, change, message):
    with pytest.raises(bittrue.InvalidInput, match=message):
        attention.run(attention_inputs(1, 3, 4) | change)


def test_a_free_size_of_one_still_broadcasts(attention):
    feeds = attention_inputs(2, 3, 4) | {"mask": np.float32([[0.5], [-2]])}
    spread = feeds | {"mask": feeds["mask"].repeat(7, 1)}
    assert_same(list(attention.run(feeds).values()), list(attention.run(spread).values()))


def test_code_from_the_disk_cache_takes_any_size(attention, tmp_path, monkeypatch):
    monkeypatch.setenv("BITTRUE_CACHE_DIR", str(tmp_path))
    bittrue.load(content := attention_network().SerializeToString())
    feeds = attention_inputs(2, 19, 6)
    with only_compiled_code():
        actual = bittrue.load(content).run(feeds)
    assert_same(list(actual.values()), list(attention.run(feeds).values()))


def test_sizes_that_pass_through_floats():
    """PyTorch exports an interpolation by a factor so."""
    net = Net()
    x = net.input("x", [1, "length"])
    scaled = net.Floor(net.Mul(net.Cast(net.Shape(x), to=1), np.float32([1, 0.7])))
    network = net.model(net.Slice(x, np.int64([0, 0]), net.Cast(scaled, to=7)))
    model = bittrue.load(network.SerializeToString())
    for length in (2, 10, 30, 91):
        feeds = {"x": net.random(1, length)}
        with only_compiled_code():
            actual = model.run(feeds)
        assert_same(list(actual.values()), list(oracle.run(network, feeds).values()))


@pytest.mark.slow
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("op", OPERATORS)
def test_every_operator_keeps_its_kernel_and_its_results(op):
    make, datatypes = OPERATORS[op]
    for seed in range(3):
        rng = random.Random(f"{op}{seed}")
        case = make(seed, "int8" if "int8" in datatypes and seed else rng.choice(datatypes))
        graph = case.graph()
        # Channels stay fixed, and so do the operands that say how many axes there are.
        first = graph.tensors[graph.inputs[0]].shape if graph.inputs else ()
        free = {size for size in first[: max(len(first) - 1, 1)] if size > 1}

        def axes_of(x, free=free):
            return [n for n, size in enumerate(x.shape[: max(len(x.shape) - 1, 1)]) if size in free]

        content = write_tflite(freed(graph, axes_of))
        model, reference = (bittrue.load(content, backend=x) for x in ("auto", "reference"))
        if op not in ONLY_FIXED_SIZES and bittrue.load(case.model()).backend == "native":
            assert model.backend == "native"
        for sizes in ({}, *({x: rng.choice((0, *LENGTHS[:17])) for x in free} for _ in range(6))):
            feeds = {}
            for name, x in case.feeds.items():
                shape = [
                    sizes.get(size, size) if n in axes_of(x) else size
                    for n, size in enumerate(x.shape)
                ]
                feeds[name] = np.resize(x, shape)
            try:
                expected = reference.run(feeds)
            except bittrue.Error as error:
                assert sizes
                with pytest.raises(type(error)):
                    model.run(feeds)
            else:
                assert_same(list(model.run(feeds).values()), list(expected.values()), sizes)


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize(("heads", "rows"), [(4, 1), (-1, 4)])
def test_a_product_of_few_rows_and_a_free_depth(heads, rows):
    """A decoder's step multiplies its probabilities by the values so."""
    g, rng, q = GraphBuilder(), np.random.default_rng(0), {"quantization": Quantization(0.1, 3)}
    a = g.input("a", (1, 4, rows, 1), signature=(1, heads, rows, -1), **q)
    b = g.input("b", (1, 4, 1, 32), signature=(1, heads, -1, 32), **q)
    y = g.node("BatchMatMul", [a, b], "y", (1, 4, rows, 32), quantization=Quantization(9))
    model = bittrue.load(content := g.model(y))
    for depth in (1, 7, 33):
        shapes = {"a": (1, 4, rows, depth), "b": (1, 4, depth, 32)}
        feeds = {name: rng.integers(-128, 128, x, np.int8) for name, x in shapes.items()}
        with only_compiled_code():
            actual = model.run(feeds)["y"]
        assert_same(actual, bittrue.load(content, backend="reference").run(feeds)["y"])
        assert_informative(actual)
