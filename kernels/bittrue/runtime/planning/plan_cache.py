"""A model's plans, for the input shapes that it has met."""

import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from bittrue.runtime.lru_cache import LruCache
from bittrue.runtime.planning.plan import Plan, Purpose
from bittrue.tensor import Shape

Shapes: TypeAlias = tuple[Shape, ...]

_MAX_PLANS = 8
_MAX_PLANS_OF_CHANGING_SIZES = 32
# Where sizes keep changing, compiling may take this long at first, and then this share of the time
# that the model spends in its slower plans.
_FIRST_COMPILING_SECONDS = 5.0
_COMPILING_SHARE = 0.25


class Plans:
    """With `resizes_often`, a shape is compiled for only when it comes a second time."""

    def __init__(
        self, make: Callable[[Shapes, Purpose], Plan], stored: Shapes, resizes_often: bool
    ) -> None:
        self._make, self._stored_shapes, self._resizes_often = make, stored, resizes_often
        self.stored = make(stored, Purpose.FEW_RUNS if resizes_often else Purpose.SPEED)
        size = _MAX_PLANS_OF_CHANGING_SIZES if resizes_often else _MAX_PLANS
        self.compiled: LruCache[Shapes, Plan] = LruCache(size)
        self._brief: LruCache[Shapes, Plan] = LruCache(size)
        self._traced: LruCache[Shapes, Plan] = LruCache(2)
        self._compiling = threading.Lock()
        self._allowance = _FIRST_COMPILING_SECONDS

    def known(self, shapes: Shapes) -> Plan | None:
        """The plan that the next run takes, if it makes none."""
        if shapes == self._stored_shapes and not self._resizes_often:
            return self.stored
        return self.compiled.get(shapes)

    def to_run(self, shapes: Shapes) -> Plan:
        if plan := self.known(shapes):
            return plan
        if not self._resizes_often:
            return self._compile(shapes)
        met = self._brief.get(shapes)
        # Other threads go on with the slower plan meanwhile.
        if met and self._allowance > 0 and self._compiling.acquire(blocking=False):
            started = time.perf_counter()
            try:
                return self._compile(shapes)
            finally:
                self._allowance -= time.perf_counter() - started
                self._compiling.release()
        return self._uncompiled(shapes)

    def to_trace(self, shapes: Shapes) -> Plan:
        if self._resizes_often:
            return self._uncompiled(shapes)
        return self._traced.get_or_make(shapes, lambda: self._make(shapes, Purpose.TRACING))

    def note_run(self, plan: Plan, seconds: float) -> None:
        if plan.purpose is Purpose.FEW_RUNS:
            earned = self._allowance + _COMPILING_SHARE * seconds
            self._allowance = min(earned, _FIRST_COMPILING_SECONDS)

    def _compile(self, shapes: Shapes) -> Plan:
        return self.compiled.get_or_make(shapes, lambda: self._make(shapes, Purpose.SPEED))

    def _uncompiled(self, shapes: Shapes) -> Plan:
        if shapes == self._stored_shapes:
            return self._brief.get_or_make(shapes, lambda: self.stored)
        return self._brief.get_or_make(shapes, lambda: self._make(shapes, Purpose.FEW_RUNS))
