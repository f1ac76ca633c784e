"""Integers that generated code computes, with the bounds that they are known to stay within."""

from dataclasses import dataclass
from typing import TypeAlias

from bittrue.native.builder.code import Code


@dataclass(frozen=True)
class _Term:
    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Index:
    """`constant + sum(factor * term)`. No instruction is written until the value is needed."""

    code: Code
    terms: tuple[tuple[_Term, int], ...]
    constant: int = 0

    @classmethod
    def of(cls, code: Code, name: str, low: int, high: int) -> "Position":
        """Wraps an i64 value that the caller knows to lie in [low, high]."""
        return low if low == high else cls(code, ((_Term(name, low, high), 1),))

    def __add__(self, other: "Position") -> "Position":
        if not isinstance(other, Index):
            return Index(self.code, self.terms, self.constant + other)
        factors = dict(self.terms)
        for term, factor in other.terms:
            factors[term] = factors.get(term, 0) + factor
        terms = tuple(entry for entry in factors.items() if entry[1])
        constant = self.constant + other.constant
        return Index(self.code, terms, constant) if terms else constant

    __radd__ = __add__

    def __mul__(self, factor: int) -> "Position":
        terms = tuple((term, old * factor) for term, old in self.terms)
        return Index(self.code, terms, self.constant * factor) if factor else 0

    __rmul__ = __mul__

    def __sub__(self, other: "Position") -> "Position":
        return self + other * -1

    def __rsub__(self, other: int) -> "Position":
        return self * -1 + other

    def __divmod__(self, divisor: int) -> tuple["Position", "Position"]:
        low, high = bounds(self)
        if low < 0:
            raise ValueError("only an index that cannot be negative can be divided")
        if high < divisor:
            return 0, self
        quotient, remainder = (
            self.code.shared_value(f"{op} i64 {spell(self)}, {divisor}") for op in ("udiv", "urem")
        )
        return (
            Index.of(self.code, quotient, low // divisor, high // divisor),
            Index.of(self.code, remainder, 0, divisor - 1),
        )

    def variable_part(self) -> str:
        total = ""
        for term, factor in self.terms:
            part = term.name
            if factor != 1:
                part = self.code.shared_value(f"mul i64 {part}, {factor}")
            total = self.code.shared_value(f"add i64 {total}, {part}") if total else part
        return total


Position: TypeAlias = Index | int


def bounds(position: Position) -> tuple[int, int]:
    if not isinstance(position, Index):
        return position, position
    ends = [sorted((term.low * factor, term.high * factor)) for term, factor in position.terms]
    return position.constant + sum(e[0] for e in ends), position.constant + sum(e[1] for e in ends)


def spell(position: Position) -> str:
    """The position as an i64 operand."""
    if not isinstance(position, Index):
        return str(int(position))
    if not position.constant:
        return position.variable_part()
    return position.code.shared_value(f"add i64 {position.variable_part()}, {position.constant}")


def least(position: Position, limit: int) -> Position:
    low, high = bounds(position)
    if not isinstance(position, Index) or high <= limit or low >= limit:
        return position if high <= limit else limit
    code, value = position.code, spell(position)
    below = code.shared_value(f"icmp slt i64 {value}, {limit}")
    return Index.of(
        code, code.shared_value(f"select i1 {below}, i64 {value}, i64 {limit}"), low, limit
    )


def greatest(position: Position, limit: int) -> Position:
    return least(position * -1, -limit) * -1
