"""Cases as .npz and .zip files. Members go by position, so no user's text becomes a file name."""

import io
import zipfile
from typing import Any

import numpy as np
import orjson

from bittrue import Tensor
from bittrue.conformance.vectors.model_file import as_tflite, fed_inputs
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array
from bittrue_service.vector_files.document import (
    JSON_MEMBER,
    MANIFEST,
    Vectors,
    as_document,
    folder,
)


def as_npz(vectors: Vectors) -> bytes:
    arrays: dict[str, Any] = {}

    def refer(name: str, tensor: Tensor) -> dict[str, Any]:
        arrays[name] = _little_endian(tensor.data)
        return {"array": name}

    arrays[MANIFEST] = np.array(orjson.dumps(as_document(vectors, refer)))
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def as_zip(vectors: Vectors) -> bytes:
    """Raw files are numbered as the model's inputs and outputs are."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes) -> None:
            check_stop()
            # With no date of its own, a member is the same on every day.
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)

        add(JSON_MEMBER, orjson.dumps(as_document(vectors)))
        for position, case in enumerate(vectors.cases):
            add(f"{folder(position)}/model.tflite", as_tflite(vectors.op, case))
            fed = filter(None, (case.inputs[each] for each in fed_inputs(vectors.op, case)))
            for side, tensors in (("input", fed), ("output", case.outputs)):
                for number, tensor in enumerate(tensors):
                    content = _little_endian(tensor.data).tobytes()
                    add(f"{folder(position)}/{side}{number}.bin", content)
    return file.getvalue()


def _little_endian(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("<"), copy=False)
