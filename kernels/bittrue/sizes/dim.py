"""Symbolic integers: polynomials in the free sizes, and in quotients and minima of such.

A `Dim` stands wherever an int does, so one shape rule or kernel generator serves fixed and free
sizes alike. A result that does not depend on the sizes is a plain int. A comparison that does is a
`Condition`, whose truth comes from the active `Assumptions`.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias
from weakref import WeakValueDictionary

from bittrue.errors import Unsupported

# No tensor has more elements.
MAX_SIZE = 2**28
# What cost models take a free size for. It never decides a result.
_TYPICAL_SIZE = 256
_PROOF_DEPTH = 3


class Undecided(Unsupported):
    """Something needs the value of a free size."""


class Atom(str):
    """A factor of a monomial, which is equal to its text: a symbol, `a // b` or `min(a, b)`."""

    kind: str
    operands: tuple[int, ...]
    low: int
    high: int

    @classmethod
    def make(cls, text: str, kind: str, operands: tuple[int, ...], low: int, high: int) -> "Dim":
        atom = cls(text)
        atom.kind, atom.operands, atom.low, atom.high = kind, operands, low, high
        return Dim({(atom,): 1})

    @property
    def number(self) -> int:
        """Of a symbol: its place in the table of values."""
        return int(self[1:])


Terms: TypeAlias = dict[tuple[Atom, ...], int]
# To the type checker it is an int, so that shapes keep their type.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class Dim(_Integer):
    # numpy's scalars then leave an operation to the reflected methods here.
    __array_priority__ = 100

    terms: Terms

    def __new__(cls, terms: Terms) -> "Dim":
        """Equal polynomials are one object, so the caches below go by identity."""
        key = frozenset(terms.items())
        if (dim := _interned.get(key)) is None:
            dim = super().__new__(cls)
            dim.terms, _interned[key] = terms, dim
        return dim

    @cached_property
    def text(self) -> str:
        products = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + list(atoms))
            for atoms, factor in sorted(self.terms.items(), reverse=True)
        )
        return " + ".join(products).replace("+ -", "- ")

    @cached_property
    def range(self) -> tuple[int, int]:
        low = high = 0
        for atoms, factor in self.terms.items():
            ends = [factor]
            for atom in atoms:
                products = [end * x for end in ends for x in (atom.low, atom.high)]
                ends = [min(products), max(products)]
            low, high = low + ends[0], high + ends[-1]
        return low, high

    def __repr__(self) -> str:
        return self.text

    def __format__(self, _spec: str) -> str:
        return self.text

    __hash__ = object.__hash__

    def __index__(self) -> NoReturn:
        raise Undecided(f"it needs a fixed size, but {self.text:.200} is free")

    __int__ = __float__ = __index__

    def __add__(self, other: Any) -> Any:
        return _sum(self, other, 1) if isinstance(other, _OPERANDS) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        return _product(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return _sum(self, other, -1) if isinstance(other, _OPERANDS) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return self * -1 + other

    def __floordiv__(self, divisor: Any) -> Any:
        return quotient(self, divisor)

    def __rfloordiv__(self, dividend: Any) -> Any:
        return quotient(dividend, self)

    def __mod__(self, divisor: Any) -> Any:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Any) -> Any:
        return dividend - dividend // self * self

    def __divmod__(self, divisor: Any) -> Any:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: Any) -> Any:
        return dividend // self, dividend % self

    def __eq__(self, other: Any) -> Any:
        return self is other or (isinstance(other, _OPERANDS) and is_zero(self - other))

    def __ne__(self, other: Any) -> Any:
        return negated(self == other)

    def __ge__(self, other: Any) -> Any:
        return is_nonnegative(self - other)

    def __le__(self, other: Any) -> Any:
        return is_nonnegative(other - self)

    def __gt__(self, other: Any) -> Any:
        return is_nonnegative(self - other - 1)

    def __lt__(self, other: Any) -> Any:
        return is_nonnegative(other - self - 1)

    def __bool__(self) -> bool:
        return bool(self != 0)


_OPERANDS: Any = (int, Dim, Integral)
_interned: WeakValueDictionary[Hashable, Dim] = WeakValueDictionary()
# A graph's layers, and a kernel's unrolled loops, repeat the same few computations on sizes.
_remembered = lru_cache(maxsize=2**13)


@_remembered
def _sum(a: Dim, b: int, sign: int) -> int:
    terms = dict(a.terms)
    for atoms, factor in terms_of(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * factor
    return _simplest(terms)


@_remembered
def _product(a: Dim, b: int) -> int:
    terms: Terms = {}
    for theirs, their_factor in terms_of(b).items():
        for atoms, factor in a.terms.items():
            product = tuple(sorted(atoms + theirs)) if theirs else atoms
            terms[product] = terms.get(product, 0) + factor * their_factor
    return _simplest(terms)


@dataclass(frozen=True, eq=False)
class Condition:
    """`difference` stands in the `relation` (">=", "==" or "!=") to zero."""

    difference: int
    relation: str

    def __bool__(self) -> bool:
        if (context := active.get()) is None:
            raise Undecided(f"it depends on whether {self}")
        return context.decide(self)

    def __repr__(self) -> str:
        return f"{self.difference} {self.relation} 0"

    def holds_for(self, difference: int) -> Any:
        if self.relation == ">=":
            return is_nonnegative(difference)
        return is_zero(difference) if self.relation == "==" else negated(is_zero(difference))


class Context(Protocol):
    def decide(self, condition: Condition) -> bool: ...

    def known(self, condition: Condition) -> bool | None: ...


active: ContextVar[Context | None] = ContextVar("assumptions", default=None)


def symbol(number: int, is_derived: bool = False) -> Dim:
    """A derived one is some function of the others, with any value."""
    if is_derived:
        return Atom.make(f"v{number}", "symbol", (), -(2**63), 2**63)
    return Atom.make(f"s{number}", "symbol", (), 0, MAX_SIZE)


def is_fixed(*sizes: object) -> bool:
    return Dim not in map(type, sizes)


def provably(condition: Any) -> bool:
    """Whether a comparison holds for all sizes that are assumed. It assumes nothing new."""
    if type(condition) is not Condition:
        return bool(condition)
    context = active.get()
    return bool(context and context.known(condition))


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(map(provably, map(operator.eq, first, second)))


def negated(condition: Any) -> Any:
    if not isinstance(condition, Condition):
        return not condition
    if condition.relation == ">=":
        return Condition(-condition.difference - 1, ">=")
    return Condition(condition.difference, "!=" if condition.relation == "==" else "==")


@_remembered
def is_nonnegative(size: int) -> Any:
    if _never_negative(size):
        return True
    return False if _never_negative(-size - 1) else Condition(size, ">=")


@_remembered
def is_zero(size: int) -> Any:
    if not isinstance(size, Dim):
        return size == 0
    if _never_negative(size - 1) or _never_negative(-size - 1):
        return False
    return Condition(size if max(size.terms.items())[1] > 0 else -size, "==")


def _never_negative(size: int, depth: int = _PROOF_DEPTH) -> bool:
    if not isinstance(size, Dim):
        return size >= 0
    low, high = size.range
    return low >= 0 or (high >= 0 and depth > 0 and _proved_by_cases(size, depth))


@_remembered
def _proved_by_cases(size: Dim, depth: int) -> bool:
    """Replaces one lone minimum or quotient by its bounds."""
    lone = (atoms[0] for atoms in size.terms if len(atoms) == 1 and atoms[0].operands)
    if (atom := max(lone, key=len, default=None)) is None:
        return False
    factor, (a, b) = size.terms[atom,], atom.operands
    rest = size - Dim({(atom,): factor})
    if atom.kind == "min":
        cases = (_never_negative(rest + factor * each, depth - 1) for each in (a, b))
        return all(cases) if factor > 0 else any(cases)
    # An integer above -1 is not negative.
    return is_fixed(b) and _never_negative(
        rest * b + factor * (a - (b - 1) * (factor > 0)) + b - 1, depth - 1
    )


def minimum(a: int, b: int) -> int:
    if not (isinstance(a, Dim) or isinstance(b, Dim)):
        return min(a, b)
    return _minimum(a, b)


@_remembered
def _minimum(a: int, b: int) -> int:
    if _never_negative(b - a):
        return a
    if _never_negative(a - b):
        return b
    a, b = sorted((a, b), key=str)
    (low_a, high_a), (low_b, high_b) = range_of(a), range_of(b)
    return Atom.make(f"min({a}, {b})", "min", (a, b), min(low_a, low_b), min(high_a, high_b))


def maximum(a: int, b: int) -> int:
    return -minimum(-a, -b)


def at_least(a: int, b: int) -> int:
    """1 if `a >= b`, else 0, with no assumption."""
    return minimum(maximum(a - b + 1, 0), 1)


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b if is_fixed(b) else (a - 1) // b + 1


@_remembered
def quotient(a: int, b: int) -> int:
    """`a // b`. A free divisor below 1 counts as 1, so that no size can trap."""
    if isinstance(b, Dim):
        if (exact := _exact_quotient(a, b)) is not None:
            return exact
        low, high = range_of(a)
        return Atom.make(f"({a})//({b})", "quotient", (a, b), min(low, 0), max(high, 0))
    if not isinstance(a, Dim):
        return a // b
    if (b := int(b)) < 0:
        return quotient(-a, -b)
    whole: int = _simplest({atoms: factor // b for atoms, factor in a.terms.items()})
    if not isinstance(rest := a - whole * b, Dim):
        return whole
    constant = rest.terms.get((), 0)
    if (common := math.gcd(b, *(x for atoms, x in rest.terms.items() if atoms))) > 1:
        smaller = _simplest({atoms: factor // common for atoms, factor in rest.terms.items()})
        return whole + quotient(smaller, b // common)
    inner = lone_atom(rest - constant)
    if inner and inner.kind == "quotient" and is_fixed(divisor := inner.operands[1]):
        return whole + quotient(inner.operands[0] + constant * divisor, divisor * b)
    low, high = rest.range
    atom: int = Atom.make(f"({rest})//{b}", "quotient", (rest, b), low // b, high // b)
    return whole + atom


def _exact_quotient(a: int, b: Dim) -> int | None:
    """Long division of polynomials."""

    def leading(size: int) -> tuple[Counter[Atom], int]:
        atoms, factor = max(terms_of(size).items(), key=lambda x: (len(x[0]), x[0][::-1]))
        return Counter(atoms), factor

    result, (divisor_atoms, divisor_factor) = 0, leading(b)
    while isinstance(a, Dim):
        atoms, factor = leading(a)
        if divisor_atoms - atoms or factor % divisor_factor:
            return None
        term = _simplest(
            {tuple(sorted((atoms - divisor_atoms).elements())): factor // divisor_factor}
        )
        result, a = result + term, a - term * b
    return None if a else result


def clamped_slice(part: slice, size: int) -> tuple[int, int]:
    """The first position and the count of `part`, as Python takes it from `size` items."""
    step = 1 if part.step is None else part.step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(given: int | None, default: int) -> int:
        if given is None:
            return default
        return maximum(given + size, low) if given < 0 else minimum(given, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = position(part.start, first), position(part.stop, last)
    length = maximum(stop - start if step > 0 else start - stop, 0)
    return start, ceil_div(length, step if step > 0 else -step)


def substituted(size: int, values: Mapping[str, int] | Callable[[Atom], int]) -> int:
    """With other sizes in place of some symbols."""
    if not isinstance(size, Dim):
        return size

    def value(atom: Atom) -> int:
        if atom.operands:
            a, b = (substituted(each, values) for each in atom.operands)
            return minimum(a, b) if atom.kind == "min" else a // (max(b, 1) if is_fixed(b) else b)
        return values.get(atom, Dim({(atom,): 1})) if isinstance(values, Mapping) else values(atom)

    return sum(math.prod(map(value, atoms), start=x) for atoms, x in size.terms.items())


@_remembered
def estimate(size: int) -> int:
    """For cost models."""
    return substituted(size, lambda _symbol: _TYPICAL_SIZE)


def symbols_in(size: int) -> Iterator[Atom]:
    for atom in (atom for atoms in terms_of(size) for atom in atoms):
        yield from (
            (x for each in atom.operands for x in symbols_in(each)) if atom.operands else [atom]
        )


@_remembered
def common_factor(size: int) -> int:
    """A number that always divides the size."""

    def of_atom(atom: Atom) -> int:
        return math.gcd(*map(common_factor, atom.operands)) if atom.kind == "min" else 1

    return math.gcd(
        *(math.prod(map(of_atom, atoms), start=x) for atoms, x in terms_of(size).items())
    )


def lone_atom(size: int) -> Atom | None:
    if type(size) is Dim and len(size.terms) == 1:
        ((atoms, factor),) = size.terms.items()
        return atoms[0] if len(atoms) == factor == 1 else None
    return None


def terms_of(size: int) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def range_of(size: int) -> tuple[int, int]:
    return size.range if isinstance(size, Dim) else (size, size)


def _simplest(terms: Terms) -> int:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Dim(terms) if len(terms) > (() in terms) else terms.get((), 0)
