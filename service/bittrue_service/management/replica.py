"""Questions and changes that concern every process of the replica."""

import asyncio
from collections import Counter

from bittrue_service.errors import Forbidden, Unavailable
from bittrue_service.observability.statistics import Statistics
from bittrue_service.repository.entry import Entry
from bittrue_service.repository.overrides import Overrides
from bittrue_service.service import Service
from bittrue_service.wire import Json


def require_ready(service: Service) -> None:
    if service.place.draining:
        raise Unavailable("the server is shutting down")
    if not service.is_started:
        raise Unavailable("the server is loading its models")
    if service.place.failing.total():
        # Probes need no key, so the reply names no model.
        which = "not every model serves" if service.settings.strict_readiness else "no model serves"
        raise Unavailable(f"{which}; POST /v2/repository/index says why")


async def readiness(service: Service, entry: Entry) -> Entry:
    """The entry, or one that does not serve if another process lacks the model."""
    if entry.served and not all(await service.in_every_process(_serves, entry.name, entry.version)):
        return Entry(entry.name, entry.version, reason="it does not serve in every process yet")
    return entry


async def statistics(service: Service, name: str | None, version: str | None) -> Json:
    """Of one version, of all a model's versions, or of every model."""
    entries = service.repository.index()
    if name is not None:
        entry = service.repository.entry(name, version)
        entry.require()
        entries = [entry] if version else list(service.repository.versions(name).values())
    totals = {(entry.name, entry.version): Statistics() for entry in entries if entry.served}
    for process in await service.in_every_process(_own_statistics):
        for key in totals.keys() & process.keys():
            totals[key].merge(process[key])
    reports = [
        {"name": key[0], "version": key[1], **total.report()} for key, total in totals.items()
    ]
    return {"model_stats": reports}


async def index(service: Service, only_ready: bool) -> list[Json]:
    waiting = set[str]().union(*await service.in_every_process(_loading))
    entries = await asyncio.to_thread(service.repository.index_with_new_files, waiting)
    return [
        {"name": x.name, "version": x.version, "state": x.state, "reason": x.reason}
        for x in entries
        if x.served or not only_ready
    ]


def require_control(service: Service) -> None:
    if not service.settings.model_control:
        raise Forbidden("loading and unloading are off; start the server with --model-control")


async def load(service: Service, name: str, overrides: Overrides) -> None:
    service.loading[name] += 1
    try:
        await service.in_every_process(_load, name, overrides, changes=True)
    finally:
        service.loading -= Counter([name])


async def unload(service: Service, name: str) -> None:
    await service.in_every_process(_unload, name, changes=True)


async def _own_statistics(service: Service) -> dict[tuple[str, str], Statistics]:
    entries = service.repository.index()
    return {(x.name, x.version): x.served.statistics for x in entries if x.served}


async def _loading(service: Service) -> set[str]:
    return set(service.loading)


async def _serves(service: Service, name: str, version: str) -> bool:
    return service.repository.entry(name, version).served is not None


async def _load(service: Service, name: str, overrides: Overrides) -> None:
    await asyncio.wrap_future(service.loader.submit(service.repository.load, name, overrides))


async def _unload(service: Service, name: str) -> None:
    await asyncio.wrap_future(service.loader.submit(service.repository.unload, name))
    service.metrics.forget_model(name)
