"""A benchmark's figures against their targets."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    limit: float
    is_upper: bool = False

    @property
    def is_met(self) -> bool:
        return self.measured < self.limit if self.is_upper else self.measured >= self.limit


def print_targets(targets: Sequence[Target]) -> bool:
    """Returns whether all are met."""
    print("\n| Figure | Measured | Target | Met |\n|---|---:|---:|---|")
    for each in targets:
        limit = f"{'under' if each.is_upper else 'at least'} {each.limit:g}"
        print(f"| {each.what} | {each.measured:.2f} | {limit} | {'yes' if each.is_met else 'no'} |")
    return all(each.is_met for each in targets)
