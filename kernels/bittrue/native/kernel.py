"""A native kernel: a prepared reference kernel, and the way to write its loop as vector code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa, current_isa
from bittrue.native.program import Routine
from bittrue.registry import Kernel, Task

# Each operand is a parameter of the generated function, and adds a loop to it.
_MAX_OPERANDS = 256


@dataclass(frozen=True)
class Lowering:
    """`write(builder, instruction set, reference kernel, call)` generates the kernel."""

    reference_type: type
    write: Callable[[Builder, Isa, Any, Call], None]
    # Gets the reference kernel, the call and the routine. Whatever else it returns than that
    # routine runs on its own, and is not linked with its neighbours.
    wrap: Callable[[Any, Call, Task], Task] = lambda _kernel, _call, routine: routine


class NativeKernel:
    """Checks and constants come from the reference kernel, so the two cannot drift apart."""

    def __init__(self, lowering: Lowering, reference: Kernel, call: Call) -> None:
        if len(call.inputs) + len(call.outputs) > _MAX_OPERANDS:
            raise Unsupported(f"a native kernel takes at most {_MAX_OPERANDS} operands")
        self.reference = reference
        self._lowering = lowering
        self._isa = current_isa()

    def resize(self, call: Call) -> Task:
        builder = Builder(call)
        if any(output.size for output in call.outputs):
            self._lowering.write(builder, self._isa, self.reference, call)
        return self._lowering.wrap(self.reference, call, Routine(builder, call, self._isa))
