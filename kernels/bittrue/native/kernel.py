"""A lowering: the function that writes a reference kernel's loop as vector code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from bittrue.call import Call
from bittrue.discovery import table_of
from bittrue.errors import Unsupported
from bittrue.memory import require_room
from bittrue.native.builder import Builder
from bittrue.native.driver import MAX_OPERANDS
from bittrue.native.isa import Isa
from bittrue.native.routine import Source
from bittrue.tensor import Array


@dataclass(frozen=True)
class Lowering:
    """`write(builder, instruction set, reference kernel, call)` generates the kernel.

    Checks and constants come from the prepared reference kernel, so the two cannot drift apart.
    """

    reference_type: type
    write: Callable[[Builder, Isa, Any, Call], None]
    # From the last two, with the sizes known: the arrays that `Builder.table` stands for.
    tables: Callable[[Any, Call], Sequence[Array]] | None = None


@cache
def lowerings() -> dict[object, Lowering]:
    """By the reference kernel's class. Every profile whose rule leads to it gets native code."""
    return table_of("bittrue.native.kernels", "LOWERINGS", lambda each: each.reference_type)


def generate(
    write: Callable[[Builder, Isa, Any, Call], None], isa: Isa, reference: Any, call: Call
) -> Source:
    if len(call.inputs) + len(call.outputs) > MAX_OPERANDS:
        raise Unsupported(f"a native kernel takes at most {MAX_OPERANDS} operands")
    require_room()
    builder = Builder(call)
    for _ in builder.when_nonnegative(sum(output.size for output in call.outputs) - 1):
        write(builder, isa, reference, call)
    builder.code.check_on_entry()
    return Source.of(builder, call)
