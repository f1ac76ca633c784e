"""What a pass over a graph has found so far, and the call that a node makes."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.errors import prefixed
from bittrue.graph import Graph, Node
from bittrue.limits import MODEL_LIMITS
from bittrue.ops.operator import Operator
from bittrue.sizes import Assumptions, estimate
from bittrue.sizes.binding import FreeAxis
from bittrue.tensor import Array, Shape

# A folded result may be this much larger than its inputs.
_FOLDED_ELEMENTS = 2**12


@dataclass
class Inferred:
    """A graph for inputs of given shapes.

    Nodes that follow from constants and shapes alone are folded: their results are among the
    `constants`, and they have no entry in `steps`, which goes by the node's index.
    """

    shapes: dict[int, Shape]
    constants: dict[int, Array]
    steps: dict[int, Step] = field(default_factory=dict)
    # The prepared graphs of each If and While.
    subgraphs: dict[int, list[Any]] = field(default_factory=dict)
    # Folded values that follow the free sizes, if the shapes are symbolic.
    symbolic: dict[int, Array] = field(default_factory=dict)

    @property
    def work(self) -> int:
        return sum(step.operator.work(step.call) for step in self.steps.values())

    def add_folded(self, node: Node, results: Sequence[Operand]) -> None:
        for tensor, result in zip(node.outputs, results, strict=True):
            known = self.symbolic if result.data is None else self.constants
            known[tensor], self.shapes[tensor] = result.constant, result.shape

    def add(self, index: int, node: Node, step: Step) -> None:
        self.steps[index] = replace(
            step,
            inputs=tuple(present(node.inputs)),
            outputs=node.outputs,
            node=index,
            position=len(self.steps),
            label=_label(index, node),
        )


@dataclass(frozen=True)
class Start:
    """A graph's inputs in terms of symbols, the first of which stand for the `axes`."""

    assumptions: Assumptions
    axes: Sequence[FreeAxis]
    state: Inferred


def begin(
    graph: Graph, input_shapes: Sequence[Shape], known: Mapping[int, Array] | None = None
) -> Inferred:
    """`known` has the values of the inputs that shapes may depend on."""
    shapes = dict(zip(graph.inputs, input_shapes, strict=True))
    shapes |= {each.before: graph.tensors[each.before].shape or () for each in graph.states}
    for index, shape in shapes.items():
        MODEL_LIMITS.check_shape(f"input {graph.tensors[index].name!r:.200}", shape)
    shapes |= {index: values.shape for index, values in graph.constants.items()}
    return Inferred(shapes, {**graph.constants, **(known or {})})


def call_of(
    graph: Graph, state: Inferred, operator: Operator, node: Node, is_inner: bool = False
) -> Call:
    supplied = () if is_inner else (*graph.inputs, *(each.before for each in graph.states))

    def operand(role: str, index: int) -> Operand:
        spec, data = graph.tensors[index], state.constants.get(index)
        label, shape = f"{role} {spec.name!r:.200}", state.shapes.get(index, ())
        facts = role, data is None and index not in supplied, state.symbolic.get(index)
        return Operand(label, spec.dtype, shape, spec.quantization, data, *facts)

    slots, inputs = operator.slots([index is not None for index in node.inputs]), []
    for slot, index in zip(slots, present(node.inputs), strict=True):
        inputs.append(operand(slot.name, index))
        if index not in state.shapes:
            raise inputs[-1].invalid("is read before any node writes it")
    outputs = []
    for slot, index in zip(operator.output_slots(len(node.outputs)), node.outputs, strict=True):
        outputs.append(operand(slot.name, index))
        if index in state.shapes or node.outputs.count(index) > 1:
            raise outputs[-1].invalid("already has a value")
    attributes = operator.parse_attributes(node.attributes)
    return Call(node.op, tuple(inputs), tuple(outputs), attributes)


def stored_elements(graph: Graph) -> int:
    return sum(values.size for values in graph.constants.values())


def folding_room(call: Call, stored: int) -> int:
    """Inputs may be folded themselves, so their sizes alone would let a chain keep doubling."""
    return _FOLDED_ELEMENTS + min(sum(estimate(each.size) for each in call.inputs), stored)


def present(inputs: Sequence[int | None]) -> list[int]:
    return [index for index in inputs if index is not None]


def stored_shapes(graph: Graph, tensors: Sequence[int]) -> list[Shape]:
    return [graph.tensors[index].shape or () for index in tensors]


def naming_node(index: int, node: Node) -> AbstractContextManager[None]:
    return prefixed(_label(index, node))


def _label(index: int, node: Node) -> str:
    return f"node {index} ({node.op}): "
