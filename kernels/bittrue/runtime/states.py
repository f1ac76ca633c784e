"""A model's recurrent states: where they start, and how a caller sees them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from bittrue.errors import InvalidInput, InvalidModel
from bittrue.graph import Graph, State
from bittrue.memory import empty
from bittrue.runtime.inputs import typed
from bittrue.runtime.planning.plan import Plan
from bittrue.runtime.planning.prepare import PreparedGraph
from bittrue.tensor import Array, TensorSpec


class States:
    """Where samples run on their own, every state leads with the batch, as inputs do."""

    def __init__(
        self, graph: Graph, by_sample: bool, initializer: PreparedGraph | None = None
    ) -> None:
        self._graph, self._by_sample = graph, by_sample
        self._states = {self._graph.tensors[s.before].name: s for s in self._graph.states}
        self.specs = {name: self._spec(state) for name, state in self._states.items()}
        assigned = _assigned_values(initializer) if initializer else []
        self._initial = {}
        for name, state in self._states.items():
            spec = self._graph.tensors[state.before]
            values = _blank(spec) if state.initial is None else assigned[state.initial]
            if (values.dtype, values.shape) != (spec.dtype, spec.shape):
                raise InvalidModel(
                    f"state {name!r:.200} is {spec.dtype}{list(spec.shape or ())}, "
                    f"but starts as {values.dtype}{list(values.shape)}"
                )
            self._initial[name] = values
        self.elements = sum(each.size for each in self._initial.values())

    def bind(self, inputs: Mapping[str, ArrayLike], samples: int) -> dict[int, Array]:
        """Every state's first value, as a plan takes it."""
        values = {}
        for name, state in self._states.items():
            spec, initial = self.specs[name], self._initial[name]
            if name not in inputs:
                values[state.before] = empty((samples, *initial.shape), initial.dtype)
                values[state.before][...] = initial
                continue
            array, wanted = typed(inputs[name], spec), self._shape(name, samples)
            if array.shape != wanted:
                raise InvalidInput(
                    f"state {name!r:.200} has shape {list(array.shape)}; "
                    f"with these inputs the model takes {list(wanted)}"
                )
            values[state.before] = array.reshape(samples, *initial.shape)
        return values

    def final(self, values: Mapping[int, Array], samples: int) -> dict[str, Array]:
        return {
            name: values[state.after].reshape(self._shape(name, samples))
            for name, state in self._states.items()
        }

    def _shape(self, name: str, samples: int) -> tuple[int, ...]:
        shape = self.specs[name].shape or ()
        return (samples, *shape[1:]) if self._by_sample else shape

    def _spec(self, state: State) -> TensorSpec:
        stored = self._graph.tensors[state.before]
        shape = signature = stored.shape or ()
        if self._by_sample:
            each = shape[1:] if shape[:1] == (1,) else shape
            shape, signature = (1, *each), (-1, *each)
        return TensorSpec(stored.dtype, stored.quantization, shape, stored.name, signature)


def _blank(spec: TensorSpec) -> Array:
    """LiteRT fills an int8 variable with its zero point, and any other with zero."""
    code = spec.quantization.zero_points[0] if spec.quantization and spec.dtype == np.int8 else 0
    if not -128 <= code <= 127:
        raise InvalidModel(f"state {spec.name!r:.200} has zero point {code}, which is not int8")
    return np.broadcast_to(np.array(code, spec.dtype), spec.shape or ())


def _assigned_values(initializer: PreparedGraph) -> list[Array]:
    if initializer.graph.inputs:
        raise InvalidModel("the graph that CallOnce runs must have no inputs")
    blanks = States(initializer.graph, False, initializer.initializer).bind({}, 1)
    return Plan(initializer.graph, initializer.stored).sized().call([], blanks)
