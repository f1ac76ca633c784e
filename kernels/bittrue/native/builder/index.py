"""Integer positions in generated code. Each carries its bounds, which may be symbolic."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from bittrue.native.builder.code import Code
from bittrue.sizes import estimate, is_fixed, maximum, minimum, provably
from bittrue.sizes.dim import range_of


@dataclass(frozen=True)
class _Term:
    name: str
    low: int
    high: int


_Terms: TypeAlias = tuple[tuple[_Term, int], ...]


@dataclass(frozen=True, eq=False)
class Index:
    """`constant + sum(factor * term)`. No instruction is written until the value is needed."""

    code: Code
    terms: _Terms
    constant: int = 0

    @classmethod
    def of(cls, code: Code, name: str, low: int, high: int) -> "Position":
        """Wraps an i64 value that the caller knows to lie in [low, high]."""
        return low if (low == high) is True else cls(code, ((_Term(name, low, high), 1),))

    def __add__(self, other: "Position") -> "Position":
        if not isinstance(other, Index):
            return Index(self.code, self.terms, self.constant + other)
        factors = dict(self.terms)
        for term, factor in other.terms:
            factors[term] = factors.get(term, 0) + factor
        terms = tuple(entry for entry in factors.items() if not _is_zero(entry[1]))
        constant = self.constant + other.constant
        return Index(self.code, terms, constant) if terms else constant

    __radd__ = __add__

    def __mul__(self, factor: int) -> "Position":
        terms = tuple((term, old * factor) for term, old in self.terms)
        return 0 if _is_zero(factor) else Index(self.code, terms, self.constant * factor)

    __rmul__ = __mul__

    def __sub__(self, other: "Position") -> "Position":
        return self + other * -1

    def __rsub__(self, other: int) -> "Position":
        return self * -1 + other

    def __divmod__(self, divisor: int) -> tuple["Position", "Position"]:
        code, (low, high) = self.code, bounds(self)
        if not (code.require(low) and code.require(divisor - 1)):
            raise ValueError("only an index that cannot be negative can be divided")
        if provably(high < divisor):
            return 0, self
        factors = [factor for _, factor in self.terms]
        if is_fixed(divisor, self.constant, *factors) and not any(x % divisor for x in factors):
            terms = tuple((term, factor // divisor) for term, factor in self.terms)
            return Index(code, terms, self.constant // divisor), self.constant % divisor
        operands = f"i64 {spell(code, self)}, {code.size(divisor)}"
        quotient, remainder = (code.shared_value(f"{op} {operands}") for op in ("udiv", "urem"))
        return (
            Index.of(
                code, quotient, low // divisor if is_fixed(divisor) else 0, _top(high, divisor)
            ),
            Index.of(code, remainder, 0, divisor - 1),
        )

    def variable_part(self) -> str:
        result = ""
        for term, factor in self.terms:
            part = term.name
            if not (is_fixed(factor) and factor == 1):
                part = self.code.shared_value(f"mul i64 {part}, {self.code.size(factor)}")
            result = self.code.shared_value(f"add i64 {result}, {part}") if result else part
        return result


Position: TypeAlias = Index | int


def _is_zero(size: int) -> bool:
    return is_fixed(size) and size == 0


def _top(high: int, divisor: int) -> int:
    """`high // divisor`, in its short form where a product of counts is split again."""
    count = (high + 1) // divisor
    return count - 1 if (count * divisor == high + 1) is True else high // divisor


def bounds(position: Position) -> tuple[int, int]:
    if not isinstance(position, Index):
        return position, position
    low, high, magnitudes = _bounds(position.terms)
    for each in magnitudes:
        position.code.require(each)
    return position.constant + low, position.constant + high


@lru_cache(maxsize=256)
def _bounds(terms: _Terms) -> tuple[int, int, list[int]]:
    """They hold if none of the listed sizes is negative."""
    low, high, magnitudes = 0, 0, []
    for term, factor in terms:
        least_factor, greatest_factor = range_of(factor)
        rises = least_factor >= 0 or (greatest_factor > 0 and estimate(factor) >= 0)
        if least_factor < 0 < greatest_factor:
            magnitudes.append(factor if rises else -factor)
        low += (term.low if rises else term.high) * factor
        high += (term.high if rises else term.low) * factor
    return low, high, magnitudes


def spell(code: Code, position: Position) -> str:
    """The position as an i64 operand."""
    if not isinstance(position, Index):
        return code.size(position)
    if _is_zero(position.constant):
        return position.variable_part()
    return code.shared_value(f"add i64 {position.variable_part()}, {code.size(position.constant)}")


def least(position: Position, limit: int) -> Position:
    if not isinstance(position, Index):
        return minimum(position, limit)
    code, (low, high) = position.code, bounds(position)
    if provably(high <= limit):
        return position
    if provably(low >= limit):
        return limit
    value, other = spell(code, position), code.size(limit)
    below = code.shared_value(f"icmp slt i64 {value}, {other}")
    chosen = code.shared_value(f"select i1 {below}, i64 {value}, i64 {other}")
    return Index.of(code, chosen, minimum(low, limit), limit)


def greatest(position: Position, limit: int) -> Position:
    if not isinstance(position, Index):
        return maximum(position, limit)
    return least(position * -1, -limit) * -1
