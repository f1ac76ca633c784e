"""Writes tensors in the forms that the commands read back."""

import io
import json
import math
import zipfile
from collections.abc import Container, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from bittrue.tensor import Array
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import NAMES

_LONGEST_KEY_BYTES = 4096


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def as_json(name: str, values: Array) -> Json:
    fields = {"name": name, "datatype": NAMES[values.dtype], "shape": list(values.shape)}
    data = values.reshape(-1).tolist()
    return fields | {"data": list(map(json_safe, data)) if values.dtype.kind == "f" else data}


def json_safe(value: Any) -> Any:
    """Spells non-finite floats as the protocol does."""
    return value if math.isfinite(value) else json.dumps(value)


def encode_array(values: Array, raw: bool) -> bytes:
    if raw:
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    np.save(buffer := io.BytesIO(), values, allow_pickle=False)
    return buffer.getvalue()


def as_npz(tensors: Mapping[str, Array], stems: Mapping[str, str], states: Container[str]) -> bytes:
    """Not `numpy.savez`, which takes names as keywords and so cannot write one called `file`."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, values in tensors.items():
            # Under its own name, a state would be read as its value after the run.
            is_plain = _is_safe_key(name) and name not in states
            key = name if is_plain else stems[name]
            # With no time stamp, the same tensors give the same file.
            archive.writestr(zipfile.ZipInfo(f"{key}.npy"), encode_array(values, raw=False))
    return buffer.getvalue()


def _is_safe_key(name: str) -> bool:
    """A .npz file is a zip archive, which someone may unpack. numpy reserves `arr_0`."""
    return (
        name.isprintable()
        and len(name.encode()) <= _LONGEST_KEY_BYTES
        and not any(each in name for each in ("..", "\\"))
        and not name.startswith(("arr_", "/"))
        and not PureWindowsPath(name).is_absolute()
    )
