"""How two tensors differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.conformance.memory_order import Evidence
from bittrue.memory import reserved
from bittrue.tensor import Array

_EXAMPLES = 10
_SLICE = 2**16


@dataclass(frozen=True)
class Mismatch:
    output: int
    index: tuple[int, ...]
    expected: float
    actual: float


@dataclass(frozen=True)
class Comparison:
    mismatches: int
    # Infinite where one side is NaN, or the two are unequal and one is infinite.
    max_abs_diff: float
    examples: tuple[Mismatch, ...]


def differing(expected: Array, actual: Array, tolerance: float) -> Array:
    """Bit for bit, so -0.0 is not 0.0; but all NaNs are alike, as no runtime fixes the payload.

    Floats may be off by `tolerance` times the largest finite magnitude in `expected`.
    """
    unequal: Array = expected != actual
    if expected.dtype.kind != "f":
        return unequal
    if tolerance:
        largest = float(np.abs(expected).max(where=np.isfinite(expected), initial=0))
        with np.errstate(all="ignore"):
            unequal = unequal & ~(np.abs(expected - actual) <= tolerance * largest)
    else:
        unequal = unequal | (np.signbit(expected) != np.signbit(actual))
    return np.where(np.isnan(expected) & np.isnan(actual), False, unequal)


def compare(expected: Sequence[Array], actual: Sequence[Array], tolerance: float) -> Comparison:
    gap: float = 0
    count, examples = 0, list[Mismatch]()
    for output, (wanted, given) in enumerate(zip(expected, actual, strict=True)):
        with reserved(4 * wanted.size + 2 * wanted.nbytes * bool(tolerance)):
            unequal = np.ravel(differing(wanted, given, tolerance))
        for start in range(0, unequal.size, _SLICE):
            if not len(places := start + np.flatnonzero(unequal[start : start + _SLICE])):
                continue
            ours, theirs = wanted.flat[places], given.flat[places]
            count, gap = count + len(ours), max(gap, _largest_gap(ours, theirs))
            shown = places[: _EXAMPLES - len(examples)]
            for at, one, other in zip(shown, ours, theirs, strict=False):
                index = tuple(map(int, np.unravel_index(at, wanted.shape)))
                examples.append(Mismatch(output, index, one.item(), other.item()))
    return Comparison(count, gap, tuple(examples))


def compare_with(expected: Array, evidence: Evidence, tolerance: float) -> Comparison:
    """A CRC-32 that differs counts as one mismatch, if no value does."""
    if evidence.whole is not None:
        return compare([expected], [evidence.whole], tolerance)
    found = compare([expected], [evidence.laid_over(expected)], tolerance)
    if found.mismatches or not evidence.dumped.crc32 or evidence.has_crc32_of(expected):
        return found
    return Comparison(1, 0, ())


def _largest_gap(first: Array, second: Array) -> float:
    if first.dtype.kind == "f":
        with np.errstate(all="ignore"):
            gaps = np.abs(first.astype(np.float64) - second)
        return float(np.where(np.isnan(gaps), np.inf, gaps).max())
    # Unsigned subtraction wraps to the true gap, even between the ends of int64.
    high, low = (pick(first, second).astype(np.uint64) for pick in (np.maximum, np.minimum))
    return int((high - low).max())
