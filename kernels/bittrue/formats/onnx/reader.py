"""Reads an ONNX file into a Graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from bittrue.arithmetic.profiles.onnxruntime import UNOPTIMIZED
from bittrue.discovery import table_of
from bittrue.errors import InvalidInput, InvalidModel, LimitExceeded, Unsupported
from bittrue.formats.onnx import halves
from bittrue.formats.onnx.assembly import assemble, marked
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.nesting import RanksDiffer, choose
from bittrue.formats.onnx.opsets import upgrade
from bittrue.formats.onnx.parsing import OPSETS, parse
from bittrue.formats.onnx.rewrites import note_kernels, optimize
from bittrue.formats.onnx.source import MadeUp, Name, Port, Source, SourceNode, Subgraph
from bittrue.formats.onnx.values import Stored, Value
from bittrue.graph import Graph
from bittrue.limits import MODEL_LIMITS
from bittrue.tensor import Array, Shape

_SHAPE_KEEPING = ("Cast", "DequantizeLinear", "DynamicQuantizeLinear", "Identity", "QuantizeLinear")
_WEIGHTS_POSITION = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_MAX_REFUSALS = 50


@cache
def converters() -> Converters:
    return table_of("bittrue.formats.onnx.converters", "CONVERTERS")


def read_onnx(content: bytes, folder: Path | None = None) -> Graph:
    """External data is read from inside `folder` only."""
    source = parse(content, folder, converters())
    _check_order(source)
    with _rewriting():
        upgrade(source)
        _fix_channels(source)
    variants = {UNOPTIMIZED.name: cache(partial(_graph, source, False))}
    return replace(_graph(source, True), variants=variants)


@contextmanager
def _rewriting() -> Iterator[None]:
    """Rewrites run before any converter has checked the nodes."""
    try:
        yield
    except (InvalidInput, LookupError, ValueError, TypeError, ArithmeticError) as error:
        if isinstance(error, InvalidModel | Unsupported | LimitExceeded):
            raise
        raise InvalidModel(f"a group of nodes is malformed: {error!s:.200}") from error


def _graph(written: Source, is_optimized: bool) -> Graph:
    source, absorbed = _rewritten(written, is_optimized, partial(_convert, written))
    return assemble(source, *_convert(source, absorbed))


def _rewritten(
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
    with _rewriting():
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
    _check_order(written)
    with _rewriting():
        upgrade(written)

    def convert(
        inner: Builder, source: Source, absorbed: Sequence[SourceNode] = ()
    ) -> tuple[Builder, dict[Name, Value]]:
        values: dict[Name, Value] = {port.name: given[port.name] for port in source.inputs}
        return inner, _convert_nodes(inner, source, values, absorbed)

    rewritten = _rewritten(written, owner.is_optimized, lambda: convert(builder.nested(), written))
    values = convert(builder, *rewritten)[1]
    return [values[name] for name in graph.outputs]


def _check_order(source: Source) -> None:
    """Every tensor is written once, before it is read."""
    written: set[Name] = {"", *source.constants}
    for port in source.inputs:
        if port.name in written:
            raise InvalidModel(f"the name of input {port.name!r:.200} is empty or used twice")
        written.add(port.name)
    for node in source.nodes:
        where = f"node {node.index} ({node.op})"
        if not any(node.outputs):
            raise InvalidModel(f"{where} has no output")
        for name in node.inputs:
            if name not in written:
                raise InvalidModel(f"{where}: {name!r:.200} is read before any node writes it")
        for name in filter(None, node.outputs):
            if name in written:
                raise InvalidModel(f"{where}: {name!r:.200} already has a value")
            written.add(name)


def _fix_channels(source: Source) -> None:
    """Exporters often leave an input's channels free, though a convolution takes only one count."""
    origins: dict[Name, Name] = {}
    channels: dict[Name, int] = {}
    for node in source.nodes:
        operands = [origins.get(name, name) for name in node.inputs]
        if node.op in _SHAPE_KEEPING and operands:
            origins[node.outputs[0]] = operands[0]
        elif (position := _WEIGHTS_POSITION.get(node.op, len(operands))) < len(operands):
            weights = source.constants.get(operands[position])
            if weights is not None and weights.ndim > 2:
                channels[operands[0]] = weights.shape[1] * node.integer("group", 1)
    for number, port in enumerate(source.inputs):
        if port.sizes and port.sizes[1:2] == (-1,) and channels.get(port.name, 0) > 0:
            sizes = (port.sizes[0], channels[port.name], *port.sizes[2:])
            source.inputs[number] = replace(port, sizes=sizes)


def _convert(
    source: Source, absorbed: Sequence[SourceNode] = ()
) -> tuple[Builder, dict[Name, Value]]:
    builder = Builder(sum(each.nbytes for each in source.constants.values()))
    values: dict[Name, Value] = {port.name: _input(port, builder) for port in source.inputs}
    builder.given = list(values.values())
    return builder, _convert_nodes(builder, source, values, absorbed, is_outermost=True)


def _convert_nodes(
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
        raise Unsupported(_listing(source, refusals))
    return values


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
        own = _convert_nodes(inner, decided, own, is_outermost=is_outermost)
        if missing := [name for name in wanted if name not in own]:
            raise InvalidModel(f"no node computes output {missing[0]!r:.200}")
        return [own[name] for name in wanted]

    results = choose(builder, values[node.inputs[0]], branch, any_rank=is_outermost)
    return dict(zip(wanted, results, strict=True))


def _input(port: Port, builder: Builder) -> Value:
    if port.sizes is None:
        raise Unsupported(f"input {port.name!r:.200} has no shape; at least its rank must be given")
    new, names = builder.assumptions.new_symbol, dict(enumerate(port.size_names))
    shape = tuple(n if n >= 0 else new(at, names.get(at, "")) for at, n in enumerate(port.sizes))
    MODEL_LIMITS.check_shape(f"input {port.name!r:.200}", shape)
    return Value.of(Stored(port.name, port.dtype, shape, is_free=-1 in port.sizes))


def _convert_node(builder: Builder, node: SourceNode, values: dict[Name, Value]) -> None:
    if node.op not in converters():
        raise Unsupported("there is no such kernel")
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
