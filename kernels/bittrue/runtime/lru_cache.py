"""A least-recently-used cache for any number of threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """`get_or_make` makes one value at a time. Look-ups take no lock.

    A value counts as `weight` of the `size` entries. The newest is kept whatever it weighs.
    """

    def __init__(self, size: int, weight: Callable[[Value], int] | None = None) -> None:
        self._size, self._weight, self._making = size, weight, threading.Lock()
        self._values: OrderedDict[Key, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Key) -> Value | None:
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            return None

    def get_or_make(self, key: Key, make: Callable[[], Value]) -> Value:
        if (value := self.get(key)) is not None:
            return value
        with self._making:
            if (value := self.get(key)) is None:
                self.put(key, value := make())
            return value

    def put(self, key: Key, value: Value) -> None:
        self._values[key] = value
        while len(self._values) > 1 and self._total() > self._size:
            self._values.popitem(last=False)

    def _total(self) -> int:
        # The list is made in one step, since other threads reorder the values.
        return sum(map(self._weight, list(self._values.values()))) if self._weight else len(self)
