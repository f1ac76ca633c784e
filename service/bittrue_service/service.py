"""What the routes share."""

import asyncio
import logging
import pickle
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from bittrue import InvalidInput
from bittrue.native.isa import current_isa
from bittrue.runtime.thread_pool import WorkerPool, available_cpus
from bittrue_service.errors import Unavailable
from bittrue_service.observability.metrics import Metrics
from bittrue_service.processes.link import Link
from bittrue_service.processes.shared_state import SharedState
from bittrue_service.repository.polling import Poller
from bittrue_service.repository.store import Repository
from bittrue_service.scheduling.admission import Scheduler
from bittrue_service.scheduling.memory_budget import MemoryBudget, default_limit
from bittrue_service.settings import Settings
from bittrue_service.wire.int8_parser import compiled_reader

Result = TypeVar("Result")

_log = logging.getLogger("bittrue")


class Service:
    """One for each process. Constructing it checks the settings, but loads no model."""

    def __init__(
        self, settings: Settings, place: SharedState | None = None, scans_later: bool = False
    ) -> None:
        current_isa()
        self.settings, self.place = settings, place or SharedState()
        self.total_threads = max(settings.threads or available_cpus(), self.place.processes)
        self.pool = WorkerPool(self.place.share_of(self.total_threads))
        self.memory = MemoryBudget(int(settings.max_memory or default_limit()), self.place)
        self.repository = Repository(
            settings.models, settings.model_name, self.pool, self.memory, scans_later
        )
        self.repository.on_change = self._note_failures
        # Loads take turns anyway. Waiting here, they hold neither a worker nor the index's thread.
        self.loader = ThreadPoolExecutor(1, "bittrue-loader")
        # The names whose loads this process was asked for, and that are not done.
        self.loading = Counter[str]()
        self.scheduler = Scheduler(self.pool, settings, self.place, self.memory)
        self.metrics = Metrics(self.scheduler, self.repository)
        self.before_first_load: Callable[[], None] = lambda: None
        # To the supervisor, if there is one.
        self.link: Link | None = None

    @property
    def is_started(self) -> bool:
        """Whether every process has been through its models."""
        others = self.place.started.total() - self.place.started.own
        return self.repository.started and others == self.place.processes - 1

    async def run(self, stop: asyncio.Event) -> None:
        """Loads the models, and then polls for changes if asked to, until `stop` is set."""
        tidying = asyncio.create_task(self._tidy(stop))
        try:
            poller = await asyncio.to_thread(self._discover)
        except InvalidInput as error:
            _log.error("the server will not be ready: %s", error)
        else:
            await asyncio.to_thread(self.start)
            while poller and await _has_passed(self.settings.poll, stop):
                for name in await asyncio.to_thread(poller.poll):
                    self.metrics.forget_model(name)
        await tidying

    def _discover(self) -> Poller | None:
        poller = Poller(self.repository) if self.settings.poll else None
        if not self.repository.is_discovered:
            self.repository.discover()
        return poller

    async def _tidy(self, stop: asyncio.Event) -> None:
        while await _has_passed(1, stop):
            await asyncio.to_thread(self.memory.give_back_idle_memory)

    def _note_failures(self) -> None:
        why = self.repository.why_not_ready(self.settings.strict_readiness)
        if why and not self.place.failing.own:
            _log.error("not ready: %s", why)
        self.place.failing.own = bool(why)

    def start(self) -> None:
        compiled_reader()
        self.before_first_load()
        self.repository.load_all()
        if self.repository.started:
            self.place.started.add(1)
        if self.is_started and not self.place.failing.total():
            _log.info("ready")

    async def in_every_process(
        self, action: Callable[..., Awaitable[Result]], *arguments: Any, changes: bool = False
    ) -> list[Result]:
        """Awaits `action(service, *arguments)` in each. It must be a module's own function."""
        if self.link is None:
            return [await action(self, *arguments)]
        try:
            # A load has no deadline, as it cannot be called back.
            async with asyncio.timeout(None if changes else self.settings.deadline):
                return list(await self.link.call(pickle.dumps((action, arguments)), changes))
        except TimeoutError:
            raise Unavailable("another of the server's processes does not answer") from None


async def _has_passed(seconds: float | None, stop: asyncio.Event) -> bool:
    """False if `stop` is set first."""
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
        return False
    return True
