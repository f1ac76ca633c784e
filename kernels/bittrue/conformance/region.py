"""Says in which part of a tensor its differences lie."""

import numpy as np

from bittrue.tensor import Array

# A region is named only if scattered differences would fall inside one as seldom as this.
_CHANCE = 0.02
_MAX_LISTED = 4


def region_of(wrong: Array, channels_first: bool) -> str | None:
    """`wrong` marks the elements that differ. The result reads like "in the last row"."""
    count = int(wrong.sum())
    if not count or not wrong.ndim:
        return None
    if channels_first and wrong.ndim > 2:
        wrong = np.moveaxis(wrong, 1, -1)
    places = [_along(wrong, -1, "channel", count)]
    if wrong.ndim == 4:
        in_image = [_along(wrong, 1, "row", count), _along(wrong, 2, "column", count)]
        places += in_image if any(in_image) else [_border(np.asarray(wrong.any((0, 3))), count)]
    elif wrong.ndim > 1:
        places.append(_along(wrong, -2, "row", count))
    return " and ".join(filter(None, places)) or None


def _along(wrong: Array, axis: int, noun: str, count: int) -> str | None:
    size = wrong.shape[axis]
    hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(1)).tolist()
    first, last = hit[0], hit[-1]
    is_run = last - first + 1 == len(hit)
    is_at_end = is_run and (first == 0 or last == size - 1)
    if not is_run and len(hit) > _MAX_LISTED:
        return None
    choices = 2 if is_at_end else size if is_run else size ** len(hit)
    if len(hit) == size or count < 2 or choices * (len(hit) / size) ** count > _CHANCE:
        return None
    if is_at_end and (hit[1:] or noun != "channel"):
        amount = f"{len(hit)} {noun}s" if hit[1:] else noun
        return f"in the {'first' if first == 0 else 'last'} {amount}"
    if not hit[1:]:
        return f"in {noun} {first}"
    return f"in {noun}s " + (f"{first} to {last}" if is_run else ", ".join(map(str, hit)))


def _border(wrong: Array, count: int) -> str | None:
    height, width = wrong.shape
    regions = {
        "in the last row and column": np.s_[:-1, :-1],
        "in the first row and column": np.s_[1:, 1:],
        "on the border": np.s_[1:-1, 1:-1],
        "within 2 of the border": np.s_[2:-2, 2:-2],
    }
    for words, rest in regions.items():
        share = 1 - wrong[rest].size / (height * width)
        if not wrong[rest].any() and share**count <= _CHANCE:
            return words
    return None
