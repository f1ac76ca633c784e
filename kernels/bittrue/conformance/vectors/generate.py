"""Makes the cases: a few drafts for each, of which the one that exposes the most is kept."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from bittrue.backend import Step
from bittrue.conformance.compare import compare
from bittrue.conformance.faults.search import exposed_faults
from bittrue.conformance.integer_parameters import integer_parameters
from bittrue.conformance.replay import run_step
from bittrue.conformance.vectors.draft import Draft, Outline, Purpose
from bittrue.conformance.vectors.elementwise import build_elementwise
from bittrue.conformance.vectors.general import build_from_example
from bittrue.conformance.vectors.onnx_forms import FORMS, build_as_neutral
from bittrue.conformance.vectors.operands import completed, kernel_datatypes, offer_datatypes
from bittrue.conformance.vectors.pooling import build_pooling, build_reduction
from bittrue.conformance.vectors.weighted import build_weighted_sum
from bittrue.conformance.vectors.weighted_shapes import SHAPERS
from bittrue.conformance.verify import under
from bittrue.errors import Error, InvalidInput
from bittrue.limits import Limits
from bittrue.memory import claim
from bittrue.ops.attributes import INTEGER_PARAMETERS
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.thread_pool import WorkerPool, check_stop
from bittrue.tensor import Array, Tensor

_PURPOSES: tuple[Purpose, ...] = get_args(Purpose)
# Every second round of purposes, these have uint8 values. Some runtimes differ only on those.
_UNSIGNED: tuple[Purpose, ...] = ("near_ties", "activation_limits", "zero_points", "long_sums")
_BUILDERS: dict[str, Callable[[Draft], None]] = {
    **dict.fromkeys(SHAPERS, build_weighted_sum),
    **dict.fromkeys(("Add", "Sub", "Mul", "Quantize", "Dequantize"), build_elementwise),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D", "L2Pool2D"), build_pooling),
    **dict.fromkeys(("Mean", "Sum"), build_reduction),
}
# Drafts grow tamer over this many refusals. The first two rounds of cases are each the best of a
# few, unless they are large.
_ATTEMPTS, _RIVALS, _SMALL_WORK = 40, 3, 2**23
# Building takes many times a tensor's own memory.
_MAX_ELEMENTS = 2**21


@dataclass(frozen=True, eq=False)
class Case:
    """`outputs` are the profile's results. `catches` names faults, and `differs_from` profiles."""

    id: str
    profile: str
    purpose: str
    catches: tuple[str, ...]
    differs_from: tuple[str, ...]
    attributes: Mapping[str, Any]
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    integer_parameters: Mapping[str, Any] | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (*self.inputs, *self.outputs) if each]


class _MisfitError(InvalidInput):
    """A refusal that says less than an operator's own."""


@dataclass(frozen=True)
class _Trial:
    case: Case
    work: int
    # The faults that it exposes, and the pairs of profiles that it tells apart.
    findings: frozenset[object]


def make_cases(
    op: str, outline: Outline, count: int, seed: int, pool: WorkerPool, limits: Limits
) -> list[Case]:
    maker = _Maker(op, outline, seed, pool, limits)
    cases, found, costs = [], set[object](), list[tuple[int, int]]()
    for position in range(count):
        trials = maker.trials(position)
        best = next(trials)
        if position < 2 * len(_PURPOSES) and best.work < _SMALL_WORK:
            rivals = (best, *itertools.islice(trials, _RIVALS - 1))
            best = max(rivals, key=lambda x: (len(x.findings - found), _variety(x.case) > 2))
        cases.append(best.case)
        claim(sum(each.data.nbytes for each in best.case.inputs if each))
        found |= best.findings
        costs.append((sum(each.data.size for each in best.case.tensors), best.work))
        least = (sum(x) + min(x) * (count - len(cases)) for x in zip(*costs, strict=True))
        limits.check_totals("the cases", *least)
    return cases


def _variety(case: Case) -> int:
    return len(np.unique(case.outputs[0].data))


