"""A graph fitted to one set of input shapes, ready to run from any number of threads."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from bittrue.backend import Step
from bittrue.errors import prefixed
from bittrue.runtime.planning.control_flow import Control
from bittrue.runtime.planning.prepare import (
    PreparedGraph,
    stored_shapes,
)
from bittrue.runtime.planning.stages import make_stages, run_stage
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array, Shape

# A subgraph runs on the thread that reached its node. This pool never starts another.
_SAME_THREAD = WorkerPool(1)


class Purpose(Enum):
    SPEED = auto()
    # Nothing is fused, and each node is a stage.
    TRACING = auto()
    # Nothing is compiled.
    FEW_RUNS = auto()


class Plan:
    """Arrays have an extra leading axis: that many samples, each of the planned shape."""

    def __init__(
        self,
        prepared: PreparedGraph,
        input_shapes: Sequence[Shape],
        purpose: Purpose = Purpose.SPEED,
    ) -> None:
        self._graph, self.purpose = prepared.graph, purpose
        self._inferred = inferred = prepared.infer(input_shapes)
        self.shapes, self.constants, self.work = inferred.shapes, inferred.constants, inferred.work
        self._results = {*self._graph.outputs, *(state.after for state in self._graph.states)}
        # With control flow, one run's time says nothing of the next one's.
        self._is_timed = not inferred.subgraphs
        self.nodes = list(inferred.steps)
        steps = map(self._completed, inferred.steps.values())
        stages = make_stages(list(steps), self._results if purpose is Purpose.SPEED else None)
        self.stages = [stage for _, stage in stages]
        self.backends = {x.node: backend.name for backend, stage in stages for x in stage.steps}
        last_reader = {index: stage for stage in self.stages for index in stage.reads}
        self._dead_after = [
            [i for i in set(stage.reads) if last_reader[i] is stage and i not in self._results]
            for stage in self.stages
        ]
        # The best time seen. It decides how work is shared out, and never changes a result.
        self.seconds_per_sample = math.inf

    def allocate(self, tensor: int, samples: int) -> Array:
        return np.empty((samples, *self.shapes[tensor]), self._graph.tensors[tensor].dtype)

    def run(self, values: dict[int, Array], samples: int, pool: WorkerPool) -> None:
        """`values` holds the inputs, and arrays for the computed outputs to fill."""
        started = time.perf_counter()
        for stage, dead in zip(self.stages, self._dead_after, strict=True):
            run_stage(stage, values, samples, pool)
            for index in dead:
                del values[index]
        if self._is_timed:
            seconds = (time.perf_counter() - started) / samples
            self.seconds_per_sample = min(self.seconds_per_sample, seconds)

    def call(
        self, inputs: Sequence[Array], states: Mapping[int, Array] | None = None
    ) -> list[Array]:
        """Runs a subgraph once. The results may share memory with inputs and constants."""
        graph = self._graph
        values = {index: each[None] for index, each in zip(graph.inputs, inputs, strict=True)}
        values.update(states or {})
        self.run(values, 1, _SAME_THREAD)
        return [values[i][0, ...] if i in values else self.constants[i] for i in graph.outputs]

    def trace(self, values: dict[int, Array], pool: WorkerPool) -> dict[int, float]:
        """Runs one sample node by node, leaves every tensor in `values`, and gives the times."""
        assert self.purpose is not Purpose.SPEED
        seconds = {}
        for stage in self.stages:
            for index in stage.writes:
                # Filling it keeps the first touch of its pages out of the node's time.
                values[index] = self.allocate(index, 1)
                values[index].fill(0)
            started = time.perf_counter()
            run_stage(stage, values, 1, pool)
            seconds[stage.steps[0].node] = time.perf_counter() - started
        return seconds

    def _completed(self, step: Step) -> Step:
        if isinstance(step.kernel, Control):
            with prefixed(step.label):
                routines = tuple(
                    Plan(part, stored_shapes(part.graph, part.graph.inputs))
                    for part in self._inferred.subgraphs[step.node]
                )
            return replace(step, kernel=replace(step.kernel, routines=routines))
        if self.purpose is Purpose.FEW_RUNS and REFERENCE in step.backends:
            return replace(step, backends=(REFERENCE,))
        return step
