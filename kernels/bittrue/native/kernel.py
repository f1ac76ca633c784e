"""A lowering: the function that writes a reference kernel's loop as vector code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder
from bittrue.native.driver import MAX_OPERANDS
from bittrue.native.isa import Isa
from bittrue.native.routine import Source


@dataclass(frozen=True)
class Lowering:
    """`write(builder, instruction set, reference kernel, call)` generates the kernel.

    Checks and constants come from the prepared reference kernel, so the two cannot drift apart.
    """

    reference_type: type
    write: Callable[[Builder, Isa, Any, Call], None]


def generate(
    write: Callable[[Builder, Isa, Any, Call], None], isa: Isa, reference: Any, call: Call
) -> Source:
    if len(call.inputs) + len(call.outputs) > MAX_OPERANDS:
        raise Unsupported(f"a native kernel takes at most {MAX_OPERANDS} operands")
    builder = Builder(call)
    if any(output.size for output in call.outputs):
        write(builder, isa, reference, call)
    return Source.of(builder, call)
