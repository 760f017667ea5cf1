"""The files that a commit will name. They reach the store while the next ones are made."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from lakehouse_assets.delta.store_protocol import Store

_FILES_AT_ONCE = 8
# An upload holds its content in memory.
_MOST_BYTES_UNDER_WAY = 128 << 20


class Staging:
    def __init__(self, store: Store) -> None:
        self._store, self._pool = store, ThreadPoolExecutor(_FILES_AT_ONCE)
        self._sizes: dict[str, int] = {}
        self._syncs: dict[str, Future[None]] = {}
        self._under_way: dict[Future[None], int] = {}
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def put(self, path: str, content: bytes | memoryview) -> None:
        self._sizes[path] = len(content)
        self._syncs[path] = self._store.stage(path, content, self._pool)
        with self._lock:
            self._under_way[self._syncs[path]] = len(content)
            self._under_way = {it: size for it, size in self._under_way.items() if not it.done()}
            while sum(self._under_way.values()) > _MOST_BYTES_UNDER_WAY:
                for done in wait(self._under_way, return_when=FIRST_COMPLETED).done:
                    del self._under_way[done]

    def drop(self, path: str) -> None:
        wait([self._syncs.pop(path)])
        self._store.delete(path)
        del self._sizes[path]

    def make_durable(self) -> None:
        for sync in self._syncs.values():
            sync.result()

    def close(self, *, keep: bool) -> None:
        self._pool.shutdown()
        for path in () if keep else self._sizes:
            with suppress(OSError):
                self._store.delete(path)
