"""Takes the nodes of a graph, or of a subgraph, through the rewrites and the converters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import zip_longest

import numpy as np

from bittrue.discovery import table_of
from bittrue.errors import InvalidInput, InvalidModel, LimitExceeded, Unsupported
from bittrue.formats.onnx import halves
from bittrue.formats.onnx.appends import fold_appends
from bittrue.formats.onnx.assembly import marked
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.nesting import RanksDiffer, choose
from bittrue.formats.onnx.opsets import upgrade
from bittrue.formats.onnx.ordering import in_order
from bittrue.formats.onnx.parsing import OPSETS
from bittrue.formats.onnx.rewrites import note_kernels, optimize
from bittrue.formats.onnx.source import MadeUp, Name, Port, Source, SourceNode, Subgraph
from bittrue.formats.onnx.values import Stored, Value
from bittrue.tensor import Array, Shape

_MAX_REFUSALS = 50
_UNKNOWN = "there is no such kernel"


@cache
def converters() -> Converters:
    return table_of("bittrue.formats.onnx.converters", "CONVERTERS")


@contextmanager
def rewriting() -> Iterator[None]:
    """Rewrites run before any converter has checked the nodes."""
    try:
        yield
    except (InvalidInput, LookupError, ValueError, TypeError, ArithmeticError) as error:
        if isinstance(error, InvalidModel | Unsupported | LimitExceeded):
            raise
        raise InvalidModel(f"a group of nodes is malformed: {error!s:.200}") from error


def normalize(source: Source) -> None:
    """Checks a graph as the file has it, and leaves only the forms that converters know."""
    source.nodes = in_order(source)
    with rewriting():
        upgrade(source)
        fold_appends(source)


def rewritten(
    written: Source, is_optimized: bool, convert: Callable[[], tuple[Builder, dict[Name, Value]]]
) -> tuple[Source, list[SourceNode]]:
    """Also the nodes that rewrites have absorbed. `convert` converts the graph as written."""
    source, converted = written.afresh(), cache(convert)
    if not is_optimized:
        note_kernels(source, is_optimized=False)
        return source, []

    def shape_of(name: Name) -> Shape | None:
        builder, values = converted()
        value = values.get(name)
        return tuple(map(builder.assumptions.resolved, value.shape)) if value else None

    def constant_of(name: Name) -> Array | None:
        value = converted()[1].get(name)
        return value.constant if value and value.is_constant else None

    originals = list(source.nodes)
    with rewriting():
        optimize(source, shape_of, constant_of)
    kept = {id(node.attributes) for node in source.nodes}
    # What a rewrite has absorbed never meets a converter, so the rewrite must have read it all.
    return source, [node for node in originals if id(node.attributes) not in kept]


def convert_subgraph(
    builder: Builder, owner: SourceNode, graph: Subgraph, operands: Sequence[Value]
) -> list[Value]:
    """The operands are its own inputs, and then the tensors that it reads from outside."""
    given = dict(zip((*graph.inputs, *graph.captured), operands, strict=True))
    written = Source(
        [node.afresh() for node in graph.nodes],
        graph.constants | {name: x.constant for name, x in given.items() if x.is_constant},
        [Port(name, x.dtype, marked(x.shape)) for name, x in given.items() if not x.is_constant],
        [Port(name, np.dtype(np.void), None) for name in graph.outputs],
    )
    normalize(written)

    def convert(
        inner: Builder, source: Source, absorbed: Sequence[SourceNode] = ()
    ) -> tuple[Builder, dict[Name, Value]]:
        values: dict[Name, Value] = {port.name: given[port.name] for port in source.inputs}
        return inner, convert_nodes(inner, source, values, absorbed)

    final = rewritten(written, owner.is_optimized, lambda: convert(builder.nested(), written))
    values = convert(builder, *final)[1]
    return [values[name] for name in graph.outputs]


def convert_nodes(
    builder: Builder,
    source: Source,
    values: dict[Name, Value],
    absorbed: Sequence[SourceNode] = (),
    is_outermost: bool = False,
) -> dict[Name, Value]:
    for name, data in source.constants.items():
        values[name] = Value.of(Stored(str(name), data.dtype, data.shape, data=data))
    refusals: dict[str, list[int]] = {}
    for position, node in enumerate(source.nodes):
        try:
            with builder.assumptions.learning():
                try:
                    _convert_node(builder, node.afresh(), values)
                except RanksDiffer:
                    if refusals:
                        continue
                    rest = replace(source, nodes=source.nodes[position:], constants={})
                    values |= _forked(builder, rest, values, is_outermost)
                    break
        except Unsupported as refusal:
            refusals.setdefault(f"{node.op}: {refusal}", []).append(node.index)
        except (InvalidInput, InvalidModel, LimitExceeded) as error:
            if not refusals:
                kind = LimitExceeded if isinstance(error, LimitExceeded) else InvalidModel
                raise kind(f"node {node.index} ({node.op}): {error}") from None
    for node in absorbed:
        try:
            node.require_all_read()
        except Unsupported as refusal:
            refusals.setdefault(f"{node.op}: {refusal}", []).append(node.index)
    if refusals:
        _note_unknown_inside(source.nodes, refusals)
        raise Unsupported(_listing(source, refusals))
    return values


def _note_unknown_inside(nodes: Sequence[SourceNode], refusals: dict[str, list[int]]) -> None:
    """A subgraph is not converted once its node, or one before it, is refused."""

    def inside(node: SourceNode) -> Iterator[str]:
        for graph in (x for x in node.afresh().attributes.values() if isinstance(x, Subgraph)):
            for each in graph.nodes:
                yield from (each.op, *inside(each))

    named = " ".join(f" {reason}" for reason in refusals)
    for node in nodes:
        for op in dict.fromkeys(inside(node)):
            if op not in converters() and f" {op}: {_UNKNOWN}" not in named:
                refusals.setdefault(f"{op}: {_UNKNOWN}", []).append(node.index)


def _forked(
    builder: Builder, rest: Source, values: Mapping[Name, Value], is_outermost: bool
) -> dict[Name, Value]:
    """Ranks are fixed at load. So if an If's differ, each branch gets all the nodes after it."""
    node, *later = rest.nodes
    wanted = [port.name for port in rest.outputs if port.name not in values]
    taken = MadeUp(node.outputs[0], "taken")
    decided = replace(rest, nodes=[replace(node, inputs=[taken, *node.inputs[1:]]), *later])

    def branch(inner: Builder, is_then: bool) -> list[Value]:
        own = {**values, taken: inner.constant(is_then)}
        own = convert_nodes(inner, decided, own, is_outermost=is_outermost)
        if missing := [name for name in wanted if name not in own]:
            raise InvalidModel(f"no node computes output {missing[0]!r:.200}")
        return [own[name] for name in wanted]

    results = choose(builder, values[node.inputs[0]], branch, any_rank=is_outermost)
    return dict(zip(wanted, results, strict=True))


