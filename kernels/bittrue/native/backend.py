"""The native backend, as the planner sees it."""

import itertools
from bisect import bisect
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from bittrue.arithmetic.rules import Elementwise
from bittrue.backend import Compiled, Step
from bittrue.native.compiled_graph import CompiledGraph, Entry, compile_graph
from bittrue.native.isa import Isa, current_isa
from bittrue.native.kernel import lowerings
from bittrue.native.loops import unit_of
from bittrue.native.stage import NativeStage
from bittrue.registry import Implementation


@dataclass(frozen=True)
class NativeBackend:
    isa: Isa = field(default_factory=lambda: current_isa())
    name = "native"

    def supports(self, implementation: Implementation) -> bool:
        rule = implementation.rule
        needs_library = isinstance(rule, Elementwise) and rule.needs_library
        return implementation.prepare in lowerings() and not needs_library

    def compile(
        self, steps: Sequence[Step], needed: Set[int] | None, persistent: bool = True
    ) -> Compiled:
        by_node = {step.node: step for step in steps}
        units = [unit_of(step, self.isa) for step in steps]
        graph = compile_graph(units, needed, persistent)
        if needed is None:
            runs = [[entry] for entry in graph.entries]
            wanted = {tensor for step in steps for tensor in step.outputs}
        else:
            runs = _runs(graph, by_node)
            wanted = {*needed, *(i for node in graph.refusals for i in by_node[node].inputs)}
        stages = []
        for run in reversed(runs):
            own = [by_node[node] for node in sorted({n for entry in run for n in entry.nodes})]
            stages.append(NativeStage(graph.code, run, own, wanted))
            wanted.update(stages[-1].reads)
        return Compiled(stages[::-1], graph.refusals)


def _runs(graph: CompiledGraph, steps: dict[int, Step]) -> list[list[Entry]]:
    """Cuts the entries wherever a step that has none must run in between."""
    # A refused step runs elsewhere, even if a chain repeats it.
    nodes = {node for entry in graph.entries for node in entry.nodes} - graph.refusals.keys()
    own = sorted(steps[node].position for node in nodes)

    def foreign_steps_before(entry: Entry) -> int:
        position = steps[entry.nodes[-1]].position
        return position - bisect(own, position)

    in_order = sorted(graph.entries, key=lambda entry: entry.nodes[-1])
    return [list(run) for _, run in itertools.groupby(in_order, foreign_steps_before)]
