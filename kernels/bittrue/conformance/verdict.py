"""What was found about a device's tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bittrue.conformance.compare import Comparison
from bittrue.conformance.faults.catalog import Fault
from bittrue.conformance.memory_order import Evidence, Order

Status = Literal["match", "faulty", "inherited", "undetermined", "unchecked", "permuted"]
Extent = Literal["whole", "first", "crc32"]


@dataclass(frozen=True)
class TensorFinding:
    name: str
    # How many were compared. A CRC-32 alone counts as one.
    elements: int
    # Against the profile's whole run, and against the node alone on the device's inputs.
    drift: Comparison
    own: Comparison | None
    extent: Extent = "whole"
    is_padded: bool = False

    @classmethod
    def of(
        cls, name: str, evidence: Evidence, drift: Comparison, own: Comparison | None
    ) -> "TensorFinding":
        is_padded = bool(evidence.placement and evidence.placement.is_padded)
        if evidence.whole is not None:
            return cls(name, math.prod(evidence.shape), drift, own, "whole", is_padded)
        extent: Extent = "crc32" if evidence.dumped.crc32 else "first"
        return cls(name, max(evidence.known[0].size, 1), drift, own, extent)


@dataclass
class NodeFinding:
    index: int
    op: str
    status: Status = "unchecked"
    tensors: tuple[TensorFinding, ...] = ()
    # The nodes among which a cause lies. Empty if the supplied tensors before it account for it.
    suspects: tuple[int, ...] = ()
    explained_by: list[str] = field(default_factory=list)
    faults: tuple[Fault, ...] = ()
    # Where its own differences lie, in words.
    where: str | None = None
    # The later entry of a list of profiles that computed it, because the first has no kernel.
    fallback: str | None = None
    # Only its CRC-32 differs, and its floats are not expected to agree in every bit.
    is_inexact: bool = False

    @property
    def differs(self) -> bool:
        return self.status not in ("match", "unchecked", "permuted")


@dataclass(frozen=True)
class Following:
    """Profiles that give the device's tensors at all but some nodes, judged by the first."""

    profiles: Sequence[str]
    exceptions: Sequence[NodeFinding]


@dataclass(frozen=True)
class ModelVerdict:
    nodes: Sequence[NodeFinding]
    explained_by: Sequence[str] = ()
    follows: Following | None = None
    constants: Sequence[TensorFinding] = ()
    found_order: Order | None = None

    @property
    def first_divergence(self) -> NodeFinding | None:
        return next((each for each in self.nodes if each.differs), None)

    @property
    def wrong_constants(self) -> list[TensorFinding]:
        return [each for each in self.constants if each.drift.mismatches]

    @property
    def matches(self) -> bool:
        return not (self.first_divergence or self.wrong_constants or self.found_order)
