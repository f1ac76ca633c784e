"""Merges neighbouring nodes into one kernel, where the tensor between them need not exist."""

from collections import Counter
from collections.abc import Sequence, Set

from bittrue.errors import Unsupported
from bittrue.native.fusion.attention import attention
from bittrue.native.fusion.chains import chained
from bittrue.native.fusion.convolutions import bracketed, padded, with_producer, with_tail
from bittrue.native.unit import Unit


def fuse(units: Sequence[Unit], needed: Set[int]) -> list[Unit]:
    """What is merged takes the place of its last node."""
    for merge in (bracketed, padded, chained, with_tail, with_producer, attention):
        makers = {tensor: unit for unit in units for tensor in unit.outputs}
        reads = Counter(tensor for unit in units for tensor in unit.inputs)
        reads.update(needed)
        kept: list[Unit] = []
        taken: set[Unit] = set()
        wanted = set(needed)
        for unit in reversed(units):
            if unit not in taken or not wanted.isdisjoint(unit.outputs):
                try:
                    result = merge(unit, makers, reads)
                except Unsupported:
                    # The node that has no native kernel says so when it is generated alone.
                    result = None
                merged = [result] if isinstance(result, Unit) else result or []
                taken.update(member for each in merged for member in each.members)
                for each in merged[::-1] or [unit]:
                    kept.append(each)
                    wanted.difference_update(each.outputs)
                    wanted.update(each.inputs)
        units = kept[::-1]
    return list(units)
