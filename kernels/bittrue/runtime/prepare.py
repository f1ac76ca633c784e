"""Checks a graph, infers its shapes and finds a kernel for every node."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bittrue.call import Call, Operand
from bittrue.errors import Error, InvalidInput, InvalidModel, Unsupported
from bittrue.graph import Graph, Node
from bittrue.limits import MODEL_LIMITS
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.step import Selection, Step
from bittrue.tensor import Shape


@dataclass(frozen=True)
class PreparedGraph:
    graph: Graph
    steps: tuple[Step, ...]

    def infer(self, input_shapes: Sequence[Shape]) -> tuple[list[Call], dict[int, Shape]]:
        """Every node's call, and every tensor's shape, for inputs of these shapes."""
        shapes = _known_shapes(self.graph, input_shapes)
        calls = []
        for index, (node, step) in enumerate(zip(self.graph.nodes, self.steps, strict=True)):
            call = step.call.with_input_shapes([shapes[i] for i in present(node.inputs)])
            with naming_node(index, node):
                calls.append(step.operator.infer(call, MODEL_LIMITS))
            shapes[node.outputs[0]] = calls[-1].output.shape
        return calls, shapes


def prepare_graph(graph: Graph, selection: Selection) -> PreparedGraph:
    """Raises one error that lists every unsupported operator."""
    shapes = _known_shapes(graph, stored_shapes(graph, graph.inputs))
    steps, refusals = [], dict[str, list[int]]()
    for index, node in enumerate(graph.nodes):
        try:
            steps.append(_prepare_node(graph, node, shapes, selection))
            output_shapes = [steps[-1].call.output.shape]
        except Unsupported as refusal:
            refusals.setdefault(f"{node.op}: {refusal}", []).append(index)
            output_shapes = stored_shapes(graph, node.outputs)
        except Error as error:
            # After a refusal, shapes are the file's own guesses, so a misfit proves nothing.
            if not refusals:
                kind = InvalidModel if isinstance(error, InvalidInput) else type(error)
                raise kind(f"node {index} ({node.op}): {error}") from None
            output_shapes = stored_shapes(graph, node.outputs)
        shapes.update(zip(node.outputs, output_shapes, strict=True))
    if refusals:
        lines = [f"{reason} ({_spell_nodes(nodes)})" for reason, nodes in refusals.items()]
        raise Unsupported("unsupported operators: " + " | ".join(lines))
    if not graph.outputs:
        raise InvalidModel("the model has no outputs")
    for index in graph.outputs:
        if index not in shapes:
            raise InvalidModel(f"no node computes the output {graph.tensors[index].name!r:.200}")
    return PreparedGraph(graph, tuple(steps))


def present(inputs: Sequence[int | None]) -> list[int]:
    return [index for index in inputs if index is not None]


def stored_shapes(graph: Graph, tensors: Sequence[int]) -> list[Shape]:
    return [graph.tensors[index].shape or () for index in tensors]


@contextmanager
def naming_node(index: int, node: Node) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"node {index} ({node.op}): {error}") from None


def _known_shapes(graph: Graph, input_shapes: Sequence[Shape]) -> dict[int, Shape]:
    shapes = dict(zip(graph.inputs, input_shapes, strict=True))
    for index, shape in shapes.items():
        MODEL_LIMITS.check_shape(f"input {graph.tensors[index].name!r:.200}", shape)
    return shapes | {index: values.shape for index, values in graph.constants.items()}


def _prepare_node(graph: Graph, node: Node, shapes: dict[int, Shape], selection: Selection) -> Step:
    if node.unsupported:
        raise Unsupported(node.unsupported)
    operator = default_catalog().operators[node.op]
    slots = operator.slots([index is not None for index in node.inputs])
    if len(node.outputs) != 1:
        raise InvalidInput(f"it has {len(node.outputs)} outputs; the operator has one")

    def operand(role: str, index: int) -> Operand:
        spec = graph.tensors[index]
        label, data = f"{role} {spec.name!r:.200}", graph.constants.get(index)
        shape, is_inner = shapes.get(index, ()), index not in graph.inputs
        return Operand(label, spec.dtype, shape, spec.quantization, data, is_inner)

    inputs = []
    for slot, index in zip(slots, present(node.inputs), strict=True):
        inputs.append(operand(slot.name, index))
        if index not in shapes:
            raise inputs[-1].invalid("is read before any node writes it")
    output = operand("output", node.outputs[0])
    # An empty tensor looks like a constant in a file, since it has all the data that it needs.
    if node.outputs[0] in shapes and 0 not in shapes[node.outputs[0]]:
        raise output.invalid("already has a value")
    call = Call(node.op, tuple(inputs), (output,), operator.parse_attributes(node.attributes))
    return Step.prepare(operator, call, selection, MODEL_LIMITS)


def _spell_nodes(indexes: list[int]) -> str:
    return f"node {indexes[0]}" + (f" and {len(indexes) - 1} more" if indexes[1:] else "")
