"""Rounds in which servers take turns under the same load."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple, TypeAlias

from footprint import Verdict
from traffic import Outcome

# Loads one server for this many seconds.
Turn: TypeAlias = Callable[[float], Outcome]


class Setup(NamedTuple):
    server: str
    mode: str

    @property
    def is_ours(self) -> bool:
        return self.server == "bittrue"


def compete(
    case: str, entrants: Mapping[Setup, Turn], rounds: int, seconds: float
) -> dict[Setup, list[Outcome]]:
    """Prints a table's rows. A first, shorter round warms the servers and is not counted."""
    outcomes: dict[Setup, list[Outcome]] = {setup: [] for setup in entrants}
    for turn in entrants.values():
        turn(seconds / 2)
    for _ in range(rounds):
        for setup, turn in entrants.items():
            outcomes[setup].append(turn(seconds))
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
