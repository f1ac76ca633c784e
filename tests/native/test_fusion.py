"""Merged nodes give what the nodes give one by one, and are merged only where they may be."""

import numpy as np
import pytest

import bittrue
from bittrue import Quantization
from bittrue.native.kernel import generate
from support.case import assert_informative, assert_same
from support.engines import ISAS, using
from support.models.graphs import GraphBuilder
from support.oracles import litert

RNG = np.random.default_rng(0)
CODES = {"quantization": Quantization(0.5, -7)}
REAL = {"dtype": "float32", "quantization": None}
WHOLE = {"dtype": "int32", "quantization": None}


def check(content, feeds, kernels, isa=None):
    with using(isa or "portable") as backend:
        model = bittrue.load(content, backend=backend)
    (stage,) = model._executor.plans.stored.stages
    assert len(stage.program.linked.invocations) == kernels
    expected = litert.run(content, feeds)
    assert_same(list(model.run(feeds).values()), list(expected.values()))
    assert_informative(list(expected.values())[-1])
    return model


def padded_convolution(op, margins, attributes, value=None, exposes_padding=False):
    g, shape = GraphBuilder(), np.array([1, 9, 8, 6])
    operands = [g.input("x", shape, **CODES), g.indexes(margins)]
    operands += [] if value is None else [g.constant([value], **CODES)]
    padded_shape = shape + np.sum(margins, 1)
    padded = g.node("Pad" if value is None else "PadV2", operands, "padded", padded_shape, **CODES)
    count = padded_shape[3]
    filters = RNG.integers(-127, 128, (count if op == "Conv2D" else 1, 3, 3, count))
    bias = g.constant(RNG.integers(-99, 99, count), "int32", Quantization(0.5))
    attributes = attributes | ({} if op == "Conv2D" else {"depth_multiplier": 1})
    output = {"quantization": Quantization(300, 5)}
    y = g.node(op, [padded, g.constant(filters), bias], "y", (1, 1, 1, count), attributes, **output)
    return g.model(*[padded] * exposes_padding, y), {"x": RNG.integers(-128, 128, shape, np.int8)}


SIDES = [[0, 0], [1, 2], [4, 0], [0, 0]]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"strides": (2, 2)}, {"padding": "SAME", "strides": (2, 3)}, {"dilations": (2, 1)}],
    ids=["plain", "strided", "padded twice", "dilated"],
)
@pytest.mark.usefixtures("guard_pages")
def test_a_pad_joins_its_convolution(isa, op, attributes):
    check(*padded_convolution(op, SIDES, attributes), kernels=1, isa=isa)


@pytest.mark.parametrize(
    ("margins", "options", "kernels"),
    [
        (SIDES, {"value": -7}, 1),
        (SIDES, {"value": 0}, 2),
        (SIDES, {"exposes_padding": True}, 2),
        ([[0, 0], [1, 1], [1, 1], [0, 2]], {}, 2),
    ],
    ids=["the zero point", "another value", "needed", "channels"],
)
def test_when_a_pad_stays(margins, options, kernels):
    check(*padded_convolution("Conv2D", margins, {}, **options), kernels)


def chain(exposes_middle=False):
    """A value that is read twice, operands that broadcast, and codes at both ends."""
    g, shape = GraphBuilder(), (3, 5, 37)
    x, column = g.input("x", shape, **CODES), g.input("column", (3, 5, 1), **REAL)
    real = g.node("Dequantize", [x], "real", shape, **REAL)
    moved = g.node("Sub", [real, column], "moved", shape, **REAL)
    row = g.constant(RNG.uniform(1, 2, 37), "float32", None)
    scaled = g.node("Div", [moved, row], "scaled", shape, **REAL)
    product = g.node("Mul", [scaled, moved], "product", shape, **REAL)
    y = g.node("Quantize", [product], "y", shape, quantization=Quantization(17, -128))
    feeds = {"x": RNG.integers(-128, 128, shape, np.int8), "column": RNG.random((3, 5, 1), "f")}
    return g.model(*[moved] * exposes_middle, y), feeds


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("exposes_middle", "kernels"), [(False, 1), (True, 2)])
@pytest.mark.usefixtures("guard_pages")
def test_elementwise_nodes_form_a_chain(isa, exposes_middle, kernels):
    content, feeds = chain(exposes_middle)
    traced = check(content, feeds, kernels, isa).trace(feeds)
    assert_same(list(traced.values()), [litert.trace(content, feeds)[name] for name in traced])
    assert len(traced) == 5


