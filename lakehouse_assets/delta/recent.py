"""What this process has lately read, within a bound."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """The values last used, as far as their weights add up to at most `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._room = self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def drop(self, key: Hashable) -> None:
        with self._lock:
            if key in self._entries:
                self._room += self._entries.pop(key)[1]

    def put(self, key: Hashable, value: V, weight: int) -> None:
        with self._lock:
            if key in self._entries:
                self._room += self._entries.pop(key)[1]
            if weight <= self._capacity:
                self._entries[key] = value, weight
                self._room -= weight
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
