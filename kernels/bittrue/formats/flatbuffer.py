"""Checked access to a FlatBuffer. The library and generated accessors trust every length."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from flatbuffers.table import Table

from bittrue.errors import InvalidModel, LimitExceeded
from bittrue.memory import require_room
from bittrue.tensor import Array

Item = TypeVar("Item")

# The fields of a table that a reader uses: name -> (slot, kind) or (slot, kind, default). A kind is
# a numpy type such as "i4", TEXT, UNION, another table's fields, or a list of one kind: a vector.
Fields: TypeAlias = Mapping[str, tuple[Any, ...]]
TEXT, UNION = "text", "union"

# Decoding widens weights, and converters let equal tensors share one buffer.
_COPIES = 64
_OFFSET_BYTES = 4


class Access:
    """Lists and tensors may share storage, so the file's size also bounds all that is decoded."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._budget = 4 * len(content)
        self._copy_budget = _COPIES * len(content)

    def tables(self, table: Any, field: str) -> list[Any]:
        """A list of tables, through generated accessors."""
        count = getattr(table, f"{field}Length")()
        self._spend(4 * count, field)
        return [getattr(table, field)(index) for index in range(count)]

    def numbers(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(count, field)
        return getattr(table, f"{field}AsNumpy")().tolist() if count else []

    def text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""), "Name")
        return (raw or b"").decode(errors="replace")

    def root(self, fields: Fields) -> Any:
        return self.read(Table(self.content, 0).Indirect(0), fields)

    def read(self, position: int | None, fields: Fields) -> Any:
        """A table, for a format without accessors. With no position, it has the defaults.

        An absent vector is empty, and an absent table None. A union gives its table's position.
        """
        table = None if position is None else Table(self.content, position)
        values = {}
        for name, (slot, kind, *default) in fields.items():
            if table and (offset := table.Offset(4 + 2 * slot)):
                values[name] = self._value(table, table.Pos + offset, kind, name)
            else:
                values[name] = default[0] if default else _absent(kind)
        return SimpleNamespace(**values)

    def filled_slots(self, position: int) -> set[int]:
        """The fields that a table holds. Writers leave out those that have their default."""
        (distance,) = struct.unpack_from("<i", self.content, position)
        (size,) = struct.unpack_from("<H", self.content, position - distance)
        offsets = np.frombuffer(self.content, "<u2", size // 2, position - distance)[2:]
        self._spend(len(offsets), "Options")
        return set(np.flatnonzero(offsets).tolist())

    def count_copy(self, size: int, owner: str) -> None:
        self._copy_budget -= size
        if self._copy_budget < 0:
            raise LimitExceeded(
                f"{owner}: decoding shared buffers takes over {_COPIES} times the file's size"
            )
        require_room(size)

    def _value(self, table: Table, at: int, kind: Any, name: str) -> Any:
        if _is_number(kind):
            return np.frombuffer(self.content, f"<{kind}", 1, at).item()
        start = table.Indirect(at)
        if kind == UNION:
            return start
        if isinstance(kind, Mapping):
            self._spend(_OFFSET_BYTES + len(kind), name)
            return self.read(start, kind)
        if kind == TEXT:
            return self.text(self._vector(start, "u1").tobytes())
        if _is_number(kind[0]):
            values = self._vector(start, kind[0])
            self.count_copy(values.nbytes, f"the list {name!r}")
            return values
        count = len(self._vector(start, "u4"))
        self._spend(_OFFSET_BYTES * count, name)
        places = (start + _OFFSET_BYTES * (1 + index) for index in range(count))
        return [self._value(table, place, kind[0], name) for place in places]

    def _vector(self, start: int, dtype: str) -> Array:
        (count,) = struct.unpack_from("<I", self.content, start)
        return np.frombuffer(self.content, f"<{dtype}", count, start + _OFFSET_BYTES)

    def _spend(self, amount: int, field: str) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise InvalidModel(f"the file is damaged: its list {field!r} is longer than the file")


def _is_number(kind: Any) -> bool:
    return isinstance(kind, str) and kind not in (TEXT, UNION)


def _absent(kind: Any) -> Any:
    if isinstance(kind, list):
        return np.zeros(0, kind[0]) if _is_number(kind[0]) else []
    return 0 if _is_number(kind) else "" if kind == TEXT else None


@contextmanager
def checked_offsets(content: bytes) -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        # These are how reading fails when an offset leads outside the file.
        raise InvalidModel(
            f"the file is truncated or damaged: it points outside its {len(content):,} bytes"
        ) from None


def item(items: Sequence[Item], index: int, what: str, owner: str) -> Item:
    if not 0 <= index < len(items):
        raise InvalidModel(f"{owner} names {what} {index}, but the file has {len(items)}")
    return items[index]


def raw_field(table: Any, slot: int, flags: Any) -> int:
    """An integer field by its position, for what generated accessors lack or get wrong."""
    return int(table._tab.GetSlot(4 + 2 * slot, 0, flags))


def unique_names(names: list[str]) -> list[str]:
    """An empty or repeated name becomes NAME#INDEX."""
    while True:
        uses = Counter(names)
        if "" not in uses and len(uses) == len(names):
            return names
        names = [
            name if name and uses[name] == 1 else f"{name}#{index}"
            for index, name in enumerate(names)
        ]