def _convert_node(builder: Builder, node: SourceNode, values: dict[Name, Value]) -> None:
    if node.op not in converters():
        raise Unsupported(_UNKNOWN)
    if node.opset not in OPSETS:
        raise Unsupported("the opset is not covered")
    # What follows a refused node cannot be judged by more than its name.
    if any(name not in values for name in node.inputs if name):
        return
    builder.label = str(node.outputs[0])
    inputs = Inputs([values[name] if name else None for name in node.inputs])
    try:
        results = halves.convert(converters()[node.op], builder, node, inputs)
    except (LookupError, ValueError, TypeError, ArithmeticError) as error:
        # Converters rely on what ONNX's specification promises of ranks and lengths.
        shapes = [list(each.shape) for each in inputs.values if each]
        raise InvalidInput(
            f"its attributes and its inputs of shapes {shapes!s:.200} do not fit together"
        ) from error
    node.require_all_read()
    for name, result in zip_longest(node.outputs, results):
        if name and result is None:
            raise Unsupported(f"its output {name!r:.200} is not supported")
        if name and result:
            values[name] = result


def _listing(source: Source, refusals: dict[str, list[int]]) -> str:
    parts = []
    if (opset := source.nodes[0].opset) not in OPSETS:
        parts.append(f"unsupported opset {opset}; the opsets are {OPSETS[0]} to {OPSETS[-1]}")
        refusals = {text: nodes for text, nodes in refusals.items() if "opset is" not in text}
    lines = [
        f"{reason} (node {nodes[0]}{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
        for reason, nodes in list(refusals.items())[:_MAX_REFUSALS]
    ]
    if lines:
        parts.append("unsupported operators: " + " | ".join(lines))
    return "; ".join(parts)
