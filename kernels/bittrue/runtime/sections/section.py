"""Nodes whose sizes all follow from their inputs. They are compiled once, as a model is."""

import logging
import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from bittrue.errors import Error, InvalidInput, InvalidModel, LimitExceeded
from bittrue.graph import Graph
from bittrue.runtime.budget import spend
from bittrue.runtime.lru_cache import LruCache
from bittrue.runtime.planning.free_sizes import FreeSizes
from bittrue.runtime.planning.inferred import Inferred
from bittrue.runtime.planning.plan import Plan, SizedPlan
from bittrue.runtime.planning.plan_cache import (
    MAX_REFERENCE_PLANS,
    MAX_SIZED_PLANS,
    on_reference_kernels,
)
from bittrue.runtime.planning.prepare import PreparedGraph
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.runtime.sections.outline import Boundary, Free, Outline
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array, TensorSpec

# Sizing a node for new shapes, and inferring them anew, take this many times as long as a start.
_SIZING, _INFERRING = 4, 64


@dataclass(frozen=True)
class _Fitted:
    plan: SizedPlan
    # The outputs that follow from sizes alone, with an axis for the samples.
    constants: Mapping[int, Array]


class Section:
    """Arrays have a leading axis for one sample, as in a plan."""

    def __init__(self, graph: Graph, outlines: Sequence[Outline], selection: Selection) -> None:
        self.graph, self._selection = graph, selection
        self._boundary = Boundary(graph, outlines)
        self._known = [
            i for i, x in zip(graph.inputs, outlines, strict=True) if x.values is not None
        ]
        self._sized: LruCache[Hashable, _Fitted] = LruCache(
            MAX_SIZED_PLANS, attrgetter("plan.places")
        )
        self._by_reference: LruCache[Hashable, _Fitted] = LruCache(MAX_REFERENCE_PLANS)
        self._is_quiet = selection.backends == (REFERENCE,)
        self._compiling = threading.Lock()
        # All of these stay empty if the shapes have no symbolic form.
        self.prepared: PreparedGraph | None = None
        self.plan: Plan | None = None
        self.tracing: Plan | None = None
        self.outlines: Mapping[int, Outline] = {}
        # Why they have none, and how many of the first nodes do have one.
        self.obstacle, self.understood = "", len(graph.section or ())
        if (symbols := self._example(outlines, (1, 0))) is None:
            return
        assert self.prepared
        inferred = self._free.inferred(self.prepared)
        self.plan = Plan(graph, inferred, self._free.assumptions)
        self.outlines = self._boundary.outlines_of(graph.outputs, inferred, symbols)

    def _example(self, outlines: Sequence[Outline], small: Sequence[int]) -> list[Any] | None:
        """Prepares the nodes for some sizes that they take, and gives the symbols of those."""
        start = self._boundary.start()
        try:
            self._free = FreeSizes(self.graph, self._selection, start)
        except Error as error:
            self.obstacle, nodes = str(error), self.graph.numbered_nodes()
            self.understood = sum(node.outputs[0] in start.state.shapes for _, node in nodes)
            return None
        if (symbols := self._free.binding.example()) is not None:
            with suppress(LimitExceeded):
                self.prepared = self._prepare(self._boundary.example(symbols), self._selection)
                return symbols
        # What suits a size is too much for a scale, a margin or a number of repeats.
        values = (entry for each in outlines for entry in each.values or ())
        if not small or not (numbers := [each for each in values if isinstance(each, Free)]):
            self.obstacle = "no example of their sizes was found"
            return None
        for each in numbers:
            each.example = small[0]
        self._boundary = Boundary(self.graph, outlines)
        return self._example(outlines, small[1:])

    def run(self, values: dict[int, Array], pool: WorkerPool) -> None:
        """Reads its inputs from `values`, and adds its outputs."""
        own = {index: values[index] for index in self.graph.inputs}
        fitted = self._fitted(own)
        spend(fitted.plan.work, len(fitted.plan.nodes))
        fitted.plan.run(own, 1, pool)
        own.update(fitted.constants)
        for index in self.graph.outputs:
            values[index] = own[index]

    def sized(self, values: Mapping[int, Array]) -> SizedPlan:
        return self._fitted({index: values[index] for index in self.graph.inputs}).plan

    def trace(self, values: dict[int, Array], pool: WorkerPool) -> dict[int, float]:
        """Adds every tensor to `values`, and gives each node's time."""
        self.prepare_trace()
        plan = self._size(self.tracing, self._arrays(values))
        spend(plan.work, len(plan.nodes))
        seconds = plan.trace(values, pool)
        computed = [index for _, node in self.graph.numbered_nodes() for index in node.outputs]
        values.update(_constants(plan, computed))
        return seconds

    def prepare_trace(self) -> None:
        with self._compiling:
            if self.plan and not self.tracing:
                self.tracing = Plan(self.graph, self.plan.inferred, self._free.assumptions, True)

    def infer(self, values: Mapping[int, Array]) -> Inferred:
        return self._inferred(self._arrays(values))

    def _arrays(self, values: Mapping[int, Array]) -> list[Array]:
        return [values[index][0, ...] for index in self.graph.inputs]

    def _fitted(self, inputs: Mapping[int, Array]) -> _Fitted:
        key = *[x.shape for x in inputs.values()], *[inputs[i].tobytes() for i in self._known]
        if fitted := self._sized.get(key) or self._by_reference.get(key):
            return fitted
        plan = self._size(self.plan, self._arrays(inputs))
        fitted, is_compiled = (
            _Fitted(plan, _constants(plan, self.graph.outputs)),
            plan.plan is self.plan,
        )
        (self._sized if is_compiled else self._by_reference).put(key, fitted)
        spend(0, len(plan.nodes) * (_SIZING if is_compiled else _INFERRING))
        return fitted

    def _size(self, plan: Plan | None, arrays: Sequence[Array]) -> SizedPlan:
        # The reference backend infers every shape anew, so that it checks the symbolic way too.
        if plan and self._selection.backends != (REFERENCE,):
            numbers = self._boundary.numbers_in(arrays)
            symbols = None if numbers is None else self._free.binding.symbols(numbers)
            if symbols is not None:
                return plan.sized(symbols)
        inferred = self._inferred(arrays)
        # Nothing may be selected, as in a photo with no objects. That is usual, and quick.
        if all(0 not in shape for shape in inferred.shapes.values()):
            shapes = [each.shape for each in arrays]
            self.warn("inputs of shapes %.400s run on reference kernels, which is slow", shapes)
        return Plan(self.graph, on_reference_kernels(inferred)).sized()

    def _inferred(self, arrays: Sequence[Array]) -> Inferred:
        if self.prepared:
            return self.prepared.infer([each.shape for each in arrays], self._values_of(arrays))
        try:
            return self._prepare(arrays, Selection(self._selection.choices)).stored
        except InvalidModel as error:
            raise InvalidInput(str(error)) from None

    def _prepare(self, arrays: Sequence[Array], selection: Selection) -> PreparedGraph:
        tensors = list(self.graph.tensors)
        for index, array in zip(self.graph.inputs, arrays, strict=True):
            spec = tensors[index]
            tensors[index] = TensorSpec(spec.dtype, spec.quantization, array.shape, spec.name)
        graph = replace(self.graph, tensors=tuple(tensors))
        return PreparedGraph(graph, selection, is_inner=True, known=self._values_of(arrays))

    def _values_of(self, arrays: Sequence[Array]) -> dict[int, Array]:
        """Copies, since a plan keeps them."""
        by_tensor = dict(zip(self.graph.inputs, arrays, strict=True))
        return {index: np.array(by_tensor[index]) for index in self._known}

    def warn(self, message: str, detail: Any) -> None:
        if not self._is_quiet:
            self._is_quiet = True
            logging.getLogger("bittrue").warning(message, detail)


def _constants(plan: SizedPlan, tensors: Sequence[int]) -> dict[int, Array]:
    folded = {index: plan.constant(index) for index in tensors}
    return {index: values[None] for index, values in folded.items() if values is not None}
