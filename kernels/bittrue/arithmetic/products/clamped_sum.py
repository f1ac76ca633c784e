"""The kind of rule that MNN's own convolutions have."""

from dataclasses import dataclass

from bittrue.arithmetic.rules import Accumulate, Rule


@dataclass(frozen=True)
class ClampedSum(Rule):
    """A kind of its own, since the search for faults knows an `Accumulate`'s operators by name."""

    rule: Accumulate
