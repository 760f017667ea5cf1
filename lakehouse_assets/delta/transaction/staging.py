"""Uploading a commit's files in the background, and deleting them if it does not land."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from lakehouse_assets.storage.store_protocol import Store

_FILES_AT_ONCE = 8
# An upload holds its content in memory.
_MOST_BYTES_UNDER_WAY = 128 << 20


class Staging:
    def __init__(self, store: Store) -> None:
        self._store, self._pool = store, ThreadPoolExecutor(_FILES_AT_ONCE)
        self.sizes: dict[str, int] = {}
        """The bytes of each file that was put here, by path."""
        self.adopted: dict[str, int] = {}
        """The same for files that other processes staged for this commit."""
        self.may_be_committed = False
        """If so, closing keeps the files."""
        self._syncs: dict[str, Future[None]] = {}
        self._under_way: dict[Future[None], int] = {}
        self._lock = threading.Lock()

    def put(self, path: str, content: bytes | memoryview) -> None:
        self.sizes[path] = len(content)
        self._syncs[path] = self._store.stage(path, content, self._pool)
        with self._lock:
            self._under_way[self._syncs[path]] = len(content)
            self._under_way = {it: size for it, size in self._under_way.items() if not it.done()}
            while sum(self._under_way.values()) > _MOST_BYTES_UNDER_WAY:
                for done in wait(self._under_way, return_when=FIRST_COMPLETED).done:
                    del self._under_way[done]

    def drop(self, path: str) -> None:
        if path in self.sizes:
            wait([self._syncs.pop(path)])
        self._store.delete(path)
        self.sizes.pop(path, None)

    def make_durable(self) -> None:
        for sync in self._syncs.values():
            sync.result()

    def close(self) -> None:
        self._pool.shutdown()
        if not self.may_be_committed:
            with suppress(OSError):  # A vacuum removes what is left.
                self._store.delete_all([*self.sizes, *self.adopted])
