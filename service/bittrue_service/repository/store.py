"""The models of one replica: what is loaded, what is not, and why."""

import logging
import os
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from bittrue import InvalidInput, InvalidModel, LimitExceeded
from bittrue.formats import SUFFIXES
from bittrue.memory import free_spare_arenas
from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.allocator import return_freed_memory
from bittrue_service.errors import NotFound, Unavailable
from bittrue_service.processes.shared_state import SharedState
from bittrue_service.repository.entry import Entry, attempt
from bittrue_service.repository.layout import (
    DEMO,
    ONLY_VERSION,
    Source,
    check_readable,
    find_models,
)
from bittrue_service.repository.listing import listed_once
from bittrue_service.repository.loading import from_disk, from_upload
from bittrue_service.repository.overrides import Overrides
from bittrue_service.repository.served import ServedModel
from bittrue_service.repository.triton import PBTXT
from bittrue_service.scheduling.memory_budget import MemoryBudget, default_limit

_log = logging.getLogger("bittrue")
_NAMES_IN_A_MESSAGE = 30
_UNLOADED = "unloaded"


class Repository:
    """A model's versions are replaced all at once, and a request keeps the one that it found."""

    def __init__(
        self,
        root: Path | None,
        lone_name: str | None,
        pool: WorkerPool,
        memory: MemoryBudget | None = None,
        scans_later: bool = False,
    ) -> None:
        """If it `scans_later`, that is left to `discover`."""
        # Links are not resolved: the name that the user typed is the one to serve under.
        self.root = Path(os.path.normpath((root or DEMO).expanduser().absolute()))
        self._lone_name, self._pool = lone_name, pool
        self._memory = memory or MemoryBudget(default_limit(), SharedState())
        self._sources: list[Source] = []
        self._trusted_links: set[Path] = set()
        self._models: dict[str, dict[str, Entry]] = {}
        self._changing = threading.Lock()
        self._stopping = self.started = self.is_discovered = False
        # Called after start-up and after each later change.
        self.on_change: Callable[[], None] = lambda: None
        check_readable(self.root)
        # A name for more than one model is a wrong flag, which must stop the start.
        if lone_name or not scans_later:
            self.discover()

    @listed_once()
    def discover(self) -> None:
        self._sources = self.scan()
        # What the folder held at start-up was the operator's own choice, wherever it leads.
        self._trusted_links = self._links_outward(self._sources)
        models: dict[str, dict[str, Entry]] = {}
        for source in filter(_is_listed_early, self._sources):
            entry = Entry(source.name, source.version, reason="loading")
            models.setdefault(source.name, {})[source.version] = entry
        self._models, self.is_discovered = models, True

    def scan(self) -> list[Source]:
        return find_models(self.root, self._lone_name)

    def index(self) -> list[Entry]:
        entries = (entry for versions in self._models.values() for entry in versions.values())
        return sorted(entries, key=_order)

    def why_not_ready(self, is_strict: bool) -> str | None:
        """A model that was unloaded on purpose does not count, as in Triton."""
        wanted = [entry for entry in self.index() if entry.reason != _UNLOADED]
        failed = [entry for entry in wanted if entry.served is None]
        if failed and (is_strict or len(failed) == len(wanted)):
            return f"{len(failed)} of {len(wanted)} model versions do not serve"
        if self._lone_name and not self._models:
            return "there is no model to serve under --model-name"
        return None

    def index_with_new_files(self, waiting: Collection[str] = ()) -> list[Entry]:
        """Also lists what has appeared in the folder, and the names `waiting` for their loads."""
        entries = {(entry.name, entry.version): entry for entry in self.index()}
        with suppress(InvalidInput):
            for source in (each for each in self.scan() if self.started or _is_listed_early(each)):
                reason = source.problem or "not loaded"
                new = Entry(source.name, source.version, refusal=NotFound, reason=reason)
                if not self.is_discovered:
                    new = Entry(source.name, source.version, reason="loading")
                entries.setdefault((source.name, source.version), new)
        for name in set(waiting) - {name for name, _ in entries}:
            entries[name, ONLY_VERSION] = Entry(name, ONLY_VERSION)
        listed = (
            Entry(x.name, x.version, reason="loading") if x.name in waiting and not x.served else x
            for x in entries.values()
        )
        return sorted(listed, key=_order)

    def versions(self, name: str) -> dict[str, Entry]:
        models = self._models
        if versions := models.get(self._own_name(name)):
            return versions
        if not self.is_discovered:
            raise Unavailable("the server is loading its models")
        known = ", ".join(map(repr, sorted(models)[:_NAMES_IN_A_MESSAGE])) or "none"
        more = ", ..." if len(models) > _NAMES_IN_A_MESSAGE else ""
        raise NotFound(f"unknown model {name!r:.200}; the models are {known}{more}")

    def best_names(self) -> set[str]:
        return {source.name for source in self._sources if source.is_best}

    def entry(self, name: str, version: str | None) -> Entry:
        """With no version named, the highest that serves, or else the highest."""
        versions = self.versions(name)
        if version is None and len(versions) == 1:
            return next(iter(versions.values()))
        if version is None:
            return max(versions.values(), key=lambda x: (x.served is not None, int(x.version)))
        if version not in versions:
            known = ", ".join(versions)
            raise NotFound(f"model {name!r} has no version {version!r:.80}; it has {known}")
        return versions[version]

    def load_all(self) -> None:
        """Start-up. A model that fails is reported, and the others still serve."""
        if not any(source.has_file for source in self._sources):
            _log.warning("%s holds no model (%s)", self.root, ", ".join(SUFFIXES))
        by_name: dict[str, list[Source]] = {}
        for source in self._sources:
            by_name.setdefault(source.name, []).append(source)
        with self._changing, listed_once():
            for name, sources in by_name.items():
                if self._stopping:
                    return
                self._publish(name, entries := self._from_disk(sources, Overrides()))
                if any(entry.refusal is LimitExceeded for entry in entries):
                    return_freed_memory()
                self._memory.note_new_floor()
        self._changed()
        self.started = True

    def stop_loading(self) -> None:
        self._stopping = True

    def load(self, name: str, overrides: Overrides) -> None:
        """Loads or reloads. If a version fails that served, or is new, nothing changes."""
        if not self.is_discovered:
            raise Unavailable("the server is loading its models")
        try:
            with listed_once():
                self._replace(self._own_name(name), overrides)
        except Unavailable as error:
            # Its traceback holds all that was built of the model, which this collection must free.
            refusal = str(error)
        else:
            return
        finally:
            self._changed()
        raise Unavailable(refusal)

    def _replace(self, name: str, overrides: Overrides) -> None:
        with self._changing:
            if overrides.files:
                # They came as base64.
                body = sum(map(len, overrides.files.values())) * 4 // 3
                entries = [
                    self._attempt(
                        name,
                        x,
                        partial(from_upload, name, x, overrides, self._pool),
                        len(file),
                        body,
                    )
                    for x, file in overrides.files.items()
                ]
            else:
                entries = self._from_disk(self._rescan(name), overrides)
            before = self._models.get(name, {})
            known_bad = {x.version for x in before.values() if x.served is None}
            failed = [entry for entry in entries if entry.served is None]
            if len(failed) < len(entries):
                failed = [entry for entry in failed if entry.version not in known_bad]
            serving = any(entry.served for entry in before.values())
            if not failed or not (serving or overrides.files):
                self._publish(name, entries)
            if failed:
                kept = "; the model loaded before still serves" if serving else ""
                raise failed[0].refusal(
                    f"model {name!r:.200} failed to load: {failed[0].reason}{kept}"
                )

    def unload(self, name: str) -> None:
        with self._changing:
            name, versions = self._own_name(name), list(self.versions(name))
            # A name that only an upload had is forgotten, so that such names cannot pile up.
            on_disk = any(source.name == name for source in self._sources)
            entries = [Entry(name, each, refusal=NotFound, reason=_UNLOADED) for each in versions]
            self._publish(name, entries if on_disk else [])
        self._changed()

    def remove(self, name: str) -> None:
        """For a model whose files have gone."""
        with self._changing:
            self._sources = [source for source in self._sources if source.name != name]
            self._publish(name, [])
        _log.info("model removed", extra={"fields": {"model": name}})
        self._changed()

    def _changed(self) -> None:
        self.on_change()
        free_spare_arenas()
        return_freed_memory()
        self._memory.note_new_floor()

    def _publish(self, name: str, entries: list[Entry]) -> None:
        versions = {entry.version: entry for entry in entries}
        if versions and name in self._models:
            self._models[name] = versions
        else:
            # Readers take no lock, so a table never changes its size.
            self._models = {x: y for x, y in (self._models | {name: versions}).items() if y}

    def _own_name(self, name: str) -> str:
        if name in self._models:
            return name
        meant = {source.name for source in self._sources if name in source.aliases}
        return meant.pop() if len(meant) == 1 else name

    def _rescan(self, name: str) -> list[Source]:
        """The name is only compared with what the folder lists; it never becomes a path."""
        self._sources = self.scan()
        sources = [source for source in self._sources if source.name == name]
        if not sources:
            raise NotFound(f"the repository holds no model {name!r:.200}")
        if self._links_outward(sources) - self._trusted_links:
            raise InvalidInput(f"model {name!r} has a new link that leads outside the repository")
        return sources

    def _links_outward(self, sources: list[Source]) -> set[Path]:
        # A lone file's side files lie in the folders around it.
        top = next((x.folders[-1] for x in sources if x.file == self.root), self.root)
        root, paths = top.resolve(), set[Path]()
        for source in sources:
            with suppress(InvalidModel):
                paths |= source.files()
        return {x for x in paths if not Path(os.path.realpath(x)).is_relative_to(root)}

    def _from_disk(self, sources: list[Source], overrides: Overrides) -> list[Entry]:
        if ignored := next((x.triton.ignored for x in sources if x.triton.ignored), None):
            fields = {"fields": {"model": sources[0].name}}
            _log.warning("these have no effect in %s: %s", PBTXT, ", ".join(ignored), extra=fields)
        return [
            self._attempt(x.name, x.version, partial(from_disk, x, overrides, self._pool), _size(x))
            for x in sources
        ]

    def _attempt(
        self, name: str, version: str, load: Callable[[], ServedModel], size: int, body: int = 0
    ) -> Entry:
        # At start-up a load that might fit is tried, and stopped only once it does not.
        return attempt(name, version, load, self._memory, size if self.started else None, body)


def _is_listed_early(source: Source) -> bool:
    """The rest are listed from start-up on; the command line never needs them."""
    return source.has_file and not source.is_spare


def _order(entry: Entry) -> tuple[str, int]:
    return entry.name, int(entry.version)


def _size(source: Source) -> int:
    try:
        return source.file.stat().st_size
    except OSError:
        return 0
