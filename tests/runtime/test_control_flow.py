"""If and While."""

from dataclasses import replace
from unittest import mock

import pytest

import bittrue
from bittrue import InvalidModel, LimitExceeded, Unsupported
from bittrue.formats.tflite.schema import HANDLE
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph
from support.case import assert_same
from support.cases.recurrent_cases import MAKERS
from support.models.graphs import GraphBuilder
from support.models.stateful import (
    BOOL,
    INT32,
    add_count,
    add_loop,
    binary_graph,
    initializer,
    int32s,
    loop_model,
    loop_parts,
)
from support.oracles import litert


def choosing(then, otherwise, times=1):
    g = GraphBuilder()
    a, b = (g.input(name, (1,), **INT32) for name in "ab")
    less = g.node("Less", [a, b], "less", (1,), **BOOL)
    for n in range(times):
        result = g.tensor(f"c{n}", (1,), **INT32)
        g.control("If", [less, a, b], [result], then, otherwise)
    return g.graph(result)


def assert_gives(content, feeds, expected):
    for results in (litert.run(content, feeds), bittrue.load(content).run(feeds)):
        assert [each.item() for each in results.values()] == [expected]


def test_if():
    content = write_tflite(choosing(binary_graph("Add"), binary_graph("Mul")))
    assert_gives(content, int32s(a=3, b=5), 8)
    assert_gives(content, int32s(a=5, b=3), 15)
    assert bittrue.load(content).run(int32s(a=[3, 5], b=[5, 3]))["c0"].tolist() == [8, 15]


@pytest.mark.parametrize(("count", "expected"), [(0, 7), (1, 8), (100, 5057)])
def test_while(count, expected):
    assert_gives(loop_model(add_count), int32s(count=count, value=7), expected)


def nested(body):
    return add_loop(body, [0, 1], loop_parts(add_count))


def test_loops_in_loops():
    assert_gives(loop_model(nested), int32s(count=4, value=0), 10 + 6 + 3 + 1)


def test_a_constant_that_a_loop_only_carries_can_decide_a_shape():
    def summed(body):
        pair = body.node("Concatenation", [0, 1], "pair", (2,), **INT32)
        return body.node("Sum", [pair, 2], "sum", (1,), {"keep_dims": True}, **INT32)

    g = GraphBuilder()
    operands = [*(g.input(name, (1,), **INT32) for name in ("count", "value")), g.indexes(0)]
    content = g.model(add_loop(g, operands, loop_parts(summed, [INT32])))
    assert_gives(content, int32s(count=4, value=1), 11)


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_loop_that_changes_a_variable(is_passed):
    def accumulate(body):
        handle = 2 if is_passed else body.handle("total")
        total = body.node("ReadVariable", [handle], "read", (1,), **INT32)
        body.assign(handle, body.node("Add", [total, 0], "sum", (1,), **INT32))
        return body.node("Add", [1, total], "next", (1,), **INT32)

    g = GraphBuilder()
    g.control("CallOnce", [], [], initializer("total", [100], **INT32))
    operands = [g.input(name, (1,), **INT32) for name in ("count", "value")]
    operands += [g.handle("total")] if is_passed else []
    parts = loop_parts(accumulate, [{"dtype": HANDLE, "quantization": None}] * is_passed)
    content = g.model(add_loop(g, operands, parts))
    model, feeds, state = bittrue.load(content), [int32s(count=3, value=0)] * 2, {}
    for feed, expected in zip(feeds, litert.run_in_turn(content, feeds), strict=True):
        *result, total = model.run(feed | state, states=True).values()
        assert_same(result, list(expected.values()))
        state = {"total": total}
    assert total.tolist() == [112]


def test_a_branch_with_a_variable_tensor_is_refused():
    case = MAKERS["LSTM"](0, "int8")
    branch = replace(case.graph(), inputs=(0,))
    g, source, output = GraphBuilder(), branch.tensors[0], branch.tensors[-1]
    x = g.input("x", source.shape, quantization=source.quantization)
    y = g.tensor("y", output.shape, quantization=output.quantization)
    g.control("If", [g.input("flag", (1,), **BOOL), x], [y], branch, replace(branch))
    with pytest.raises(Unsupported, match="If: variable tensors inside its subgraphs"):
        bittrue.load(g.model(y))


