"""Numbers and names the emitted tensors, and says where each of the file's own is to be found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bittrue.errors import InvalidModel
from bittrue.formats.onnx.builder import Builder, Emitted
from bittrue.formats.onnx.halves import drop_idle_roundings
from bittrue.formats.onnx.narrow import UNPACK
from bittrue.formats.onnx.source import Name, Port, Source
from bittrue.formats.onnx.values import Stored, Value
from bittrue.graph import Graph, Node, View
from bittrue.sizes import is_fixed
from bittrue.sizes.binding import Binding, FreeAxis
from bittrue.sizes.evaluation import value_of
from bittrue.tensor import Shape, TensorSpec


def assemble(source: Source, builder: Builder, values: Mapping[Name, Value]) -> Graph:
    inputs = [values[port.name].stored for port in source.inputs]
    ports = dict(zip(inputs, source.inputs, strict=True))
    outputs = []
    for port in {each.name: each for each in source.outputs}.values():
        with builder.assumptions.learning():
            outputs.append(_own_tensor(builder, port, values, ports))
        ports.setdefault(outputs[-1], port)
    computed = [name for node in source.nodes if node.op != UNPACK for name in node.outputs]
    computed += [port.name for port in source.outputs]
    shown = {name: values[name] for name in computed if isinstance(name, str) and name in values}
    idle = drop_idle_roundings(builder, outputs)
    unrounded = {name: x.stored.unrounded for name, x in shown.items() if x.stored in idle}
    shown |= {name: Value(x, shown[name].order) for name, x in unrounded.items() if x}

    named = {x: (port.name, _signature(x, port, x in inputs, builder)) for x, port in ports.items()}
    numbers = _numbers(builder, ports, [each.stored for each in shown.values()])
    return replace(
        _graph(builder, numbers, inputs, outputs, named, _example(source, builder)),
        views={
            name: View(
                numbers[value.stored], value.places, name in source.unsigned, name in unrounded
            )
            for name, value in shown.items()
        },
        size_names={numbers[x]: port.size_names for x, port in ports.items()},
    )


def assemble_inner(builder: Builder, inputs: Sequence[Stored], outputs: Sequence[Stored]) -> Graph:
    drop_idle_roundings(builder, outputs)
    ones = [1] * builder.assumptions.symbol_count
    return _graph(builder, _numbers(builder, inputs, outputs), inputs, outputs, {}, ones)


def _numbers(
    builder: Builder, first: Iterable[Stored], last: Iterable[Stored]
) -> dict[Stored, int]:
    operands = (each for node in builder.nodes for each in (*node.inputs, *node.outputs) if each)
    return {x: number for number, x in enumerate(dict.fromkeys((*first, *operands, *last)))}


def _graph(
    builder: Builder,
    numbers: Mapping[Stored, int],
    inputs: Sequence[Stored],
    outputs: Sequence[Stored],
    named: Mapping[Stored, tuple[str, Shape]],
    example: Sequence[int],
) -> Graph:
    """`named` has the name and the signature of each of the file's inputs and outputs."""
    specs, taken = [], {name for name, _ in named.values()}
    for stored, number in numbers.items():
        if stored in named:
            name, signature = named[stored]
        else:
            name, signature = stored.label, marked(stored.shape)
            while name in taken:
                name += f"#{number}"
            taken.add(name)
        shape = [value_of(size, example) for size in stored.shape]
        specs.append(TensorSpec(stored.dtype, stored.quantization, shape, name, signature))
    return Graph(
        tuple(specs),
        {n: x.data for x, n in numbers.items() if x.data is not None and x.is_constant},
        tuple(_numbered(node, numbers) for node in builder.nodes),
        tuple(numbers[each] for each in inputs),
        tuple(numbers[each] for each in outputs),
    )


def _own_tensor(
    builder: Builder, port: Port, values: Mapping[Name, Value], ports: Mapping[Stored, Port]
) -> Stored:
    """An output is in the file's layout, and shares its tensor with no port of another name."""
    if port.name not in values:
        raise InvalidModel(f"no node computes output {port.name!r:.200}")
    builder.label = port.name
    value = builder.plain(values[port.name])
    if ports.get(value.stored, port).name != port.name:
        value = builder.emit("Reshape", value, builder.sizes(value))
    return value.stored


def _example(source: Source, builder: Builder) -> Sequence[int]:
    """Sizes that the model takes, for its metadata to show. No kernel depends on them."""
    ones = [1] * builder.assumptions.symbol_count
    # Each section of such a graph finds its own.
    if any(node.decides_sizes for node in builder.nodes):
        return ones
    axes = [
        FreeAxis(number, axis, port.name)
        for number, port in enumerate(source.inputs)
        for axis, size in enumerate(port.sizes or ())
        if size < 0
    ]
    return Binding(builder.assumptions, axes).example() or ones


def _signature(stored: Stored, port: Port, is_input: bool, builder: Builder) -> Shape:
    """Files can declare wrong shapes for their outputs."""
    if is_input:
        return port.sizes or ()
    return marked(map(builder.assumptions.resolved, stored.shape))


def marked(shape: Iterable[int]) -> Shape:
    """With -1 for each free size."""
    return tuple(size if is_fixed(size) else -1 for size in shape)


def _numbered(node: Emitted, numbers: Mapping[Stored, int]) -> Node:
    inputs = tuple(None if each is None else numbers[each] for each in node.inputs)
    outputs = tuple(numbers[each] for each in node.outputs)
    return Node(node.op, inputs, outputs, node.attributes, None, node.subgraphs, node.decides_sizes)
