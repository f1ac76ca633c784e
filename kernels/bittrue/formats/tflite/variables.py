"""Turns a graph that changes variables in place into a pure one, whose states come in and go out.

TFLite has two kinds. A variable tensor is an operand that a recurrent operator overwrites. A
resource variable has a name, and is read and assigned through a handle, from any subgraph.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bittrue.errors import Unsupported
from bittrue.formats.tflite.schema import HANDLE, known_builtins
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.graph import Graph, Node, State
from bittrue.tensor import TensorSpec

_STATE_OPERANDS = {each.op: each.states for each in known_builtins() if each.states}


@dataclass(frozen=True)
class _Variable:
    identity: Hashable
    name: str = field(compare=False)


def made_pure(graph: Graph) -> Graph:
    specs: dict[_Variable, TensorSpec] = {}
    first = next((node for node in graph.nodes if node.op != "VarHandle"), None)
    initializer = None
    if first and first.op == "CallOnce" and first.subgraphs:
        graph = replace(graph, nodes=tuple(node for node in graph.nodes if node is not first))
        initializer = _Rewrite(first.subgraphs[0], {}, specs)
    main = _Rewrite(graph, {}, specs)
    if any(graph.tensors[index].dtype == HANDLE for index in graph.inputs + graph.outputs):
        raise Unsupported("a variable's handle cannot be an input or output of the model")
    return main.as_model(initializer)


class _Rewrite:
    """Follows one use of a subgraph, giving each new value of a variable a tensor of its own."""

    def __init__(
        self, graph: Graph, handles: Mapping[int, _Variable], specs: dict[_Variable, TensorSpec]
    ) -> None:
        self._graph, self._handles, self._specs = Subgraph.of(graph), dict(handles), specs
        self._tensors = list(graph.tensors)
        self._names = {spec.name for spec in graph.tensors if spec.dtype != HANDLE}
        self._in_place = {
            index: _Variable((id(graph), index), graph.tensors[index].name)
            for index in self._graph.variables
        }
        self._before: dict[_Variable, int] = {}
        # The caller supplies an input, so it is no state, even if it is marked as a variable.
        self._latest = {self._in_place[i]: i for i in graph.inputs if i in self._in_place}
        self._nodes: list[Node] = []
        for node in graph.nodes:
            try:
                self._add(node)
            except Unsupported as reason:
                refusal = node.unsupported or str(reason)
                self._nodes.append(replace(node, unsupported=refusal, subgraphs=()))
        self._outputs = tuple(map(self._read, graph.outputs))

    def as_model(self, initializer: "_Rewrite | None") -> Graph:
        assigned = initializer._latest if initializer else {}
        initial = {each: n for n, each in enumerate(v for v in self._before if v in assigned)}
        states = [State(i, self._latest[v], initial.get(v)) for v, i in self._before.items()]
        aliases = {name: self._read(index) for name, index in self._graph.output_aliases.items()}
        graph = self._result(outputs=self._outputs, output_aliases=aliases, states=tuple(states))
        if initializer is None or not initial:
            return graph
        # What an initializer reads before it assigns is a state of its own, which starts at zero.
        start = replace(initializer.as_model(None), outputs=tuple(assigned[v] for v in initial))
        return replace(graph, initializer=start)

    def _as_part(self, variables: Sequence[_Variable], returns_them: bool) -> Graph:
        """The variables' values follow the other inputs and outputs, and the handles are gone."""
        latest = [self._value(each) for each in variables]
        return self._result(
            inputs=(*self._values(self._graph.inputs), *(self._before[v] for v in variables)),
            outputs=(*self._values(self._outputs), *(latest if returns_them else ())),
        )

    def _result(self, **fields: object) -> Graph:
        for variable, index in self._before.items():
            self._tensors[index] = replace(self._specs[variable], name=self._tensors[index].name)
        for index, spec in enumerate(self._tensors):
            if spec.dtype == HANDLE and spec.name in self._names:
                self._tensors[index] = replace(spec, name=self._free_name(spec.name, index))
        fields |= {"tensors": tuple(self._tensors), "nodes": tuple(self._nodes)}
        return replace(self._graph, variables=frozenset(), **fields)  # type: ignore[arg-type]

    def _add(self, node: Node) -> None:
        if node.unsupported:
            self._nodes.append(node)
        elif node.op == "CallOnce":
            raise Unsupported("it must be the first node of the main graph")
        elif node.op == "VarHandle":
            path = node.attributes.get("container", ""), node.attributes.get("shared_name", "")
            variable = _Variable(path, "/".join(filter(None, path)) or "variable")
            self._handles.update(dict.fromkeys(node.outputs, variable))
        elif node.op in ("ReadVariable", "AssignVariable"):
            self._add_access(node)
        elif node.subgraphs:
            self._add_control(node)
        else:
            self._add_operator(node)

    def _add_access(self, node: Node) -> None:
        reads = node.op == "ReadVariable"
        operands = [index for index in node.inputs + node.outputs if index is not None]
        if len(operands) != 2 or len(node.outputs) != reads or not self._values(operands[1:]):
            raise Unsupported("it must have a handle and one value")
        variable, value = self._variable(operands[0]), operands[1]
        spec = self._specs.setdefault(variable, self._tensors[value])
        if spec.quantization is None and spec.dtype == self._tensors[value].dtype:
            self._specs[variable] = replace(spec, quantization=self._tensors[value].quantization)
        if reads:
            self._nodes.append(Node("Identity", (self._value(variable),), (self._write(value),)))
        else:
            self._nodes.append(Node("Identity", (self._read(value),), (self._renew(variable),)))

    def _add_operator(self, node: Node) -> None:
        operands = [index for index in node.inputs + node.outputs if index is not None]
        if self._values(operands) != operands:
            raise Unsupported("a variable's handle is not supported as its operand")
        inputs = tuple(None if index is None else self._read(index) for index in node.inputs)
        outputs = [self._write(index) for index in node.outputs]
        for position in _STATE_OPERANDS.get(node.op, ()):
            index = node.inputs[position] if position < len(node.inputs) else None
            if index is None:
                break
            is_kept = index in self._in_place
            outputs.append(self._write(index) if is_kept else self._new(self._tensors[index]))
        self._nodes.append(replace(node, inputs=inputs, outputs=tuple(outputs)))

    def _add_control(self, node: Node) -> None:
        operands = [index for index in node.inputs if index is not None]
        is_loop = node.op == "While"
        passed = operands if is_loop else operands[1:]
        parts = [self._enter(graph, passed) for graph in node.subgraphs]
        if is_loop:
            condition, body = parts
            if condition._before != condition._latest:
                raise Unsupported("a condition that changes a variable is not supported")
            for index, result, output in zip(passed, body._outputs, node.outputs, strict=False):
                if body._handles.get(result) != self._handles.get(index):
                    raise Unsupported("a loop that changes a variable's handle is not supported")
                if index in self._handles:
                    self._handles[output] = self._handles[index]
        elif self._values(node.outputs) != list(node.outputs):
            raise Unsupported("a variable's handle is not supported as its result")
        variables = list({each: None for part in parts for each in part._before})
        inputs = (*map(self._read, self._values(operands)), *map(self._value, variables))
        outputs = (*map(self._write, self._values(node.outputs)), *map(self._renew, variables))
        graphs = (parts[0]._as_part(variables, not is_loop), parts[1]._as_part(variables, True))
        self._nodes.append(replace(node, inputs=inputs, outputs=outputs, subgraphs=graphs))

    def _enter(self, graph: Graph, passed: Sequence[int]) -> "_Rewrite":
        if Subgraph.of(graph).variables:
            # LiteRT resets them whenever it allocates the subgraph's memory again.
            raise Unsupported("variable tensors inside its subgraphs are not supported")
        handles = {
            inner: self._variable(outer)
            for inner, outer in zip(graph.inputs, passed, strict=False)
            if self._tensors[outer].dtype == HANDLE
        }
        return _Rewrite(graph, handles, self._specs)

    def _variable(self, handle: int) -> _Variable:
        if handle not in self._handles:
            raise Unsupported(f"{self._tensors[handle].name!r:.200} does not come from a VarHandle")
        return self._handles[handle]

    def _values(self, tensors: Sequence[int]) -> list[int]:
        return [index for index in tensors if self._tensors[index].dtype != HANDLE]

    def _read(self, index: int) -> int:
        if index not in self._in_place:
            return index
        variable = self._in_place[index]
        self._specs.setdefault(variable, self._tensors[index])
        if variable not in self._latest:
            self._before[variable] = self._latest[variable] = index
        return self._latest[variable]

    def _write(self, index: int) -> int:
        self._read(index)
        return self._renew(self._in_place[index]) if index in self._in_place else index

    def _value(self, variable: _Variable) -> int:
        if variable not in self._latest:
            index = self._new(replace(self._specs[variable], name=variable.name))
            self._before[variable] = self._latest[variable] = index
        return self._latest[variable]

    def _renew(self, variable: _Variable) -> int:
        self._value(variable)
        self._latest[variable] = self._new(replace(self._specs[variable], name=variable.name))
        return self._latest[variable]

    def _new(self, spec: TensorSpec) -> int:
        index = len(self._tensors)
        self._tensors.append(replace(spec, name=self._free_name(spec.name, index)))
        self._names.add(self._tensors[index].name)
        return index

    def _free_name(self, name: str, index: int) -> str:
        while name in self._names:
            name += f"#{index}"
        return name
