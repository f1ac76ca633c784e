"""Reads operators' cases: exported vectors, and plain requests."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from bittrue import Error, InvalidInput, Tensor, TensorSpec
from bittrue_service.tensor_files.files import reading
from bittrue_service.tensor_files.fitting import fitted
from bittrue_service.tensor_files.reading import Stored, parse_json
from bittrue_service.wire import Json

SUFFIXES = (".json", ".npz", ".zip")

_FIELDS = ("inputs", "outputs", "attributes", "parameters", "id")


def read_cases(file: Path, op: str | None) -> list[tuple[str, Json]]:
    """Each case's operator, and its keywords for the client's `verify_op`."""
    content = file.read_bytes()
    document = {} if content.startswith(b"PK") else parse_json(content, str(file))
    if content.startswith(b"PK") or (isinstance(document, dict) and "format_version" in document):
        return _exported(file, content)
    cases = list[tuple[str, Json]]()
    for each in document if isinstance(document, list) else [document]:
        fields = dict(each) if isinstance(each, dict) else {}
        if not (name := fields.pop("op", None) or op):
            raise InvalidInput(
                f"{file} does not name its operator; add --op. To check a model, name it first"
            )
        bodies = fields.get("cases", [fields.get("request", fields)])
        for body in bodies if isinstance(bodies, list) else [None]:
            keywords = body_keywords(body, f"{file}, case {len(cases)},")
            cases.append((str(name), {"inputs": [], "outputs": []} | keywords))
    return cases


def body_keywords(body: Any, origin: str) -> Json:
    """An operator request, as the client's keywords. The server checks what they hold."""
    if not isinstance(body, dict):
        raise InvalidInput(f"{origin} must be a JSON object with {', '.join(_FIELDS[:3])}")
    for key, value in body.items():
        if key not in _FIELDS:
            raise InvalidInput(
                f"{origin} has the field {key!r:.80}, not one of {', '.join(_FIELDS)}"
            )
        if key in ("attributes", "parameters") and not isinstance(value, dict | None):
            raise InvalidInput(f"{origin} has {key} that are not an object")
        is_list = isinstance(value, list) and all(isinstance(x, dict | None) for x in value)
        if key in ("inputs", "outputs") and value is not None and not is_list:
            raise InvalidInput(f"{origin} has {key} that are not a list of tensors")
    return {key: value for key, value in body.items() if value is not None}


def _exported(file: Path, content: bytes) -> list[tuple[str, Json]]:
    from bittrue_service.vector_files import read_vectors
    from bittrue_service.vector_files.document import JSON_MEMBER, folder

    try:
        vectors = read_vectors(content)
    except Error as error:
        raise type(error)(f"{file}: {error}") from None
    # In a .zip file, packed or not, a rig replaces the raw outputs. Those are what counts.
    root: zipfile.Path | Path | None = None
    if content.startswith(b"PK"):
        root = zipfile.Path(file)
    elif file.name == JSON_MEMBER:
        root = file.parent
    if root and not any((root / folder(n)).exists() for n in range(len(vectors.cases))):
        root = None
    cases = []
    for position, case in enumerate(vectors.cases):
        outputs = [
            _raw_output(root / folder(position) / f"output{n}.bin", tensor) if root else tensor
            for n, tensor in enumerate(case.outputs)
        ]
        keywords = {"inputs": case.inputs, "outputs": outputs, "attributes": case.attributes}
        cases.append((vectors.op, keywords | {"id": case.id, "profile": case.profile}))
    return cases


def _raw_output(path: zipfile.Path | Path, expected: Tensor) -> Tensor:
    with reading(str(path), "a case's result"):
        stored = Stored(str(path), path.read_bytes())
    spec = TensorSpec(expected.data.dtype, None, expected.data.shape, expected.name)
    return replace(expected, data=fitted(stored, spec))