class _Maker:
    def __init__(
        self, op: str, outline: Outline, seed: int, pool: WorkerPool, limits: Limits
    ) -> None:
        self._operator, vendor = default_catalog().find_operator(op)
        self._seed, self._pool = seed, pool
        self._limits = replace(limits, elements=min(limits.elements, _MAX_ELEMENTS))
        outline = replace(outline, profile=outline.profile or vendor)
        if fixed := [name for name in INTEGER_PARAMETERS if name in outline.attributes]:
            raise InvalidInput(
                f"{self._operator.name}: cases come with their own {' and '.join(fixed)}; "
                "fix the scales or the activation instead"
            )
        try:
            self._outline = completed(self._operator, outline, self._limits)
        except Error as error:
            raise type(error)(f"{self._operator.name}: {error}") from None
        self._datatypes = kernel_datatypes(self._operator, self._outline)

    def trials(self, position: int) -> Iterator[_Trial]:
        """At least one, or else the refusal of the tamest draft."""
        refusal, refusals, has_yielded = None, 0, False
        for attempt in range(_ATTEMPTS):
            check_stop()
            rng = np.random.default_rng([self._seed, position, attempt])
            try:
                with np.errstate(all="ignore"):
                    trial = self._trial(position, rng, max(1 - refusals / (_ATTEMPTS / 4), 0))
            except Error as error:
                refusals += 1
                if refusal is None or not isinstance(error, _MisfitError):
                    refusal = error.with_traceback(None)
                continue
            has_yielded = True
            yield trial
        if refusal and not has_yielded:
            raise refusal

    def _trial(self, position: int, rng: np.random.Generator, daring: float) -> _Trial:
        outline, operator = self._outline, self._operator
        turn, place = divmod(position, len(_PURPOSES))
        purpose = _PURPOSES[place]
        parts = list(outline.inputs), list(outline.outputs), outline.attributes
        draft = Draft(operator, *parts, purpose, rng, self._limits, daring).copy()
        is_unsigned = turn % 2 == 1 and purpose in _UNSIGNED and draft.dares()
        from_quantized = (turn + place) % 2 == 1 and purpose != "channel_scales" and draft.dares()
        offer_datatypes(draft, self._datatypes, is_unsigned, from_quantized)
        try:
            _build(draft)
        except (ArithmeticError, IndexError, ValueError) as error:
            # Builders take what is fixed on trust, and sizes or scales may contradict each other.
            raise _MisfitError(
                f"{operator.name}: nothing can be made up to fit the shapes and scales that the "
                f"body fixes ({error!s:.200})"
            ) from None
        step = draft.step(outline.profile)
        inputs = [each.constant for each in step.call.inputs]
        results = run_step(step, inputs, self._pool)
        faults = exposed_faults(step, inputs, results)
        pairs = self._pairs_told_apart(step, inputs, results)
        own = step.key.profile
        case = Case(
            f"{operator.name}-{self._seed}-{position}",
            outline.profile or own,
            purpose,
            tuple(faults),
            tuple(sorted(name for pair in pairs if own in pair for name in pair if name != own)),
            step.call.attributes.model_dump(mode="json", exclude_unset=True),
            tuple(draft.tensors),
            tuple(
                Tensor(values, operand.quantization, part.name)
                for values, operand, part in zip(
                    results, step.call.outputs, draft.outputs, strict=True
                )
            ),
            integer_parameters(step),
        )
        return _Trial(case, operator.work(step.call), frozenset((*faults, *pairs)))

    def _pairs_told_apart(
        self, step: Step, inputs: list[Array], expected: list[Array]
    ) -> list[tuple[str, str]]:
        catalog, results = default_catalog(), {step.key.profile: expected}
        tolerance = catalog.tolerance(step.key)
        for profile in catalog.registry.profiles(step.key.op, step.key.datatypes):
            try:
                if profile not in results:
                    other = under(profile, step, self._limits)
                    results[profile] = run_step(other, inputs, self._pool)
                    tolerance = max(tolerance, catalog.tolerance(other.key))
            except Error:
                continue
        return [
            (first, second)
            for first, second in itertools.combinations(sorted(results), 2)
            if compare(results[first], results[second], tolerance).mismatches
        ]


def _build(draft: Draft) -> None:
    name = draft.operator.name
    for part in (*draft.inputs, *draft.outputs):
        if part and part.type.kind in "iu" and part.zero_points is not None:
            low, high = part.range
            if not low <= part.zero_points.min() <= part.zero_points.max() <= high:
                raise InvalidInput(
                    f"{name}: {part.name!r:.200} has a zero point that {part.type} cannot hold; "
                    f"it must be {low} to {high}"
                )
    if name in FORMS and build_as_neutral(draft, _build):
        return
    _BUILDERS.get(name, build_from_example)(draft)
