"""Checks a graph, infers its shapes and finds a kernel for every node."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.errors import Error, InvalidInput, InvalidModel, Unsupported, prefixed
from bittrue.graph import Graph, Node
from bittrue.limits import MAX_RANK, MODEL_LIMITS
from bittrue.ops.folding import fold, is_foldable
from bittrue.ops.operator import Operator
from bittrue.registry import Key
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.control_flow import Control, bind, control_operator, result_shapes
from bittrue.runtime.planning.step import Selection, prepare_step
from bittrue.runtime.reference_backend import REFERENCE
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
    subgraphs: dict[int, list["PreparedGraph"]] = field(default_factory=dict)

    @property
    def work(self) -> int:
        return sum(step.operator.work(step.call) for step in self.steps.values())

    def add(self, index: int, node: Node, step: Step) -> None:
        self.steps[index] = replace(
            step,
            inputs=tuple(present(node.inputs)),
            outputs=node.outputs,
            node=index,
            position=len(self.steps),
            label=_label(index, node),
        )


class _RefusedNodes(Unsupported):
    """A subgraph's refusals, which join those of the graph around it."""

    def __init__(self, reasons: Sequence[str]) -> None:
        super().__init__("unsupported operators: " + " | ".join(reasons))
        self.reasons = reasons


class PreparedGraph:
    """Constructing it raises one error that lists every unsupported operator."""

    def __init__(self, graph: Graph, selection: Selection, is_inner: bool = False) -> None:
        self.graph, self._selection = graph, selection
        self._supplied = () if is_inner else (*graph.inputs, *(s.before for s in graph.states))
        self._kernels: dict[int, Step] = {}
        self._stored_elements = sum(values.size for values in graph.constants.values())
        self._stored_shapes = stored_shapes(graph, graph.inputs)
        self.stored = state = self._begin(self._stored_shapes)
        self._latest = self._stored_shapes, state
        refusals: dict[str, list[int]] = {}
        self.initializer: PreparedGraph | None = None
        if graph.initializer:
            try:
                self.initializer = PreparedGraph(graph.initializer, selection, is_inner=True)
            except _RefusedNodes as refusal:
                refusals |= {f"{each}, in the graph of CallOnce": [] for each in refusal.reasons}
        for index, node in enumerate(graph.nodes):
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
        self._kernels = {
            index: step
            for index, step in state.steps.items()
            if folded.isdisjoint(graph.nodes[index].inputs)
        }

    def infer(self, input_shapes: Sequence[Shape]) -> Inferred:
        if list(input_shapes) == self._stored_shapes:
            return self.stored
        # A request's cost is asked for just before it runs.
        latest_shapes, state = self._latest
        if list(input_shapes) == latest_shapes:
            return state
        state = self._begin(input_shapes)
        # The layers of a transformer repeat the same computations on sizes.
        folded: dict[Hashable, Array] = {}
        for index, node in enumerate(self.graph.nodes):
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

    def _begin(self, input_shapes: Sequence[Shape]) -> Inferred:
        graph = self.graph
        shapes = dict(zip(graph.inputs, input_shapes, strict=True))
        shapes |= {each.before: graph.tensors[each.before].shape or () for each in graph.states}
        for index, shape in shapes.items():
            MODEL_LIMITS.check_shape(f"input {graph.tensors[index].name!r:.200}", shape)
        shapes |= {index: values.shape for index, values in graph.constants.items()}
        return Inferred(shapes, dict(graph.constants))

    def _advance(self, state: Inferred, index: int, node: Node) -> None:
        if node.unsupported:
            raise Unsupported(node.unsupported)
        operator = (
            control_operator(node.op) if node.subgraphs else default_catalog().operators[node.op]
        )
        call = self._call(state, operator, node)
        if node.subgraphs:
            shapes = self._advance_control(state, index, node, call)
        elif (folded := self._fold(operator, call)) is not None:
            state.constants.update(zip(node.outputs, folded, strict=True))
            shapes = [each.shape for each in folded]
        else:
            if known := self._kernels.get(index):
                step = replace(known, call=operator.infer(call, MODEL_LIMITS))
            else:
                step = prepare_step(operator, call, self._selection, MODEL_LIMITS)
            state.add(index, node, step)
            shapes = [each.shape for each in step.call.outputs]
        state.shapes.update(zip(node.outputs, shapes, strict=True))

    def _advance_control(self, state: Inferred, index: int, node: Node, call: Call) -> list[Shape]:
        bindings, parts, reasons = bind(call, node.subgraphs), [], []
        for binding in bindings:
            try:
                parts.append(PreparedGraph(binding.graph, self._selection, is_inner=True))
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
        call = call.with_output_shapes(shapes)
        # A loop counts as one iteration here. Its own limits apply while it runs.
        work = sum(part.stored.work for part in parts)
        key = Key(node.op, (), self._selection.choices[0].profile)
        operator = control_operator(node.op, lambda _call: work)
        state.add(
            index, node, Step(operator, call, key, Control(call, bindings), (REFERENCE,), (), ())
        )
        state.subgraphs[index] = parts
        return shapes

    def _call(self, state: Inferred, operator: Operator, node: Node) -> Call:
        graph = self.graph

        def operand(role: str, index: int) -> Operand:
            spec, data = graph.tensors[index], state.constants.get(index)
            label, shape = f"{role} {spec.name!r:.200}", state.shapes.get(index, ())
            is_inner = data is None and index not in self._supplied
            return Operand(label, spec.dtype, shape, spec.quantization, data, role, is_inner)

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

    def _fold(self, operator: Operator, call: Call) -> list[Array] | None:
        if not is_foldable(operator, call):
            return None
        step = prepare_step(operator, call, Selection(self._selection.choices), MODEL_LIMITS)
        # Inputs may be folded themselves, so their sizes alone would let a chain keep doubling.
        room = _FOLDED_ELEMENTS + min(sum(each.size for each in call.inputs), self._stored_elements)
        return fold(operator, step.call, step.kernel, room)


def present(inputs: Sequence[int | None]) -> list[int]:
    return [index for index in inputs if index is not None]


def stored_shapes(graph: Graph, tensors: Sequence[int]) -> list[Shape]:
    return [graph.tensors[index].shape or () for index in tensors]


def naming_node(index: int, node: Node) -> AbstractContextManager[None]:
    return prefixed(_label(index, node))


def _label(index: int, node: Node) -> str:
    return f"node {index} ({node.op}): "


def _spell_nodes(indexes: list[int]) -> str:
    more = f" and {len(indexes) - 1} more" if indexes[1:] else ""
    return f" (node {indexes[0]}{more})" if indexes else ""
