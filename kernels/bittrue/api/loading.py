"""From a file to a model."""

import os
from pathlib import Path

from bittrue.api.model import Model
from bittrue.api.model_file import ModelFile
from bittrue.api.selection import select
from bittrue.errors import InvalidInput, InvalidModel
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.spill import read_spilled


def load(
    source: str | os.PathLike[str] | bytes,
    profile: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    signature: str | None = None,
) -> Model:
    """Loads a model from a path or from a file's bytes, and compiles it.

    `profile` says whose arithmetic to follow; the default is the format's own runtime. `backend`
    and `threads` never change an integer result. `threads` defaults to the usable CPUs.
    `signature` names an entry point of a .tflite file; the default is its first subgraph.
    """
    pool = WorkerPool(threads)
    file = ModelFile(read_source(source), _folder_of(source), signature)
    selection = select(file.format.default_profile if profile is None else profile, backend)
    return Model(file.executor(selection, pool), tuple(each.name for each in file.signatures))


def _folder_of(source: str | os.PathLike[str] | bytes) -> Path | None:
    return Path(source).expanduser().parent if isinstance(source, str | os.PathLike) else None


def read_source(source: str | os.PathLike[str] | bytes) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(f"a model is a path or bytes, not {type(source).__name__}")
    try:
        return read_spilled(Path(source).expanduser())
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidModel(f"cannot read {os.fspath(source)!r:.300}: {reason}") from None
