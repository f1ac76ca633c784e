"""Deals steps out to the backends, and runs the stages that they make."""

from collections.abc import Sequence, Set
from typing import Any

from bittrue.backend import Backend, Stage, Step, Workers
from bittrue.errors import Unsupported
from bittrue.runtime.reference_backend import REFERENCE, ReferenceStage
from bittrue.tensor import Array


def make_stages(
    steps: Sequence[Step], results: Set[int] | None, persistent: bool = True
) -> list[tuple[Backend, Stage]]:
    """Each step goes to its first backend that takes it. `results=None` keeps every tensor."""
    stages: list[tuple[Backend, Stage]] = []
    left = {step.node: step for step in steps}
    backends = dict.fromkeys(backend for step in steps for backend in step.backends)
    for backend in sorted(backends, key=lambda each: each is REFERENCE):
        own = {node: step for node, step in left.items() if backend in step.backends}
        if not own:
            continue
        read_elsewhere = {i for step in steps if step.node not in own for i in step.inputs}
        needed = None if results is None else read_elsewhere.union(results)
        compiled = backend.compile(list(own.values()), needed, persistent)
        for node, reason in compiled.refusals.items():
            if backend is own[node].backends[-1]:
                raise Unsupported(own[node].label + reason)
        stages += [(backend, stage) for stage in compiled.stages]
        left = {node: x for node, x in left.items() if node not in own or node in compiled.refusals}
    return sorted(stages, key=lambda each: each[1].steps[-1].position)


def run_by_reference(
    stage: Stage, symbols: Sequence[Any], values: dict[int, Array], samples: int, workers: Workers
) -> None:
    """Repeats a stage whose run returned False."""
    for sample in range(samples):
        own = {index: array[sample : sample + 1] for index, array in values.items()}
        for step in stage.steps:
            ReferenceStage(step).sized(symbols).run(own, 1, workers)
