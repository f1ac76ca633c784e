"""If, Loop and Scan."""

from collections.abc import Sequence

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.appends import JOINS
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.conversion import convert_subgraph
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.nesting import choose, loop, one_value, scan
from bittrue.formats.onnx.source import SourceNode, Subgraph
from bittrue.formats.onnx.values import Value


def _subgraph(node: SourceNode, name: str) -> Subgraph:
    if not isinstance(graph := node.attributes.get(name), Subgraph):
        raise InvalidInput(f"attribute {name!r} must be a graph")
    return graph


def _from(inputs: Inputs, first: int) -> list[Value]:
    return [inputs[position] for position in range(first, len(inputs.values))]


def _if(builder: Builder, node: SourceNode, inputs: Inputs) -> Sequence[Value]:
    otherwise, then = (_subgraph(node, name) for name in ("else_branch", "then_branch"))
    captured, count = _from(inputs, 1), len(otherwise.captured)

    def branch(inner: Builder, is_then: bool) -> list[Value]:
        graph, operands = (then, captured[count:]) if is_then else (otherwise, captured[:count])
        return convert_subgraph(inner, node, graph, operands)

    # It may follow from the sizes that the file fixes, as in PyTorch's export of a squeeze.
    if (known := one_value(builder, inputs[0], bool).stored.data) is not None:
        return branch(builder, bool(known))
    return choose(builder, inputs[0], branch)


def _loop(builder: Builder, node: SourceNode, inputs: Inputs) -> Sequence[Value]:
    graph, operands = _subgraph(node, "body"), _from(inputs, 2)
    carried, given = len(graph.inputs) - 2, node.attributes.get(JOINS, {})
    joins = {n: (x.integer("axis"), x.integer("new_axis", 0)) for n, x in dict(given).items()}

    def body(inner: Builder, at: Value, goes_on: Value, states: Sequence[Value]) -> list[Value]:
        ranks = zip((at, goes_on), graph.inputs.values(), strict=False)
        counters = [inner.with_rank(each, min(rank, 1)) for each, rank in ranks]
        results = convert_subgraph(inner, node, graph, [*counters, *states, *operands[carried:]])
        for number, (axis, is_new) in joins.items():
            results[1 + number] = unsqueezed(inner, results[1 + number], [axis] * is_new)
        return results

    most = inputs.get(0) or builder.constant(np.iinfo(np.int64).max)
    condition, axes = inputs.get(1) or builder.constant(True), {n: x[0] for n, x in joins.items()}
    return loop(builder, most, condition, operands[:carried], body, axes)


def _scan(builder: Builder, node: SourceNode, inputs: Inputs) -> Sequence[Value]:
    if node.opset < 9:
        raise Unsupported("it runs from opset 9 on")
    graph, operands, count = _subgraph(node, "body"), inputs.all(), node.integer("num_scan_inputs")
    carried = len(graph.inputs) - count

    def layouts(side: str, values: Sequence[Value]) -> list[tuple[Value, int, int]]:
        axes, directions = (
            node.integers(f"scan_{side}_{name}", [0] * len(values))
            for name in ("axes", "directions")
        )
        return list(zip(values, axes, directions, strict=True))

    def turned(value: Value, axis: int, is_backward: int) -> Value:
        return builder.emit("ReverseV2", value, [value.axis(axis)]) if is_backward else value

    scanned = layouts("input", operands[carried : carried + count])
    sequences = [(turned(*each), each[1]) for each in scanned]

    def step(inner: Builder, at: Value, states: Sequence[Value]) -> list[Value]:
        rows = [inner.emit("Gather", each, at, axis=axis) for each, axis in sequences]
        return convert_subgraph(inner, node, graph, [*states, *rows, *operands[carried + count :]])

    first, axis = sequences[0]
    results = scan(builder, builder.sizes(first, first.axis(axis)), operands[:carried], step)
    for number, (stacked, axis, is_backward) in enumerate(layouts("output", results[carried:])):
        permutation = list(range(1, stacked.rank))
        permutation.insert(stacked.axis(axis), 0)
        results[carried + number] = turned(stacked, 0, is_backward).transposed(permutation)
    return results


CONVERTERS: Converters = {"If": _if, "Loop": _loop, "Scan": _scan}
