"""Lists folders. Every loose model looks for its side files in the same one."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path

# Hidden names cover Kubernetes' ..data and the ._ files that macOS leaves in archives.
_NOT_MODELS = (".", "__MACOSX", "__pycache__", "lost+found")


class _Listing:
    def __init__(self, folder: Path) -> None:
        listed = (each for each in folder.iterdir() if not each.name.startswith(_NOT_MODELS))
        self.entries = sorted(listed, key=lambda each: each.name)
        self.by_lower_name = {each.name.lower(): each for each in reversed(self.entries)}


_listings: ContextVar[dict[Path, _Listing] | None] = ContextVar("listings", default=None)


@contextmanager
def listed_once() -> Iterator[None]:
    """Within it, a folder is read once, and later changes to it are not seen."""
    outer = _listings.get()
    token = _listings.set({} if outer is None else outer)
    try:
        yield
    finally:
        _listings.reset(token)


def entries(folder: Path) -> list[Path]:
    return _listing(folder).entries


def starting_with(folder: Path, prefix: str) -> Iterator[Path]:
    listed = entries(folder)
    first = bisect_left(listed, prefix, key=lambda each: each.name)
    following = (listed[n] for n in range(first, len(listed)))
    return takewhile(lambda each: each.name.startswith(prefix), following)


def find(folder: Path, name: str) -> Path | None:
    """In any case. The name is only compared with what folders list, so it cannot lead out."""
    first, _, rest = name.lower().partition("/")
    found = _listing(folder).by_lower_name.get(first)
    if found and rest:
        return find(found, rest) if found.is_dir() else None
    return found


def _listing(folder: Path) -> _Listing:
    if (known := _listings.get()) is None:
        return _Listing(folder)
    if folder not in known:
        known[folder] = _Listing(folder)
    return known[folder]
