"""A custom operator's options: a flexbuffer map, whose keys are the `fields` of its options."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from flatbuffers import flexbuffers

from bittrue.errors import InvalidModel

# How the flexbuffers package fails on damaged bytes.
_DAMAGE = (struct.error, AssertionError, LookupError, TypeError, ValueError, OverflowError)


def read_custom_options(content: bytes, keys: Sequence[str], owner: str) -> dict[str, Any]:
    """Those of the keys that the map holds. Nothing else is visited: it could be a cycle."""
    if not content or not keys:
        return {}
    values = {}
    try:
        entries = flexbuffers.GetRoot(content).AsMap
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
    return [vector[index] for index in range(min(len(vector), 2**16))]


def _number(entry: Any) -> Any:
    if not (entry.IsBool or entry.IsNumeric):
        raise TypeError
    return entry.Value
