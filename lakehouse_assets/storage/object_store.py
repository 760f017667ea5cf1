"""A table's folder on an object store."""

import io
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cached_property
from threading import Lock
from typing import IO, Any, ClassVar
from weakref import WeakValueDictionary

import obstore
import polars as pl
from cachetools import LRUCache, cached

from lakehouse_assets.model.locations import is_url
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.caching import SharedCache
from lakehouse_assets.storage.connection import Connection, connect, provider_of, tag_of
from lakehouse_assets.storage.store_protocol import StoredFile

_PART_BYTES = 16 << 20
_SWAP_ATTEMPTS = 50
_DELETES_AT_ONCE = 16
# Reading a file in ranges takes three round trips or more, in which about this much arrives.
_SMALL_FILE_BYTES, _PREFETCHED_BYTES = 4 << 20, 32 << 20


class ObjectStore:
    """A `Store` on S3, Azure or GCS. A URL's path is the literal key, with no percent escapes."""

    _uploads: ClassVar[WeakValueDictionary[str, Future[None]]] = WeakValueDictionary()
    """Staged uploads by URL, for readers to wait on. Each goes with its transaction."""

    def __init__(
        self,
        uri: str,
        options: Mapping[str, str] | None,
        *,
        for_step: bool = False,
        written: SharedCache[bytes] | None = None,
    ) -> None:
        self.uri = uri
        self.options: dict[str, str] | None = dict(options) if options else None
        self._bucket, self._prefix = _split(f"{uri}/") if provider_of(uri) else (uri, "")
        # These last for a step and for a run, so that no erased value stays in the process.
        self._prefetched: dict[str, bytes] = {}
        self._written: SharedCache[bytes] = written or SharedCache(capacity=0)
        self._room = _PREFETCHED_BYTES if for_step else 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectStore, (self.uri, self.options)

    def url(self, path: str) -> str:
        if is_url(path):
            if provider_of(path) is None or provider_of(path) != provider_of(self.uri):
                raise OSError(f"the log names {path}, which is not on the table's kind of store")
            return _resolved(path)
        url = _resolved(self._bucket + path if path.startswith("/") else f"{self.uri}/{path}")
        if upload := self._uploads.get(url):
            upload.result()
        return url

    def scan_parquet(self, paths: Sequence[str], **how: Any) -> pl.LazyFrame:
        held = [data for path in paths if (data := self._in_memory(path))]
        if len(held) == len(paths):
            return pl.scan_parquet(held, **how)
        urls, settings = [self.url(path) for path in paths], self._connection.for_polars
        return pl.scan_parquet(urls, glob=False, hive_partitioning=False, **settings, **how)

    def prefetch(self, path: str, size: int) -> None:
        if path not in self._prefetched and self._reserve(size):
            self._prefetched[path] = self.read(path)

    def open(self, path: str, size: int = 0) -> IO[bytes] | Any:
        held = self._in_memory(path)
        return _RangeReader(self, path, size) if held is None else io.BytesIO(held)

    def read(self, path: str) -> bytes:
        return self._in_memory(path) or self.read_tagged(path)[0]

    def read_tagged(self, path: str) -> tuple[bytes, str]:
        with self._reading(path) as place:
            found = obstore.get(*place)
            tag = tag_of(found.meta)
            return bytes(found.bytes()), tag

    def read_range(self, path: str, start: int, end: int) -> bytes:
        fetch = self._vector_range if path.endswith(".bin") else self._range
        return fetch(path, start, end)

    def write(self, path: str, data: bytes | memoryview) -> None:
        self._put(path, data, "overwrite")

    def stage(self, path: str, data: bytes | memoryview, pool: Executor) -> Future[None]:
        self._connection.check_conditional_put(self._prefix)
        url = f"{self.uri}/{path}"
        if self._reserve(len(data)):
            self._prefetched[path] = bytes(data)
            self._written.put(url, self._prefetched[path], len(data))
        upload = self._uploads[url] = pool.submit(self.write, path, data)
        return upload

    def create(self, path: str, data: bytes) -> str | None:
        self._connection.check_conditional_put(self._prefix)
        return self._put(path, data, "create")

    def replace(self, path: str, data: bytes) -> None:
        self.write(path, data)

    def replace_if(self, path: str, data: bytes, outdated: Callable[[bytes], bool]) -> None:
        for _ in attempts(_SWAP_ATTEMPTS):
            mode: Any = "create"
            with suppress(FileNotFoundError), self._reading(path) as place:
                found = obstore.get(*place)
                mode = {name: it for name in ("e_tag", "version") if (it := found.meta.get(name))}
                if not outdated(bytes(found.bytes())):
                    return
            with suppress(FileExistsError):
                self._put(path, data, mode)
                return
        raise OSError(f"other writers keep changing {self.uri}/{path}")

    def sync(self, path: str) -> None:
        """An object is durable once it is stored."""

    def delete(self, path: str) -> None:
        self.delete_all([path])

    def delete_all(self, paths: Sequence[str]) -> None:
        for path in paths:
            self._prefetched.pop(path, None)
            self._written.drop(f"{self.uri}/{path}")
            if upload := self._uploads.pop(f"{self.uri}/{path}", None):
                wait([upload])
        try:
            if keys := [self._prefix + path for path in paths]:
                with self._connection.as_os_errors():
                    obstore.delete(self._connection.client, keys[0] if len(keys) == 1 else keys)
        except FileNotFoundError:
            # Azure and GCS refuse a missing object, and the client then gives up on the rest.
            if len(paths) > 1:
                with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
                    list(pool.map(self.delete, paths))

    def names(self, folder: str) -> list[str]:
        with self._connection.as_os_errors():
            listed = self._connection.client.list_with_delimiter(self._prefix + folder or None)
        paths = [*listed["common_prefixes"], *(item["path"] for item in listed["objects"])]
        return [path.rstrip("/").rsplit("/", 1)[-1] for path in paths]

    def tags(self, folder: str, after: str = "") -> dict[str, str]:
        start = f"{self._prefix}{folder}/"
        listed = self._list(start, start + after if after else None)
        found = {it["path"].removeprefix(start): tag_of(it) for it in listed}
        return {name: tag for name, tag in found.items() if "/" not in name}

    def head(self, path: str) -> StoredFile:
        with self._reading(path) as place:
            return self._described(obstore.head(*place))

    def modified_ms(self, path: str) -> int:
        return self.head(path).modified_ms

    def can_read(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._in_memory(path) or self.head(path))
        return False

    def walk(self, folder: str = "") -> list[StoredFile]:
        return [self._described(it) for it in self._list(self._prefix + folder)]

    def prune(self, folder: str) -> None:
        """An object store has no folders."""

    @cached_property
    def _connection(self) -> Connection:
        return connect(self._bucket, self.options)

    def _range(self, path: str, start: int, end: int) -> bytes:
        with self._reading(path) as place:
            return bytes(obstore.get_range(*place, start=start, end=end))

    @cached(LRUCache(16 << 20, lambda it: 256 + len(it)), lambda self, *at: (self.uri, *at), Lock())
    def _vector_range(self, path: str, start: int, end: int) -> bytes:
        """One write reads a deletion vector several times. It is immutable, and has no values."""
        return self._range(path, start, end)

    def _in_memory(self, path: str) -> bytes | None:
        return self._prefetched.get(path) or self._written.get(f"{self.uri}/{path}")

    def _reserve(self, size: int) -> bool:
        if fits := 0 < size <= min(_SMALL_FILE_BYTES, self._room):
            self._room -= size
        return fits

    @contextmanager
    def _reading(self, path: str) -> Iterator[tuple[Any, str]]:
        connection, url = self._connection, self.url(path)
        key = url.removeprefix(f"{self._bucket}/")
        if key == url:
            bucket, key = _split(url)
            connection = connect(bucket, self.options)
        with connection.as_os_errors():
            yield connection.client, key

    def _put(self, path: str, data: bytes | memoryview, mode: Any) -> str:
        client, key = self._connection.client, self._prefix + path
        in_parts = mode == "overwrite" and len(data) > _PART_BYTES
        with self._connection.as_os_errors():
            return tag_of(
                client.put(key, data, mode=mode, use_multipart=in_parts, chunk_size=_PART_BYTES)
            )

    def _list(self, prefix: str, offset: str | None = None) -> Any:
        with self._connection.as_os_errors():
            return self._connection.client.list(prefix or None, offset=offset).collect()

    def _described(self, meta: Any) -> StoredFile:
        modified = int(meta["last_modified"].timestamp() * 1000)
        return StoredFile(meta["path"].removeprefix(self._prefix), meta["size"], modified)


def _resolved(url: str) -> str:
    """The URL without `..`, by which a branch or a clone names another table's file."""
    if "/../" not in url:
        return url
    bucket, key = _split(url)
    return bucket + posixpath.normpath(f"/{key}")


def _split(url: str) -> tuple[str, str]:
    parts = url.split("/")
    return "/".join(parts[:3]), "/".join(parts[3:])


class _RangeReader(io.RawIOBase):
    """A seekable file over range requests, so that pyarrow fetches only what it reads."""

    def __init__(self, store: ObjectStore, path: str, size: int) -> None:
        self._store, self._path, self._stated, self._position = store, path, size, 0

    @cached_property
    def _size(self) -> int:
        return self._stated or self._store.head(self._path).size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self._size if whence == io.SEEK_END else self._position
        self._position = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else start + size
        data = self._store.read_range(self._path, start, end) if start < end else b""
        self._position += len(data)
        return data
