"""Rounds in which servers take turns under the same Python clients."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from statistics import median
from typing import NamedTuple, TypeAlias

import numpy as np

from footprint import Verdict
from servers import Server
from traffic import Outcome

# Opens the connection of the client with this number. Each call of what it gives sends one request,
# and says whether the reply was right.
Connect: TypeAlias = Callable[[int], AbstractContextManager[Callable[[], bool]]]


class Setup(NamedTuple):
    server: str
    mode: str

    @property
    def is_ours(self) -> bool:
        return self.server == "bittrue"


class Entrant(NamedTuple):
    server: Server
    connect: Connect


def compete(
    case: str, entrants: Mapping[Setup, Entrant], clients: int, rounds: int, seconds: float
) -> dict[Setup, list[Outcome]]:
    """Prints a table's rows. A first, shorter round warms the servers and is not counted."""
    outcomes: dict[Setup, list[Outcome]] = {setup: [] for setup in entrants}
    for entrant in entrants.values():
        _turn(entrant, clients, seconds / 2)
    for _ in range(rounds):
        for setup, entrant in entrants.items():
            outcomes[setup].append(_turn(entrant, clients, seconds))
    for setup, turns in outcomes.items():
        cpu = median(x.cpu_seconds / max(x.right + x.wrong, 1) for x in turns) * 1e3
        print(
            f"| {case} | {setup.server} | {setup.mode} | {median(x.rate for x in turns):,.0f} "
            f"| {median(x.p99_ms for x in turns):.1f} | {cpu:.2f} |",
            flush=True,
        )
    return outcomes


def print_heading() -> None:
    print("| Case | Server | Mode | Requests/s | p99, ms | CPU a request, ms |")
    print("|---|---|---|---:|---:|---:|")


def ratio(case: str, outcomes: Mapping[Setup, list[Outcome]], target: float) -> Verdict:
    """The median over the rounds of our better mode, against whichever peer did best in each."""
    ours = (each for each in outcomes.items() if each[0].is_ours)
    setup, own = max(ours, key=lambda each: median(x.rate for x in each[1]))
    peers = zip(*(turns for each, turns in outcomes.items() if not each.is_ours), strict=True)
    best = (max(x.rate for x in turn) for turn in peers)
    measured = median(x.rate / other for x, other in zip(own, best, strict=True))
    wrong = sum(x.wrong for turns in outcomes.values() for x in turns)
    shown = f"{measured:.2f}x" + (f", with {wrong} wrong replies" if wrong else "")
    is_met = measured >= target and not wrong
    return Verdict(f"{case}, {setup.mode}", shown, f"{target}x the best peer", is_met)


def _turn(entrant: Entrant, clients: int, seconds: float) -> Outcome:
    def client(number: int) -> list[tuple[bool, float]]:
        replies = []
        with entrant.connect(number) as send:
            while (sent := time.perf_counter()) < started + seconds:
                replies.append((send(), time.perf_counter() - sent))
        return replies

    before, started = entrant.server.cpu_seconds(), time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        replies = [each for own in threads.map(client, range(clients)) for each in own]
    elapsed, cpu = time.perf_counter() - started, entrant.server.cpu_seconds() - before
    right, p99 = sum(x for x, _ in replies), np.percentile([x for _, x in replies], 99)
    return Outcome(right, 0, len(replies) - right, elapsed, float(p99) * 1e3, cpu)
