"""If and While over fixed sizes. They run subgraphs, so they exist only inside a model."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Protocol

from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.graph import Graph
from bittrue.limits import LOOP_WORK
from bittrue.ops.operator import ANY_TYPE, Operator, Slot
from bittrue.runtime import budget
from bittrue.tensor import Array, Shape, TensorSpec


class Subroutine(Protocol):
    """A subgraph that is ready to run."""

    @property
    def work(self) -> int: ...

    @property
    def nodes(self) -> Sized: ...

    def call(self, inputs: Sequence[Array]) -> list[Array]: ...


@dataclass(frozen=True)
class Binding:
    """A subgraph fitted to its node. It takes the node's inputs at the positions `passed`."""

    role: str
    graph: Graph
    passed: tuple[int, ...]


@dataclass(frozen=True)
class Control:
    """Both kernel and task. A plan fills in the `routines`, one for each binding."""

    call: Call
    bindings: tuple[Binding, ...]
    routines: list[Subroutine] = field(default_factory=list)
    parts: int = 1
    # The subgraphs' own nodes declare what they take.
    working_bytes: int = 0

    def resize(self, call: Call) -> "Control":
        return self

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        if self.call.op == "If":
            results = self._enter(0 if inputs[0].item() else 1, inputs)
        else:
            results = self._loop(inputs)
        for output, values in zip(outputs, results, strict=True):
            output[...] = values

    def _enter(self, number: int, operands: Sequence[Array]) -> Sequence[Array]:
        routine = self.routines[number]
        budget.spend(routine.work, len(routine.nodes) + 1)
        return routine.call([operands[position] for position in self.bindings[number].passed])

    def _loop(self, values: Sequence[Array]) -> Sequence[Array]:
        with budget.of_loop(LOOP_WORK):
            while self._enter(0, values)[0].item():
                budget.spend(iterations=1)
                values = self._enter(1, values)
        return values


def bind(call: Call, subgraphs: Sequence[Graph]) -> tuple[Binding, ...]:
    """Gives the subgraphs their operands' shapes, and the values of those that cannot change."""
    first, second = subgraphs
    if call.op == "If":
        _check_condition(call.input.label, call.input.dtype.name, call.input.shape)
        known = {n: x.data for n, x in enumerate(call.inputs) if x.data is not None}
        return _bind("then", first, call, 1, known), _bind("else", second, call, 1, known)
    kept = zip(call.inputs, second.inputs, second.outputs, strict=False)
    known = {n: x.data for n, (x, i, o) in enumerate(kept) if x.data is not None and i == o}
    return _bind("condition", first, call, 0, known), _bind("body", second, call, 0, known)


def _bind(role: str, graph: Graph, call: Call, start: int, known: Mapping[int, Array]) -> Binding:
    operands = call.inputs[start:]
    _check_datatypes(f"the inputs of its {role} graph", graph, graph.inputs, operands)
    if len(set(graph.inputs)) != len(operands):
        raise InvalidInput(f"its {role} graph lists an input twice")
    tensors, constants, passed = list(graph.tensors), dict(graph.constants), {}
    for position, index in enumerate(graph.inputs, start):
        spec = tensors[index]
        tensors[index] = TensorSpec(
            spec.dtype, spec.quantization, call.inputs[position].shape, spec.name
        )
        if position in known:
            constants[index] = known[position]
        else:
            passed[position] = index
    inputs = tuple(passed.values())
    fitted = replace(graph, tensors=tuple(tensors), constants=constants, inputs=inputs)
    return Binding(role, fitted, tuple(passed))


def result_shapes(
    call: Call, bindings: Sequence[Binding], shapes: Sequence[list[Shape]]
) -> list[Shape]:
    """Checks the subgraphs' outputs, whose `shapes` are given, against the node's."""
    first, second = bindings
    for each in bindings if call.op == "If" else [second]:
        what = f"the outputs of its {each.role} graph"
        _check_datatypes(what, each.graph, each.graph.outputs, call.outputs)
    if call.op == "If":
        expected, rule = shapes[0], "both branches must give the same"
    else:
        _check_datatypes("its body's results", second.graph, second.graph.outputs, call.inputs)
        if len(shapes[0]) != 1:
            raise InvalidInput(f"its condition graph has {len(shapes[0])} outputs, not one")
        dtype = first.graph.tensors[first.graph.outputs[0]].dtype
        _check_condition("its condition", dtype.name, shapes[0][0])
        expected, rule = [each.shape for each in call.inputs], "a loop must keep its shapes"
    for output, one, other in zip(call.outputs, expected, shapes[1], strict=True):
        if one != other:
            raise Unsupported(
                f"{output.label} has the shapes {list(one)} and {list(other)}; {rule}"
            )
    return expected


def _check_condition(label: str, dtype: str, shape: Shape) -> None:
    if dtype != "bool" or set(shape) - {1}:
        raise InvalidInput(f"{label} is {dtype}{list(shape)}; it must be one bool")


def _check_datatypes(
    what: str, graph: Graph, tensors: Sequence[int], operands: Sequence[Operand]
) -> None:
    found = ", ".join(graph.tensors[index].dtype.name for index in tensors)
    wanted = ", ".join(each.dtype.name for each in operands)
    if found != wanted:
        raise InvalidInput(f"{what} are ({found:.200}), but the node has ({wanted:.200})")


def control_operator(name: str, work: Callable[[Call], int] = lambda _call: 0) -> Operator:
    return Operator(
        name,
        (Slot("input", ANY_TYPE, repeated=True),),
        Slot("output", ANY_TYPE, optional=True, repeated=True),
        lambda call: [each.shape for each in call.outputs],
        {},
        work=work,
        # One condition decides for a whole batch.
        mixes_samples=lambda _call: True,
    )
