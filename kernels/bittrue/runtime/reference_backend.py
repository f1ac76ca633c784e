"""The reference backend: each node on its numpy kernel."""

from collections.abc import Sequence, Set
from typing import Any

from bittrue.backend import Compiled, Step, Workers, allocate
from bittrue.call import Call
from bittrue.errors import prefixed
from bittrue.memory import reserved
from bittrue.ops.slicing import working_bytes
from bittrue.registry import Implementation
from bittrue.sizes.evaluation import value_of
from bittrue.tensor import Array

# Below this many operations, waking another thread costs more than it saves.
_WORK_PER_SHARE = 2**19


class _ReferenceBackend:
    name = "reference"

    def supports(self, implementation: Implementation) -> bool:
        return True

    def compile(
        self, steps: Sequence[Step], needed: Set[int] | None, persistent: bool = True
    ) -> Compiled:
        return Compiled([ReferenceStage(step) for step in steps])


REFERENCE = _ReferenceBackend()


class ReferenceStage:
    def __init__(self, step: Step) -> None:
        self.steps, self.writes = [step], step.outputs
        operands = zip(step.inputs, step.call.inputs, strict=True)
        self.reads = [tensor for tensor, operand in operands if not operand.is_known]

    def sized(self, symbols: Sequence[Any] = ()) -> "SizedReference":
        (step,) = self.steps
        call = step.call.with_sizes(lambda size: value_of(size, symbols))
        return SizedReference(step, call, symbols)


class SizedReference:
    program = None

    def __init__(self, step: Step, call: Call, symbols: Sequence[Any] = ()) -> None:
        self._inputs = list(zip(step.inputs, (x.data for x in call.inputs), strict=True))
        self._outputs = list(zip(step.outputs, call.outputs, strict=True))
        # A loop's work follows from its count, which the call does not show.
        self._shares = value_of(step.operator.work(call), symbols) // _WORK_PER_SHARE
        with prefixed(step.label):
            self._task = step.kernel.resize(call)
        self._working_bytes = working_bytes(self._task, call)

    def run(self, values: dict[int, Array], samples: int, workers: Workers) -> bool:
        allocate(values, self._outputs, samples)
        for sample in range(samples):
            inputs = [values[i][sample, ...] if x is None else x for i, x in self._inputs]
            self.compute(
                inputs, [values[index][sample, ...] for index, _ in self._outputs], workers
            )
        return True

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Array], workers: Workers) -> None:
        """Splits the task's parts over the workers if there is enough work."""
        task, shares = self._task, min(self._shares, 4 * workers.threads)
        if shares < 2 or workers.threads == 1:
            with reserved(self._working_bytes):
                task.run(inputs, outputs, range(task.parts))
        else:
            chunk = max(-(-task.parts // shares), 1)
            with reserved(self._working_bytes * min(workers.threads, shares, task.parts)):
                workers.spread(task.parts, chunk, lambda parts: task.run(inputs, outputs, parts))
