"""Runs requests on a graph that is cut into sections."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bittrue.graph import Graph
from bittrue.limits import MODEL_LIMITS
from bittrue.memory import claim
from bittrue.runtime import budget
from bittrue.runtime.executor import Cost, Executor
from bittrue.runtime.planning.inferred import Inferred
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.sections.chain import Chain
from bittrue.runtime.sections.outline import input_outlines
from bittrue.runtime.states import States
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array, Shape

# What zeros make of a loop or of a size is anyone's guess.
_WARM_UP_WORK = 2**30


def executor_for(graph: Graph, selection: Selection, pool: WorkerPool) -> Executor:
    is_cut = any(node.decides_sizes for node in graph.nodes)
    return (_SectionedExecutor if is_cut else Executor)(graph, selection, pool)


class _SectionedExecutor(Executor):
    """A request runs whole, as it was sent."""

    sizes_follow_shapes = False

    def __init__(self, graph: Graph, selection: Selection, pool: WorkerPool) -> None:
        self.graph, self.selection, self._pool = graph, selection, pool
        self.by_sample, self.has_free_size = False, True
        self.states, self._input_tensors = States(graph, False), list(graph.inputs)
        inputs = (*graph.inputs, *(state.before for state in graph.states))
        outputs = (*graph.outputs, *(state.after for state in graph.states))
        flat = replace(graph, inputs=inputs, outputs=outputs, states=())
        self._chain = Chain(flat, input_outlines(flat), selection)
        self._example = self._chain.inferred()
        self.inputs, self.outputs = self._ports(self._example.shapes.__getitem__)
        self._stored_shapes = tuple(self._example.shapes[index] for index in graph.inputs)

    @cached_property
    def backend(self) -> str:
        backends = {name for _, name in self._chain.backends()}
        return backends.pop() if len(backends) == 1 else self.selection.backend

    @property
    def node_backends(self) -> dict[int, str]:
        """A node with subgraphs is native if all of their nodes are."""
        return dict(sorted(self._chain.backends()))

    def run(self, inputs: Mapping[str, ArrayLike], states: bool = False) -> dict[str, Array]:
        values, flat = self._begin(inputs)[1], self._chain.graph
        results = self._chain.call(self._pool, [values[index] for index in flat.inputs])
        claim(sum(each.nbytes for each in results))
        values = {index: each.copy() for index, each in zip(flat.outputs, results, strict=True)}
        outputs = {flat.tensors[i].name: values[i][0, ...] for i in self.graph.outputs}
        return outputs | self.states.final(values, 1) if states else outputs

    def infer(self, inputs: Mapping[str, Array] | None = None) -> Inferred:
        if inputs is None:
            return self._example
        self._chain.trace(values := self._begin(inputs)[1], self._pool)
        return self._chain.inferred(values)

    @property
    def can_trace(self) -> bool:
        return all(each.tracing or not each.plan for each in self._chain.sections)

    def prepare_trace(self) -> None:
        for section in self._chain.sections:
            section.prepare_trace()

    def timed_trace(
        self, inputs: Mapping[str, ArrayLike]
    ) -> tuple[dict[str, Array], dict[int, float]]:
        seconds = self._chain.trace(values := self._begin(inputs)[1], self._pool)
        return self._named(values, self.graph.constants.get), seconds

    def cost(self, input_shapes: Sequence[Shape]) -> Cost:
        """Only the first section's work is known before the run, and no output's size."""
        shapes, tensors = self._split(input_shapes)[0], self.graph.tensors
        blanks = self.states.bind({}, 1)
        for index, shape in zip(self.graph.inputs, shapes, strict=True):
            MODEL_LIMITS.check_shape(f"input {tensors[index].name!r:.200}", shape)
            blanks[index] = np.broadcast_to(np.zeros((), tensors[index].dtype), (1, *shape))
        first = self._chain.first
        return Cost(1, 0, first.sized(blanks).work if first else 0, math.inf)

    def warm_up(self) -> None:
        with budget.of_request(_WARM_UP_WORK):
            super().warm_up()
