"""Fast path: one sample through a fully native model.

A small model takes a few microseconds, so each line of Python on the way counts.
"""

import math
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from bittrue.backend import Program, Stage
from bittrue.graph import Graph
from bittrue.runtime.planning.plan import SizedPlan
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array

# None leaves the request to the general path.
FastPath: TypeAlias = Callable[[Any], dict[str, Array] | None]
# Input and output arrays by name, and the call of the program on them.
_Buffers: TypeAlias = tuple[list[tuple[str, Array]], list[tuple[str, Array]], Callable[[], int]]

# Up to here, copying the arrays is quicker than finding their addresses.
_MAX_COPIED_BYTES = 16 * 1024
_MAX_BUFFER_BYTES = 128 * 1024
_MAX_PORT_BYTES = 8 * 2**20


def fast_path(
    graph: Graph, plan: SizedPlan, first_states: Mapping[int, Array], pool: WorkerPool
) -> FastPath:
    if len(plan.stages) != 1:
        return lambda _inputs: None
    stage, program = plan.plan.stages[0], plan.stages[0].program
    if program is None or not set(graph.outputs) <= set(stage.writes):
        return lambda _inputs: None
    ports = (*graph.inputs, *stage.writes)
    size = sum(math.prod(plan.shape(i)) * graph.tensors[i].dtype.itemsize for i in ports)
    # The general path counts large outputs against a server's memory.
    if size > _MAX_PORT_BYTES:
        return lambda _inputs: None
    is_small = size <= _MAX_COPIED_BYTES and program.arena_size <= _MAX_BUFFER_BYTES
    runs = _Runs(graph, plan, stage, program, first_states, pool)
    return runs.on_copies if is_small and not runs.is_shared else runs.in_place


class _Runs:
    def __init__(
        self,
        graph: Graph,
        plan: SizedPlan,
        stage: Stage,
        program: Program,
        first_states: Mapping[int, Array],
        pool: WorkerPool,
    ) -> None:
        self._plan, self._program, self._pool = plan, program, pool
        self.is_shared = min(pool.threads, program.max_threads) > 1
        tensors, arguments = graph.tensors, [*stage.reads, *stage.writes]
        # An input that nothing reads is checked all the same, and put after the arguments.
        places = {x: n for n, x in enumerate(dict.fromkeys([*arguments, *graph.inputs]))}
        self._blank: list[Any] = [first_states.get(index) for index in places]
        self._inputs = [
            (tensors[i].name, places[i], plan.shape(i), tensors[i].dtype) for i in set(graph.inputs)
        ]
        self._writes = [(places[i], plan.shape(i), tensors[i].dtype) for i in stage.writes]
        self._outputs = [(tensors[index].name, places[index]) for index in graph.outputs]
        # There are as many as threads have ever been in the model at once.
        self._free_buffers: list[_Buffers] = []

    def in_place(self, inputs: Any) -> dict[str, Array] | None:
        if not self._takes(inputs):
            return None
        arrays = self._blank.copy()
        for name, place, _, _ in self._inputs:
            arrays[place] = array = inputs[name]
            if not array.flags.c_contiguous:
                return None
        for place, shape, dtype in self._writes:
            arrays[place] = np.empty(shape, dtype)
        started, program, pool = perf_counter(), self._program, self._pool
        if not (program.run_shared(arrays, pool) if self.is_shared else program.run(arrays, 1)):
            return None
        if (seconds := perf_counter() - started) < self._plan.seconds_per_sample:
            self._plan.seconds_per_sample = seconds
        return {name: arrays[place] for name, place in self._outputs}

    def on_copies(self, inputs: Any) -> dict[str, Array] | None:
        if not self._takes(inputs):
            return None
        try:
            buffers = self._free_buffers.pop()
        except IndexError:
            buffers = self._new_buffers()
        try:
            own_inputs, own_outputs, call = buffers
            for name, own in own_inputs:
                own[...] = inputs[name]
            started = perf_counter()
            if call():
                return None
            if (seconds := perf_counter() - started) < self._plan.seconds_per_sample:
                self._plan.seconds_per_sample = seconds
            outputs = {}
            for name, own in own_outputs:
                outputs[name] = own.copy()
            return outputs
        finally:
            self._free_buffers.append(buffers)

    def _takes(self, inputs: Any) -> bool:
        """It refuses nothing itself: all else goes to the general path, which words the error."""
        if type(inputs) is not dict or len(inputs) != len(self._inputs):
            return False
        for name, _, shape, dtype in self._inputs:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return False
        return True

    def _new_buffers(self) -> _Buffers:
        arrays = self._blank.copy()
        for place, shape, dtype in (*(each[1:] for each in self._inputs), *self._writes):
            arrays[place] = np.empty(shape, dtype)
        inputs = [(name, arrays[place]) for name, place, _, _ in self._inputs]
        outputs = [(name, arrays[place]) for name, place in self._outputs]
        return inputs, outputs, self._program.bind(arrays)