@pytest.mark.parametrize("samples", [1, 3])
def test_a_value_with_no_result_inside_a_chain_is_named(samples, backend):
    g = GraphBuilder()
    x = g.input("x", (1, 40), **WHOLE)
    less = g.node("Sub", [x, g.indexes([5])], "less", (1, 40), **WHOLE)
    y = g.node("FloorDiv", [g.indexes([-1000]), less], "y", (1, 40), **WHOLE)
    model = bittrue.load(g.model(y), backend=backend)
    values = np.tile(np.arange(6, 46, dtype=np.int32), (samples, 1))
    values[-1, 33] = 5
    with pytest.raises(
        bittrue.InvalidInput, match=r"'less' holds 0 at \[0, 33\]; division by zero"
    ):
        model.run({"x": values})
    values[-1, 33] = 4
    assert_same(model.run({"x": values})["y"], -1000 // (values - 5))


def test_a_value_that_meets_no_other_is_not_refused(backend):
    g = GraphBuilder()
    operands = g.input("a", (0, 2), **WHOLE), g.input("b", (2,), **WHOLE)
    model = bittrue.load(g.model(g.node("Div", operands, "y", (0, 2), **WHOLE)), backend=backend)
    assert model.run({"a": np.zeros((0, 2), np.int32), "b": [0, 1]})["y"].shape == (0, 2)


@pytest.mark.parametrize(("outputs", "kernels"), [("c", 2), ("bc", 3), ("ac", 3), ("d", 2)])
def test_reshapes_share_memory_unless_both_sides_are_the_callers(outputs, kernels):
    g = GraphBuilder()
    x = g.input("x", (4, 6))
    a = g.node("Reshape", [x, g.indexes([24])], "a", (24,))
    b = g.node("Add", [a, g.constant(range(24))], "b", (24,))
    c = g.node("Reshape", [b, g.indexes([4, 6])], "c", (4, 6))
    d = g.node("Sub", [c, x], "d", (4, 6))
    content = g.model(*({"a": a, "b": b, "c": c, "d": d}[name] for name in outputs))
    check(content, {"x": RNG.integers(-99, 99, (4, 6), np.int8)}, kernels)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("shape", "taps", "first", "second"),
    [
        ((1, 24, 9, 5), 1, {}, {"padding": "SAME"}),
        ((2, 27, 16, 8), 1, {}, {"padding": "SAME", "strides": (2, 2)}),
        ((2, 29, 7, 8), 1, {}, {"padding": "VALID", "dilations": (2, 1)}),
        ((1, 50, 8, 4), 1, {}, {"padding": "VALID", "strides": (5, 1)}),
        ((2, 43, 21, 3), 3, {"padding": "SAME", "strides": (2, 2)}, {"padding": "SAME"}),
    ],
    ids=["plain", "strided", "dilated", "rows skipped", "after a window"],
)
@pytest.mark.parametrize("is_guarded", [False, True], ids=["in one go", "part by part"])
@pytest.mark.slow
def test_a_convolution_feeds_a_depthwise_one_through_a_ring(
    isa, shape, taps, first, second, is_guarded, monkeypatch, request
):
    monkeypatch.setattr("bittrue.native.fusion.convolutions._MIN_LINE_BUFFER_BYTES", 0)
    if is_guarded:
        request.getfixturevalue("guard_pages")
    g, any_shape = GraphBuilder(), (1, 1, 1, 40)

    def layer(op, x, weight_shape, attributes, scale, output):
        weights = g.constant(RNG.integers(-127, 128, weight_shape))
        bias = g.constant(RNG.integers(-99, 99, 40), "int32", Quantization(scale))
        return g.node(op, [x, weights, bias], op, any_shape, attributes, quantization=output)

    x = g.input("x", shape, **CODES)
    wide = layer("Conv2D", x, (40, taps, taps, shape[3]), first, 0.5, Quantization(128, 9))
    attributes = second | {"depth_multiplier": 1}
    y = layer("DepthwiseConv2D", wide, (1, 3, 3, 40), attributes, 128, Quantization(40_000, -3))
    check(g.model(y), {"x": RNG.integers(-128, 128, shape, np.int8)}, kernels=1, isa=isa)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Maximum"])
