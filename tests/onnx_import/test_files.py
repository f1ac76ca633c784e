"""What a file may hold: other files, operators that are missing, and damage."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import bittrue
from support.harness.server import serving
from support.models.onnx_models import NETWORKS, Net, feeds_for, inner_tensors, quantized
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx

X = {"x": np.float32([[1, 2]])}


@pytest.fixture
def folder(tmp_path):
    """Holds a model whose weights, [[1, 2], [3, 4]], are in a file beside it."""
    (tmp_path / "m").mkdir()
    net = Net()
    model = net.model(net.MatMul(net.input("x", (1, 2)), np.float32([[1, 2], [3, 4]])))
    options = {"location": "weights.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "m/model.onnx", save_as_external_data=True, **options)
    return tmp_path / "m"


def redirect(folder, **entries):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def test_external_data_is_read_from_the_models_folder(folder):
    assert bittrue.load(folder / "model.onnx").run(X)["MatMul0_0"].tolist() == [[7, 10]]
    with serving(folder.parent) as client:
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
        reply = client.post("/v2/models/m/infer", json={"inputs": [tensor]}).json()
        assert reply["outputs"][0]["data"] == [7, 10]


def test_external_data_needs_a_path(folder):
    with pytest.raises(bittrue.InvalidModel, match=r"'constant0' is kept in .* given as bytes"):
        bittrue.load((folder / "model.onnx").read_bytes())


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(folder, way):
    outside = (folder / "weights.bin").rename(folder.parent / "weights.bin")
    (folder / "link").symlink_to(outside)
    redirect(folder, location={"parent": "../weights.bin", "absolute": outside}.get(way, way))
    with pytest.raises(bittrue.InvalidModel, match="outside the model's folder"):
        bittrue.load(folder / "model.onnx")


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"location": "other.bin"}, "is missing"),
        ({"offset": 4}, "has 12 bytes"),
        ({"offset": -1}, "cannot be read"),
        ({"offset": "x"}, "cannot be read"),
        ({"length": 2**40}, "needs 16 bytes"),
    ],
)
def test_wrong_external_data(folder, entries, complaint):
    redirect(folder, **entries)
    with pytest.raises(bittrue.InvalidModel, match=f"'constant0'.*{complaint}"):
        bittrue.load(folder / "model.onnx")


def test_one_error_names_everything_that_is_unsupported():
    net = Net()
    x = net.input("x", (1, 1, 4, 4))
    pooled = net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2])
    last = net.Fancy(net.Det(net.Det(net.Relu(pooled))), domain="org.example")
    with pytest.raises(bittrue.Unsupported) as caught:
        bittrue.load(net.model(last).SerializeToString())
    for part in ("MaxPool: attribute 'dilations'", "Det: ", "node 2 and 1 more", "example.Fancy"):
        assert part in str(caught.value)
    for opset in (6, 99):
        with pytest.raises(bittrue.Unsupported, match=f"unsupported opset {opset}; .*Det"):
            bittrue.load(net.model(last, opset=opset).SerializeToString())


def test_the_error_names_what_is_inside_branches():
    def branches(x, *ops):
        inner = {"then_branch": Net(), "else_branch": Net()}
        pairs = zip(inner.items(), ops, strict=True)
        return {key: net.model(getattr(net, op)(x)).graph for (key, net), op in pairs}

    net = Net()
    x, flag = net.input("x", (2, 2)), net.input("flag", (), bool)
    first = net.If(flag, **branches(x, "Acosh", "Asinh"))
    second = net.If(flag, **branches(first, "Relu", "Atanh"))
    with pytest.raises(bittrue.Unsupported) as caught:
        bittrue.load(net.model(second).SerializeToString())
    assert [str(caught.value).count(f"{op}: ") for op in ("Acosh", "Asinh", "Atanh")] == [1, 1, 1]


def test_an_output_needs_only_its_name():
    net = Net()
    model = net.model(net.Neg(inner := net.Relu(net.input("x", ("n", 9)))))
    model.graph.output.append(onnx.ValueInfoProto(name=inner))
    feeds = {"x": net.random(2, 9)}
    actual = bittrue.load(model.SerializeToString(), backend="reference").run(feeds)
    np.testing.assert_equal(actual, oracle.run(model, feeds))


def test_nodes_may_come_in_any_order():
    """The runtime's own float16 converter appends the casts of a model's inputs."""
    model = NETWORKS["residual"]()
    feeds, nodes = feeds_for(model, 0), list(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend(nodes[::-1])
    actual = bittrue.load(model.SerializeToString(), backend="reference").run(feeds)
    for name, expected in oracle.run(model, feeds).items():
        np.testing.assert_allclose(actual[name], expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(("read", "complaint"), [("Relu1_0", "a cycle"), ("y", "no node writes")])
def test_nodes_that_have_no_order(read, complaint):
    net = Net()
    model = net.model(net.Relu(net.Add(net.input("x", (2,)), read)))
    with pytest.raises(bittrue.InvalidModel, match=rf"node 0 \(Add\): .*{complaint}"):
        bittrue.load(model.SerializeToString())


@pytest.mark.parametrize("profile", ["onnxruntime", "onnxruntime-unoptimized"])
def test_a_trace_has_the_weights_that_stay_packed(profile):
    net = Net()
    stored, scales = net.rng.integers(-99, 99, (32, 8), np.int8), abs(net.random(8))
    weights = net.DequantizeLinear(stored, scales)
    model = net.model(result := net.MatMul(net.input("x", (1, 32)), weights))
    loaded = bittrue.load(model.SerializeToString(), profile=profile, backend="reference")
    traced = loaded.trace(feeds_for(model, 0))
    assert list(traced) == [weights, result]
    np.testing.assert_array_equal(traced[weights], stored * scales, strict=True)


def test_an_unreadable_tensor_does_not_hide_the_rest():
    net = Net()
    x = net.Add(net.input("x", (2,), object), np.ones(2, ml_dtypes.bfloat16))
    with pytest.raises(bittrue.Unsupported, match=r"datatypes: bfloat16, string; .*operators: Det"):
        bittrue.load(net.model(net.Det(x)).SerializeToString())


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.slow
def test_damage_gives_one_of_our_errors(form, tmp_path):
    content = quantized(NETWORKS["detector"](), tmp_path, form).SerializeToString()
    rng, refused = np.random.default_rng(0), 0
    for length in range(0, len(content) // 2, 97):
        with pytest.raises(bittrue.InvalidModel):
            bittrue.load(content[:length])
    for _ in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.choice([0, 1, 2, 3, 7, 127, rng.integers(256)])
        try:
            model = bittrue.load(damaged, backend="reference", threads=1)
            model.run({each.name: np.ones(each.shape, each.dtype) for each in model.inputs})
        except bittrue.Error:
            refused += 1
    assert refused > 50


def test_a_wrong_node_is_named():
    net = Net()
    source = net.model(net.Unsqueeze(net.Neg(net.input("x", (2,))), np.int64([1, -2])))
    with pytest.raises(bittrue.InvalidModel, match=r"node 1 \(Unsqueeze\): \[1, -2\] are not"):
        bittrue.load(source.SerializeToString())


def test_a_small_file_cannot_unfold_into_huge_constants():
    net = Net()
    doubled = np.ones(8, np.float32)
    for _ in range(25):
        doubled = net.Concat(doubled, doubled, axis=0)
    with pytest.raises(bittrue.LimitExceeded, match="constants grow"):
        bittrue.load(net.model(doubled).SerializeToString())


def test_a_trace_has_the_files_names_and_layouts():
    source = NETWORKS["residual"]()
    feeds = feeds_for(source, 0)
    trace, expected = (
        bittrue.load(source.SerializeToString()).trace(feeds),
        inner_tensors(source, feeds),
    )
    assert list(trace) == [name for node in source.graph.node for name in node.output]
    for name, values in trace.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5, err_msg=name, strict=True)


def test_outputs_may_repeat_an_input_a_constant_or_each_other():
    net = Net()
    x, constant = net.input("x", (1, 2)), net.Identity(np.float32([[5, 6]]))
    negated = net.Neg(x)
    source = net.model(x, net.Identity(x), constant, negated, net.Identity(negated))
    actual = bittrue.load(source.SerializeToString()).run(X)
    expected = oracle.run(source, X)
    assert {k: v.tolist() for k, v in actual.items()} == {
        k: v.tolist() for k, v in expected.items()
    }


def test_tflite_models_do_not_import_onnx():
    script = (
        "import sys, bittrue; from bittrue_service.repository.layout import DEMO\n"
        "bittrue.load(next(DEMO.rglob('*.tflite')), backend='reference')\n"
        "assert 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
