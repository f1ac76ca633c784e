"""A run of numbers in a text file, and the offsets or indexes that say where its rows belong."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from bittrue import InvalidInput
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Shape

_BASES = (10, 16, 8)
_LINE = re.compile(r"\S[^\n]*")


class Place(NamedTuple):
    line: int
    # One offset or address, or an index for each axis.
    numbers: tuple[str, ...]
    # How many of the block's rows, or of its bytes, come before.
    start: int


@dataclass
class Block:
    """`rows` are from `spaced`. Without a label, it is all that its file holds."""

    label: str | None
    line: int = 1
    rows: list[str] = field(default_factory=list)
    content: bytearray = field(default_factory=bytearray)
    crc32: tuple[int, ...] = ()
    # Its decimal numbers are memory's bytes, as in a C array of `unsigned char`.
    is_bytes: bool = False
    # For a label such as "data", which may name nothing: the line of text above, or "".
    heading: str | None = None
    places: list[Place] = field(default_factory=list)
    # Its places count from the tensor's first element, where addresses start anywhere.
    is_indexed: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.rows or self.content or self.crc32)

    def mark(self, line: int, *numbers: str) -> None:
        self.places.append(Place(line, numbers, len(self.rows) + len(self.content)))


def is_zero(numbers: Iterable[str]) -> bool:
    return not "".join(numbers).lower().replace("0x", "").strip("0")


def in_order(block: Block, file: str) -> tuple[list[str], Shape | None]:
    """The rows, and their shape if indexes give one. A lost row would shift all that follow."""
    places = block.places
    if not places:
        return block.rows, None
    if block.is_indexed and len(places[0].numbers) > 1:
        return _by_indexes(block, file)
    if block.is_indexed and not is_zero(places[0].numbers):
        raise _gap(places[0], file)
    ends = (each.start for each in places[1:])
    steps = (_steps(block, x.start, end) for x, end in zip(places, ends, strict=False))
    if (gap := _first_gap((x.numbers[0] for x in places), steps, _BASES)) is not None:
        raise _gap(places[gap], file)
    return block.rows, None


def first_column(rows: Iterable[str]) -> tuple[list[str], int] | None:
    """The rows without their first numbers, if those count rows or values. Also a row's length."""
    lines = (line[0] for row in rows for line in _LINE.finditer(row))
    cells: list[list[str]] = []

    def counters() -> Iterator[str]:
        for line in lines:
            cells.append(line.split())
            yield cells[-1][0] if cells[-1][1:] else ""

    steps = ((1, len(cells[n]) - 1) for n in itertools.count())
    if _first_gap(counters(), steps, _BASES[:2]) is not None or not cells[0][1:]:
        return None
    is_address = len(cells[0][0]) > 2 * max(map(len, cells[0][1:]))
    if not (is_address or is_zero(cells[0][:1]) or cells[0][0] == "1"):
        return None
    return [" ".join(each[1:]) for each in cells], len(cells[0])


def _steps(block: Block, start: int, end: int) -> tuple[int, ...]:
    """An offset counts rows, numbers, or bytes of which each number has some."""
    if block.content:
        return (end - start,)
    words = " ".join(block.rows[start:end]).split()
    return 1, *(len(words) * size for size in (1, 2, 4, 8)), sum(map(len, words)) // 2


def _first_gap(
    offsets: Iterable[str], steps: Iterator[tuple[int, ...]], bases: Iterable[int]
) -> int | None:
    """No dump states its base or its unit, so some one of each must fit every row."""
    before: dict[int, int] = {}
    fitting: list[tuple[int, int]] | None = None
    for number, offset in enumerate(offsets):
        check_stop()
        values = dict(_readings(offset, bases))
        if number:
            step = next(steps)
            fitting = [
                (base, unit)
                for base, unit in fitting or itertools.product(before, range(len(step)))
                if values.get(base) == before[base] + step[unit]
            ]
            if not fitting:
                return number
        before = values
    return None


def _readings(offset: str, bases: Iterable[int]) -> Iterator[tuple[int, int]]:
    for base in bases if len(offset) <= 18 else ():
        try:
            yield base, int(offset, base)
        except ValueError:
            continue


def _by_indexes(block: Block, file: str) -> tuple[list[str], Shape | None]:
    """Firmware's loops may nest in any order."""
    ends = [*(each.start for each in block.places[1:]), len(block.rows)]
    found = sorted(
        (tuple(map(int, place.numbers)), place, " ".join(block.rows[place.start : end]))
        for place, end in zip(block.places, ends, strict=True)
    )
    sizes = [min(max(axis) + 1, len(found)) for axis in zip(*(x[0] for x in found), strict=False)]
    expected = itertools.product(*map(range, sizes))
    for index, place, _ in found:
        if index != next(expected, None):
            raise _gap(place, file)
    rows = [row for *_, row in found]
    sizes += [-1] * (len(rows[0].split(None, 1)) > 1)
    return rows, tuple(sizes) if abs(math.prod(sizes)) == len(rows) else None


def _gap(place: Place, file: str) -> InvalidInput:
    return InvalidInput(
        f"line {place.line} of {file} is at {', '.join(place.numbers)}, which does not follow "
        "from the lines before it; a tensor's values must come from its first on, with none missing"
    )
