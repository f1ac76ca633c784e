"""One version's place in the repository, and the attempt to load it."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from bittrue import Error, InvalidModel, LimitExceeded
from bittrue.memory import claim
from bittrue_service.diagnosis.slow_nodes import on_reference_kernels
from bittrue_service.errors import Unavailable
from bittrue_service.repository.served import ServedModel
from bittrue_service.scheduling.memory_budget import MemoryBudget

_log = logging.getLogger("bittrue")
# The packed weights, and the pieces of the file that are being packed.
_COPIES_OF_A_FILE = 1.5


@dataclass(frozen=True)
class Entry:
    """A version that serves, or else the kind and text of the error that its requests get."""

    name: str
    version: str
    served: ServedModel | None = None
    refusal: type[Error] = Unavailable
    reason: str = ""

    @property
    def state(self) -> str:
        if self.served:
            return "READY"
        return "LOADING" if self.refusal is Unavailable else "UNAVAILABLE"

    @property
    def complaint(self) -> str:
        return f"model {self.name!r} is not ready: {self.reason}"

    def require(self) -> ServedModel:
        if self.served is None:
            raise self.refusal(self.complaint)
        return self.served


def attempt(
    name: str,
    version: str,
    load: Callable[[], ServedModel],
    memory: MemoryBudget,
    size: int | None,
    body: int = 0,
) -> Entry:
    """With the file's `size`, it first reserves memory, and raises Unavailable if that is taken."""
    started, fields = time.perf_counter(), {"model": name, "version": version}
    try:
        with memory.charging(is_load=True, body=body):
            claim(int(_COPIES_OF_A_FILE * (size or 0)))
            served = load()
    except Error as error:
        if isinstance(error, Unavailable) and size is not None:
            raise
        _log.error("model failed to load", extra={"fields": {**fields, "error": str(error)}})
        refusal = LimitExceeded if isinstance(error, Unavailable) else type(error)
        return Entry(name, version, refusal=refusal, reason=str(error))
    except Exception as error:
        _log.exception("model failed to load", extra={"fields": fields})
        return Entry(name, version, refusal=InvalidModel, reason=f"internal error: {error!r}")
    served.count_against(memory)
    seconds = round(time.perf_counter() - started, 3)
    nodes, backends = served.default.graph.nodes, served.default.node_backends
    if slow := on_reference_kernels((n, nodes[n].op, backends[n]) for n in backends):
        fields["on_reference_kernels"] = slow
    _log.info("model loaded", extra={"fields": {**fields, "seconds": seconds}})
    return Entry(name, version, served)
