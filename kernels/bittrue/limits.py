"""Bounds that are checked before memory is allocated or code is generated."""

import math
from dataclasses import dataclass

from bittrue.errors import LimitExceeded
from bittrue.sizes import is_fixed
from bittrue.tensor import Shape

MAX_RANK = 8
# For one run of a loop, with all the loops inside it. The work is that of a .tflite file's While.
LOOP_ITERATIONS = 2**16
LOOP_WORK = 2**33


@dataclass(frozen=True)
class Limits:
    """`elements` bounds one tensor, and `work` the multiply-adds (or the like) of one node.

    Symbolic sizes pass, and are checked for each request.
    """

    elements: int
    work: int
    rank: int = MAX_RANK

    def check_shape(self, label: str, shape: Shape) -> None:
        if len(shape) > self.rank:
            raise LimitExceeded(f"{label} has rank {len(shape)}; the limit is {self.rank}")
        # An empty axis must not excuse the others: kernels still loop over them.
        if is_fixed(*shape) and math.prod(max(size, 1) for size in shape) > self.elements:
            raise LimitExceeded(
                f"{label} has shape {list(shape)}; the limit is {self.elements:,} elements"
            )

    def check_work(self, work: int) -> None:
        if is_fixed(work) and work > self.work:
            raise LimitExceeded(f"it would take {work:,} operations; the limit is {self.work:,}")

    def check_totals(self, label: str, elements: int, work: int) -> None:
        for total, limit, what in (
            (elements, self.elements, "elements"),
            (work, self.work, "operations"),
        ):
            if total > limit:
                raise LimitExceeded(f"{label} come to {total:,} {what}; the limit is {limit:,}")


MODEL_LIMITS = Limits(elements=2**28, work=2**38)
OPERATOR_LIMITS = Limits(elements=2**25, work=2**33)
