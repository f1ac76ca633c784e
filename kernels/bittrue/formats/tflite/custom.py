"""A custom operator's options: a flexbuffer map, whose keys are the `fields` of its options."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from flatbuffers import flexbuffers

from bittrue.errors import InvalidModel, Unsupported

# How the flexbuffers package fails on damaged bytes.
_DAMAGE = (struct.error, AssertionError, LookupError, TypeError, ValueError, OverflowError)
_MAX_ITEMS, _MAX_KEYS = 2**16, 64


def read_custom_options(content: bytes, keys: Sequence[str], owner: str) -> dict[str, Any]:
    """Those of the keys that the map holds. No other value is visited: it could be a cycle.

    Other keys are refused, but for the converter's own notes, which begin with an underscore.
    """
    if not content or not keys:
        return {}
    values = {}
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        # Keys may overlap, so reading them all could take the square of their bytes.
        names = [entries.Keys[n].AsKey for n in range(min(len(entries), _MAX_KEYS))]
        for key in keys:
            try:
                entry = entries[key]
            except KeyError:
                continue
            values[key] = _plain(entry)
    except _DAMAGE:
        raise InvalidModel(
            f"{owner} has custom options that are not a map of numbers, strings and lists"
        ) from None
    if unread := [name for name in names if name not in keys and not name.startswith("_")]:
        raise Unsupported(f"the options {unread!r:.200} are not supported")
    return values


def write_custom_options(values: Mapping[str, Any]) -> bytes:
    return bytes(flexbuffers.Dumps(dict(values)))


def _plain(entry: Any) -> Any:
    if entry.IsString:
        return entry.AsString
    if entry.IsTypedVector:
        return tuple(map(_number, _items(entry.AsTypedVector)))
    return tuple(map(_number, _items(entry.AsVector))) if entry.IsVector else _number(entry)


def _items(vector: Any) -> list[Any]:
    # Iterating would take the IndexError of a damaged item for the vector's end.
    return [vector[index] for index in range(min(len(vector), _MAX_ITEMS))]


def _number(entry: Any) -> Any:
    if not (entry.IsBool or entry.IsNumeric):
        raise TypeError
    return entry.Value
