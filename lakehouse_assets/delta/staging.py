"""The files that a commit will name. They reach the disk while the next ones are made."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from lakehouse_assets.delta.store import Store

_SYNCS_AT_ONCE = 4


class Staging:
    def __init__(self, store: Store) -> None:
        self._store, self._pool = store, ThreadPoolExecutor(_SYNCS_AT_ONCE)
        self._sizes: dict[str, int] = {}
        self._syncs: dict[str, Future[None]] = {}

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def put(self, path: str, content: bytes | memoryview) -> None:
        self._sizes[path] = len(content)
        self._store.write(path, content)
        self._syncs[path] = self._pool.submit(self._store.sync, path)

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
