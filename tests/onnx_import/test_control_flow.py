"""If, Loop and Scan, against ONNX Runtime."""

from unittest import mock

import numpy as np
import pytest

import bittrue
from support.models.onnx_flow import assert_like_the_runtime, named, subgraph, typed_model
from support.models.onnx_models import Net
from support.oracles.onnxruntime import onnx

ZERO, TRUE = np.float32(0), np.array(True)
COUNTERS = {"at": ("int64", ()), "going": ("bool", ())}


def branched(net, condition, then, otherwise):
    return net.If(condition, then_branch=subgraph(then), else_branch=subgraph(otherwise))


def squeezed_if_single(net, x, axis):
    """As PyTorch exports `x.squeeze(axis)`."""
    is_one = net.Equal(net.Gather(net.Shape(x), np.array([axis])), np.array([1]))
    return branched(net, is_one, lambda inner: inner.Squeeze(x, np.array([axis])), lambda _: x)


def test_branches_of_different_sizes():
    net = Net()
    x, weights = net.input("x", ("n", 3)), net.random(3, 5)
    is_positive = net.Greater(net.ReduceSum(x, keepdims=0), ZERO)
    result = branched(
        net, is_positive, lambda b: b.MatMul(x, weights), lambda b: b.Concat(x, x, axis=0)
    )
    values = np.abs(net.random(4, 3))
    requests = [{"x": each} for each in (values, -values, values[:2])]
    assert_like_the_runtime(typed_model(net, net.Tanh(result)), requests)


def test_a_condition_that_the_shapes_decide_leaves_no_branch():
    net = Net()
    model = typed_model(net, net.Relu(squeezed_if_single(net, net.input("x", ("n", 1, 4)), 1)))
    loaded, _ = assert_like_the_runtime(model, [{"x": net.random(3, 1, 4)}])
    assert loaded._executor.by_sample


@pytest.mark.slow
def test_branches_of_different_ranks():
    net = Net()
    rows = named(net, net.Tanh(squeezed_if_single(net, net.input("x", ("n", "t", 4)), 1)), "rows")
    result = net.MatMul(squeezed_if_single(net, rows, 0), net.random(4, 2))
    requests = [{"x": net.random(*sizes, 4)} for sizes in ((1, 1), (1, 3), (2, 1), (2, 3))]
    _, wanted = assert_like_the_runtime(typed_model(net, result), requests, 1e-6)
    assert [each[result].ndim for each in wanted] == [1, 2, 2, 3]


def test_a_branch_that_cannot_run_fails_only_its_requests():
    net = Net()
    rows = squeezed_if_single(net, net.input("x", (2, "t", 4)), 1)
    model = typed_model(net, net.Transpose(rows, perm=[1, 0]))
    loaded, _ = assert_like_the_runtime(model, [{"x": net.random(2, 1, 4)}], 0, ["reference"])
    with pytest.raises(bittrue.InvalidInput, match=r"a branch that cannot run: .*Transpose"):
        loaded.run({"x": net.random(2, 3, 4)})


@pytest.mark.slow
def test_a_group_in_a_branch_is_fused_as_in_a_default_session():
    net = Net()
    x, flag = net.input("x", (40, 16), "uint8"), net.input("flag", (), "bool")
    weights = named(net, net._named(net.rng.integers(0, 256, (16, 64), np.uint8)), "weights")

    def then(b):
        a = b.DequantizeLinear(x, np.float32(0.03), np.uint8(120))
        w = b.DequantizeLinear(weights, np.float32(0.01), np.uint8(128))
        return b.QuantizeLinear(b.MatMul(a, w), np.float32(0.2), np.uint8(128))

    model = typed_model(net, branched(net, flag, then, lambda _: x))
    feeds = {"x": net.rng.integers(0, 256, (40, 16), np.uint8), "flag": TRUE}
    loaded, _ = assert_like_the_runtime(model, [feeds, feeds | {"flag": np.array(False)}])
    (node,) = (each for each in loaded._executor.graph.nodes if each.subgraphs)
    assert "FullyConnected" in {each.op for each in node.subgraphs[0].nodes}


def growing_loop():
    """It stops at `most` iterations, or once the state is large."""
    net = Net()
    x, most, weights = net.input("x", ("t", 3)), net.input("most", (), "int64"), net.random(3, 3)

    def body(b, at, _going, state, log):
        row = b.Slice(x, b.Unsqueeze(at, np.array([0])), b.Add(at, np.array([1])))
        state = b.Add(b.Abs(b.MatMul(row, weights)), state)
        goes_on = b.Less(b.ReduceMax(state, keepdims=0), np.float32(12))
        return goes_on, state, b.Concat(log, state, axis=0), b.Neg(state)

    graph = subgraph(body, **COUNTERS, state=("float32", (1, 3)), log=("float32", (None, 3)))
    initial = np.zeros((1, 3), "f"), np.zeros((0, 3), "f")
    return typed_model(net, *net.Loop(most, TRUE, *initial, body=graph, outputs=3))


@pytest.mark.slow
def test_a_loop_whose_values_grow():
    x = Net().random(30, 3)
    requests = [{"x": x, "most": np.array(most)} for most in (3, 30, 1)]
    _, wanted = assert_like_the_runtime(growing_loop(), requests, 1e-6)
    assert 3 < len(list(wanted[1].values())[2]) < 30


