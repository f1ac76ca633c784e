"""A graph as a chain of sections.

The nodes that decide sizes by values cut it. To each section they are free sizes, so it
is compiled at load, and sized once the sections before it have run.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, prefixed
from bittrue.graph import Graph, Node
from bittrue.limits import MODEL_LIMITS
from bittrue.registry import Key
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.control_flow import Control, control_operator
from bittrue.runtime.planning.inferred import Inferred, naming_node, present
from bittrue.runtime.planning.step import Selection, prepare_step
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.runtime.sections.loop import run_loop
from bittrue.runtime.sections.outline import Free, Outline
from bittrue.runtime.sections.section import Section
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array, Shape

# Between two nodes that decide sizes.
_MOST_CUTS = 16


@dataclass
class _Part:
    """A section, and then the nodes that decide the sizes of the next."""

    section: Section | None = None
    deciders: list[tuple[int, Node, list["Chain"]]] = field(default_factory=list)
    # The tensors that no later part reads.
    dead: list[int] = field(default_factory=list)

    @property
    def reads(self) -> list[int]:
        operands = (tensor for _, node, _ in self.deciders for tensor in present(node.inputs))
        return [*(self.section.graph.inputs if self.section else ()), *operands]


class Chain:
    """Arrays have a leading axis for one sample, as in a plan."""

    def __init__(self, graph: Graph, outlines: Sequence[Outline], selection: Selection) -> None:
        self.graph, self._selection = graph, selection
        self._outlines = dict(zip(graph.inputs, outlines, strict=True))
        self._follow_sizes = _following_sizes(graph, self._outlines)
        self._readers: dict[int, set[int]] = defaultdict(set)
        for index, node in enumerate(graph.nodes):
            for tensor in present(node.inputs):
                self._readers[tensor].add(index)
        operands = {i for x in graph.nodes if x.decides_sizes for i in present(x.inputs)}
        given = operands.union(graph.outputs).intersection(graph.constants)
        self._constants = {index: graph.constants[index][None] for index in given}
        self._outlines |= {i: Outline.of(graph.constants[i]) for i in given}
        self._parts: list[_Part] = []
        for indexes in _levels(graph):
            plain = [index for index in indexes if not graph.nodes[index].decides_sizes]
            self._parts += [_Part(each) for each in self._cut(plain)] or [_Part()]
            for index in indexes:
                if (node := graph.nodes[index]).decides_sizes:
                    with naming_node(index, node):
                        self._parts[-1].deciders.append((index, node, self._decider(node)))
        last_reader = {tensor: part for part in self._parts for tensor in part.reads}
        for tensor in last_reader.keys() - graph.outputs:
            last_reader[tensor].dead.append(tensor)

    @property
    def first(self) -> Section | None:
        """The section that needs only the graph's inputs."""
        return self._parts[0].section if self._parts else None

    @property
    def sections(self) -> list[Section]:
        return [part.section for part in self._parts if part.section]

    def backends(self) -> Iterator[tuple[int, str]]:
        """By node. One with subgraphs counts once for each of their nodes."""
        for part in self._parts:
            if section := part.section:
                slow = dict.fromkeys(section.graph.section or (), REFERENCE.name)
                yield from (section.plan.backends if section.plan else slow).items()
            for index, _, subgraphs in part.deciders:
                yield from ((index, name) for each in subgraphs for _, name in each.backends())

    def call(self, pool: WorkerPool, inputs: Sequence[Array]) -> list[Array]:
        """The results may share memory with inputs and constants."""
        values = dict(zip(self.graph.inputs, inputs, strict=True)) | self._constants
        for part in self._parts:
            if part.section:
                part.section.run(values, pool)
            for decider in part.deciders:
                self._decide(*decider, values, pool)
            for index in part.dead:
                del values[index]
        return [values[index] for index in self.graph.outputs]

    def trace(self, values: dict[int, Array], pool: WorkerPool) -> dict[int, float]:
        """Adds every tensor to the inputs in `values`, and gives each node's time."""
        seconds: dict[int, float] = {}
        values |= self._constants
        for part in self._parts:
            seconds |= part.section.trace(values, pool) if part.section else {}
            for decider in part.deciders:
                started = time.perf_counter()
                self._decide(*decider, values, pool)
                seconds[decider[0]] = time.perf_counter() - started
        return seconds

    def inferred(self, traced: Mapping[int, Array] | None = None) -> Inferred:
        """The whole graph as a trace found it, or else with an example of each section's sizes."""
        graph = self.graph
        shapes = {index: spec.shape or () for index, spec in enumerate(graph.tensors)}
        whole = Inferred(shapes, dict(graph.constants))
        for section in reversed(self.sections):
            own = section.infer(traced) if traced else section.prepared and section.prepared.stored
            if own:
                whole.shapes |= own.shapes
                whole.constants |= own.constants
                whole.steps |= own.steps
        whole.shapes |= {index: values.shape[1:] for index, values in (traced or {}).items()}
        for index, node, _ in (each for part in self._parts for each in part.deciders):
            for tensor in node.outputs:
                whole.constants.pop(tensor, None)
            if node.subgraphs:
                call, key = Call(node.op, (), (), None), Key(node.op, (), self._selection.profile)
                step = Step(control_operator(node.op), call, key, Control(call, ()), (), (), ())
            else:
                step = self._identity(node, whole.shapes[node.outputs[0]])
            whole.add(index, node, step)
        whole.steps = dict(sorted(whole.steps.items()))
        return whole

    def _identity(self, node: Node, shape: Shape) -> Step:
        spec = self.graph.tensors[node.outputs[0]]
        sides = (
            (Operand(repr(spec.name), spec.dtype, shape, role=x),) for x in ("input", "output")
        )
        operator = default_catalog().operators[node.op]
        call = Call(node.op, next(sides), next(sides), operator.parse_attributes({}))
        return prepare_step(operator, call, Selection(self._selection.choices), MODEL_LIMITS)

    def _cut(self, indexes: Sequence[int]) -> Iterator[Section]:
        """Where a shape has no symbolic form, a new section starts over with plain sizes."""
        for cuts_left in range(_MOST_CUTS, -1, -1):
            if not indexes:
                return
            section, count = self._section(indexes), len(indexes)
            if cuts_left and section.understood < count > 1:
                count = max(section.understood, 1)
                section = self._section(indexes[:count])
            if section.obstacle:
                section.warn(
                    "some nodes run on reference kernels, which is slow: %s", section.obstacle
                )
            for index in section.graph.outputs:
                declared = Outline.declared(self.graph.tensors[index], index in self._follow_sizes)
                self._outlines[index] = section.outlines.get(index, declared)
            indexes = indexes[count:]
            yield section

    def _section(self, indexes: Sequence[int]) -> Section:
        graph, inside = self.graph, set(indexes)
        nodes = [graph.nodes[index] for index in indexes]
        written = dict.fromkeys(index for node in nodes for index in node.outputs)
        read = dict.fromkeys(i for node in nodes for i in present(node.inputs) if i not in written)
        own = Graph(
            graph.tensors,
            {index: graph.constants[index] for index in read if index in graph.constants},
            graph.nodes,
            tuple(index for index in read if index not in graph.constants),
            tuple(i for i in written if i in graph.outputs or not self._readers[i] <= inside),
            section=tuple(indexes),
        )
        return Section(own, [self._outlines[index] for index in own.inputs], self._selection)

    def _decider(self, node: Node) -> list["Chain"]:
        """Outlines its results, and compiles its subgraphs."""
        for index in node.outputs:
            self._outlines[index] = Outline.declared(self.graph.tensors[index], not node.subgraphs)
            for free, value in zip(self._outlines[index].values or (), node.example, strict=False):
                assert isinstance(free, Free)
                free.example = value
        operands, compiled = [self._outlines[index] for index in present(node.inputs)], []
        for graph in node.subgraphs:
            if node.op == "If":
                outlines = operands[1:]
            else:
                count = 2 + len(node.outputs) - len(node.attributes["axes"])
                changing = zip(graph.inputs[:count], operands, strict=False)
                outlines = [_carried(Outline.declared(graph.tensors[i]), x) for i, x in changing]
                outlines += operands[count:]
            with prefixed("in its subgraph, "):
                compiled.append(Chain(graph, outlines, self._selection))
        return compiled

    def _decide(
        self,
        index: int,
        node: Node,
        subgraphs: Sequence["Chain"],
        values: dict[int, Array],
        pool: WorkerPool,
    ) -> None:
        results = operands = [values[tensor] for tensor in present(node.inputs)]
        if subgraphs:
            with naming_node(index, node):
                if node.op == "If":
                    taken = 0 if operands[0].item() else 1
                    if fault := node.attributes["faults"][taken]:
                        raise InvalidInput(f"these inputs take a branch that cannot run: {fault}")
                    results = subgraphs[taken].call(pool, operands[1:])
                else:
                    specs = [self.graph.tensors[tensor] for tensor in node.outputs]
                    body = partial(subgraphs[0].call, pool)
                    results = run_loop(body, operands, specs, **node.attributes)
        values.update(zip(node.outputs, results, strict=True))


