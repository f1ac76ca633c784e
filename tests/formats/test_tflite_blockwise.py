"""Weights of four bits with a scale for each block, as AI Edge Quantizer writes them."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import bittrue
from bittrue import InvalidInput, InvalidModel, Quantization, Unsupported
from bittrue.formats import read_model
from support.case import assert_close, assert_informative, assert_same
from support.engines import ISAS, using
from support.harness.guard_pages import guard_pages  # noqa: F401
from support.models.file_objects import packed, unpacked
from support.models.graphs import GraphBuilder
from support.oracles import litert

FLOAT = {"dtype": "float32", "quantization": None}
RNG = np.random.default_rng(4)


def blockwise(op, shape, weights, block, is_free=False, has_bias=False, **attributes):
    """The file as objects. The weights are tensor 1, and their scales tensor 2."""
    g, is_product = GraphBuilder(), op != "EmbeddingLookup"
    signature = (-1, *shape[1:]) if is_free else shape
    x = g.input(
        "x",
        shape,
        dtype="float32" if is_product else "int32",
        quantization=None,
        signature=signature,
    )
    w = g.constant(RNG.integers(-8, 8, weights))
    g.constant(RNG.uniform(0.01, 0.1, (weights[0], weights[1] // block)), "float16", None)
    bias = [g.constant(RNG.normal(size=weights[0]), **FLOAT)] if has_bias else []
    y = g.node(op, [x, w, *bias], "y", (1, 1), attributes, **FLOAT)
    model = unpacked(g.model(y, int4_constants={w}))
    model.subgraphs[0].tensors[w].quantization = quantization = schema.QuantizationParametersT()
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = schema.BlockwiseQuantizationT(scales=2, zeroPoints=-1, blockSize=block)
    return model


LAYERS = [
    ((1, 128), (20, 128), 32, {"has_bias": True, "activation": "RELU"}),
    ((2, 27, 64), (9, 64), 64, {"keep_num_dims": True, "is_free": True}),
    ((3, 2, 48), (16, 96), 16, {"has_bias": True, "activation": "RELU1"}),
]


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize(
    "engine", ["reference", *(pytest.param(x, marks=pytest.mark.slow) for x in ISAS)]
)
@pytest.mark.parametrize(("shape", "weights", "block", "options"), LAYERS)
def test_a_layer_equals_litert(shape, weights, block, options, engine):
    content = packed(blockwise("FullyConnected", shape, weights, block, **options))
    feeds = {"x": RNG.normal(0.3, 0.4, shape).astype(np.float32)}
    expected = litert.run(content, feeds, litert.OPTIMIZED)["y"]
    assert_informative(expected)
    with using(engine) as backend:
        assert_same(bittrue.load(content, backend=backend).run(feeds)["y"], expected)


def test_a_layer_stays_packed_and_is_close_to_xnnpack():
    content = packed(blockwise("FullyConnected", (5, 128), (24, 128), 32))
    graph, _ = read_model(content)
    assert graph.constants[graph.nodes[0].inputs[1]].nbytes == 24 * 128 // 2
    feeds = {"x": RNG.normal(size=(5, 128)).astype(np.float32)}
    actual = bittrue.load(content, "xnnpack", "native").run(feeds)["y"]
    assert_close(actual, litert.run(content, feeds, litert.DEFAULT)["y"], 1e-5)


@pytest.mark.parametrize("backend", ["reference", pytest.param("native", marks=pytest.mark.slow)])
def test_an_embedding_equals_litert(backend):
    content = packed(blockwise("EmbeddingLookup", (4,), (30, 96), 32))
    model, feeds = bittrue.load(content, backend=backend), {"x": np.int32([29, 0, 7, 7])}
    assert_same(model.run(feeds)["y"], litert.run(content, feeds)["y"])
    with pytest.raises(InvalidInput, match="holds the index -1"):
        model.run({"x": np.int32([1, 2, -1, 3])})


@pytest.mark.parametrize(
    ("op", "details", "error", "message"),
    [
        ("FullyConnected", {"blockSize": 24}, InvalidModel, "which blocks of 24 do not fit"),
        ("FullyConnected", {"scales": 0}, InvalidModel, "needs 16 constant float16 scales"),
        ("FullyConnected", {"zeroPoints": 2}, Unsupported, "other than constant, symmetric"),
        ("FullyConnected", {"blockShape": [1, 32]}, Unsupported, "other than constant, symmetric"),
        ("BatchMatMul", {}, Unsupported, "blockwise weights outside FullyConnected"),
    ],
)
def test_refusals(op, details, error, message):
    model = blockwise(op, (1, 64), (8, 64), 32)
    vars(model.subgraphs[0].tensors[1].quantization.details).update(details)
    with pytest.raises(error, match=message):
        bittrue.load(packed(model))


@pytest.mark.slow
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("engine", ISAS)
@pytest.mark.parametrize(("rows", "is_asymmetric"), [(1, True), (53, False)])
def test_a_layer_with_a_scale_for_each_row_of_weights(rows, is_asymmetric, engine):
    g, scales = GraphBuilder(), Quantization(RNG.uniform(0.01, 0.1, 21), axis=0)
    x, w = (
        g.input("x", (rows, 72), **FLOAT),
        g.constant(RNG.integers(-8, 8, (21, 72)), "int8", scales),
    )
    attributes = {"asymmetric_quantize_inputs": is_asymmetric, "activation": "RELU6"}
    inputs = [x, w, g.constant(RNG.normal(size=21), **FLOAT)]
    y = g.node("FullyConnected", inputs, "y", (rows, 21), attributes, **FLOAT)
    content, feeds = g.model(y, int4_constants={w}), {"x": RNG.normal(size=(rows, 72)).astype("f")}
    with using(engine) as backend:
        actual = bittrue.load(content, backend=backend).run(feeds)["y"]
    assert_same(actual, litert.run(content, feeds)["y"])


def test_weights_of_two_bits():
    g = GraphBuilder()
    x, w = g.input("x", (3, 20), **FLOAT), g.constant(np.zeros((6, 20)), "int8", Quantization(0.1))
    model = unpacked(g.model(g.node("FullyConnected", [x, w], "y", (3, 6), **FLOAT)))
    stored = model.subgraphs[0].tensors[w]
    stored.type = schema.TensorType.INT2
    model.buffers[stored.buffer].data = RNG.integers(0, 256, 30, np.uint8)
    content, feeds = packed(model), {"x": RNG.normal(size=(3, 20)).astype(np.float32)}
    actual = bittrue.load(content, backend="reference").run(feeds)["y"]
    assert_same(actual, litert.run(content, feeds)["y"])
