"""Turns the parsed lists of a JSON file into an array, in slices, so other threads get turns."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from bittrue import InvalidInput
from bittrue.tensor import Array
from bittrue_service.tensor_files.files import reading

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_SLICE = 2**16


def json_array(data: Any, origin: str) -> Array:
    """As bool, int64, uint64 or float64."""
    items, shape = _flattened(data, origin)
    kinds = {kind for piece in _slices(items) for kind in set(map(type, piece))}
    if list in kinds:
        raise _ragged(origin)
    for index, item in enumerate(items if kinds != {bool} and kinds - {int, float} else ()):
        if type(item) not in (int, float) and item not in _NON_FINITE:
            raise InvalidInput(
                f"{origin} holds {json.dumps(item):.80} at index {index}, which is not a number"
            )
    if kinds - {int}:
        dtype = "bool" if kinds == {bool} else "float64"
    else:
        dtype = "uint64" if any(max(piece) >= 2**63 for piece in _slices(items)) else "int64"
    values = np.empty(len(items), dtype)
    with reading(origin, "numbers"):
        for number, piece in enumerate(_slices(items)):
            values[number * _SLICE :][:_SLICE] = np.array(piece, object).astype(dtype)
        return values.reshape(shape)


def _flattened(data: Any, origin: str) -> tuple[list[Any], list[int]]:
    items, shape = [data], []
    while items and isinstance(items[0], list):
        shape.append(len(items[0]))
        rows, items = items, []
        for row in rows:
            if not isinstance(row, list) or len(row) != shape[-1]:
                raise _ragged(origin)
            for piece in _slices(row):
                items += piece
    return items, shape


def _slices(items: list[Any]) -> Iterator[list[Any]]:
    return (items[start : start + _SLICE] for start in range(0, len(items), _SLICE))


def _ragged(origin: str) -> InvalidInput:
    return InvalidInput(f"{origin} has lists of unequal lengths")
