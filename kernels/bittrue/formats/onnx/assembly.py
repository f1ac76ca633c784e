"""Numbers and names the emitted tensors, and says where each of the file's own is to be found."""

from collections.abc import Mapping

from bittrue.errors import InvalidModel
from bittrue.formats.onnx.builder import Builder, Emitted
from bittrue.formats.onnx.source import Name, Port, Source
from bittrue.formats.onnx.values import Stored, Value
from bittrue.graph import Graph, Node, View
from bittrue.tensor import Shape, TensorSpec


def assemble(source: Source, builder: Builder, values: Mapping[Name, Value]) -> Graph:
    inputs = [values[port.name].stored for port in source.inputs]
    ports = dict(zip(inputs, source.inputs, strict=True))
    outputs = []
    for port in {each.name: each for each in source.outputs}.values():
        outputs.append(_own_tensor(builder, port, values, ports))
        ports.setdefault(outputs[-1], port)
    computed = [name for node in source.nodes for name in node.outputs]
    computed += [port.name for port in source.outputs]
    shown = {name: values[name] for name in computed if isinstance(name, str) and name in values}

    operands = (each for node in builder.nodes for each in (*node.inputs, *node.outputs) if each)
    tensors = dict.fromkeys((*ports, *operands, *(each.stored for each in shown.values())))
    numbers = {stored: number for number, stored in enumerate(tensors)}
    taken = {port.name for port in ports.values()}
    specs = []
    for stored, number in numbers.items():
        if known := ports.get(stored):
            name, signature = known.name, _signature(stored, known)
        else:
            name, signature = stored.label, None
            while name in taken:
                name += f"#{number}"
            taken.add(name)
        specs.append(TensorSpec(stored.dtype, stored.quantization, stored.shape, name, signature))
    return Graph(
        tuple(specs),
        {n: x.data for x, n in numbers.items() if x.data is not None and not x.is_free},
        tuple(_numbered(node, numbers) for node in builder.nodes),
        tuple(numbers[each] for each in inputs),
        tuple(numbers[each] for each in outputs),
        views={
            name: View(numbers[value.stored], value.places, name in source.unsigned)
            for name, value in shown.items()
        },
        resizes_often=True,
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


def _signature(stored: Stored, port: Port) -> Shape:
    if not stored.is_free:
        return stored.shape
    # Files can declare wrong shapes for their outputs.
    sizes = port.sizes if port.sizes and len(port.sizes) == len(stored.shape) else None
    pairs = zip(sizes or [-1] * len(stored.shape), stored.shape, strict=True)
    return tuple(size if size == declared else -1 for declared, size in pairs)


def _numbered(node: Emitted, numbers: Mapping[Stored, int]) -> Node:
    inputs = tuple(None if each is None else numbers[each] for each in node.inputs)
    return Node(node.op, inputs, tuple(numbers[each] for each in node.outputs), node.attributes)
