"""Runs a prepared graph on requests of any accepted shape and batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bittrue.errors import InvalidInput, InvalidModel, LimitExceeded
from bittrue.graph import Graph
from bittrue.limits import MODEL_LIMITS
from bittrue.runtime.fast_path import fast_path
from bittrue.runtime.inputs import Ports, bind_inputs, split_batch
from bittrue.runtime.planning.inferred import Inferred
from bittrue.runtime.planning.plan import SizedPlan
from bittrue.runtime.planning.plan_cache import PlanCache, Shapes, prepare_graph
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.states import States
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array, Shape, TensorSpec

# A chunk of a batch is long enough to hide the hand-off, and short enough to share workers fairly.
_SHORTEST_CHUNK_SECONDS = 200e-6
_LONGEST_CHUNK_SECONDS = 5e-3


@dataclass(frozen=True)
class Cost:
    """What a request will take. `seconds` is infinite until a request like it has been timed."""

    samples: int
    output_elements: int
    work: int
    seconds: float


class Executor:
    """Any number of threads may use it at once."""

    # Otherwise only a run tells the outputs' sizes and the work, and `cost` gives a lower bound.
    sizes_follow_shapes = True

    def __init__(self, graph: Graph, selection: Selection, pool: WorkerPool) -> None:
        self.prepared = prepare_graph(graph, selection)
        self.graph = graph = self.prepared.graph
        self.selection, self._pool = selection, pool
        self._input_tensors = list(dict.fromkeys(graph.inputs))
        try:
            self.plans = PlanCache(self.prepared)
        except InvalidInput as error:
            # Nobody has sent anything yet, so the fault is the file's.
            raise InvalidModel(str(error)) from None
        self._stored_shapes, self.has_free_size = self.plans.stored_shapes, self.plans.has_free_size
        self._plan, self.by_sample = self.plans.stored, self.plans.by_sample
        self.states = States(graph, self.by_sample, self.prepared.initializer)
        self._results = (*graph.outputs, *(state.after for state in graph.states))
        self.inputs, self.outputs = self._ports(self._plan.shape)
        self._fast_path = fast_path(graph, self._plan, self.states.bind({}, 1), pool)

    @cached_property
    def backend(self) -> str:
        backends = set(self.plans.plan.backends.values())
        return backends.pop() if len(backends) == 1 else self.selection.backend

    def run(self, inputs: Mapping[str, ArrayLike], states: bool = False) -> dict[str, Array]:
        if not states and (outputs := self._fast_path(inputs)) is not None:
            return outputs
        shapes, values, samples = self._begin(inputs)
        graph, plan = self.graph, self.plans.to_run(shapes)
        for index in self._results:
            spec = graph.tensors[index]
            if samples > 1:
                MODEL_LIMITS.check_shape(f"output {spec.name!r}", (samples, *plan.shape(index)[1:]))
            given = values.get(index, plan.constant(index))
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
        outputs = {graph.tensors[i].name: self._as_sent(values[i]) for i in graph.outputs}
        return outputs | self.states.final(values, samples) if states else outputs

    def infer(self, inputs: Mapping[str, Array] | None = None) -> Inferred:
        """Every node's operands for one sample, or else for an example."""
        if inputs is None:
            return self.prepared.stored
        names = (self.graph.tensors[index].name for index in self.graph.inputs)
        return self.prepared.infer([inputs[name].shape for name in names])

    @property
    def node_backends(self) -> dict[int, str]:
        """By the node's index. A node that was folded into a constant has none."""
        return dict(sorted(self.plans.plan.backends.items()))

    @property
    def can_trace(self) -> bool:
        """Whether a trace would compile nothing."""
        return self.plans.tracing is not None

    def prepare_trace(self) -> None:
        self.plans.to_trace(self._stored_shapes)

    def trace(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        return self.timed_trace(inputs)[0]

    def timed_trace(
        self, inputs: Mapping[str, ArrayLike]
    ) -> tuple[dict[str, Array], dict[int, float]]:
        """Every computed tensor by name, and the seconds of each node that ran, by its index."""
        shapes, values, samples = self._begin(inputs)
        if samples != 1:
            raise InvalidInput(f"a trace takes one sample, but the batch has {samples}")
        plan = self.plans.to_trace(shapes)
        seconds = plan.trace(values, self._pool)
        return self._named(values, plan.constant), seconds

    def _named(
        self, values: Mapping[int, Array], constant: Callable[[int], Array | None]
    ) -> dict[str, Array]:
        graph = self.graph

        def value(index: int) -> Array:
            return values[index][0, ...] if index in values else np.array(constant(index))

        if graph.views is not None:
            return {name: view.of(value(view.tensor)) for name, view in graph.views.items()}
        computed = [index for node in graph.nodes for index in node.outputs]
        return {graph.tensors[i].name: value(i) for i in (*computed, *graph.outputs)}

    def cost(self, input_shapes: Sequence[Shape]) -> Cost:
        """Checks the shapes, given in the model's order, and compiles nothing."""
        shapes, samples = self._split(input_shapes)
        plan = self.plans.to_run(shapes)
        work, seconds = plan.work, plan.seconds_per_sample
        elements = sum(math.prod(plan.shape(index)) for index in self.graph.outputs)
        elements += self.states.elements
        return Cost(samples, samples * elements, samples * work, max(samples, 1) * seconds)

    def warm_up(self) -> None:
        """Touches the weights and takes the first timings."""
        specs = self.inputs.specs.values()
        zeros = {spec.name: np.zeros(spec.shape or (), spec.dtype) for spec in specs}
        # Zeros are not a legal input of every model.
        with suppress(InvalidInput, LimitExceeded):
            for _ in range(2):
                self.run(zeros)

    def _begin(self, inputs: Mapping[str, ArrayLike]) -> tuple[Shapes, dict[int, Array], int]:
        arrays = bind_inputs(self.inputs, inputs)
        shapes, samples = self._split([x.shape for x in arrays])
        values = {
            index: array.reshape(samples, *shape)
            for index, array, shape in zip(self._input_tensors, arrays, shapes, strict=True)
        }
        if self.states.specs:
            MODEL_LIMITS.check_shape("the batch's state", (samples, self.states.elements))
            values |= self.states.bind(inputs, samples)
        return shapes, values, samples

    def _split(self, shapes: Sequence[Shape]) -> tuple[tuple[Shape, ...], int]:
        if tuple(shapes) == self._stored_shapes:
            return self._stored_shapes, 1
        return split_batch(self.inputs, shapes, self.by_sample)

    def _as_sent(self, samples: Array) -> Array:
        """Drops the plan's axis of samples, which takes the place of a per-sample leading 1."""
        return samples[:, 0, ...] if self.by_sample else samples[0, ...]

    def _chunk_size(self, plan: SizedPlan, samples: int) -> int:
        seconds = max(plan.seconds_per_sample, 1e-9)
        even_share = math.ceil(samples / self._pool.threads)
        chunk = min(even_share, int(_LONGEST_CHUNK_SECONDS / seconds))
        return max(chunk, math.ceil(_SHORTEST_CHUNK_SECONDS / seconds), 1)

    def _ports(self, shape_of: Callable[[int], Shape]) -> tuple[Ports, Ports]:
        graph = self.graph

        def spec(index: int) -> TensorSpec:
            stored, shape = graph.tensors[index], shape_of(index)
            free = {axis for axis, size in enumerate(stored.shape_signature or ()) if size == -1}
            free |= {0} if self.by_sample else set()
            signature = [-1 if axis in free else size for axis, size in enumerate(shape)]
            return TensorSpec(stored.dtype, stored.quantization, shape, stored.name, signature)

        def ports(side: str, tensors: Sequence[int], aliases: Mapping[str, int]) -> Ports:
            names = {alias: graph.tensors[index].name for alias, index in aliases.items()}
            return Ports(side, list(map(spec, tensors)), names, self.states.specs)

        inputs = ports("input", graph.inputs, graph.input_aliases)
        return inputs, ports("output", graph.outputs, graph.output_aliases)
