"""What one kernel is generated for: a node, or several that were fused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bittrue.backend import Step
from bittrue.call import Call
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.ops.movement.reshape import Reshape
from bittrue.sizes import provably


@dataclass(frozen=True, eq=False)
class Unit:
    """`inputs` and `outputs` are the tensors of its call."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    call: Call
    profile: str
    isa: Isa
    reference: Any
    write: Callable[..., None]
    label: str
    # What it was fused from, to fall back on.
    members: tuple["Unit", ...] = ()
    # Elementwise nodes that a convolution's results go through. It is then the first member.
    tail: Tail | None = None
    # Other nodes whose parameters its code relies on.
    relies_on: tuple[int, ...] = ()

    @classmethod
    def of(cls, step: Step, isa: Isa, lowering: Lowering) -> "Unit":
        how = step.key.profile, isa, step.kernel, lowering.write
        return cls((step.node,), step.inputs, step.outputs, step.call, *how, step.label)

    @property
    def is_copy(self) -> bool:
        return type(self.reference) is Reshape and not provably(self.call.output.size == 0)