def _carried(declared: Outline, initial: Outline) -> Outline:
    """A loop's first values are the best example of its later ones."""
    shape = (
        replace(size, example=first.example if isinstance(first, Free) else first or None)
        if isinstance(size, Free)
        else size
        for size, first in zip(declared.shape, initial.shape, strict=True)
    )
    return Outline(tuple(shape))


def _levels(graph: Graph) -> list[list[int]]:
    """The nodes of each part. Each runs as early as it can, which makes the fewest parts."""
    ready: dict[int, int] = defaultdict(int)
    levels: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(graph.nodes):
        level = max((ready[tensor] for tensor in present(node.inputs)), default=0)
        levels[level].append(index)
        ready |= dict.fromkeys(node.outputs, level + node.decides_sizes)
    return [levels[level] for level in range(len(levels))]


def _following_sizes(graph: Graph, outlines: Mapping[int, Outline]) -> set[int]:
    """The tensors whose values follow from constants and sizes."""
    known = {*graph.constants, *(index for index, x in outlines.items() if x.values is not None)}
    for node in (each for each in graph.nodes if not each.subgraphs):
        reads_sizes = node.decides_sizes or default_catalog().operators[node.op].reads_only_shapes
        if reads_sizes or known.issuperset(present(node.inputs)):
            known.update(node.outputs)
    return known
