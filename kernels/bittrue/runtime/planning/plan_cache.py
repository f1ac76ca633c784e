"""A model's one compiled plan, sized for the input shapes that requests bring."""

import copy
import logging
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import TypeAlias

from bittrue.errors import Error, InvalidInput, InvalidModel
from bittrue.graph import Graph
from bittrue.runtime.lru_cache import LruCache
from bittrue.runtime.planning.batch_axis import runs_by_sample
from bittrue.runtime.planning.free_sizes import FreeSizes, declared_sizes
from bittrue.runtime.planning.inferred import Inferred, stored_shapes
from bittrue.runtime.planning.plan import Plan, SizedPlan
from bittrue.runtime.planning.prepare import PreparedGraph
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.tensor import Shape

Shapes: TypeAlias = tuple[Shape, ...]

MAX_SIZED_PLANS = 128
# These hold folded constants, which can be large.
MAX_REFERENCE_PLANS = 8


def prepare_graph(graph: Graph, selection: Selection) -> PreparedGraph:
    """A file stores a placeholder for a free size, which the model need not be able to take."""
    try:
        return PreparedGraph(graph, selection)
    except InvalidModel as error:
        try:
            example = FreeSizes(graph, selection, declared_sizes(graph, False)).example_graph()
        except Error:
            raise error from None
        if example is None:
            raise
    return PreparedGraph(example, selection)


class PlanCache:
    """Shapes are those of the graph's distinct inputs, for one sample if it runs `by_sample`."""

    def __init__(self, prepared: PreparedGraph) -> None:
        self._prepared, self._graph = prepared, prepared.graph
        self._inputs = list(dict.fromkeys(self._graph.inputs))
        self.stored_shapes = tuple(stored_shapes(self._graph, self._inputs))

        @cache
        def free_sizes(by_sample: bool) -> FreeSizes:
            start = declared_sizes(self._graph, by_sample)
            return FreeSizes(self._graph, prepared.selection, start)

        def with_free_batch() -> FreeSizes | None:
            with suppress(Error):
                return free_sizes(False)
            return None

        self.by_sample = by_sample = runs_by_sample(prepared, with_free_batch)
        signatures = (self._graph.tensors[i].shape_signature or () for i in self._inputs)
        self.has_free_size = any(-1 in sizes[by_sample:] for sizes in signatures)
        self._free: FreeSizes | None = None
        self._has_warned = False
        self._inferred = prepared.stored
        if self.has_free_size:
            try:
                self._free = free_sizes(by_sample)
                self._inferred = self._free.inferred(prepared)
            except Error as error:
                self._free = None
                message = "only the stored input shapes run natively: %s"
                logging.getLogger("bittrue").warning(message, error)
        self.plan = self._compile(for_tracing=False)
        self.tracing: Plan | None = None
        self._compiling = threading.Lock()
        self._sized: LruCache[Shapes, SizedPlan] = LruCache(MAX_SIZED_PLANS, attrgetter("places"))
        self._by_reference: LruCache[Shapes, SizedPlan] = LruCache(MAX_REFERENCE_PLANS)
        self.stored = self._size(self.plan, self.stored_shapes)

    def to_run(self, shapes: Shapes) -> SizedPlan:
        if shapes == self.stored_shapes:
            return self.stored
        if (sized := self._sized.get(shapes)) is None:
            sized = self._size(self.plan, shapes)
            if sized.plan is self.plan:
                self._sized.put(shapes, sized)
        return sized

    def to_trace(self, shapes: Shapes) -> SizedPlan:
        with self._compiling:
            self.tracing = self.tracing or self._compile(for_tracing=True)
        return self._size(self.tracing, shapes)

    def _compile(self, for_tracing: bool) -> Plan:
        assumptions = self._free.assumptions if self._free else None
        return Plan(self._graph, self._inferred, assumptions, for_tracing)

    def _size(self, plan: Plan, shapes: Shapes) -> SizedPlan:
        if self._free is None:
            return plan.sized() if shapes == self.stored_shapes else self._reference(shapes)
        binding = self._free.binding
        symbols = binding.symbols(binding.sizes_in(shapes))
        # The reference backend infers every shape anew, so that it checks the symbolic way too.
        if symbols is not None and self._prepared.selection.backends != (REFERENCE,):
            return plan.sized(symbols)
        try:
            return self._reference(shapes)
        except InvalidInput as error:
            example = binding.sizes_in(self.stored_shapes)
            complaint = symbols is None and binding.complaint(binding.sizes_in(shapes), example)
            given = ", ".join(str(list(shape)) for shape in shapes)
            raise InvalidInput(
                complaint or f"the model does not take inputs of {given}: {error}"
            ) from None

    def _reference(self, shapes: Shapes) -> SizedPlan:
        """For sizes that break an assumption. Most are wrong, and inference says so.

        The rest are degenerate: an empty input, or a free size of 1 that broadcasts to another.
        """
        if (sized := self._by_reference.get(shapes)) is None:
            by_tensor = dict(zip(self._inputs, shapes, strict=True))
            inferred = self._prepared.infer([by_tensor[index] for index in self._graph.inputs])
            sized = Plan(self._graph, on_reference_kernels(inferred)).sized()
            self._by_reference.put(shapes, sized)
            if not self._has_warned and self._prepared.selection.backends != (REFERENCE,):
                self._has_warned = True
                message = "inputs of shapes %s run on reference kernels, which is slow"
                logging.getLogger("bittrue").warning(message, shapes)
        return sized


def on_reference_kernels(inferred: Inferred) -> Inferred:
    steps = {node: replace(step, backends=(REFERENCE,)) for node, step in inferred.steps.items()}
    subgraphs = {node: list(map(_copy_on_reference, x)) for node, x in inferred.subgraphs.items()}
    return replace(inferred, steps=steps, subgraphs=subgraphs)


def _copy_on_reference(prepared: PreparedGraph) -> PreparedGraph:
    prepared = copy.copy(prepared)
    prepared.stored = on_reference_kernels(prepared.stored)
    return prepared
