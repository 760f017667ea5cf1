"""The cache for values that are not the result of one call. Those use `cachetools.cached`.

Each cache belongs to a class or a function, so it outlives the `Lakehouse` of one Dagster step.
"""

import threading
from collections.abc import Hashable
from contextlib import suppress
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

V = TypeVar("V")


class SharedCache(Generic[V]):
    """A thread-safe `LRUCache`, bounded by the total weight of its values."""

    def __init__(self, capacity: int) -> None:
        self._entries: LRUCache[Hashable, tuple[V, int]] = LRUCache(capacity, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: V, weight: int) -> None:
        self.drop(key)
        with self._lock, suppress(ValueError):  # It outweighs the whole cache.
            self._entries[key] = value, weight

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)