def test_a_loop_that_never_starts():
    loaded = bittrue.load(growing_loop().SerializeToString(), backend="reference")
    results = loaded.run({"x": np.ones((4, 3), "f"), "most": np.array(0)})
    assert [each.size for each in results.values()] == [3, 0, 0]


@pytest.mark.slow
def test_functions_and_subgraphs_within_each_other():
    helper, inner = onnx.helper, Net()
    leaky = helper.make_node("LeakyRelu", ["a"], ["leaked"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    then = helper.make_graph([leaky], "then", [], [onnx.ValueInfoProto(name="leaked")])
    otherwise = subgraph(lambda b: b.Add("a", "a"))
    result = inner.If("flag", then_branch=then, else_branch=otherwise)
    opsets = [helper.make_opsetid("", 17)]
    function = helper.make_function(
        "own", "Either", ["flag", "a"], [result], inner.nodes, opsets, ["slope"]
    )

    def body(b, at, going, state):
        is_odd = b.Equal(b.Mod(at, np.int64(2)), np.int64(1))
        return going, b.Either(is_odd, state, slope=0.3, domain="own")

    net = Net()
    x, graph = net.input("x", (5,)), subgraph(body, **COUNTERS, state=("float32", (5,)))
    model = typed_model(net, net.Loop(np.int64(5), TRUE, x, body=graph), functions=[function])
    assert_like_the_runtime(model, [{"x": net.random(5)}])


@pytest.mark.slow
def test_a_scan_along_other_axes():
    net = Net()
    body = subgraph(
        lambda b, acc, row: [b.Add(acc, row)] * 2, acc=("float32", (3,)), row=("float32", (3,))
    )
    layout = {f"scan_{x}_{y}": [1] for x in ("input", "output") for y in ("axes", "directions")}
    x = net.input("x", (3, "t"))
    results = net.Scan(net.random(3), x, body=body, num_scan_inputs=1, outputs=2, **layout)
    assert_like_the_runtime(typed_model(net, *results), [{"x": net.random(3, t)} for t in (5, 1)])


@pytest.mark.slow
def test_lists_that_a_loop_reads_and_appends_to():
    """As PyTorch exports `repeat_interleave`, and a scripted loop that ends in `torch.stack`."""
    net = Net()
    x, repeats = net.input("x", (2, "t")), net.input("repeats", ("t",), "int64")
    columns = named(net, net.SplitToSequence(x, axis=1), "columns")
    counts = named(net, net.SplitToSequence(repeats, np.ones((), np.int64)), "counts")

    def body(b, at, going, wide, acc, sums):
        column = b.SequenceAt(columns, at)
        spread = b.Tile(column, b.Concat(np.array([1]), b.SequenceAt(counts, at), axis=0))
        acc = b.Add(acc, column)
        return going, b.SequenceInsert(wide, spread), acc, b.SequenceInsert(sums, acc)

    graph = subgraph(body, **COUNTERS, **dict.fromkeys(("wide", "acc", "sums"), ("float32", None)))
    for each in graph.input[2::2]:
        each.type.CopyFrom(onnx.helper.make_sequence_type_proto(each.type))
    initial = net.SequenceEmpty(), np.zeros((2, 1), "f"), net.SequenceEmpty()
    wide, acc, sums = net.Loop(net.SequenceLength(columns), TRUE, *initial, body=graph, outputs=3)
    joined = net.ConcatFromSequence(wide, axis=1), net.ConcatFromSequence(sums, axis=-1, new_axis=1)
    requests = [{"x": net.random(2, len(n)), "repeats": np.array(n)} for n in ([2, 0, 3], [1])]
    assert_like_the_runtime(typed_model(net, acc, *joined), requests)


def test_lists_of_a_fixed_length():
    net = Net()
    x = net.input("x", ("n", 7))
    parts = net.SequenceErase(net.SplitToSequence(x, np.array(3), axis=1), np.array(1))
    parts = net.SequenceInsert(parts, net.Neg(x), np.array(-1))
    last = net.SequenceAt(net.SplitToSequence(x, axis=0, keepdims=0), np.array(-1))
    model = typed_model(net, net.ConcatFromSequence(parts, axis=1), last)
    assert_like_the_runtime(model, [{"x": net.random(3, 7)}], backends=["reference"])


def endless_loop():
    net = Net()
    body = subgraph(lambda b, _, going, x: [going, b.Neg(x)], **COUNTERS, x=("float32", (2,)))
    going, first = net.input("start", (), "bool"), net.input("first", (2,))
    return typed_model(net, net.Loop("", going, first, body=body))


@mock.patch("bittrue.runtime.budget.LOOP_ITERATIONS", 50)
def test_a_loop_is_bounded():
    loaded = bittrue.load(endless_loop().SerializeToString(), backend="reference")
    with pytest.raises(bittrue.LimitExceeded, match="still running; the limit is 50 iterations"):
        loaded.run({"start": TRUE, "first": np.ones(2, "f")})


def test_what_a_branch_lacks_is_named_at_load():
    net = Net()
    x = net.input("x", (2, 2))
    result = branched(net, net.input("flag", (), "bool"), lambda b: b.Det(x), lambda _: x)
    with pytest.raises(bittrue.Unsupported, match=r"If: .*Det: there is no such kernel"):
        bittrue.load(net.model(result).SerializeToString())
