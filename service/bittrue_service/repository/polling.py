"""Notices models that have appeared, changed or gone."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from bittrue import Error
from bittrue_service.errors import Unavailable
from bittrue_service.repository.layout import Source
from bittrue_service.repository.listing import listed_once, starting_with
from bittrue_service.repository.overrides import Overrides
from bittrue_service.repository.store import Repository

# For each model, its versions' problems and its files' paths, inodes, sizes and times.
_Stamps: TypeAlias = dict[str, set[tuple[object, ...]]]

_log = logging.getLogger("bittrue")


class Poller:
    """Made before the models are loaded, so that a change during start-up is not missed."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._seen = self._stamps()
        self._handled = dict(self._seen)

    def poll(self) -> list[str]:
        """Acts on a change once two polls in a row agree, so a copy in progress is left alone.

        Returns the names of the models that were removed.
        """
        try:
            before, self._seen = self._seen, self._stamps()
        except Error as error:
            _log.warning("cannot poll the repository: %s", error)
            return []
        removed = []
        for name in sorted(self._seen.keys() | self._handled.keys()):
            stamp = self._seen.get(name)
            if stamp != before.get(name) or stamp == self._handled.get(name):
                continue
            if stamp is None:
                del self._handled[name]
                self._repository.remove(name)
                removed.append(name)
                continue
            # A load that fails is not repeated until the files change again.
            self._handled[name] = stamp
            try:
                self._repository.load(name, Overrides())
            except Error as error:
                _log.warning("%s", error, extra={"fields": {"model": name}})
                if isinstance(error, Unavailable):
                    # Unless requests held the memory that it needed.
                    self._handled[name] = set()
        return removed

    @listed_once()
    def _stamps(self) -> _Stamps:
        stamps: _Stamps = {}
        for source in self._repository.scan():
            stamp = stamps.setdefault(source.name, set())
            stamp.add((source.version, source.problem))
            for file in self._files(source):
                with suppress(OSError):
                    status = file.stat()
                    stamp.add((file, status.st_ino, status.st_size, status.st_ctime_ns))
        return stamps

    def _files(self, source: Source) -> set[Path]:
        """Also what may be external data: a model folder's files, or those named after it."""
        with suppress(OSError, Error):
            file, is_loose = source.file, self._repository.root in (source.file, source.file.parent)
            if source.has_file:
                beside = starting_with(file.parent, file.name if is_loose else "")
                return source.files() | {x for x in beside if x.is_file()}
        return set()
