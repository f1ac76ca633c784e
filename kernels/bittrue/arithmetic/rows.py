"""Rules that see whole rows, and the sums and products that run along one in order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.tensor import Array

RowFunction: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Rowwise(Rule):
    """`derive` gives a function that works along the last axis of its argument.

    The operator's kernel moves the axes in question there.
    """

    derive: Callable[[Call], RowFunction]


@dataclass(frozen=True)
class RowSteps:
    """`finish(value, largest, term, factor)`, with a factor from the sum of the row's terms."""

    term: Callable[[Array, Array], Array]
    factor: Callable[[Array], Array]
    finish: Callable[[Array, Array, Array, Array], Array]

    def __call__(self, rows: Array) -> Array:
        largest = rows.max(-1, keepdims=True, initial=-np.inf)
        terms = self.term(rows, largest)
        return self.finish(rows, largest, terms, self.factor(ordered_sum(terms)))


@dataclass(frozen=True)
class SummedRows(Rowwise):
    """A function of float32 rows that adds one term for each value, from the first to the last."""

    derive: Callable[[Call], RowSteps]


@dataclass(frozen=True)
class IntegerSum(Rowwise):
    """`ordered_sum` of integers, which wrap, so that their order does not matter."""


def running_sum(rows: Array) -> Array:
    """Adds from the first element to the last, in the rows' own type. Integers wrap."""
    # Starting from +0 turns a sum of -0 into +0.
    sums: Array = np.add.accumulate(rows, -1, rows.dtype) + rows.dtype.type(0)
    return sums


def ordered_sum(rows: Array) -> Array:
    """The last axis stays, with length 1."""
    if rows.shape[-1] == 0:
        return np.zeros((*rows.shape[:-1], 1), rows.dtype)
    return running_sum(rows)[..., -1:]


def ordered_product(rows: Array) -> Array:
    if rows.shape[-1] == 0:
        return np.ones((*rows.shape[:-1], 1), rows.dtype)
    return np.multiply.accumulate(rows, -1, rows.dtype)[..., -1:]


def ordered_mean(rows: Array) -> Array:
    """Integers are summed in 64 bits, and the quotient is cut toward zero."""
    count = rows.shape[-1]
    if rows.dtype.kind == "f":
        return ordered_sum(rows) / np.float32(count)
    acc = ordered_sum(rows.astype(np.int64))
    quotient: Array = (acc - np.fmod(acc, count)) // count
    return quotient
