"""A loaded model."""

import math
import threading
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from bittrue.errors import InvalidInput
from bittrue.graph import Graph
from bittrue.limits import MODEL_LIMITS
from bittrue.runtime.batching import runs_by_sample
from bittrue.runtime.inputs import Ports, bind_inputs, split_batch
from bittrue.runtime.plan import Plan
from bittrue.runtime.pool import WorkerPool
from bittrue.runtime.prepare import prepare_graph, stored_shapes
from bittrue.runtime.step import Selection
from bittrue.tensor import Array, Shape, TensorSpec

_MAX_PLANS = 8
# A chunk of a batch is long enough to hide the hand-off, and short enough to share workers fairly.
_SHORTEST_CHUNK_SECONDS = 200e-6
_LONGEST_CHUNK_SECONDS = 5e-3


class Model:
    """What `bittrue.load` returns. Any number of threads may use it at once."""

    def __init__(self, graph: Graph, selection: Selection, pool: WorkerPool) -> None:
        self._graph, self._selection, self._pool = graph, selection, pool
        self._prepared = prepare_graph(graph, selection)
        self._by_sample = runs_by_sample(self._prepared)
        self._inputs_in_order = list(dict.fromkeys(graph.inputs))
        self._stored_shapes = tuple(stored_shapes(graph, self._inputs_in_order))
        self._plan = self._new_plan(self._stored_shapes)
        self._resized: dict[tuple[Shape, ...], Plan] = {}
        self._resizing = threading.Lock()
        self._inputs = self._ports("input", graph.inputs, graph.input_aliases)
        self._outputs = self._ports("output", graph.outputs, graph.output_aliases)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """In the file's order. `shape` is that of one sample."""
        return tuple(self._inputs.specs.values())

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """In the file's order, with inferred shapes: files can store wrong ones."""
        return tuple(self._outputs.specs.values())

    @property
    def profile(self) -> str:
        return self._selection.profile

    @property
    def backend(self) -> str:
        """What runs the nodes: `native`, `reference`, or `auto` for some of each."""
        backends = {stage.step.key.backend for stage in self._plan.nodes}
        return backends.pop() if len(backends) == 1 else self._selection.backend

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the file's order. A batch is spread over the worker threads."""
        plan, values, samples = self._begin(inputs)
        graph = self._graph
        for index in graph.outputs:
            spec = graph.tensors[index]
            if samples > 1:
                MODEL_LIMITS.check_shape(
                    f"output {spec.name!r}", (samples, *plan.shapes[index][1:])
                )
            given = values.get(index, graph.constants.get(index))
            values[index] = plan.allocate(index, samples)
            if given is not None:
                values[index][...] = given

        def run_chunk(chunk: range) -> None:
            share = {index: array[chunk.start : chunk.stop] for index, array in values.items()}
            plan.run(share, len(chunk), self._pool)

        if samples == 1:
            plan.run(dict(values), 1, self._pool)
        else:
            self._pool.spread(samples, self._chunk_size(plan, samples), run_chunk)
        return {graph.tensors[i].name: self._as_sent(values[i]) for i in graph.outputs}

    def trace(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Every computed tensor of one sample, by name, in the order in which they are computed."""
        plan, values, samples = self._begin(inputs)
        if samples != 1:
            raise InvalidInput(f"a trace takes one sample, but the batch has {samples}")
        plan.trace(values, self._pool)
        graph = self._graph
        computed = [index for node in graph.nodes for index in node.outputs]
        passed_on = {i: graph.constants[i][None] for i in graph.outputs if i in graph.constants}
        tensors = passed_on | values
        return {graph.tensors[i].name: tensors[i][0, ...] for i in (*computed, *graph.outputs)}

    def _begin(self, inputs: Mapping[str, ArrayLike]) -> tuple[Plan, dict[int, Array], int]:
        arrays = bind_inputs(self._inputs, inputs)
        shapes, samples = split_batch(self._inputs, [x.shape for x in arrays], self._by_sample)
        values = {
            index: array.reshape(samples, *shape)
            for index, array, shape in zip(self._inputs_in_order, arrays, shapes, strict=True)
        }
        return self._plan_for(shapes), values, samples

    def _as_sent(self, samples: Array) -> Array:
        """Drops the plan's axis of samples, which takes the place of a per-sample leading 1."""
        return samples[:, 0, ...] if self._by_sample else samples[0, ...]

    def _chunk_size(self, plan: Plan, samples: int) -> int:
        seconds = max(plan.seconds_per_sample, 1e-9)
        even_share = math.ceil(samples / self._pool.threads)
        chunk = min(even_share, int(_LONGEST_CHUNK_SECONDS / seconds))
        return max(chunk, math.ceil(_SHORTEST_CHUNK_SECONDS / seconds), 1)

    def _plan_for(self, shapes: tuple[Shape, ...]) -> Plan:
        if shapes == self._stored_shapes:
            return self._plan
        if plan := self._resized.get(shapes):
            return plan
        with self._resizing:
            if shapes not in self._resized:
                self._resized[shapes] = self._new_plan(shapes)
                if len(self._resized) > _MAX_PLANS:
                    del self._resized[next(iter(self._resized))]
            return self._resized[shapes]

    def _new_plan(self, shapes: Sequence[Shape]) -> Plan:
        by_tensor = dict(zip(self._inputs_in_order, shapes, strict=True))
        return Plan(self._prepared, [by_tensor[index] for index in self._graph.inputs])

    def _ports(self, side: str, tensors: Sequence[int], aliases: Mapping[str, int]) -> Ports:
        specs = []
        for index in tensors:
            stored, shape = self._graph.tensors[index], self._plan.shapes[index]
            free = {axis for axis, size in enumerate(stored.shape_signature or ()) if size == -1}
            free |= {0} if self._by_sample else set()
            signature = [-1 if axis in free else size for axis, size in enumerate(shape)]
            specs.append(
                TensorSpec(stored.dtype, stored.quantization, shape, stored.name, signature)
            )
        names = {alias: self._graph.tensors[index].name for alias, index in aliases.items()}
        return Ports(side, specs, names)
