"""Works out many symbolic sizes at once, each common part only once."""

import math
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

from bittrue.sizes.dim import Atom, Dim, lone_atom, minimum, symbol


class Evaluator:
    """A straight-line program. `slot` says where a size will be in the list that `run` returns."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, int] = {}
        self._initial: list[Any] = []
        self._symbols: list[tuple[int, int]] = []
        self._steps: list[tuple[int, Callable[[list[Any]], Any]]] = []

    def slot(self, size: int) -> int:
        if atom := lone_atom(size):
            return self._atom_slot(atom)
        if not isinstance(size, Dim):
            return self._slots[size] if size in self._slots else self._new(size, size)
        if size.text in self._slots:
            return self._slots[size.text]
        terms = [(x, tuple(map(self._atom_slot, atoms))) for atoms, x in size.terms.items()]

        def polynomial(values: list[int]) -> int:
            result = 0
            for product, factors in terms:
                for factor in factors:
                    product *= values[factor]
                result += product
            return result

        return self._computed(size.text, polynomial)

    def applied(self, function: Callable[..., Any], slots: Sequence[int]) -> int:
        """The slot of `function` of two or more other slots."""
        key, arguments = (function, *slots), itemgetter(*slots)
        if key in self._slots:
            return self._slots[key]
        return self._computed(key, lambda values: function(*arguments(values)))

    def run(self, symbols: Sequence[Any]) -> list[Any]:
        values = self._initial.copy()
        for slot, number in self._symbols:
            values[slot] = symbols[number]
        for slot, step in self._steps:
            values[slot] = step(values)
        return values

    def _atom_slot(self, atom: Atom) -> int:
        if atom not in self._slots:
            if atom.operands:
                function = min if atom.kind == "min" else _quotient
                self._slots[atom] = self.applied(function, list(map(self.slot, atom.operands)))
            else:
                self._symbols.append((self._new(atom, 0), atom.number))
        return self._slots[atom]

    def _computed(self, key: Hashable, step: Callable[[list[Any]], Any]) -> int:
        self._steps.append((self._new(key, 0), step))
        return self._slots[key]

    def _new(self, key: Hashable, initial: Any) -> int:
        self._slots[key] = len(self._initial)
        self._initial.append(initial)
        return self._slots[key]


def _quotient(a: int, b: int) -> int:
    return a // b if b > 0 else a


def value_of(size: Any, symbols: Sequence[Any]) -> Any:
    """One size on its own. A derived symbol may stand for a float."""
    if not isinstance(size, Dim):
        return size

    def of_atom(atom: Atom) -> Any:
        if not atom.operands:
            return symbols[atom.number]
        a, b = (value_of(each, symbols) for each in atom.operands)
        return min(a, b) if atom.kind == "min" else _quotient(a, b)

    if atom := lone_atom(size):
        return of_atom(atom)
    return sum(math.prod(map(of_atom, atoms), start=x) for atoms, x in size.terms.items())


def json_writer() -> Callable[[Dim], Any]:
    """A `default` for one `json.dumps`. Each size is spelled out once, and then numbered."""
    numbers: dict[Dim, int] = {}

    def write(size: Dim) -> Any:
        if size in numbers:
            return {"size": numbers[size]}
        numbers[size] = len(numbers)
        terms = [
            [factor, *([x.kind, *x.operands] if x.operands else str(x) for x in atoms)]
            for atoms, factor in size.terms.items()
        ]
        return {"size": numbers[size], "terms": terms}

    return write


def json_reader() -> Callable[[dict[str, Any]], Any]:
    """An `object_hook` for one `json.loads`."""
    sizes: dict[int, int] = {}

    def of_atom(atom: Any) -> int:
        if isinstance(atom, str):
            return symbol(int(atom[1:]), is_derived=atom[0] == "v")
        kind, a, b = atom
        size: int = minimum(a, b) if kind == "min" else a // b
        return size

    def read(fields: dict[str, Any]) -> Any:
        if "terms" in fields:
            products = (math.prod(map(of_atom, atoms), start=x) for x, *atoms in fields["terms"])
            sizes[fields["size"]] = sum(products)
        return sizes[fields["size"]] if "size" in fields else fields

    return read
