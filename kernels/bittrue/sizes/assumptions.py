"""What shape inference learns about the free sizes.

A shape rule compares sizes as it would ints. Where the answer is open, the one for large, distinct
sizes is tried first, and the other if the rule then refuses its operands. An equation is solved
for a symbol where that is possible. Any other answer becomes a guard, which each request's sizes
are checked against.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from bittrue.errors import Error
from bittrue.sizes.dim import (
    Condition,
    Dim,
    Undecided,
    active,
    estimate,
    is_nonnegative,
    is_zero,
    negated,
    substituted,
    symbol,
    symbols_in,
    terms_of,
)

Result = TypeVar("Result")

_MAX_ATTEMPTS = 64
# Of the latest guards, this many are tried as a reason for a new condition.
_MAX_REASONS = 64


@dataclass(frozen=True)
class Derived:
    """A symbol whose value is `function(*arguments)`, where no polynomial expresses that."""

    number: int
    function: Callable[..., Any]
    arguments: tuple[int, ...]


class Assumptions:
    def __init__(self) -> None:
        self.symbol_count = 0
        # No symbol that is a key here occurs in a value or in a guard.
        self.solved: dict[str, int] = {}
        self.guards: dict[str, Condition] = {}
        self.derived: dict[Hashable, Derived] = {}
        # The answers of the current attempt: whether each departs from the first guess. Outside
        # `attempt`, nothing new may be assumed.
        self._departures: list[bool] | None = None
        self._asked = 0
        self._batches: dict[str, int] = {}
        self._answers: dict[tuple[str, int], bool | None] = {}
        self._resolved: dict[int, int] = {}

    def __repr__(self) -> str:
        return repr((self.solved, list(self.guards)))

    def new_symbol(self, axis: int, name: str) -> int:
        """For a free axis of an input. Leading axes that the file gives one name are equal.

        Exporters often give one name to lengths that differ, so the graph must show those equal.
        """
        size = symbol(self.symbol_count)
        self.symbol_count += 1
        if name and not axis and (first := self._batches.setdefault(name, size)) is not size:
            self._assume(is_zero(size - first))
        return size

    def new_number(self, is_size: bool = True) -> int:
        """For a size that depends on values, or any other number that a run gives."""
        self.symbol_count += 1
        return symbol(self.symbol_count - 1, is_derived=not is_size)

    def forked(self) -> "Assumptions":
        """A copy for a branch, whose assumptions do not hold outside it."""
        fork = Assumptions()
        fork.symbol_count, fork.derived = self.symbol_count, dict(self.derived)
        fork._set(self.solved, self.guards)
        return fork

    def derive(self, key: Hashable, function: Callable[..., Any], *arguments: int) -> int:
        """`key` tells functions apart, so that equal results get one symbol."""
        key = key, tuple(map(str, map(self.resolved, arguments)))
        if key not in self.derived:
            self.derived[key] = Derived(self.symbol_count, function, arguments)
            self.symbol_count += 1
        return symbol(self.derived[key].number, is_derived=True)

    def resolved(self, size: int) -> int:
        """In terms of the symbols that are not solved for."""
        if not (self.solved and isinstance(size, Dim)):
            return size
        if size not in self._resolved:
            self._resolved[size] = substituted(size, self.solved)
        return self._resolved[size]

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Comparisons get the answers that follow from these assumptions, or else `Undecided`."""
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """For code that cannot run twice: each open question keeps its first answer."""
        self._departures, self._asked = [], 0
        try:
            with self.in_force():
                yield
        finally:
            self._departures = None

    def attempt(self, rule: Callable[[], Result], keep: bool = True) -> Result:
        """Runs `rule` until its questions have answers that it accepts, and may `keep` those."""
        before, outer = (self.solved, self.guards), (self._departures, self._asked)
        departures: list[bool] = []
        errors: list[Error] = []
        try:
            for _ in range(_MAX_ATTEMPTS):
                self._departures, self._asked = departures, 0
                try:
                    with self.in_force():
                        result = self._again_if_solved(rule)
                except Error as error:
                    errors.append(error)
                    self._set(*before)
                    while departures and departures[-1]:
                        departures.pop()
                    if not departures:
                        break
                    departures[-1] = True
                else:
                    if not keep:
                        self._set(*before)
                    return result
            raise errors[0]
        finally:
            self._departures, self._asked = outer

    def known(self, condition: Condition) -> bool | None:
        key = condition.relation, condition.difference
        if key not in self._answers:
            simplified = condition.holds_for(self.resolved(condition.difference))
            is_open = isinstance(simplified, Condition)
            self._answers[key] = self._implied(simplified) if is_open else simplified
        return self._answers[key]

    def _implied(self, condition: Condition) -> bool | None:
        return self._follows(condition) or (False if self._follows(negated(condition)) else None)

    def decide(self, condition: Condition) -> bool:
        if (answer := self.known(condition)) is not None:
            return answer
        if self._departures is None:
            raise Undecided(f"it depends on whether {condition!r:.200}")
        condition = condition.holds_for(self.resolved(condition.difference))
        if self._asked == len(self._departures):
            self._departures.append(False)
        is_order = condition.relation == ">="
        guess = estimate(condition.difference) >= 0 if is_order else condition.relation == "!="
        answer = guess != self._departures[self._asked]
        self._asked += 1
        self._assume(condition if answer else negated(condition))
        return answer

    def _again_if_solved(self, rule: Callable[[], Result]) -> Result:
        """A size that has just turned out to be fixed is an int only in the next run."""
        solved = len(self.solved)
        try:
            return rule()
        except Undecided:
            if len(self.solved) == solved:
                raise
        return self._again_if_solved(rule)

    def _follows(self, condition: Condition) -> bool:
        if repr(condition) in self.guards:
            return True
        difference = condition.difference
        if condition.relation == "==":
            return False
        wanted = [difference] if condition.relation == ">=" else [difference - 1, -difference - 1]
        monomials = terms_of(difference).keys() - {()}
        return any(
            is_nonnegative(each - reason) is True
            for guard in list(self.guards.values())[-_MAX_REASONS:]
            if not monomials.isdisjoint(terms_of(guard.difference))
            for reason in _nonnegative_by(guard)
            for each in wanted
        )

    def _assume(self, condition: Condition) -> None:
        if condition.relation != "==" or not (solution := _solution(condition.difference)):
            self._set(self.solved, self.guards | {repr(condition): condition})
            return
        solved = {name: substituted(size, solution) for name, size in self.solved.items()}
        changed = (x.holds_for(substituted(x.difference, solution)) for x in self.guards.values())
        # A guard that has become false stays, so that no sizes pass.
        kept = (Condition(-1, ">=") if x is False else x for x in changed if x is not True)
        self._set(solved | solution, {repr(each): each for each in kept})

    def _set(self, solved: dict[str, int], guards: dict[str, Condition]) -> None:
        """Both are replaced, never changed."""
        if solved is not self.solved:
            self._resolved = {}
        if solved is not self.solved or guards is not self.guards:
            self.solved, self.guards, self._answers = solved, guards, {}


def _nonnegative_by(guard: Condition) -> Sequence[int]:
    difference = guard.difference
    if guard.relation == "!=":
        return [difference - 1] if is_nonnegative(difference) is True else []
    return [difference] if guard.relation == ">=" else [difference, -difference]


def _solution(difference: int) -> dict[str, int] | None:
    """Solves `difference == 0` for the latest input size that comes out as a size again."""
    terms, occurrences = terms_of(difference), list(symbols_in(difference))
    if any(each.low < 0 for each in occurrences):
        return None
    for atom in sorted(set(occurrences), key=lambda each: -each.number):
        if (factor := terms.get((atom,))) and occurrences.count(atom) == 1:
            rest = Dim({(atom,): factor}) - difference
            is_whole = all(each % factor == 0 for each in terms_of(rest).values())
            if is_whole and is_nonnegative(rest // factor) is True:
                return {atom: rest // factor}
    return None


def derived(key: Hashable, function: Callable[..., int], *arguments: int) -> int:
    """`function(*arguments)`, for a size that no polynomial expresses."""
    context = active.get()
    if isinstance(context, Assumptions) and any(isinstance(each, Dim) for each in arguments):
        return context.derive(key, function, *arguments)
    return function(*arguments)