@mock.patch("bittrue.runtime.budget.LOOP_ITERATIONS", 50)
def test_iterations_are_bounded_over_all_nested_loops():
    model = bittrue.load(loop_model(add_count))
    assert model.run(int32s(count=[50, 50], value=[0, 1]))["result3"].tolist() == [1275, 1276]
    for looping, count in ((model, 51), (model, -1), (bittrue.load(loop_model(nested)), 10)):
        with pytest.raises(LimitExceeded, match="still running; the limit is 50 iterations"):
            looping.run(int32s(count=count, value=0))


@mock.patch("bittrue.runtime.planning.control_flow.LOOP_WORK", 2**20)
def test_a_loops_work_is_bounded():
    with pytest.raises(LimitExceeded, match="1,048,576 operations"):
        bittrue.load(loop_model(add_count)).run(int32s(count=100, value=0))


def test_one_error_lists_what_is_unsupported_in_every_subgraph():
    inner = choosing(binary_graph("Add"), binary_graph("Sub"))
    graph = choosing(binary_graph("Maximum"), inner)
    start = GraphBuilder()
    total = start.node("Mul", [start.indexes(1)] * 2, "total", (), **INT32)
    start.assign(start.handle("v"), total)
    g = GraphBuilder()
    g.tensors, g.inputs = list(graph.tensors), list(graph.inputs)
    g.control("CallOnce", [], [], start.graph())
    g.nodes += graph.nodes
    g.node("ReadVariable", [g.handle("v")], "read", (), **INT32)
    with pytest.raises(Unsupported) as refusal:
        bittrue.load(g.model(*graph.outputs), "Less=litert,Add=litert,Identity=litert")
    first, second, third = str(refusal.value).split(" | ")
    assert "Mul: " in first and first.endswith("(node 0), in the graph of CallOnce")
    assert second.startswith("Maximum: ") and second.endswith("in the then graph of If (node 1)")
    assert third.startswith("Sub: ") and third.count("in the else graph of If (node 1)") == 2


@pytest.mark.parametrize(
    ("depth", "times", "message"), [(9, 1, "nested more than 8 deep"), (6, 6, "repeat more than")]
)
def test_nesting_is_bounded(depth, times, message):
    graph = leaf = binary_graph("Add")
    for _ in range(depth):
        graph = choosing(graph, leaf, times)
    with pytest.raises(LimitExceeded, match=message):
        bittrue.load(write_tflite(graph))


def test_a_subgraph_that_runs_itself():
    outer = choosing(binary_graph("Add"), binary_graph("Add"))
    nodes = list(outer.nodes)
    graph = Graph(outer.tensors, {}, nodes, outer.inputs, outer.outputs)
    nodes[1] = replace(nodes[1], subgraphs=(graph, graph))
    with pytest.raises(InvalidModel, match="node 1 runs subgraph 0, which"):
        bittrue.load(write_tflite(graph))


def test_shapes_must_not_depend_on_values():
    g = GraphBuilder()
    pair = g.node("Concatenation", [g.input(n, (1,), **INT32) for n in "ab"], "c", (2,), **INT32)
    with pytest.raises(Unsupported, match=r"shapes \[1\] and \[2\]; both branches"):
        bittrue.load(write_tflite(choosing(binary_graph("Add"), g.graph(pair))))
    growing = loop_model(lambda body: body.node("Concatenation", [0, 1], "more", (2,), **INT32))
    with pytest.raises(Unsupported, match="a loop must keep its shapes"):
        bittrue.load(growing)


def test_a_branch_must_fit_its_node():
    leaf = binary_graph("Add")
    with pytest.raises(InvalidModel, match=r"outputs of its else graph are \(int32, int32\)"):
        bittrue.load(write_tflite(choosing(leaf, replace(leaf, outputs=(1, 2)))))
