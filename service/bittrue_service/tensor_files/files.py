"""A user's files, from a disk or an upload, with archives unpacked."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from bittrue import Error, InvalidInput, LimitExceeded
from bittrue.memory import claim

MAX_FILES = 2**14
# What is unpacked is read, parsed, converted and joined.
_COPIES = 4
_STRING_BYTES = 64


@dataclass(frozen=True)
class File:
    # What messages call it.
    name: str
    read: Callable[[], bytes]
    # The start of `name` that is the folder or archive that the user gave, if there was one.
    folder: str | None = None
    # The tensor that the user says it is.
    tensor: str | None = None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def relative(self) -> str:
        if self.folder is None:
            return PurePosixPath(self.name).name
        return self.name.removeprefix(self.folder).lstrip("/")


class Budget:
    """Bounds what the archives of one request unpack to."""

    def __init__(self, limit: int = 2**40, flag: str = "") -> None:
        self._limit, self._left = limit, limit
        self._most_pieces = 0
        self._flag = flag and f" ({flag})"

    def open(self, content: bytes, origin: str) -> zipfile.ZipFile:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if len(archive.infolist()) > MAX_FILES:
            raise LimitExceeded(f"{origin} holds over {MAX_FILES:,} files; no flag raises that")
        # zipfile reads no more of a member than the size that it states.
        self.spend(sum(each.file_size for each in archive.infolist()), origin)
        return archive

    def check_pieces(self, count: int, origin: str) -> None:
        """Lines and numbers are Python strings for a while, and far larger than in the file."""
        if count > (most := self._limit // _STRING_BYTES):
            raise LimitExceeded(
                f"{origin} has over {most:,} lines, or numbers in one tensor{self._flag}"
            )
        claim(_STRING_BYTES * max(count - self._most_pieces, 0))
        self._most_pieces = max(count, self._most_pieces)

    def spend(self, size: int, origin: str) -> None:
        self._left -= size
        if self._left < 0:
            raise LimitExceeded(
                f"with {origin}, the files unpack to over {self._limit:,} bytes{self._flag}"
            )
        claim(_COPIES * size)


@contextmanager
def reading(origin: str, kind: str) -> Iterator[None]:
    """Parsers raise all sorts of exceptions on a damaged file."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InvalidInput(f"cannot read {origin} as {kind}: {error!s:.300}") from None


def on_disk(argument: str) -> list[File]:
    """FILE, FOLDER or NAME=FILE. A folder gives its files at any depth."""
    tensor, path = _split_argument(argument)
    if not path.is_dir():
        return [File(path.as_posix(), path.read_bytes, None, tensor)]
    folder = path.as_posix()
    return [
        File(f"{folder}/{each.relative_to(path).as_posix()}", each.read_bytes, folder, tensor)
        for each in files_in(path)
    ]


def files_in(folder: Path) -> list[Path]:
    found = (each for each in sorted(folder.rglob("*")) if not each.is_dir())
    return [each for each in found if not _is_clutter(each.relative_to(folder).as_posix())]


def unpacked(files: Iterable[File], budget: Budget) -> list[File]:
    """A .zip file stands for a folder. One that lies in a folder is likely an older copy of it."""
    found = []
    for file in files:
        if file.folder is not None and _is_clutter(file.relative):
            continue
        if file.suffix != ".zip" or file.folder:
            found.append(file)
            continue
        with reading(file.name, "a zip archive"):
            archive = budget.open(file.read(), file.name)
        for member in sorted(archive.infolist(), key=lambda each: each.filename):
            inner = member.filename.replace("\\", "/")
            if not (inner.endswith("/") or _is_clutter(inner)):
                name = f"{file.name}/{inner}"
                found.append(
                    File(name, partial(_member, archive, member, name), file.name, file.tensor)
                )
    return found


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> bytes:
    with reading(name, "a member of its archive"):
        return archive.read(member)


def _is_clutter(relative: str) -> bool:
    """What file managers and archivers leave behind."""
    parts = PurePosixPath(relative).parts
    return any(x.startswith((".", "__MACOSX")) or x in ("Thumbs.db", "desktop.ini") for x in parts)


def _split_argument(argument: str) -> tuple[str | None, Path]:
    """Either part of NAME=FILE may hold an equals sign too."""
    if "=" in argument and not _exists(Path(argument)):
        parts = argument.split("=")
        splits = [
            ("=".join(parts[:n]), Path("=".join(parts[n:])).expanduser())
            for n in range(1, len(parts))
        ]
        return next((each for each in splits if _exists(each[1])), splits[-1])
    return None, Path(argument)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # A tensor's name may be too long for a file's.
        return False
