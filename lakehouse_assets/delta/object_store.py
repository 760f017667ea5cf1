"""A table's folder on an object store."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import IO, Any
from urllib.parse import unquote

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import from_url

from lakehouse_assets.delta.store import StoredFile
from lakehouse_assets.model.locations import is_url

# obstore takes these apart from the store's own settings.
_CLIENT_OPTIONS = ("allow_http", "allow_invalid_certificates", "timeout", "connect_timeout")

_uploads: dict[str, Future[None]] = {}
"""By URL, the staged files that have not arrived. Whoever reads one waits for it."""


@lru_cache(maxsize=32)
def _client(bucket: str, options: frozenset[tuple[str, str]], _environment: object) -> Any:
    config: Any = {key.lower(): value for key, value in options}
    client: Any = {
        name: config.pop(key)
        for name in _CLIENT_OPTIONS
        for key in (name, f"aws_{name}", f"azure_{name}")
        if key in config
    }
    return from_url(bucket, config=config or None, client_options=client or None)


class ObjectStore:
    def __init__(self, uri: str, options: Mapping[str, str] | None) -> None:
        self.uri = uri
        self.options: dict[str, str] | None = dict(options) if options else None
        bucket = uri if uri.startswith("http") else "/".join(uri.split("/")[:3])
        self._prefix = f"{unquote(uri.removeprefix(bucket))}/".lstrip("/")
        environment = tuple(
            it for it in os.environ.items() if it[0].startswith(("AWS_", "AZURE_", "GOOGLE_"))
        )
        with self._as_os_errors():
            self._store = _client(bucket, frozenset((options or {}).items()), environment)

    def url(self, path: str) -> str:
        self._await(path)
        return path if is_url(path) else f"{self.uri}/{path}"

    def open(self, path: str, size: int = 0) -> IO[bytes] | Any:
        return _RangeReader(self, path, size)

    def read(self, path: str) -> bytes:
        return self.read_tagged(path)[0]

    def read_tagged(self, path: str) -> tuple[bytes, str]:
        self._await(path)
        with self._as_os_errors():
            found = obstore.get(self._store, self._prefix + path)
            tag = _tag(found.meta)
            return bytes(found.bytes()), tag

    def read_range(self, path: str, start: int, end: int) -> bytes:
        self._await(path)
        with self._as_os_errors():
            return bytes(obstore.get_range(self._store, self._prefix + path, start=start, end=end))

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._as_os_errors():
            obstore.put(self._store, self._prefix + path, bytes(data))

    def stage(self, path: str, data: bytes | memoryview, pool: Executor) -> Future[None]:
        def forget(done: Future[None]) -> None:
            if done.exception() is None:
                _uploads.pop(url, None)

        url = f"{self.uri}/{path}"
        upload = _uploads[url] = pool.submit(self.write, path, data)
        upload.add_done_callback(forget)
        return upload

    def create(self, path: str, data: bytes) -> str | None:
        key = self._prefix + path
        with self._as_os_errors():
            return _tag(obstore.put(self._store, key, data, mode="create", use_multipart=False))

    def replace(self, path: str, data: bytes) -> None:
        self.write(path, data)

    def sync(self, path: str) -> None:
        """An object is durable once it is stored."""

    def delete(self, path: str) -> None:
        if upload := _uploads.pop(f"{self.uri}/{path}", None):
            wait([upload])
        with suppress(FileNotFoundError), self._as_os_errors():
            obstore.delete(self._store, self._prefix + path)

    def names(self, folder: str) -> list[str]:
        with self._as_os_errors():
            listed = obstore.list_with_delimiter(self._store, self._prefix + folder or None)
        paths = [*listed["common_prefixes"], *(item["path"] for item in listed["objects"])]
        return [path.rstrip("/").rsplit("/", 1)[-1] for path in paths]

    def tags(self, folder: str, after: str = "") -> dict[str, str]:
        start = f"{self._prefix}{folder}/"
        listed = self._list(start, start + after if after else None)
        found = {it["path"].removeprefix(start): _tag(it) for it in listed}
        return {name: tag for name, tag in found.items() if "/" not in name}

    def head(self, path: str) -> StoredFile:
        self._await(path)
        with self._as_os_errors():
            return self._described(obstore.head(self._store, self._prefix + path))

    def modified_ms(self, path: str) -> int:
        return self.head(path).modified_ms

    def walk(self, folder: str = "") -> list[StoredFile]:
        return [self._described(it) for it in self._list(self._prefix + folder)]

    def prune(self, folder: str) -> None:
        """An object store has no folders."""

    def _list(self, prefix: str, offset: str | None = None) -> Sequence[Any]:
        with self._as_os_errors():
            return obstore.list(self._store, prefix or None, offset=offset).collect()

    def _described(self, meta: Any) -> StoredFile:
        modified = int(meta["last_modified"].timestamp() * 1000)
        return StoredFile(meta["path"].removeprefix(self._prefix), meta["size"], modified)

    def _await(self, path: str) -> None:
        if upload := _uploads.get(f"{self.uri}/{path}"):
            upload.result()

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except AlreadyExistsError:
            raise FileExistsError(self.uri) from None
        except BaseError as error:
            message = str(error).split("\n\nDebug source")[0]
            for key, value in (self.options or {}).items():
                if value and any(word in key.lower() for word in ("key", "secret", "token", "sas")):
                    message = message.replace(value, "***")
            raise OSError(message) from None


def _tag(meta: Any) -> str:
    # Azure quotes the tag in an answer's header, but not in a listing.
    return str(meta["e_tag"] or "").strip('"')


class _RangeReader(io.RawIOBase):
    """Lets pyarrow fetch a footer or a row group alone."""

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
