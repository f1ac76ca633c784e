"""Reads an ONNX file into a Graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from bittrue.arithmetic.profiles.onnxruntime import UNOPTIMIZED
from bittrue.errors import Unsupported
from bittrue.formats.onnx.assembly import assemble
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.conversion import (
    convert_nodes,
    converters,
    normalize,
    rewriting,
    rewritten,
)
from bittrue.formats.onnx.parsing import parse
from bittrue.formats.onnx.rewrites.weight_only import packed_weights
from bittrue.formats.onnx.source import Name, Port, Source, SourceNode
from bittrue.formats.onnx.values import Stored, Value
from bittrue.graph import Graph
from bittrue.limits import MODEL_LIMITS
from bittrue.tensor import Array

_SHAPE_KEEPING = ("Cast", "DequantizeLinear", "DynamicQuantizeLinear", "Identity", "QuantizeLinear")
_WEIGHTS_POSITION = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}


def read_onnx(content: bytes, folder: Path | None = None) -> Graph:
    """External data is read from inside `folder` only."""
    source = parse(content, folder, converters())
    normalize(source)
    with rewriting():
        _fix_channels(source)
    variants = {UNOPTIMIZED.name: cache(partial(_graph, source, False))}
    return replace(_graph(source, True), variants=variants)


def _graph(written: Source, is_optimized: bool) -> Graph:
    source, absorbed = rewritten(written, is_optimized, partial(_convert, written))
    graph, packed = assemble(source, *_convert(source, absorbed)), packed_weights(source)
    unpacked = {
        str(name): partial(_folded, written, node)
        for node in written.nodes
        if (name := node.outputs[0]) in packed
        and all(each in written.constants for each in node.inputs if each)
    }
    return replace(graph, unpacked=unpacked)


def _folded(written: Source, node: SourceNode) -> Array:
    constants = {name: written.constants[name] for name in node.inputs if name}
    return np.array(_convert(Source([node], constants, [], []))[1][node.outputs[0]].constant)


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
    return builder, convert_nodes(builder, source, values, absorbed, is_outermost=True)


def _input(port: Port, builder: Builder) -> Value:
    if port.sizes is None:
        raise Unsupported(f"input {port.name!r:.200} has no shape; at least its rank must be given")
    new, names = builder.assumptions.new_symbol, dict(enumerate(port.size_names))
    shape = tuple(n if n >= 0 else new(at, names.get(at, "")) for at, n in enumerate(port.sizes))
    MODEL_LIMITS.check_shape(f"input {port.name!r:.200}", shape)
    return Value.of(Stored(port.name, port.dtype, shape, is_free=-1 in port.sizes))
