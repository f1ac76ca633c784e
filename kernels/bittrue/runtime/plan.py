"""A graph fitted to one set of input shapes, ready to run from any number of threads."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bittrue.native.program import Routine
from bittrue.runtime.pool import WorkerPool
from bittrue.runtime.prepare import PreparedGraph, naming_node
from bittrue.runtime.stages import NativeStage, NodeStage, Stage
from bittrue.tensor import Array, Shape


class Plan:
    """Arrays have an extra leading axis: that many samples, each of the planned shape."""

    def __init__(self, prepared: PreparedGraph, input_shapes: Sequence[Shape]) -> None:
        self._graph = graph = prepared.graph
        inferred = prepared.infer(input_shapes)
        self.shapes, self.constants, self.work = inferred.shapes, inferred.constants, inferred.work
        self.nodes: list[NodeStage] = []
        for index, step in inferred.steps.items():
            with naming_node(index, graph.nodes[index]):
                self.nodes.append(
                    NodeStage(graph.nodes[index], step.resize(step.call), self.constants)
                )
        self._stages = self._group_native_nodes()
        last_reader = {index: stage for stage in self._stages for index in stage.reads}
        self._dead_after = [
            [i for i in set(stage.reads) if last_reader[i] is stage and i not in graph.outputs]
            for stage in self._stages
        ]
        # The best time seen. It decides how work is shared out, and never changes a result.
        self.seconds_per_sample = math.inf

    def allocate(self, tensor: int, samples: int) -> Array:
        return np.empty((samples, *self.shapes[tensor]), self._graph.tensors[tensor].dtype)

    def run(self, values: dict[int, Array], samples: int, pool: WorkerPool) -> None:
        """`values` holds the inputs, and arrays for the computed outputs to fill."""
        started = time.perf_counter()
        for stage, dead in zip(self._stages, self._dead_after, strict=True):
            for index in stage.writes:
                if index not in values:
                    values[index] = self.allocate(index, samples)
            stage.run(values, samples, pool)
            for index in dead:
                del values[index]
        seconds = (time.perf_counter() - started) / samples
        self.seconds_per_sample = min(self.seconds_per_sample, seconds)

    def trace(self, values: dict[int, Array], pool: WorkerPool) -> None:
        """Runs one sample node by node, and leaves every tensor in `values`."""
        for stage in self.nodes:
            values.update((index, self.allocate(index, 1)) for index in stage.writes)
            stage.run(values, 1, pool)

    def _group_native_nodes(self) -> list[Stage]:
        stages: list[Stage] = []
        runs = itertools.groupby(
            range(len(self.nodes)), lambda index: isinstance(self.nodes[index].step.task, Routine)
        )
        for is_native, run in runs:
            indexes = list(run)
            if is_native:
                stages.append(self._link(indexes))
            else:
                stages.extend(self.nodes[index] for index in indexes)
        return stages

    def _link(self, indexes: list[int]) -> Stage:
        graph, stages = self._graph, [self.nodes[index] for index in indexes]
        later = {i for stage in self.nodes[indexes[-1] + 1 :] for i in stage.reads}
        members = [(s.node, s.step.task) for s in stages if isinstance(s.step.task, Routine)]
        linked = NativeStage(self.constants, members, needed_later=later | set(graph.outputs))
        for index, stage, task in zip(indexes, stages, linked.tasks, strict=True):
            self.nodes[index] = replace(stage, step=replace(stage.step, task=task))
        # On its own, a node can be split over the pool.
        lone = self.nodes[indexes[0]]
        return lone if len(indexes) == 1 and lone.step.task.parts > 1 else linked
