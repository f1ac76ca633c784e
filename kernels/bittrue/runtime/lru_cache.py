"""A least-recently-used cache for any number of threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """`get_or_make` makes one value at a time. Look-ups take no lock."""

    def __init__(self, size: int) -> None:
        self._size, self._making = size, threading.Lock()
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
        while len(self._values) > self._size:
            self._values.popitem(last=False)
