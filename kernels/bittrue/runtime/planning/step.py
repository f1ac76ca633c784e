"""Finds a call's kernel, and the backends that can run it."""

from dataclasses import dataclass

from bittrue.backend import Backend, Step
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.limits import Limits
from bittrue.ops.operator import Operator
from bittrue.registry import Choice, spell_datatypes
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.reference_backend import REFERENCE


@dataclass(frozen=True)
class Selection:
    """What the caller asked for: whose arithmetic, and the backends in order of preference."""

    choices: tuple[Choice, ...]
    backends: tuple[Backend, ...] = (REFERENCE,)

    @property
    def profile(self) -> str:
        return ",".join(map(str, self.choices))

    @property
    def backend(self) -> str:
        return "auto" if self.backends[1:] else self.backends[0].name


def prepare_step(operator: Operator, call: Call, selection: Selection, limits: Limits) -> Step:
    """`call` need not know its outputs' shapes. Its operands are numbered in order."""
    operator.check_types(call)
    call, registry = operator.infer(call, limits), default_catalog().registry
    # The reference kernel alone settles the profile, so a backend never changes a result.
    key, kernel = registry.prepare(call, operator.datatypes(call), selection.choices)
    backends = tuple(each for each in selection.backends if each.supports(registry[key]))
    if not backends:
        raise Unsupported(
            f"the profile {key.profile!r} has no {selection.backend} kernel for "
            f"{spell_datatypes(key.datatypes)}; use the backend 'auto' or 'reference'"
        )
    count, tensors = len(call.inputs), tuple(range(len(call.inputs) + len(call.outputs)))
    return Step(operator, call, key, kernel, backends, tensors[:count], tensors[count:])
