"""What the planner asks of a backend. A backend never changes a result."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from bittrue.call import Call, Operand
from bittrue.memory import empty
from bittrue.ops.operator import Operator
from bittrue.registry import Implementation, Kernel, Key
from bittrue.tensor import Array


class Workers(Protocol):
    """Threads that a stage may use."""

    @property
    def threads(self) -> int: ...

    @property
    def shortage(self) -> Array:
        """One int64, which is positive while other work needs a borrowed thread."""

    def lending(self, most: int, work: Callable[[int, int], bool]) -> AbstractContextManager[int]:
        """Starts `work(thread, threads)` on idle threads, and gives their count, the caller too."""

    def spread(self, count: int, chunk: int, work: Callable[[range], None]) -> None:
        """Calls `work` on consecutive ranges of `chunk` items, until all `count` are done."""


@dataclass(frozen=True, eq=False)
class Repeat:
    """The body of a While whose number of iterations is known at load."""

    count: int
    steps: Sequence["Step"]
    # The body's tensors for the node's operands, before and after an iteration.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The outputs that the body does not compute.
    constants: Mapping[int, Array]


@dataclass(frozen=True, eq=False)
class Step:
    """One node with its prepared reference kernel, which has done every check."""

    operator: Operator
    call: Call
    key: Key
    kernel: Kernel
    # Those that may run it, the preferred one first.
    backends: tuple["Backend", ...]
    # The tensors of the call's operands.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Its index in the graph, and among the nodes that were not folded.
    node: int = 0
    position: int = 0
    # What its errors begin with.
    label: str = ""
    # Its operator's estimate, which a plan fills in.
    work: int = 0
    repeat: Repeat | None = None


class Program(Protocol):
    """A stage as one foreign call on its `reads`, then its `writes`. The fast path calls it."""

    @property
    def arena_size(self) -> int: ...

    @property
    def max_threads(self) -> int: ...

    @property
    def sized_arrays(self) -> Sequence[Array]:
        """The tables that it keeps for these sizes."""

    def run(self, arguments: Sequence[Array], samples: int) -> bool: ...

    def run_shared(self, arguments: Sequence[Array], workers: Workers) -> bool: ...

    def bind(self, arguments: Sequence[Array]) -> Callable[[], int]: ...


class SizedStage(Protocol):
    """A stage for known sizes. Every array has an extra leading axis for the samples."""

    @property
    def program(self) -> Program | None: ...

    def run(self, values: dict[int, Array], samples: int, workers: Workers) -> bool:
        """Fills its `writes` in `values`, and allocates those that are not there.

        On False, the reference kernels repeat the steps, to word an error or compute a rare case.
        """


class Stage(Protocol):
    """Steps that run as one. Their shapes may be symbolic."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def reads(self) -> Sequence[int]:
        """The tensors that it needs from outside, constants apart."""

    @property
    def writes(self) -> Sequence[int]:
        """The tensors that it hands on."""

    def sized(self, symbols: Sequence[Any]) -> SizedStage:
        """For these values of the symbols. It generates no code, and takes microseconds."""


@dataclass(frozen=True)
class Compiled:
    stages: Sequence[Stage]
    # By node: why a step is in no stage.
    refusals: Mapping[int, str] = field(default_factory=dict)


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def supports(self, implementation: Implementation) -> bool:
        """Whether it has a kernel of this kind. `compile` may still refuse a step's operands."""

    def compile(
        self, steps: Sequence[Step], needed: Set[int] | None, persistent: bool = True
    ) -> Compiled:
        """`needed` names the tensors that are read elsewhere. None keeps all, with a stage a step.

        A stage runs in the place of its last step. `persistent` code is worth caching on disk.
        """


def allocate(
    values: dict[int, Array], outputs: Iterable[tuple[int, Operand]], samples: int
) -> None:
    """Adds an array for each of a stage's outputs that its caller did not supply."""
    for tensor, operand in outputs:
        if tensor not in values:
            values[tensor] = empty((samples, *operand.shape), operand.dtype)
