"""A table's folder on an object store."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import from_url

from lakehouse_assets.delta.store import StoredFile
from lakehouse_assets.model.locations import is_url

# obstore takes these apart from the store's own settings.
_CLIENT_OPTIONS = ("allow_http", "allow_invalid_certificates", "timeout", "connect_timeout")


class ObjectStore:
    def __init__(self, uri: str, options: Mapping[str, str] | None) -> None:
        self.uri = uri
        self.options: dict[str, str] | None = dict(options) if options else None
        config: Any = {key.lower(): value for key, value in (options or {}).items()}
        client: Any = {
            name: config.pop(key)
            for name in _CLIENT_OPTIONS
            for key in (name, f"aws_{name}", f"azure_{name}")
            if key in config
        }
        with self._as_os_errors():
            self._store = from_url(uri, config=config or None, client_options=client or None)

    def url(self, path: str) -> str:
        return path if is_url(path) else f"{self.uri}/{path}"

    def open(self, path: str) -> IO[bytes] | Any:
        with self._as_os_errors():
            size = obstore.head(self._store, path)["size"]
        return _RangeReader(self, path, size)

    def read(self, path: str) -> bytes:
        with self._as_os_errors():
            return bytes(obstore.get(self._store, path).bytes())

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._as_os_errors():
            return bytes(obstore.get_range(self._store, path, start=start, end=end))

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._as_os_errors():
            obstore.put(self._store, path, bytes(data))

    def create(self, path: str, data: bytes) -> None:
        with self._as_os_errors():
            obstore.put(self._store, path, data, mode="create", use_multipart=False)

    def replace(self, path: str, data: bytes) -> None:
        self.write(path, data)

    def sync(self, path: str) -> None:
        """An object is durable once it is stored."""

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self._as_os_errors():
            obstore.delete(self._store, path)

    def names(self, folder: str) -> list[str]:
        with self._as_os_errors():
            listed = obstore.list_with_delimiter(self._store, folder or None)
        paths = [*listed["common_prefixes"], *(item["path"] for item in listed["objects"])]
        return [path.rstrip("/").rsplit("/", 1)[-1] for path in paths]

    def modified_ms(self, path: str) -> int:
        with self._as_os_errors():
            return int(obstore.head(self._store, path)["last_modified"].timestamp() * 1000)

    def walk(self, folder: str = "") -> list[StoredFile]:
        with self._as_os_errors():
            return [
                StoredFile(it["path"], it["size"], int(it["last_modified"].timestamp() * 1000))
                for page in obstore.list(self._store, folder or None, chunk_size=1000)
                for it in page
            ]

    def prune(self, folder: str) -> None:
        """An object store has no folders."""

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


class _RangeReader(io.RawIOBase):
    """Lets pyarrow fetch a footer or a row group alone."""

    def __init__(self, store: ObjectStore, path: str, size: int) -> None:
        self._store, self._path, self._size, self._position = store, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        if start >= self._position:
            return b""
        return self._store.read_range(self._path, start, self._position)
