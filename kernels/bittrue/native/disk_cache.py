"""The disk cache of compiled code. Whatever is wrong with it only costs time.

Its files are run as machine code, so they are read only from a folder that no other user can write
to. A file is a digest, a count of sections, their sizes, and then the sections.
"""

import hashlib
import io
import logging
import os
import re
import secrets
import stat
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import llvmlite
import numpy as np

from bittrue.memory import require_room
from bittrue.native.arena import aligned_bytes

_MAX_BYTES = 2**30
_MAX_FILES = 4096
_DIGEST_SIZE = 32
_OURS = re.compile(r"[0-9a-f]{64}\.(code|[0-9a-f]{16}\.part)")
_OFF = ("off", "0", "false", "no", "none")
_PACKAGE = Path(__file__).parents[1]
_IMPORTED = time.time_ns()


def read(key: str) -> list[memoryview] | None:
    name = _file_name(key)
    with suppress(OSError), _private_folder(create=False) as folder:
        with open(name, "rb", opener=partial(_open, folder)) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            sections = _sections(file, name, status.st_size)
            with suppress(OSError):
                os.utime(file.fileno())
        return sections
    return None


def _sections(file: io.BufferedReader, name: str, length: int) -> list[memoryview] | None:
    """Each has aligned memory of its own, so that packed weights are used where they are read."""
    digest, head = file.read(_DIGEST_SIZE), file.read(8)
    if (count := int.from_bytes(head, "little")) > length // 8 or length > _MAX_BYTES:
        return None
    table = file.read(8 * count)
    sizes = [int.from_bytes(table[at : at + 8], "little") for at in range(0, len(table), 8)]
    if file.tell() + sum(sizes) != length:
        return None
    require_room(length)
    sections = [aligned_bytes(size).data for size in sizes]
    for section in sections:
        file.readinto(section)
    return sections if digest == _digest(name, [head, table, *sections]) else None


def write(key: str, sections: Sequence[bytes | memoryview]) -> None:
    """Readers see the old file, none, or the whole new one."""
    name, sizes = _file_name(key), list(map(len, sections))
    if _folder_path() is None or sum(sizes) > _MAX_BYTES // 2:
        return
    body = [struct.pack(f"<{1 + len(sizes)}Q", len(sizes), *sizes), *sections]
    unfinished = name.replace("code", f"{secrets.token_hex(8)}.part")
    try:
        with _private_folder(create=True) as folder:
            try:
                with open(unfinished, "xb", opener=partial(_open, folder)) as file:
                    file.writelines([_digest(name, body), *body])
                os.replace(unfinished, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(OSError):
                    os.unlink(unfinished, dir_fd=folder)
            _trim(folder)
    except OSError as error:
        logging.getLogger("bittrue").info("compiled code is not cached: %s", error)


def _folder_path() -> Path | None:
    named = os.environ.get("BITTRUE_CACHE_DIR", "").strip()
    # Without user ids, as on Windows, a folder cannot be shown to be private.
    if named.lower() in _OFF or not hasattr(os, "geteuid"):
        return None
    common = os.environ.get("XDG_CACHE_HOME", "")
    default = Path(common if Path(common).is_absolute() else "~/.cache", "bittrue")
    try:
        # A folder of our own can be private, even inside a volume that anyone may write to.
        return Path(named or default).expanduser() / f"code-{os.geteuid()}"
    except RuntimeError:
        return None


@contextmanager
def _private_folder(create: bool) -> Iterator[int]:
    """Files are reached through the descriptor, so the checked folder cannot be swapped."""
    if (path := _folder_path()) is None:
        raise FileNotFoundError
    if create:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _is_private(os.fstat(folder)):
            raise PermissionError(f"other users can write to {str(path)!r}")
        yield folder
    finally:
        os.close(folder)


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(folder: int) -> None:
    """Drops the files that were used longest ago."""
    files = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=folder)
            files.append((status.st_mtime_ns, status.st_size, name))
    total = 0
    for count, (_, size, name) in enumerate(sorted(files, reverse=True), 1):
        total += size
        if total > _MAX_BYTES or count > _MAX_FILES:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)


def _file_name(key: str) -> str:
    return hashlib.sha256(_version() + key.encode()).hexdigest() + ".code"


def _digest(name: str, pieces: Sequence[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256(name.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


@cache
def _version() -> bytes:
    """The package's own files, as any of them may change a kernel without a new version number."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    with suppress(OSError):
        paths = sorted(_PACKAGE.rglob("*.py")) or sorted(_PACKAGE.rglob("*.pyc"))
        for path in paths:
            digest.update(path.read_bytes())
        if paths and all(path.stat().st_ctime_ns <= _IMPORTED for path in paths):
            return digest.digest()
    # The files do not tell what runs here, as after an upgrade, so nothing is shared with others.
    return secrets.token_bytes(_DIGEST_SIZE)
