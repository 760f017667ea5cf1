"""Opening the store of a table's folder, and the store for local disks."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

import polars as pl

from lakehouse_assets.model.locations import absolute, is_url
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.caching import SharedCache
from lakehouse_assets.storage.scratch import locked
from lakehouse_assets.storage.store_protocol import Store, StoredFile

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16
_WRITTEN_BYTES = 64 << 20

_written: ContextVar[SharedCache[bytes] | None] = ContextVar("written", default=None)


def open_store(
    location: str, options: Mapping[str, str] | None = None, *, for_step: bool = False
) -> Store:
    """The store at a path or URL. One opened `for_step`, for one step, may cache small files."""
    location = absolute(location)
    if not is_url(location):
        return LocalStore(location)
    from lakehouse_assets.storage.object_store import ObjectStore

    written = _written.get() if for_step else None
    return ObjectStore(location, options, for_step=for_step, written=written)


@contextmanager
def caching_writes() -> Iterator[None]:
    """Within the block, small files that one step uploads stay in memory for later steps."""
    token = _written.set(SharedCache(_WRITTEN_BYTES))
    try:
        yield
    finally:
        _written.reset(token)


def fetch_each(store: Store, fetch: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in parallel on an object store, where each call waits for a round trip."""
    if not is_url(store.uri):
        yield from map(fetch, items)
        return
    remaining = iter(items)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        while batch := list(islice(remaining, 4 * _REQUESTS_AT_ONCE)):
            yield from (pool.map if len(batch) > 1 else map)(fetch, batch)


class LocalStore:
    """A local folder. obstore and delta-rs sync nothing to disk, so this uses neither."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.options: dict[str, str] | None = None

    def url(self, path: str) -> str:
        if path.startswith("file:/"):
            return os.path.normpath("/" + path.removeprefix("file:").lstrip("/"))
        if path.startswith("../"):  # A folder on the way may be gone.
            return os.path.normpath(os.path.join(self.uri, path))  # noqa: PTH118
        if "://" in path and is_url(path):
            raise OSError(f"the log names {path}, which is not on the table's kind of store")
        return os.path.join(self.uri, path)  # noqa: PTH118

    def scan_parquet(self, paths: Sequence[str], **how: Any) -> pl.LazyFrame:
        urls = [self.url(path) for path in paths]
        return pl.scan_parquet(urls, glob=False, hive_partitioning=False, **how)

    def prefetch(self, path: str, size: int) -> None:
        """The operating system's page cache does this."""

    def open(self, path: str, size: int = 0) -> IO[bytes]:
        return open(self.url(path), "rb")  # noqa: PTH123

    def read(self, path: str) -> bytes:
        with open(self.url(path), "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()

    def read_tagged(self, path: str) -> tuple[bytes, str]:
        # File times are too coarse for a tag, and reading is cheap.
        return self.read(path), ""

    def write(self, path: str, data: bytes | memoryview) -> None:
        _write(self._path(path), data, sync=False)

    def stage(self, path: str, data: bytes | memoryview, pool: Executor) -> Future[None]:
        self.write(path, data)
        return pool.submit(self.sync, path)

    def create(self, path: str, data: bytes) -> None:
        target = self._path(path)
        draft = _temporary_beside(target)
        try:
            _write(draft, data, sync=True)
            os.link(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        _sync(target.parent)

    def replace(self, path: str, data: bytes) -> None:
        target = self._path(path)
        _write(draft := _temporary_beside(target), data, sync=True)
        _hadoop_checksum(target).unlink(missing_ok=True)
        draft.replace(target)
        _sync(target.parent)

    def replace_if(self, path: str, data: bytes, outdated: Callable[[bytes], bool]) -> None:
        target = self._path(path)
        _make_folder(target.parent)
        with locked(target.parent):
            if not target.exists() or outdated(self.read(path)):
                self.replace(path, data)

    def sync(self, path: str) -> None:
        _sync(self._path(path))
        _sync(self._path(path).parent)

    def delete(self, path: str) -> None:
        self._path(path).unlink(missing_ok=True)
        with suppress(OSError):
            _hadoop_checksum(self._path(path)).unlink()

    def delete_all(self, paths: Sequence[str]) -> None:
        for path in paths:
            self.delete(path)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.url(folder))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def tags(self, folder: str, after: str = "") -> dict[str, str]:
        return {name: "" for name in self.names(folder) if name > after}

    def modified_ms(self, path: str) -> int:
        return os.stat(self.url(path)).st_mtime_ns // 1_000_000  # noqa: PTH116

    def can_read(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            self.modified_ms(path)
            return True
        return False

    def walk(self, folder: str = "") -> list[StoredFile]:
        found: list[StoredFile] = []
        if folder and self._path(folder).is_symlink():
            return found
        with suppress(FileNotFoundError), os.scandir(self.url(folder)) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir(follow_symlinks=False):
                    found += self.walk(path)
                elif entry.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        found.append(StoredFile(path, status.st_size, status.st_mtime_ns // 10**6))
        return found

    def prune(self, folder: str) -> None:
        with suppress(OSError):
            while folder:
                self._path(folder).rmdir()
                folder = folder.rpartition("/")[0]

    def _path(self, path: str) -> Path:
        """The file to change, which is never one that the table only borrows."""
        if path.startswith("../"):
            raise OSError(f"{path} belongs to another table")
        return Path(self.url(path))


def _hadoop_checksum(target: Path) -> Path:
    """The `.crc` file that Spark writes. Spark refuses a file that no longer matches it."""
    return target.with_name(f".{target.name}.crc")


def _temporary_beside(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")


def _write(target: Path, data: bytes | memoryview, *, sync: bool) -> None:
    with _open_new(target) as file:
        file.write(data)
        file.flush()
        if clock.is_set():
            os.utime(target, ns=(clock.now_ms() * 10**6,) * 2)
        if sync or os.name == "nt":  # There, `_sync` can do nothing later.
            os.fsync(file.fileno())


def _open_new(target: Path) -> IO[bytes]:
    # A vacuum may prune the folder while it is still empty.
    for _ in attempts(3):
        with suppress(FileNotFoundError):
            _make_folder(target.parent)
            return target.open("wb")
    return target.open("wb")


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder, nor flush a file opened for reading.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
