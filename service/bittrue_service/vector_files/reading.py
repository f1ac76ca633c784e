"""Reads stored vectors. Fields that a later release adds are passed over."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from bittrue import InvalidInput, Quantization, Tensor, Unsupported
from bittrue.conformance.vectors.generate import Case
from bittrue.tensor import Array
from bittrue_service.vector_files.document import (
    FORMAT,
    FORMAT_VERSION,
    JSON_MEMBER,
    MANIFEST,
    Vectors,
)
from bittrue_service.wire.datatypes import DTYPES
from bittrue_service.wire.json_arrays import parse_array
from bittrue_service.wire.json_envelope import ArrayText
from bittrue_service.wire.request_schemas import QuantizationBody, Sizes, validate

_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError, KeyError)


class _StoredTensor(BaseModel):
    name: str = ""
    datatype: str
    shape: Sizes
    quantization: QuantizationBody | None = None
    data: Any = None
    array: str | None = None


class _StoredParameters(BaseModel):
    profile: str
    purpose: str = ""
    catches: tuple[str, ...] = ()
    differs_from: tuple[str, ...] = ()
    integer_parameters: dict[str, Any] | None = None


class _StoredCase(BaseModel):
    id: str = ""
    parameters: _StoredParameters
    attributes: dict[str, Any] = {}
    inputs: list[_StoredTensor | None]
    outputs: list[_StoredTensor]


class _Stored(BaseModel):
    op: str
    seed: int
    cases: list[_StoredCase]


def read_vectors(source: str | os.PathLike[str] | bytes) -> Vectors:
    """Reads a `json`, `npz` or `zip` file of test vectors, from its path or its bytes."""
    try:
        content = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {source!r:.300}: {error.strerror}") from None
    try:
        document, arrays = _opened(content)
    except _DAMAGE as error:
        raise InvalidInput(f"the file is damaged, or holds no vectors: {error!s:.200}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InvalidInput(f"the file holds no vectors: its format is not {FORMAT!r}")
    if (version := document.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise Unsupported(
            f"the file has format_version {version!r:.40}; this release reads up to "
            f"{FORMAT_VERSION}, so it takes a newer one"
        )
    stored = validate(_Stored, document, "the file")
    return Vectors(stored.op, stored.seed, tuple(_case(each, arrays) for each in stored.cases))


def _opened(content: bytes) -> tuple[Any, dict[str, Array]]:
    if not content.startswith(b"PK"):
        return json.loads(content), {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if JSON_MEMBER in archive.namelist():
            return json.loads(archive.read(JSON_MEMBER)), {}
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return json.loads(arrays[MANIFEST].tobytes()), dict(arrays)


def _case(stored: _StoredCase, arrays: Mapping[str, Array]) -> Case:
    def tensor(given: _StoredTensor) -> Tensor:
        try:
            return _tensor(given, arrays)
        except InvalidInput as error:
            raise InvalidInput(f"case {stored.id!r:.80}: {given.name!r:.200} {error}") from None

    return Case(
        id=stored.id,
        **dict(stored.parameters),
        attributes=stored.attributes,
        inputs=tuple(tensor(each) if each else None for each in stored.inputs),
        outputs=tuple(map(tensor, stored.outputs)),
    )


def _tensor(stored: _StoredTensor, arrays: Mapping[str, Array]) -> Tensor:
    if stored.datatype not in DTYPES:
        raise InvalidInput(f"has the unknown datatype {stored.datatype!r:.40}")
    dtype, shape = DTYPES[stored.datatype], tuple(stored.shape)
    if stored.array is None:
        values = parse_array(ArrayText.of(stored.data), dtype, shape)
    else:
        values = np.asarray(arrays.get(stored.array, ()))
        if stored.array not in arrays or (values.dtype.name, values.shape) != (dtype.name, shape):
            raise InvalidInput(f"needs an array {stored.array!r:.80} of {dtype}{list(shape)}")
    given = stored.quantization
    quantization = Quantization(given.scale, given.zero_point, given.axis) if given else None
    return Tensor(values, quantization, stored.name)
