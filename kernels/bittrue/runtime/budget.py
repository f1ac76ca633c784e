"""Bounds on the work that only a run can count: that of loops, and of sizes that follow values."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from bittrue.errors import LimitExceeded
from bittrue.limits import LOOP_ITERATIONS, LOOP_WORK, MODEL_LIMITS
from bittrue.runtime.thread_pool import check_stop

# Starting a node takes about as long as this many operations.
_WORK_PER_NODE = 2**14


@dataclass
class _Budget:
    """What is left, and what to say when nothing is."""

    refusal: str
    work: float
    iterations: float = math.inf


# Work counts against every loop that it is inside, and against the request.
_budgets: ContextVar[tuple[_Budget, ...]] = ContextVar("budgets", default=())


@contextmanager
def _drawing_on(budget: _Budget) -> Iterator[None]:
    token = _budgets.set((*_budgets.get(), budget))
    try:
        yield
    finally:
        _budgets.reset(token)


def of_loop(work: int) -> AbstractContextManager[None]:
    limit = f"{LOOP_ITERATIONS:,} iterations and {work:,} operations"
    refusal = f"a loop is still running; the limit is {limit}"
    return _drawing_on(_Budget(refusal, work, LOOP_ITERATIONS))


def allows(iterations: int, work: int, nodes: int) -> bool:
    """Whether a While with so much in each iteration ends within its limits."""
    total = (iterations + 1) * (work + nodes * _WORK_PER_NODE)
    return bool(iterations <= LOOP_ITERATIONS and total <= LOOP_WORK)


def of_scan() -> AbstractContextManager[None]:
    refusal = f"its steps take more than the limit of {MODEL_LIMITS.work:,} operations"
    return _drawing_on(_Budget(refusal, MODEL_LIMITS.work))


def of_request(work: int) -> AbstractContextManager[None]:
    refusal = f"the request takes more than the limit of {work:,} operations (--max-work)"
    return _drawing_on(_Budget(refusal, work))


def spend(work: int = 0, nodes: int = 0, iterations: int = 0) -> None:
    """Call it before the work is done. It also ends a request that is past its deadline."""
    check_stop()
    for budget in _budgets.get():
        budget.work -= work + nodes * _WORK_PER_NODE
        budget.iterations -= iterations
        if budget.work < 0 or budget.iterations < 0:
            raise LimitExceeded(budget.refusal)
