"""A compiled graph, and the same with its free sizes known."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bittrue.backend import Step
from bittrue.errors import prefixed
from bittrue.graph import Graph
from bittrue.limits import MODEL_LIMITS
from bittrue.memory import empty
from bittrue.runtime.planning.control_flow import Control
from bittrue.runtime.planning.inferred import Inferred
from bittrue.runtime.planning.stages import make_stages, run_by_reference
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.sizes import Assumptions, is_fixed
from bittrue.sizes.evaluation import Evaluator, value_of
from bittrue.tensor import Array, Shape

# A subgraph runs on the thread that reached its node. This pool never starts another.
_SAME_THREAD = WorkerPool(1)
_BYTES_PER_PLACE = 2**18


class Plan:
    """Shapes may be symbolic, under `assumptions`. `for_tracing` keeps each node a stage."""

    def __init__(
        self,
        graph: Graph,
        inferred: Inferred,
        assumptions: Assumptions | None = None,
        for_tracing: bool = False,
    ) -> None:
        self.graph, self.inferred = graph, inferred
        assumptions = assumptions or Assumptions()
        results = {*graph.outputs, *(state.after for state in graph.states)}
        steps = []
        for step in inferred.steps.values():
            # Work is only an estimate, so it may take free sizes for large ones.
            work = assumptions.attempt(partial(step.operator.work, step.call), keep=False)
            kernel = (
                replace(step.kernel, routines=[])
                if isinstance(step.kernel, Control)
                else step.kernel
            )
            steps.append(replace(step, work=work, kernel=kernel))
        with assumptions.in_force():
            stages = make_stages(steps, None if for_tracing else results)
        self.stages = [stage for _, stage in stages]
        self.backends = {x.node: backend.name for backend, stage in stages for x in stage.steps}
        for step in steps:
            if isinstance(step.kernel, Control):
                step.kernel.routines.extend(self._routines(step))
        # With other control flow, one run's time says nothing of the next one's.
        self.is_steady = all(inferred.steps[node].repeat for node in inferred.subgraphs)
        last_reader = {index: stage for stage in self.stages for index in stage.reads}
        self.dead_after = [
            [i for i in set(stage.reads) if last_reader[i] is stage and i not in results]
            for stage in self.stages
        ]
        self._evaluator = evaluator = Evaluator()
        self._work = evaluator.slot(sum(step.work for step in steps))
        self._works = {evaluator.slot(x.work): x.label for x in steps if not is_fixed(x.work)}
        self._shapes = {
            tuple(map(evaluator.slot, x.shape)): step.label + x.label
            for step in reversed(steps)
            for x in step.call.outputs
            if not is_fixed(*x.shape)
        }

    def sized(self, symbols: Sequence[Any] = ()) -> "SizedPlan":
        """Checks the limits that inference could not."""
        values = self._evaluator.run(symbols)
        for slots, label in self._shapes.items():
            MODEL_LIMITS.check_shape(label, tuple([values[slot] for slot in slots]))
        for slot, label in self._works.items():
            if values[slot] > MODEL_LIMITS.work:
                with prefixed(label):
                    MODEL_LIMITS.check_work(values[slot])
        return SizedPlan(self, symbols, values[self._work])

    def _routines(self, step: Step) -> Iterator["SizedPlan"]:
        """A loop that a backend has taken whole needs them only to fall back on."""
        for part in self.inferred.subgraphs[step.node]:
            inferred = part.stored
            if self.backends[step.node] != REFERENCE.name:
                steps = {n: replace(x, backends=(REFERENCE,)) for n, x in inferred.steps.items()}
                inferred = replace(inferred, steps=steps)
            with prefixed(step.label):
                routine = Plan(part.graph, inferred).sized()
            yield routine


class SizedPlan:
    """Any number of threads may run it. Arrays have an extra leading axis for the samples."""

    def __init__(self, plan: Plan, symbols: Sequence[Any], work: int) -> None:
        self.plan, self._symbols, self.work = plan, symbols, work
        self.nodes = plan.inferred.steps.keys()
        self.stages = [stage.sized(symbols) for stage in plan.stages]
        tables = (x for each in self.stages if each.program for x in each.program.sized_arrays)
        # How many ordinary plans it stands for in a cache. A long axis has long tables.
        self.places = 1 + sum(each.nbytes for each in tables) // _BYTES_PER_PLACE
        # The best time seen. It decides how work is shared out, and never changes a result.
        self.seconds_per_sample = math.inf

    def shape(self, tensor: int) -> Shape:
        return tuple([value_of(x, self._symbols) for x in self.plan.inferred.shapes[tensor]])

    def constant(self, tensor: int) -> Array | None:
        """Its value, if that follows from constants and sizes."""
        if (sizes := self.plan.inferred.symbolic.get(tensor)) is None:
            return self.plan.inferred.constants.get(tensor)
        values = np.array([value_of(each, self._symbols) for each in sizes.flat])
        return values.astype(self.plan.graph.tensors[tensor].dtype).reshape(sizes.shape)

    def allocate(self, tensor: int, samples: int) -> Array:
        return empty((samples, *self.shape(tensor)), self.plan.graph.tensors[tensor].dtype)

    def run(self, values: dict[int, Array], samples: int, pool: WorkerPool) -> None:
        """`values` holds the inputs, and any arrays for the computed outputs to fill."""
        started = time.perf_counter()
        for number, dead in enumerate(self.plan.dead_after):
            self._run_stage(number, values, samples, pool)
            for index in dead:
                del values[index]
        if self.plan.is_steady:
            seconds = (time.perf_counter() - started) / samples
            self.seconds_per_sample = min(self.seconds_per_sample, seconds)

    def call(
        self, inputs: Sequence[Array], states: Mapping[int, Array] | None = None
    ) -> list[Array]:
        """Runs a subgraph once. The results may share memory with inputs and constants."""
        graph, constants = self.plan.graph, self.plan.inferred.constants
        values = {index: each[None] for index, each in zip(graph.inputs, inputs, strict=True)}
        values.update(states or {})
        self.run(values, 1, _SAME_THREAD)
        return [values[i][0, ...] if i in values else constants[i] for i in graph.outputs]

    def trace(self, values: dict[int, Array], pool: WorkerPool) -> dict[int, float]:
        """Runs one sample, leaves every tensor in `values`, and gives each node's time."""
        seconds = {}
        for number, stage in enumerate(self.plan.stages):
            for index in stage.writes:
                # Filling it keeps the first touch of its pages out of the node's time.
                values[index] = self.allocate(index, 1)
                values[index].fill(0)
            started = time.perf_counter()
            self._run_stage(number, values, 1, pool)
            seconds[stage.steps[0].node] = time.perf_counter() - started
        return seconds

    def _run_stage(
        self, number: int, values: dict[int, Array], samples: int, pool: WorkerPool
    ) -> None:
        if not self.stages[number].run(values, samples, pool):
            run_by_reference(self.plan.stages[number], self._symbols, values, samples, pool)
