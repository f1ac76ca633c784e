"""From a request's shapes to the values of the symbols, and what to say if they break a guard."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bittrue.errors import Error
from bittrue.sizes.assumptions import Assumptions
from bittrue.sizes.dim import MAX_SIZE, symbol
from bittrue.sizes.evaluation import Evaluator, value_of

# How far on each side of a refused size another is looked for.
_NEARBY = 64
# Networks mostly halve an image five times, so these are tried first for an example.
_EXAMPLE_SIZES = (*range(32, 2**14 + 1, 32), *(size for size in range(1, 1024) if size % 32))
_SMALL_SIZES, _MOST_COMBINATIONS = (1, 2, 3, 4, 8), 1024


@dataclass(frozen=True)
class FreeAxis:
    """The axis of an input that a symbol stands for. `name` is the file's own for the size."""

    input: int
    axis: int
    label: str
    name: str = ""
    # A value that is likely to fit.
    example: Any = None


class Binding:
    """The first symbols are those of the `axes`, in order."""

    def __init__(self, assumptions: Assumptions, axes: Sequence[FreeAxis]) -> None:
        self._axes, self._count = axes, assumptions.symbol_count
        self._derived = list(assumptions.derived.values())
        self._evaluator = evaluator = Evaluator()
        self._expected = [evaluator.slot(assumptions.resolved(symbol(n))) for n in range(len(axes))]
        self._unsolved = [n for n in range(len(axes)) if f"s{n}" not in assumptions.solved]
        self._guards = [(evaluator.slot(x.difference), x) for x in assumptions.guards.values()]

    def sizes_in(self, shapes: Sequence[Sequence[int]]) -> list[int]:
        return [shapes[each.input][each.axis] for each in self._axes]

    def symbols(self, sizes: Sequence[int]) -> list[Any] | None:
        """Every symbol's value, or None if the axes' sizes break an assumption."""
        found = self._completed(sizes)
        return found if found is not None and found[: len(sizes)] == list(sizes) else None

    def example(self) -> list[Any] | None:
        """The symbols for some sizes that meet the assumptions."""
        axes = self._axes
        alike = (
            [1 if single and not x.axis and x.label else size for x in axes]
            for single in (True, False)
            for size in _EXAMPLE_SIZES
        )
        hinted = (
            [size if x.example is None else x.example for x in axes]
            for size in _EXAMPLE_SIZES[:1] + _SMALL_SIZES
            if any(x.example is not None for x in axes)
        )
        choices = (_SMALL_SIZES if x.example is None else [x.example] for x in axes)
        unlike = itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS)
        completed = map(self._completed, itertools.chain(hinted, alike, unlike))
        return next((each for each in completed if each is not None), None)

    def complaint(self, sizes: Sequence[int], example: Sequence[int]) -> str | None:
        """Names one size that would have to change. `example` holds sizes that do fit."""
        found = self._completed(sizes)
        if found is None and (complaint := self._broken_guard(sizes, example)):
            return complaint
        found = found or self._completed(example) or list(sizes)
        for number in range(len(sizes)):
            if number not in self._unsolved and found[number] != sizes[number]:
                others = " to go with the other sizes" * (found[number] != example[number])
                return f"{self._spell(number, sizes)}; it must be {found[number]:,}{others}"
        return None

    def _broken_guard(self, sizes: Sequence[int], example: Sequence[int]) -> str | None:
        # A change to the batch can mend a count of elements, but is seldom what was meant.
        for number in sorted(self._unsolved, key=lambda number: self._axes[number].axis == 0):
            if allowed := self._allowed(sizes, number, example[number]):
                return f"{self._spell(number, sizes)}; the model takes {allowed}"
        # Several are wrong, as height and width often are. Each is then judged by itself.
        for number in self._unsolved:
            alone = [*example[:number], sizes[number], *example[number + 1 :]]
            if self._completed(alone) is None:
                allowed = self._allowed(alone, number, example[number])
                return f"{self._spell(number, sizes)}; the model takes {allowed}"
        return None

    def _spell(self, number: int, sizes: Sequence[int]) -> str:
        axis = self._axes[number]
        name = f" ({axis.name!r:.80})" if axis.name else ""
        return f"{axis.label} has size {sizes[number]:,} on axis {axis.axis}{name}"

    def _allowed(self, sizes: Sequence[int], number: int, fitting: int) -> str | None:
        def fits(size: int) -> bool:
            return self._completed([*sizes[:number], size, *sizes[number + 1 :]]) is not None

        def nearest(candidates: range) -> int | None:
            return next(filter(fits, candidates), None)

        given = sizes[number]
        below = nearest(range(given - 1, max(given - _NEARBY, 0), -1))
        above = nearest(range(given + 1, min(given + _NEARBY, MAX_SIZE)))
        if below and above:
            return f"{below:,} or {above:,}, but nothing between"
        good, bad = below or above or fitting, given
        if not fits(good):
            return None
        while abs(bad - good) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if fits(middle) else (good, middle)
        return f"at {'most' if good < given else 'least'} {good:,}"

    def _completed(self, sizes: Sequence[int]) -> list[Any] | None:
        """Ignores the given sizes that follow from the others, and works them out."""
        symbols: list[Any] = [*sizes, *[0] * (self._count - len(sizes))]
        values = self._evaluator.run(symbols)
        symbols[: len(sizes)] = (values[slot] for slot in self._expected)
        if self._derived:
            try:
                for each in self._derived:
                    arguments = (value_of(argument, symbols) for argument in each.arguments)
                    symbols[each.number] = each.function(*arguments)
            except (Error, ArithmeticError, ValueError):
                return None
            values = self._evaluator.run(symbols)
        return symbols if all(x.holds_for(values[slot]) for slot, x in self._guards) else None
