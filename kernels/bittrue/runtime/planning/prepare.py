"""Checks a graph, infers its shapes and finds a kernel for every node."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.errors import Error, InvalidInput, InvalidModel, Unsupported
from bittrue.graph import Graph, Node
from bittrue.limits import MAX_RANK, MODEL_LIMITS
from bittrue.memory import require_room
from bittrue.ops.folding import fold, is_foldable
from bittrue.ops.operator import Operator
from bittrue.registry import Key
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.control_flow import (
    Binding,
    Control,
    bind,
    control_operator,
    result_shapes,
)
from bittrue.runtime.planning.counted_loops import (
    ends_in_time,
    iteration_count,
    repeating,
    work_of_iteration,
)
from bittrue.runtime.planning.inferred import (
    Inferred,
    begin,
    call_of,
    folding_room,
    naming_node,
    present,
    stored_elements,
    stored_shapes,
)
from bittrue.runtime.planning.step import Selection, prepare_step
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.tensor import Array, Shape


class _RefusedNodes(Unsupported):
    """A subgraph's refusals, which join those of the graph around it."""

    def __init__(self, reasons: Sequence[str]) -> None:
        super().__init__("unsupported operators: " + " | ".join(reasons))
        self.reasons = reasons


class PreparedGraph:
    """Constructing it raises one error that lists every unsupported operator."""

    def __init__(
        self,
        graph: Graph,
        selection: Selection,
        is_inner: bool = False,
        known: Mapping[int, Array] | None = None,
    ) -> None:
        self.graph, self.selection = graph, selection
        self._is_inner = is_inner
        self.kernels: dict[int, Step] = {}
        self._stored_elements = stored_elements(graph)
        self._stored_shapes = stored_shapes(graph, graph.inputs)
        self.stored = state = begin(self.graph, self._stored_shapes, known)
        self._latest = self._stored_shapes, state
        refusals: dict[str, list[int]] = {}
        self.initializer: PreparedGraph | None = None
        if graph.initializer:
            try:
                self.initializer = PreparedGraph(graph.initializer, selection, is_inner=True)
            except _RefusedNodes as refusal:
                refusals |= {f"{each}, in the graph of CallOnce": [] for each in refusal.reasons}
        for index, node in graph.numbered_nodes():
            require_room()
            try:
                self._advance(state, index, node)
                continue
            except _RefusedNodes as refusal:
                for reason in refusal.reasons:
                    refusals.setdefault(f"{reason} of {node.op}", []).append(index)
            except Unsupported as refusal:
                refusals.setdefault(f"{node.op}: {refusal}", []).append(index)
            except Error as error:
                # After a refusal, shapes are the file's own guesses, so a misfit proves nothing.
                if not refusals:
                    kind = InvalidModel if isinstance(error, InvalidInput) else type(error)
                    raise kind(f"node {index} ({node.op}): {error}") from None
            state.shapes.update(zip(node.outputs, stored_shapes(graph, node.outputs), strict=True))
        if refusals:
            lines = [reason + _spell_nodes(nodes) for reason, nodes in refusals.items()]
            raise _RefusedNodes(lines) if is_inner else Unsupported(str(_RefusedNodes(lines)))
        if not graph.outputs and not is_inner:
            raise InvalidModel("the model has no outputs")
        for index in graph.outputs:
            if index not in state.shapes:
                raise InvalidModel(f"no node computes output {graph.tensors[index].name!r:.200}")
        self._check_states(state, Unsupported)
        # A kernel that saw a folded value may have to be prepared again for other shapes.
        folded = state.constants.keys() - graph.constants.keys()
        self.kernels = {
            index: step
            for index, step in state.steps.items()
            if folded.isdisjoint(graph.nodes[index].inputs)
        }

    def infer(
        self, input_shapes: Sequence[Shape], known: Mapping[int, Array] | None = None
    ) -> Inferred:
        """`known` has the values of the inputs that shapes may depend on."""
        if list(input_shapes) == self._stored_shapes and not known:
            return self.stored
        # A request's cost is asked for just before it runs.
        latest_shapes, state = self._latest
        if list(input_shapes) == latest_shapes and not known:
            return state
        state = begin(self.graph, input_shapes, known)
        # The layers of a transformer repeat the same computations on sizes.
        folded: dict[Hashable, Array] = {}
        for index, node in self.graph.numbered_nodes():
            key = self._folding_key(state, index, node)
            if key in folded:
                state.constants[node.outputs[0]] = folded[key]
                state.shapes[node.outputs[0]] = folded[key].shape
                continue
            with naming_node(index, node):
                self._advance(state, index, node)
            if key and node.outputs[0] in state.constants:
                folded[key] = state.constants[node.outputs[0]]
        self._check_states(state, InvalidInput)
        self._latest = list(input_shapes), state
        return state

    def _folding_key(self, state: Inferred, index: int, node: Node) -> Hashable | None:
        """All that the result depends on, for a node that is folded from a few numbers."""
        if index in self.stored.steps or len(node.outputs) != 1:
            return None
        parts: list[Hashable] = [node.op, repr(node.attributes), *(i is None for i in node.inputs)]
        for tensor in (*present(node.inputs), *node.outputs):
            spec, data = self.graph.tensors[tensor], state.constants.get(tensor)
            if data is not None and data.size > MAX_RANK:
                return None
            values = None if data is None else data.tobytes()
            parts += spec.dtype, spec.quantization, state.shapes.get(tensor), values
        return tuple(parts)

    def _check_states(self, inferred: Inferred, kind: type[Error]) -> None:
        for state in self.graph.states:
            before, after = inferred.shapes[state.before], inferred.shapes[state.after]
            if before != after:
                raise kind(
                    f"state {self.graph.tensors[state.before].name!r:.200} would go from shape "
                    f"{list(before)} to {list(after)}; a state must keep its shape"
                )

    def _advance(self, state: Inferred, index: int, node: Node) -> None:
        if node.unsupported:
            raise Unsupported(node.unsupported)
        operator = (
            control_operator(node.op) if node.subgraphs else default_catalog().operators[node.op]
        )
        call = call_of(self.graph, state, operator, node, self._is_inner)
        if node.subgraphs:
            shapes = self._advance_control(state, index, node, call)
        elif (folded := self._fold(operator, call)) is not None:
            state.add_folded(node, folded)
            return
        else:
            if known := self.kernels.get(index):
                step = replace(known, call=operator.infer(call, MODEL_LIMITS))
            else:
                step = prepare_step(operator, call, self.selection, MODEL_LIMITS)
            state.add(index, node, step)
            shapes = [each.shape for each in step.call.outputs]
        state.shapes.update(zip(node.outputs, shapes, strict=True))

    def _advance_control(self, state: Inferred, index: int, node: Node, call: Call) -> list[Shape]:
        bindings, shapes, parts = prepare_control(node, call, self.selection)
        call = call.with_output_shapes(shapes)
        calls = [{n: (x.operator, x.call) for n, x in each.stored.steps.items()} for each in parts]
        # A loop with no known count is one iteration here.
        work = work_of_iteration(calls)
        key = Key(node.op, (), self.selection.choices[0].profile)
        operator = control_operator(node.op, lambda _call: work)
        step = Step(operator, call, key, Control(call, bindings), (REFERENCE,), (), ())
        # Inside another loop, its iterations must count toward that one's limit.
        count = None if self._is_inner else iteration_count(node, call, calls)
        if count is not None and ends_in_time(count, work, calls):
            step = repeating(step, node, count, work, parts[1].stored, self.selection)
        state.add(index, node, step)
        state.subgraphs[index] = parts
        return shapes

    def _fold(self, operator: Operator, call: Call) -> list[Operand] | None:
        if not is_foldable(operator, call):
            return None
        step = prepare_step(operator, call, Selection(self.selection.choices), MODEL_LIMITS)
        return fold(operator, step.call, step.kernel, folding_room(call, self._stored_elements))


def prepare_control(
    node: Node, call: Call, selection: Selection
) -> tuple[tuple[Binding, ...], list[Shape], list[PreparedGraph]]:
    """An If's or While's subgraphs fitted to the call, its outputs' shapes, and them prepared."""
    bindings, parts, reasons = bind(call, node.subgraphs), [], []
    for binding in bindings:
        try:
            parts.append(PreparedGraph(binding.graph, selection, is_inner=True))
        except _RefusedNodes as refusal:
            reasons += [f"{each}, in the {binding.role} graph" for each in refusal.reasons]
        except Error as error:
            if not reasons:
                kind = InvalidInput if isinstance(error, InvalidModel) else type(error)
                raise kind(f"in its {binding.role} graph, {error}") from None
    if reasons:
        raise _RefusedNodes(reasons)
    results = [[part.stored.shapes[i] for i in part.graph.outputs] for part in parts]
    shapes = result_shapes(call, bindings, results)
    return bindings, shapes, parts


def _spell_nodes(indexes: list[int]) -> str:
    more = f" and {len(indexes) - 1} more" if indexes[1:] else ""
    return f" (node {indexes[0]}{more})" if indexes else ""
