"""Reads tensors from .npy, .npz, raw and JSON files. What they are for is not yet known."""

import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bittrue import InvalidInput
from bittrue.tensor import Array, DType, as_array
from bittrue_service.wire.datatypes import DTYPES, canonical_name

RAW_SUFFIXES = (".bin", ".raw", ".dat")
SUFFIXES = (".npy", ".npz", ".json", *RAW_SUFFIXES)
# These must pass neither for raw bytes nor for a folder's name.
OTHER_FORMATS = (".csv", ".tsv", ".txt", ".pb", ".pkl", ".pt", ".zip", ".h", ".wav")

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
# What `numpy.savez` calls an array that was given no name.
_POSITIONAL = re.compile(r"arr_\d+")


@dataclass(frozen=True)
class Stored:
    """`origin` says where it was found. `name` and `profile` are set if the file gives them."""

    origin: str
    values: Array | bytes
    name: str | None = None
    profile: str | None = None
    # It stood among a request's `inputs`.
    is_input: bool = False


def read_tensors(path: Path) -> list[Stored]:
    content, suffix, origin = path.read_bytes(), path.suffix.lower(), str(path)
    if suffix in (".npy", ".npz") or content.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_numpy(content, origin)
    if suffix in OTHER_FORMATS:
        raise InvalidInput(f"{origin} is not one of {', '.join(SUFFIXES)}")
    if suffix == ".json":
        return _from_json(parse_json(content, origin), origin)
    return [Stored(origin, content)]


def files_in(folder: Path) -> list[Path]:
    """At any depth, without what file managers and archivers leave behind."""
    found = (each for each in sorted(folder.rglob("*")) if not each.is_dir())
    return [
        each
        for each in found
        if not any(x.startswith((".", "__MACOSX")) for x in each.relative_to(folder).parts)
    ]


def parse_json(content: bytes, origin: str) -> Any:
    def members(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in fields:
            if key in found:
                raise InvalidInput(f"{origin} gives {key!r:.200} twice in one object")
            found[key] = value
        return found

    with reading(origin, "JSON"):
        return json.loads(content, object_pairs_hook=members)


@contextmanager
def reading(origin: str, kind: str) -> Iterator[None]:
    """Parsers raise all sorts of exceptions on a damaged file."""
    try:
        yield
    except InvalidInput:
        raise
    except Exception as error:
        raise InvalidInput(f"cannot read {origin} as {kind}: {error!s:.300}") from None


def exactly_as(values: Array, dtype: DType, origin: str) -> Array:
    """No integer is wrapped or cut, and no float overflows."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype, copy=False)
    lost = np.isinf(converted) != np.isinf(values) if dtype.kind == "f" else converted != values
    if lost.any():
        index = int(lost.argmax())
        raise InvalidInput(
            f"{origin} holds {values.flat[index]} at index {index}, which is not {dtype}"
        )
    return converted


def _from_numpy(content: bytes, origin: str) -> list[Stored]:
    with reading(origin, "a numpy file"):
        if not content.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise ValueError("it does not start like one. Raw bytes belong in a .bin file")
        try:
            loaded = np.load(io.BytesIO(content), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [Stored(origin, _numeric(loaded, origin))]
            members = {key: np.asarray(loaded[key]) for key in loaded.files}
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise ValueError("it holds pickled objects, which are never read") from None
            raise
    places = {key: f"{origin}[{key!r:.200}]" for key in members}
    return [
        Stored(places[key], _numeric(x, places[key]), None if _POSITIONAL.fullmatch(key) else key)
        for key, x in members.items()
    ]


def _from_json(document: Any, origin: str) -> list[Stored]:
    if not isinstance(document, dict) or _is_tensor(document):
        return [_json_tensor(document, origin)]
    sides = [document[side] for side in ("inputs", "outputs") if side in document]
    if not sides or not all(
        isinstance(side, list) and all(isinstance(x, dict) for x in side)
        for side in filter(None, sides)
    ):
        return [_json_tensor(x, f"{origin}[{key!r:.200}]", key) for key, x in document.items()]
    parameters = document.get("parameters")
    profile = parameters.get("profile") if isinstance(parameters, dict) else None
    # An infer body's outputs only say what is wanted.
    tensors = [(x, True) for x in document.get("inputs") or ()]
    tensors += [(x, False) for x in document.get("outputs") or () if _is_tensor(x)]
    return [
        replace(
            _json_tensor(x, f"{origin}[{x.get('name')!r:.200}]"), profile=profile, is_input=side
        )
        for x, side in tensors
    ]


def _is_tensor(fields: dict[str, Any]) -> bool:
    return "data" in fields and not fields.keys().isdisjoint(("datatype", "shape", "name"))


def _json_tensor(value: Any, origin: str, name: str | None = None) -> Stored:
    fields = value if isinstance(value, dict) else {"data": value}
    if fields.get("data") is None:
        raise InvalidInput(f"{origin} has no data")
    values = _json_array(fields["data"], origin)
    if "datatype" in fields:
        dtype = DTYPES.get(str(canonical_name(fields["datatype"])))
        if dtype is None:
            raise InvalidInput(
                f"{origin} has datatype {fields['datatype']!r:.80}; "
                f"it must be one of {', '.join(DTYPES)}"
            )
        values = exactly_as(values, dtype, origin)
    if (shape := fields.get("shape")) is not None:
        place = f"the shape of {origin}"
        shape = exactly_as(_json_array(shape, place), np.dtype(np.int64), place).tolist()
        with reading(origin, f"a tensor of shape {shape!r:.80}"):
            if values.ndim > 1 and list(values.shape) != shape:
                raise ValueError(f"its data is nested like {list(values.shape)}")
            values = values.reshape(shape)
    name = fields.get("name") if name is None else name
    return Stored(origin, values, None if name is None else str(name))


def _json_array(data: Any, origin: str) -> Array:
    items = np.array(data, object)
    kinds = set(map(type, items.reshape(-1)))
    if list in kinds:
        raise InvalidInput(f"{origin} has lists of unequal lengths")
    if kinds == {bool}:
        return items.astype(bool)
    for index, item in enumerate(items.reshape(-1) if kinds - {int, float} else ()):
        if type(item) not in (int, float) and item not in _NON_FINITE:
            raise InvalidInput(
                f"{origin} holds {json.dumps(item):.80} at index {index}, which is not a number"
            )
    with reading(origin, "numbers"):
        if kinds - {int}:
            return items.astype(np.float64)
        return items.astype(np.uint64 if items.max(initial=-math.inf) >= 2**63 else np.int64)


def _numeric(values: Array, origin: str) -> Array:
    if values.dtype.kind not in "biuf":
        raise InvalidInput(f"{origin} has datatype {values.dtype}; it must be a numeric one")
    return as_array(values)
