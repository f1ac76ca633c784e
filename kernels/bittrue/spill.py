"""Keeps large constants out of resident memory.

Native kernels run on packed weights. The originals are needed only to compile again or to run a
reference kernel, so they lie in unlinked temporary files that are mapped read-only. These are
private copies, which no change to the model file can reach. A model that was given as bytes stays
in memory, as does any with no folder to write to.
"""

import ctypes
import io
import mmap
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from bittrue.tensor import Array

# Large arrays are worked on about this many values at a time.
SLICE_SIZE = 2**19
_MIN_BYTES = 2**18
# A transposition reads whole cache lines only with this many rows at once.
_LINE = 64
_MAP_FAILED = ctypes.c_void_p(-1).value


def read_spilled(path: Path) -> bytes:
    """A file's content. A large one is copied without being held in memory.

    It is then a memoryview, so readers must do no more than index, slice and compare it.
    """
    with path.open("rb") as source:
        if os.fstat(source.fileno()).st_size >= _MIN_BYTES:

            def copy(target: IO[bytes]) -> None:
                source.seek(0)
                shutil.copyfileobj(source, target)

            if (content := _mapped(copy)) is not None:
                return cast(bytes, content.data)
            source.seek(0)
        return source.read()


def spilled(values: Array) -> Array:
    """The same values, read-only and not resident if they are many."""
    if values.nbytes < _MIN_BYTES or is_spilled(values):
        return values
    return _spilled_copy(values)


def kept_like(values: Array, *sources: object) -> Array:
    """Values that were made from `sources`. They are spilled if any of those is."""
    release(*sources)
    return spilled(values) if any(map(is_spilled, sources)) else values


def contiguous(values: Array) -> Array:
    """Like `np.ascontiguousarray`, but the copy of what is spilled is spilled too."""
    if is_spilled(values) and not values.flags.c_contiguous:
        values = _spilled_copy(values)
    return np.ascontiguousarray(values)


def is_spilled(values: object) -> bool:
    return _mapping_of(values) is not None


def release(*buffers: object) -> None:
    """Drops the resident pages of those that are spilled. A later read maps them in again."""
    for mapping in {_mapping_of(each) for each in buffers}:
        if mapping:
            _libc().madvise(mapping.address, mapping.size, mmap.MADV_DONTNEED)


class ContentFile(io.RawIOBase):
    """Reads content as a file. `io.BytesIO` would copy all of a spilled one into memory."""

    def __init__(self, content: bytes) -> None:
        self._content, self._position = memoryview(content), 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, len(self._content))[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        piece = self._content[self._position :][: None if size < 0 else size]
        self._position += len(piece)
        return bytes(piece)


class _Mapping:
    """Python's `mmap` would hold a file descriptor open for each tensor."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.size = size
        self.address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if self.address == _MAP_FAILED:
            raise OSError("the file cannot be mapped")
        # Threads may still run a model while the interpreter exits.
        weakref.finalize(self, _libc().munmap, self.address, size).atexit = False

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.address, True)}


def _spilled_copy(values: Array) -> Array:
    def write(target: IO[bytes]) -> None:
        step = max(SLICE_SIZE * len(values) // values.size, _LINE)
        for first in range(0, len(values), step):
            target.write(values[first : first + step].ravel().view(np.uint8).data)

    content = _mapped(write)
    release(values)
    return values if content is None else content.view(values.dtype).reshape(values.shape)


def _mapped(write: Callable[[IO[bytes]], object]) -> Array | None:
    for folder in _folders():
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            write(file)
            file.flush()
            return np.asarray(_Mapping(file.fileno(), file.tell()))
    return None


def _folders() -> list[str]:
    """/tmp comes last, as it is often held in memory. A read-only root may have a cache volume."""
    named = os.environ.get("TMPDIR"), "/var/tmp", os.environ.get("BITTRUE_CACHE_DIR"), "/tmp"
    return [x for x in named if x and x.startswith("/") and sys.platform != "win32"]


def _mapping_of(buffer: object) -> _Mapping | None:
    while isinstance(buffer, np.ndarray | memoryview):
        buffer = buffer.base if isinstance(buffer, np.ndarray) else buffer.obj
    return buffer if isinstance(buffer, _Mapping) else None


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    region: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [*region, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes, libc.madvise.argtypes = region, [*region, ctypes.c_int]
    return libc
