"""Replaces each call of a function that the file defines by that function's nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from bittrue.errors import InvalidModel, LimitExceeded
from bittrue.formats.onnx.source import MadeUp, Name, SourceNode, Subgraph, with_subgraphs

# Calls within calls multiply, so a small file could unfold into any number of nodes.
_MOST_NODES, _DEEPEST = 2**16, 32


@dataclass(frozen=True)
class Reference:
    """An attribute that takes its value from this attribute of the call."""

    name: str


@dataclass(frozen=True)
class Function:
    inputs: Sequence[Name]
    outputs: Sequence[Name]
    defaults: Mapping[str, Any]
    nodes: Sequence[SourceNode]


def inlined(nodes: Sequence[SourceNode], functions: Mapping[str, Function]) -> list[SourceNode]:
    made = count(1)

    def unfold(node: SourceNode, depth: int) -> Iterator[SourceNode]:
        if depth > _DEEPEST or (depth and next(made) > _MOST_NODES):
            raise LimitExceeded(
                f"node {node.index}: functions may nest {_DEEPEST} deep, "
                f"and unfold into {_MOST_NODES:,} nodes"
            )
        if node.op not in functions:

            def within(graph: Subgraph) -> Subgraph:
                return replace(graph, nodes=[x for y in graph.nodes for x in unfold(y, depth)])

            yield with_subgraphs(node, within)
            return
        for each in _body(node, functions[node.op]):
            yield from unfold(each, depth + 1)

    return [each for node in nodes for each in unfold(node, 0)]


def _body(call: SourceNode, function: Function) -> Iterator[SourceNode]:
    scope = next(filter(None, call.outputs), "")
    if not scope or call.inputs[len(function.inputs) :] or call.outputs[len(function.outputs) :]:
        raise InvalidModel(f"node {call.index} ({call.op}) does not fit the function that it calls")
    names: dict[Name, Name] = {"": ""}
    names |= {
        inner: outer for inner, outer in zip(function.outputs, call.outputs, strict=False) if outer
    }
    names |= {inner: call.input(position) for position, inner in enumerate(function.inputs)}
    given = {**function.defaults, **call.attributes}
    for node in function.nodes:
        inputs, outputs = (
            [names.get(name, MadeUp(scope, f"{call.op}/{name}")) for name in side]
            for side in (node.inputs, node.outputs)
        )
        yield replace(_resolved(node, given), inputs=inputs, outputs=outputs, index=call.index)


def _resolved(node: SourceNode, given: Mapping[str, Any]) -> SourceNode:
    node = with_subgraphs(node, lambda x: replace(x, nodes=[_resolved(y, given) for y in x.nodes]))
    attributes = {
        name: given[value.name] if isinstance(value, Reference) else value
        for name, value in node.attributes.items()
        if not isinstance(value, Reference) or value.name in given
    }
    return replace(node, attributes=attributes)
