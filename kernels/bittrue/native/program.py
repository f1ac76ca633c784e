"""Runs linked kernels, for known sizes, in one foreign call."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bittrue.backend import Workers
from bittrue.native.arena import address, aligned_bytes, arena_address
from bittrue.native.driver import JOB_CLAIMS, JOB_DONE, JOB_FAILED, driver
from bittrue.native.isa import Isa
from bittrue.native.linking import FIRST_ARGUMENT, Argument, Invocation, Linked
from bittrue.native.routine import Source, compiled
from bittrue.tensor import Array

# In instructions: what is worth waking a thread for, and what is worth handing to one that waits.
_MIN_SHARED_PROGRAM = 6_000_000
_MIN_SHARE = 60_000
# Several shares for each thread let the quicker one take more.
_SHARES_PER_THREAD = 4
# Columns of an item.
_OPERANDS, _FIRST, _LAST = 2, 4, 5
_STAYS = np.zeros(1, np.int64)


class Program:
    """The arena holds `tensor_bytes` of tensors, then the scratch memory of one kernel.

    Its runs return False if a kernel set its status. The outputs then hold anything.
    """

    def __init__(
        self, linked: Linked, symbols: Sequence[Any] = (), sized_arrays: Sequence[Array] = ()
    ) -> None:
        self.linked, self.symbols, self.sized_arrays = linked, symbols, sized_arrays
        values = linked.evaluator.run(symbols)
        words = np.array([*values, *map(address, reversed(sized_arrays))], np.int64)
        self.tensor_bytes = self._scratch_offset = values[linked.tensor_bytes]
        self._scratch_size = values[linked.scratch_size]
        self.arena_size: int = self._scratch_offset + self._scratch_size
        self.operands = words[linked.operands]
        self.parts = np.maximum(words[linked.parts], 1)
        self._costs = (words[linked.works] * linked.cost_per_work).astype(np.int64)
        self._alone = self._schedule(1)
        self._together: dict[int, _Schedule] = {}
        self.max_threads = 1 + int(self._costs[self.parts > 1].sum()) // _MIN_SHARED_PROGRAM
        self._run = driver().run

    def run(self, arguments: Sequence[Array], samples: int) -> bool:
        """The arrays must be contiguous, and hold `samples` samples each."""
        return not self._run(self._alone.address, self._bases(arguments), samples)

    def bind(self, arguments: Sequence[Array]) -> Callable[[], int]:
        """A run of one sample in these arrays and an arena of its own. It gives 0 on success."""
        arena = aligned_bytes(self.arena_size)
        call = partial(self._run, self._alone.address, self._bases(arguments, address(arena)), 1)
        vars(call)["kept_alive"] = self, arena, arguments
        return call

    def run_shared(self, arguments: Sequence[Array], workers: Workers) -> bool:
        """One sample, with each kernel's parts spread over the threads that are idle."""
        most = min(self.max_threads, workers.threads)
        if most == 1:
            return self.run(arguments, 1)
        schedule = self._together.get(most) or self._together.setdefault(most, self._schedule(most))
        # A helper that wakes after the end finds every item claimed, and touches no operand.
        bases, job = self._bases(arguments), np.zeros(JOB_CLAIMS + len(schedule.items), np.int64)

        def work(thread: int, threads: int) -> bool:
            if thread:
                scratch, leave = arena_address(self._scratch_size), workers.shortage
            else:
                scratch, leave = arena_address(self.arena_size) + self._scratch_offset, _STAYS
            tables = schedule.address, bases, scratch, address(job)
            driver().share(*tables, thread, threads, address(leave), driver().yield_cpu)
            return bool(job[JOB_DONE] == len(schedule.items))

        try:
            with workers.lending(most, work) as threads:
                if threads == 1:
                    return self.run(arguments, 1)
                work(0, threads)
        except BaseException:
            # Helpers may have begun, and the arrays must outlive their work.
            work(0, 1)
            raise
        return not job[JOB_FAILED]

    def _bases(self, arguments: Sequence[Array], arena: int = 0) -> bytes:
        arena = arena or arena_address(self.arena_size)
        return struct.pack(
            f"{FIRST_ARGUMENT + len(arguments)}P",
            arena,
            arena + self._scratch_offset,
            0,
            *map(address, arguments),
        )

    def _schedule(self, threads: int) -> "_Schedule":
        items = self.linked.items.copy()
        items[:, _OPERANDS] += address(self.operands)
        if threads == 1:
            items[:, _LAST] = self.parts
            return _Schedule(items, np.arange(len(items) + 1))
        most = np.minimum(self.parts, self._costs // _MIN_SHARE)
        rounds = np.clip(most // (4 * threads), 1, _SHARES_PER_THREAD)
        shares = np.where(most <= threads, np.maximum(most, 1), threads * rounds)
        firsts = np.append(0, shares.cumsum())
        kernel = np.repeat(np.arange(len(items)), shares)
        items, share = items[kernel], np.arange(len(kernel)) - firsts[kernel]
        for column, end in ((_FIRST, share), (_LAST, share + 1)):
            items[:, column] = self.parts[kernel] * end // shares[kernel]
        return _Schedule(items, firsts)


def lone_program(source: Source, isa: Isa) -> Program:
    """One kernel of fixed sizes whose operands are all arguments, to test or time it."""
    places = [Argument(position, 0) for position in range(len(source.routine.operand_sizes))]
    return Program(Linked(compiled([source], isa), [Invocation(source.routine, places)], {}))


class _Schedule:
    def __init__(self, items: Array, firsts: Array) -> None:
        self.items = items
        self._words = np.concatenate([[address(items), len(firsts) - 1], firsts], dtype=np.int64)
        self.address = address(self._words)
