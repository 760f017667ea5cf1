"""Landed files in an object store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

from lakehouse_assets.delta.connection import Connection, connect, tag_of
from lakehouse_assets.errors import StorageError


@dataclass(frozen=True)
class Bucket:
    url: str
    options: Mapping[str, str] = field(repr=False, compare=False)

    @cached_property
    def _connection(self) -> Connection:
        return connect(self.url, self.options)

    def listing(self, prefix: str) -> Iterator[tuple[str, int, str]]:
        """Give the key, size and stamp of each object under the prefix."""
        with self._reaching(prefix), self._connection.as_os_errors():
            for page in self._connection.client.list(prefix or None, chunk_size=1000):
                for meta in page:
                    yield meta["path"], meta["size"], _stamp(meta)

    def head(self, key: str) -> tuple[int, str] | None:
        """Give the object's size and stamp, if it exists."""
        with self._reaching(key):
            try:
                with self._connection.as_os_errors():
                    meta = self._connection.client.head(key)
            except FileNotFoundError:
                return None
        return meta["size"], _stamp(meta)

    def download(self, key: str, target: IO[bytes]) -> None:
        with self._reaching(key), self._connection.as_os_errors():
            for piece in self._connection.client.get(key).stream():
                target.write(piece)

    @contextmanager
    def _reaching(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"{self.url}/{key} cannot be read: {error}") from error


def _stamp(meta: Any) -> str:
    return tag_of(meta) or f"{meta['size']}:{meta['last_modified'].timestamp():.0f}"
