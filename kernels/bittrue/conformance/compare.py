"""How two tensors differ."""

from dataclasses import dataclass

import numpy as np

from bittrue.tensor import Array

_EXAMPLES = 10


@dataclass(frozen=True)
class Mismatch:
    index: tuple[int, ...]
    expected: float
    actual: float


@dataclass(frozen=True)
class Comparison:
    mismatches: int
    # Infinite where one side is NaN, or the two are unequal and one is infinite.
    max_abs_diff: float
    examples: tuple[Mismatch, ...]


def differing(expected: Array, actual: Array) -> Array:
    """Bit for bit, so -0.0 is not 0.0; but all NaNs are alike, as no runtime fixes the payload."""
    unequal: Array = expected != actual
    if expected.dtype.kind != "f":
        return unequal
    unequal = unequal | (np.signbit(expected) != np.signbit(actual))
    return np.where(np.isnan(expected) & np.isnan(actual), False, unequal)


def compare(expected: Array, actual: Array) -> Comparison:
    unequal = differing(expected, actual)
    if not unequal.any():
        return Comparison(0, 0, ())
    ours, theirs = expected[unequal], actual[unequal]
    firsts = np.flatnonzero(unequal)[:_EXAMPLES]
    examples = tuple(
        Mismatch(tuple(map(int, np.unravel_index(at, expected.shape))), one.item(), other.item())
        for at, one, other in zip(firsts, ours, theirs, strict=False)
    )
    return Comparison(len(ours), _largest_gap(ours, theirs), examples)


def _largest_gap(first: Array, second: Array) -> float:
    if first.dtype.kind == "f":
        with np.errstate(all="ignore"):
            gaps = np.abs(first.astype(np.float64) - second)
        return float(np.where(np.isnan(gaps), np.inf, gaps).max())
    # Unsigned subtraction wraps to the true gap, even between the ends of int64.
    high, low = (pick(first, second).astype(np.uint64) for pick in (np.maximum, np.minimum))
    return int((high - low).max())
