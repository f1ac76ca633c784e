"""Infers a graph's shapes once, in terms of its free sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.errors import Error, InvalidInput
from bittrue.graph import Graph, Node
from bittrue.limits import MODEL_LIMITS
from bittrue.ops.folding import fold, is_foldable
from bittrue.ops.operator import Operator
from bittrue.registry import Choice, Task
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.control_flow import Control, control_operator
from bittrue.runtime.planning.counted_loops import (
    ends_in_time,
    iteration_count,
    repeating,
    work_of_iteration,
)
from bittrue.runtime.planning.inferred import (
    Inferred,
    Start,
    begin,
    call_of,
    folding_room,
    naming_node,
    stored_elements,
)
from bittrue.runtime.planning.plan import Plan
from bittrue.runtime.planning.prepare import PreparedGraph, prepare_control
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.sizes import Assumptions, Undecided, is_fixed
from bittrue.sizes.binding import Binding, FreeAxis
from bittrue.sizes.evaluation import value_of
from bittrue.tensor import Shape, TensorSpec

_LONGEST_EXPRESSION = 2000


def declared_sizes(graph: Graph, by_sample: bool) -> Start:
    """A symbol for each size that the file leaves free. With `by_sample`, the batch is 1."""
    assumptions, axes, shapes = Assumptions(), [], {}
    for number, tensor in enumerate(dict.fromkeys(graph.inputs)):
        spec = graph.tensors[tensor]
        sizes, names = list(spec.shape or ()), dict(enumerate(graph.size_names.get(tensor, ())))
        for axis, size in enumerate(spec.shape_signature or ()):
            if size == -1 and axis >= by_sample:
                name = names.get(axis, "")
                sizes[axis] = assumptions.new_symbol(axis, name)
                axes.append(FreeAxis(number, axis, f"input {spec.name!r:.200}", name))
        shapes[tensor] = tuple(sizes)
    return Start(assumptions, axes, begin(graph, [shapes[tensor] for tensor in graph.inputs]))


class FreeSizes:
    """Constructing it raises if some node's shape has no symbolic form."""

    def __init__(
        self, graph: Graph, selection: Selection, start: Start, is_inner: bool = False
    ) -> None:
        self._graph, self._selection, self._state = graph, selection, start.state
        self.assumptions = assumptions = start.assumptions
        self._stored_elements, self._is_inner = stored_elements(graph), is_inner
        self._calls: dict[int, tuple[Operator, Call]] = {}
        # For each While over free sizes: its count, the work of an iteration, and its body.
        self._loops: dict[int, tuple[int, int, FreeSizes]] = {}
        for index, node in graph.numbered_nodes():
            with naming_node(index, node):
                self._advance(index, node)
        known = self._state.shapes
        for state in graph.states:
            assumptions.attempt(partial(_require_equal, known[state.before], known[state.after]))
        if not is_inner:
            self.binding = Binding(assumptions, start.axes)

    def shape(self, tensor: int) -> Shape:
        return tuple(map(self.assumptions.resolved, self._state.shapes[tensor]))

    def takes(self, shapes: Sequence[Shape]) -> bool:
        """Whether those of the distinct inputs meet the assumptions."""
        return self.binding.symbols(self.binding.sizes_in(shapes)) is not None

    def example_graph(self) -> Graph | None:
        """The graph with inputs of some sizes that it takes."""
        if (symbols := self.binding.example()) is None:
            return None
        tensors = list(self._graph.tensors)
        for index in self._graph.inputs:
            spec, shape = tensors[index], [value_of(x, symbols) for x in self._state.shapes[index]]
            tensors[index] = TensorSpec(
                spec.dtype, spec.quantization, shape, spec.name, spec.shape_signature
            )
        return replace(self._graph, tensors=tuple(tensors))

    def inferred(self, prepared: PreparedGraph) -> Inferred:
        """Kernels do not depend on sizes, so they are those that `prepared` has for its example."""
        if (symbols := self.binding.example()) is None:
            raise Undecided(f"no sizes were found for which {self.assumptions!r:.200}")
        return self._inferred(prepared.stored, prepared.kernels, symbols)

    def _inferred(
        self, example: Inferred, kernels: Mapping[int, Step], symbols: Sequence[Any]
    ) -> Inferred:
        state, resolved = self._state, self.assumptions.resolved
        shapes = {tensor: self.shape(tensor) for tensor in state.shapes}
        result = Inferred(shapes, dict(state.constants), subgraphs=example.subgraphs)
        result.symbolic = state.symbolic
        for index, (operator, unresolved) in self._calls.items():
            node, call = self._graph.nodes[index], unresolved.with_sizes(resolved)
            if index in self._loops:
                count, work, body = self._loops[index]
                late = _LateLoop(node, self._selection.choices)
                step = replace(example.steps[index], call=call, kernel=late)
                inner = body._inferred(Inferred({}, {}), {}, symbols)
                step = repeating(
                    step, node, resolved(count), resolved(work), inner, self._selection
                )
                result.add(index, node, step)
                continue
            if node.subgraphs:
                result.add(index, node, example.steps[index])
                continue
            step = kernels.get(index) or self._prepared(operator, call, symbols)
            # The backend `native` was held to its word for the example.
            backends = tuple(dict.fromkeys((*step.backends, REFERENCE)))
            result.add(index, node, replace(step, call=call, backends=backends))
        return result

    def _advance(self, index: int, node: Node) -> None:
        state, graph = self._state, self._graph
        if node.unsupported:
            raise Undecided(node.unsupported)
        if node.subgraphs:
            self._advance_control(index, node)
            return
        operator = default_catalog().operators[node.op]
        given = call_of(graph, state, operator, node, self._is_inner)
        operator.check_types(given)

        def infer() -> tuple[Call, list[Operand] | None]:
            call = operator.infer(given.with_sizes(self.assumptions.resolved), MODEL_LIMITS)
            if not is_foldable(operator, call):
                return call, None
            kernel = _LateKernel(operator.datatypes(call), self._selection.choices)
            return call, fold(operator, call, kernel, folding_room(call, self._stored_elements))

        call, folded = self.assumptions.attempt(infer)
        if folded is not None:
            state.add_folded(node, folded)
            return
        if any(len(str(each.shape)) > _LONGEST_EXPRESSION for each in call.outputs):
            raise Undecided("its shape is too long an expression of the free sizes")
        self._calls[index] = operator, call
        state.shapes.update(zip(node.outputs, (x.shape for x in call.outputs), strict=True))

    def _advance_control(self, index: int, node: Node) -> None:
        operator = control_operator(node.op)
        call = call_of(self._graph, self._state, operator, node)
        if self._is_inner:
            raise Undecided("it is inside a loop over free sizes")
        if all(is_fixed(*each.shape) and each.symbolic is None for each in call.inputs):
            _, shapes, _ = prepare_control(node, call, self._selection)
        else:
            self._loops[index] = self._counted_loop(node, call)
            shapes = [each.shape for each in call.inputs]
            call = call.with_output_shapes(shapes)
        self._calls[index] = operator, call
        self._state.shapes.update(zip(node.outputs, shapes, strict=True))

    def _counted_loop(self, node: Node, call: Call) -> tuple[int, int, "FreeSizes"]:
        counts = {len(call.outputs), *(len(x.inputs) for x in node.subgraphs)}
        graph, attempt = node.subgraphs[1], self.assumptions.attempt
        if node.op != "While" or counts | {len(graph.outputs)} != {len(call.inputs)}:
            raise Undecided("its operands have free sizes")
        parts = []
        for each in node.subgraphs:
            state = begin(each, [x.shape for x in call.inputs])
            for own, x, before, after in zip(
                each.inputs, call.inputs, graph.inputs, graph.outputs, strict=True
            ):
                if x.is_known and before == after:
                    (state.symbolic if x.data is None else state.constants)[own] = x.constant
            parts.append(FreeSizes(each, self._selection, Start(self.assumptions, (), state), True))
        for x, after in zip(call.inputs, graph.outputs, strict=True):
            if after not in parts[1]._state.shapes:
                raise Undecided("no node computes an output of its body")
            attempt(partial(_require_equal, x.shape, parts[1].shape(after)))
        calls = [each._calls for each in parts]
        count = attempt(partial(iteration_count, node, call, calls))
        if count is None:
            raise Undecided("its operands have free sizes, and it does more than count")
        work = attempt(partial(work_of_iteration, calls), keep=False)

        def require_an_end() -> None:
            if not ends_in_time(count, work, calls):
                raise InvalidInput("the loop would pass its limits")

        attempt(require_an_end)
        return count, work, parts[1]

    def _prepared(self, operator: Operator, call: Call, symbols: Sequence[Any]) -> Step:
        """For a node that the example folded, or whose kernel saw a folded value there."""
        registry, datatypes = default_catalog().registry, operator.datatypes(call)
        sized = call.with_sizes(partial(value_of, symbols=symbols))
        key, _ = registry.prepare(sized, datatypes, self._selection.choices)
        pairs = zip(sized.inputs, call.inputs, strict=True)
        blind = replace(sized, inputs=tuple(replace(x, data=own.data) for x, own in pairs))
        try:
            kernel = registry[key].prepare(blind, registry[key].rule)
        except Error:
            late = _LateKernel(datatypes, self._selection.choices)
            return Step(operator, call, key, late, (REFERENCE,), (), ())
        backends = tuple(each for each in self._selection.backends if each.supports(registry[key]))
        return Step(operator, call, key, kernel, backends, (), ())


@dataclass(frozen=True)
class _LateKernel:
    """It needs values that follow the sizes, so it is prepared when they are known."""

    datatypes: tuple[str, ...]
    choices: Sequence[Choice]

    def resize(self, call: Call) -> Task:
        _, kernel = default_catalog().registry.prepare(call, self.datatypes, self.choices)
        return kernel.resize(call)


@dataclass(frozen=True)
class _LateLoop:
    """On reference kernels, a While over free sizes is prepared when they are known."""

    node: Node
    choices: tuple[Choice, ...]

    def resize(self, call: Call) -> Task:
        bindings, _, parts = prepare_control(self.node, call, Selection(self.choices))
        return Control(call, bindings, [Plan(x.graph, x.stored).sized() for x in parts])


def _require_equal(before: Shape, after: Shape) -> None:
    if before != after:
        raise InvalidInput("a state must keep its shape")