@pytest.mark.parametrize("second", ["codes", "a constant"])
def test_a_chain_from_bytes_to_bytes_on_every_code(isa, op, second):
    g, codes, shape = GraphBuilder(), np.arange(-128, 128, dtype=np.int8), (256, 256)
    feeds = {"x": np.repeat(codes[:, None], 256, 1)}
    left = g.node("Dequantize", [g.input("x", shape, **CODES)], "left", shape, **REAL)
    right = g.constant([[0.75]], "float32", None)
    if second == "codes":
        feeds["z"], z = (
            feeds["x"].T.copy(),
            g.input("z", shape, quantization=Quantization(0.013, 20)),
        )
        right = g.node("Dequantize", [z], "right", shape, **REAL)
    real = g.node(op, [left, right], "real", shape, **REAL)
    y = g.node("Quantize", [real], "y", shape, quantization=Quantization(0.5, 3))
    check(g.model(y), feeds, kernels=1, isa=isa)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("channels", [3, 16, 24, 40])
@pytest.mark.usefixtures("guard_pages")
def test_short_rows_are_taken_several_at_a_time(isa, channels):
    g, shape = GraphBuilder(), (1, 23, 23, channels)
    x, row = (
        g.input("x", shape, **CODES),
        g.input("row", (channels,), quantization=Quantization(0.2)),
    )
    feeds = {
        "x": RNG.integers(-128, 128, shape, np.int8),
        "row": RNG.integers(-128, 128, channels, np.int8),
    }
    check(g.model(g.node("Sub", [row, x], "y", shape)), feeds, kernels=1, isa=isa)


def test_a_chain_with_more_operands_than_a_kernel_takes_stays_apart():
    g = GraphBuilder()
    feeds = {f"x{n}": RNG.integers(-999, 999, 9, np.int32) for n in range(300)}
    terms = [g.input(name, (9,), **WHOLE) for name in feeds]
    half = g.node("AddN", terms[:150], "half", (9,), **WHOLE)
    check(g.model(g.node("AddN", [half, *terms[150:]], "y", (9,), **WHOLE)), feeds, kernels=2)


@pytest.mark.slow
def test_a_dequantize_that_is_refused_alone_and_repeated_in_a_chain(monkeypatch):
    def refusing(write, isa, kernel, call):
        if call.op == "Dequantize":
            raise bittrue.Unsupported("refused")
        return generate(write, isa, kernel, call)

    monkeypatch.setattr("bittrue.native.compiled_graph.generate", refusing)
    g, shape = GraphBuilder(), (5, 37)
    codes = g.node("Quantize", [g.input("x", shape, **REAL)], "codes", shape, **CODES)
    real = g.node("Dequantize", [codes], "real", shape, **REAL)
    content = g.model(real, g.node("Mul", [real, real], "square", shape, **REAL))
    feeds = {"x": RNG.normal(0, 9, shape).astype(np.float32)}
    actual, expected = bittrue.load(content).run(feeds), litert.run(content, feeds)
    assert_same(list(actual.values()), list(expected.values()))
