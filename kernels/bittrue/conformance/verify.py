"""Checks a caller's result for one operator, and names the profiles that would have given it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bittrue.conformance.compare import Comparison, compare
from bittrue.errors import Error
from bittrue.limits import Limits
from bittrue.registry import Choice
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.pool import WorkerPool
from bittrue.runtime.single import run_prepared
from bittrue.runtime.step import Selection, Step
from bittrue.tensor import Array


@dataclass(frozen=True)
class Verdict:
    comparison: Comparison
    explained_by: tuple[str, ...]
    backend: str


def verify_op(step: Step, actual: Sequence[Array], pool: WorkerPool, limits: Limits) -> Verdict:
    """`actual` has the datatypes and shapes of the step's outputs."""

    def judge(candidate: Step) -> tuple[Comparison, str]:
        results, backend = run_prepared(candidate, pool)
        tolerance = default_catalog().tolerance(candidate.key)
        return compare([each.data for each in results], actual, tolerance), backend

    comparison, backend = judge(step)

    def explains(profile: str) -> bool:
        if profile == step.key.profile:
            return not comparison.mismatches
        try:
            selection = Selection((Choice(profile),), "reference")
            return not judge(Step.prepare(step.operator, step.call, selection, limits))[
                0
            ].mismatches
        except Error:
            return False

    candidates = default_catalog().registry.profiles(step.key.op, step.key.datatypes)
    return Verdict(comparison, tuple(filter(explains, candidates)), backend)
