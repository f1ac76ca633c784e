"""Checks a caller's result for one operator, and names what would have given it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bittrue.api.run_op import run_prepared
from bittrue.backend import Step
from bittrue.conformance.compare import Comparison, compare
from bittrue.conformance.faults.catalog import Fault
from bittrue.conformance.faults.search import fitting_faults
from bittrue.errors import Error
from bittrue.limits import Limits
from bittrue.registry import Choice
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.step import Selection, prepare_step
from bittrue.runtime.thread_pool import WorkerPool, check_stop
from bittrue.tensor import Array


@dataclass(frozen=True)
class Verdict:
    comparison: Comparison
    explained_by: tuple[str, ...]
    faults: tuple[Fault, ...]
    backend: str


def under(profile: str, step: Step, limits: Limits) -> Step:
    """The same call, with a profile's reference kernel."""
    check_stop()
    selection = Selection((Choice(profile),))
    return prepare_step(step.operator, step.call, selection, limits)


def verify_op(step: Step, actual: Sequence[Array], pool: WorkerPool, limits: Limits) -> Verdict:
    """`actual` has the datatypes and shapes of the step's outputs."""
    catalog = default_catalog()
    results, backend = run_prepared(step, pool)
    expected = [each.data for each in results]
    comparison = compare(expected, actual, catalog.tolerance(step.key))

    def explains(profile: str) -> bool:
        if profile == step.key.profile:
            return not comparison.mismatches
        try:
            other = under(profile, step, limits)
            theirs = [each.data for each in run_prepared(other, pool)[0]]
        except Error:
            return False
        return not compare(theirs, actual, catalog.tolerance(other.key)).mismatches

    faults: tuple[Fault, ...] = ()
    if comparison.mismatches:
        inputs = [each.constant for each in step.call.inputs]
        faults = fitting_faults(under(step.key.profile, step, limits), inputs, expected, actual)
    candidates = catalog.registry.profiles(step.key.op, step.key.datatypes)
    return Verdict(comparison, tuple(filter(explains, candidates)), faults, backend)
