"""Whole networks, in every form that ONNX Runtime's quantizer writes, against that runtime."""

from collections import Counter

import numpy as np
import pytest

import bittrue
from bittrue.formats import read_model
from bittrue.native import jit
from support.models.onnx_models import NETWORKS, as_fma, feeds_for, inner_tensors, quantized
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx
from support.public_models import shared


def assert_same_integers(trace, expected, least):
    """The runtime renames the int8 tensors that it makes uint8, so those are found by value."""
    integers = {name: x for name, x in expected.items() if x.dtype.kind in "iu"}
    assert sum(len(np.unique(each)) > 2 for each in integers.values()) >= least
    raised = {(x.view(np.uint8) ^ 0x80).tobytes() for x in trace.values() if x.dtype == np.int8}
    codes = raised | {x.tobytes() for x in trace.values() if x.dtype.itemsize == 1}
    for name, values in integers.items():
        if name in trace:
            np.testing.assert_array_equal(trace[name], values, err_msg=name, strict=True)
        else:
            assert values.tobytes() in codes, name


def assert_same_outputs(actual, expected, tolerance=0.0):
    for name, values in actual.items():
        limit = tolerance * np.abs(expected[name]).max()
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=limit, strict=True)


@pytest.mark.parametrize(
    ("name", "spread", "least"),
    [("micro_kws_qoperator", 8, 12), ("micro_kws_qdq", 8, 12), ("shufflenet_v2_qoperator", 1, 90)],
)
def test_public_model_equals_the_runtime_in_every_integer_tensor(name, spread, least, tmp_path):
    path = shared(f"models/{name}/model.onnx")
    source, model = onnx.load(path), bittrue.load(path)
    reference = as_fma(source, tmp_path) if name.endswith("qdq") else source
    assert model.profile == "onnxruntime"
    for seed in range(3):
        feeds = {key: spread * x for key, x in feeds_for(source, seed).items()}
        expected, trace = inner_tensors(reference, feeds), model.trace(feeds)
        assert_same_integers(trace, expected, least)
        assert_same_outputs(model.run(feeds), expected)
        assert trace.keys() <= {each for node in source.graph.node for each in node.output}
        if reference is source:
            assert trace.keys() >= {name for name, x in expected.items() if x.dtype.kind in "iu"}


def test_layout_changes_only_at_the_edge_and_in_channel_shuffles():
    graph, _ = read_model(shared("models/shufflenet_v2_qoperator/model.onnx").read_bytes())
    moved = [graph.tensors[node.inputs[0]] for node in graph.nodes if node.op == "Transpose"]
    assert Counter(len(each.shape) for each in moved) == {4: 1, 5: 16}


FORMS = [
    ("QOperator", "uint8", "int8", True),
    ("QOperator", "uint8", "uint8", False),
    ("QOperator", "int8", "int8", True),
    ("QDQ", "uint8", "int8", False),
    ("QDQ", "uint8", "uint8", True),
    ("QDQ", "int8", "int8", True),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form)))
@pytest.mark.parametrize("network", NETWORKS)
def test_statically_quantized_network(network, form, tmp_path):
    source = quantized(NETWORKS[network](), tmp_path, *form)
    # The QOperator form leaves a ConvTranspose between pairs, whose weights the runtime quantizes.
    is_rewritten = form[0] == "QDQ" or network == "segmenter"
    reference = as_fma(source, tmp_path) if is_rewritten else source
    backend = "auto" if form in (FORMS[0], FORMS[-1]) else "reference"
    model, feeds = bittrue.load(source.SerializeToString(), backend=backend), feeds_for(source, 9)
    expected = inner_tensors(reference, feeds)
    if network == "segmenter" and form[0] == "QOperator":
        # The reference has its channels first, where the Resize rounds differently.
        expected = {k: x for k, x in expected.items() if not k.startswith(("Resize", "Softmax"))}
    assert_same_integers(model.trace(feeds), expected, least=4)
    outputs = oracle.run(oracle.as_on_vnni(source, tmp_path), feeds, oracle.UNOPTIMIZED)
    assert_same_outputs(model.run(feeds), outputs, 1e-6)

    graph, _ = read_model(source.SerializeToString())
    in_integers = [
        node
        for node in graph.nodes
        if node.op.endswith("Conv2D") and graph.tensors[node.outputs[0]].dtype != np.float32
    ]
    assert len(in_integers) == sum(x.op_type == "QLinearConv" for x in reference.graph.node)


@pytest.mark.parametrize("weights", ["int8", "uint8"])
@pytest.mark.parametrize("network", NETWORKS)
def test_dynamically_quantized_network(network, weights, tmp_path):
    source = quantized(NETWORKS[network](), tmp_path, "dynamic", weights=weights)
    model, feeds = (
        bittrue.load(tmp_path / "quantized.onnx", backend="reference"),
        feeds_for(source, 9),
    )
    expected = inner_tensors(source, feeds)
    assert_same_integers(model.trace(feeds), expected, least=4)
    assert_same_outputs(model.run(feeds), expected, 1e-5)


def test_a_free_batch_runs_on_the_code_of_one_sample(tmp_path, monkeypatch):
    source = quantized(NETWORKS["classifier"](("batch", 3, 16, 16)), tmp_path, "QOperator")
    model = bittrue.load(source.SerializeToString())
    assert model.backend == "native"
    monkeypatch.setattr(jit, "compile_source", lambda *_: pytest.fail("LLVM ran again"))
    feeds = {"x": np.random.default_rng(0).normal(0, 1, (5, 3, 16, 16)).astype(np.float32)}
    assert_same_outputs(model.run(feeds), inner_tensors(source, feeds))


@pytest.mark.parametrize("network", NETWORKS)
def test_float_network_with_free_sizes(network):
    fixed = feeds_for(NETWORKS[network](), 0)["x"].shape
    source = NETWORKS[network](("batch", fixed[1], *"hw"[: len(fixed) - 2]))
    model, rng = bittrue.load(source.SerializeToString()), np.random.default_rng(0)
    for batch, side in ((1, 38), (3, 44)):
        shape = batch, fixed[1], *(side, side + 2)[: len(fixed) - 2]
        feeds = {"x": rng.normal(0, 1, shape).astype(np.float32)}
        assert_same_outputs(model.run(feeds), oracle.run(source, feeds), 1e-5)
