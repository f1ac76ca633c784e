"""A process's place among those of its replica, and the few numbers that they share."""

import copy
import mmap

_COUNTERS = 5


class SharedCounter:
    """A sum to which each process adds in a slot of its own, so that it needs no lock."""

    def __init__(self, slots: memoryview, index: int) -> None:
        self._slots, self._index = slots, index

    @property
    def own(self) -> int:
        return self._slots[self._index]

    @own.setter
    def own(self, amount: int) -> None:
        self._slots[self._index] = amount

    def add(self, amount: int) -> None:
        self._slots[self._index] += amount

    def total(self) -> int:
        return sum(self._slots)


class SharedState:
    """Made before the processes are forked, which leaves them its memory in common."""

    def __init__(self, processes: int = 1) -> None:
        self.processes, self.index = processes, 0
        self._numbers = memoryview(mmap.mmap(-1, 8 * (_COUNTERS * processes + 1))).cast("q")

    def of_process(self, index: int) -> "SharedState":
        place = copy.copy(self)
        place.index = index
        return place

    def share_of(self, amount: int) -> int:
        """The shares differ by at most 1, and add up to the amount."""
        return amount // self.processes + (self.index < amount % self.processes)

    @property
    def bytes_held(self) -> SharedCounter:
        return self._counter(0)

    @property
    def started(self) -> SharedCounter:
        """The processes that have loaded their models."""
        return self._counter(1)

    @property
    def failing(self) -> SharedCounter:
        """The processes whose models do not serve as readiness demands."""
        return self._counter(2)

    @property
    def memory(self) -> SharedCounter:
        """The bytes that are in use or reserved, beside bodies and replies."""
        return self._counter(3)

    @property
    def memory_floor(self) -> SharedCounter:
        """The bytes that are in use with no request."""
        return self._counter(4)

    @property
    def draining(self) -> bool:
        return bool(self._numbers[-1])

    def begin_drain(self) -> None:
        self._numbers[-1] = 1

    def _counter(self, number: int) -> SharedCounter:
        start = number * self.processes
        return SharedCounter(self._numbers[start : start + self.processes], self.index)
