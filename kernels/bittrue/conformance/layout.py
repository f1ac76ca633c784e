"""A model's tensors under the names, and in the layouts, that its file gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.graph import View
from bittrue.runtime.executor import Executor
from bittrue.runtime.planning.inferred import present
from bittrue.tensor import Array, Quantization, TensorSpec

Kind = Literal["input", "state", "constant", "computed", "internal"]

_RAISE = 128


@dataclass(frozen=True)
class NamedTensor:
    spec: TensorSpec
    kind: Kind
    view: View
    # The node that computes it.
    node: int | None

    def stored(self, values: Array) -> Array:
        """The inverse of the view."""
        if self.view.is_rounded:
            values = values.astype(np.float32)
        if self.view.is_raised:
            values = values.view(np.uint8) ^ np.uint8(_RAISE)
        return self.in_stored_order(values)

    def in_stored_order(self, values: Array) -> Array:
        return np.array(values.transpose(np.argsort(self.view.axes)), order="C", copy=None)


class Layout:
    """For one sample, with the given inputs or else some of the file's own shapes."""

    def __init__(self, executor: Executor, inputs: Mapping[str, Array] | None = None) -> None:
        self.executor = executor
        self.graph = graph = executor.graph
        self.inferred = executor.infer(inputs)
        self.producers = {index: n for n, node in enumerate(graph.nodes) for index in node.outputs}
        self.tensors: dict[str, NamedTensor] = {}
        self._names: dict[int, list[str]] = {}
        self._name_tensors()
        self._aliases = {
            **{name: self.name(index) for name, index in graph.output_aliases.items()},
            **{graph.tensors[each.before].name: self.name(each.after) for each in graph.states},
        }

    @property
    def channels_first(self) -> bool:
        """An ONNX file, the only kind with views, has NCHW images."""
        return self.graph.views is not None

    @property
    def computed(self) -> list[NamedTensor]:
        return [each for each in self.tensors.values() if each.kind == "computed"]

    def name(self, tensor: int) -> str:
        return self._names[tensor][0]

    def names(self, tensors: Sequence[int]) -> list[str]:
        """An ONNX file may have several names for what is one tensor to us."""
        return [name for index in tensors for name in self._names[index]]

    def fallback(self, node: int) -> str | None:
        """The node's profile, if an earlier one in the list was meant for it and had no kernel."""
        step = self.inferred.steps.get(node)
        if step is None or self.graph.nodes[node].subgraphs:
            return None
        meant = (x.profile for x in self.executor.selection.choices if x.op in (None, step.key.op))
        return None if next(meant, step.key.profile) == step.key.profile else step.key.profile

    def is_internal(self, tensor: int) -> bool:
        return self.tensors[self.name(tensor)].kind == "internal"

    def find(self, name: str) -> NamedTensor:
        """As an output, a state's name stands for its value after the run."""
        known = self.tensors.get(name)
        if name in self._aliases and (known is None or known.kind != "computed"):
            return self.tensors[self._aliases[name]]
        if known is None:
            # Comparing is quadratic in the names' lengths.
            short = {each.spec.name[-200:]: each.spec.name for each in self.computed}
            close = get_close_matches(name[-200:], short, n=1)
            hint = f"did you mean {short[close[0]]!r:.200}?" if close else "the graph lists them"
            raise InvalidInput(f"the model has no tensor {name!r:.200}; {hint}")
        if known.kind == "internal":
            raise InvalidInput(f"tensor {name!r:.200} is an internal one, not the file's")
        return known

    def _name_tensors(self) -> None:
        graph, shapes = self.graph, self.inferred.shapes
        kinds: dict[int, Kind] = dict.fromkeys(graph.inputs, "input")
        kinds |= {each.before: "state" for each in graph.states}
        for index, kind in kinds.items():
            self._add(graph.tensors[index].name, kind, self._plain(index))
        views = graph.views
        if views is None:
            traced = (*self.producers, *graph.outputs)
            views = {graph.tensors[index].name: self._plain(index) for index in traced}
        for name, view in views.items():
            if name not in self.tensors:
                self._add(name, "computed", view)
        operands = (i for node in graph.nodes for i in (*present(node.inputs), *node.outputs))
        for index in (*operands, *graph.outputs):
            if index in shapes and index not in self._names:
                name = graph.tensors[index].name
                while name in self.tensors:
                    name += f"#{index}"
                kind = "constant" if index in graph.constants else "internal"
                self._add(name, kind, self._plain(index))

    def _plain(self, index: int) -> View:
        return View(index, tuple(range(len(self.inferred.shapes[index]))))

    def _add(self, name: str, kind: Kind, view: View) -> None:
        stored, shape = self.graph.tensors[view.tensor], self.inferred.shapes[view.tensor]
        quantization = stored.quantization
        if quantization and view != self._plain(view.tensor):
            axis = quantization.axis
            quantization = Quantization(
                quantization.scales,
                np.subtract(quantization.zero_points, _RAISE * view.is_raised),
                None if axis is None else view.axes.index(axis % len(shape)),
            )
        dtype = np.int8 if view.is_raised else np.float16 if view.is_rounded else stored.dtype
        spec = TensorSpec(dtype, quantization, [shape[axis] for axis in view.axes], name)
        self.tensors[name] = NamedTensor(spec, kind, view, self.producers.get(view.tensor))
        self._names.setdefault(view.tensor, []).append(name)
