"""The public face of a loaded model."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from bittrue.runtime.executor import Executor
from bittrue.tensor import Array, TensorSpec


class Model:
    """Made by `bittrue.load`, never directly. Any number of threads may use it at once."""

    def __init__(self, executor: Executor, signatures: tuple[str, ...] = ()) -> None:
        self._executor, self._signatures = executor, signatures

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """In the file's order. `shape` is that of one sample."""
        return tuple(self._executor.inputs.specs.values())

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """In the file's order, with inferred shapes: files can store wrong ones."""
        return tuple(self._executor.outputs.specs.values())

    @property
    def states(self) -> tuple[TensorSpec, ...]:
        """What a recurrent model carries from one run to the next. The caller keeps it."""
        return tuple(self._executor.states.specs.values())

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of all the file's signatures, for `bittrue.load`."""
        return self._signatures

    @property
    def profile(self) -> str:
        return self._executor.selection.profile

    @property
    def backend(self) -> str:
        """What runs the nodes: `native`, `reference`, or `auto` for some of each."""
        return self._executor.backend

    def run(self, inputs: Mapping[str, ArrayLike], states: bool = False) -> dict[str, Array]:
        """The outputs by name, in the file's order. A batch is spread over the worker threads.

        `inputs` may name states; the others start from their initial values. With `states=True`
        their final values follow the outputs, under the same names.
        """
        return self._executor.run(inputs, states)

    def trace(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Every computed tensor of one sample, by name, in the order of the nodes."""
        computed, unpacked = self._executor.trace(inputs), self._executor.graph.unpacked
        return {name: unpack() for name, unpack in unpacked.items()} | computed
