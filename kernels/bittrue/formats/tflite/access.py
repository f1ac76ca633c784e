"""Checked access to a flatbuffer, whose generated accessors trust every length and index."""

from collections.abc import Sequence
from typing import Any, TypeVar

from bittrue.errors import InvalidModel, LimitExceeded

Item = TypeVar("Item")

# Widening int4 doubles the data, and converters let equal tensors share one buffer.
_COPIES = 64


class Access:
    """Lists and tensors may share storage, so the file's size also bounds all that is decoded."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._budget = 4 * len(content)
        self._copy_budget = _COPIES * len(content)

    def tables(self, table: Any, field: str) -> list[Any]:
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

    def count_copy(self, size: int, owner: str) -> None:
        self._copy_budget -= size
        if self._copy_budget < 0:
            raise LimitExceeded(
                f"{owner}: decoding shared buffers takes over {_COPIES} times the file's size"
            )

    def _spend(self, amount: int, field: str) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise InvalidModel(f"the file is damaged: its list {field!r} is longer than the file")


def item(items: Sequence[Item], index: int, what: str, owner: str) -> Item:
    if not 0 <= index < len(items):
        raise InvalidModel(f"{owner} names {what} {index}, but the file has {len(items)}")
    return items[index]


def raw_field(table: Any, slot: int, flags: Any) -> int:
    """An integer field by its position, for what the `tflite` package lacks or gets wrong."""
    return int(table._tab.GetSlot(4 + 2 * slot, 0, flags))
