"""What a store provides: the files of one table, by relative path. Failures are `OSError`."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import IO, Any, NamedTuple, Protocol

import polars as pl


class StoredFile(NamedTuple):
    path: str
    size: int
    modified_ms: int


class Store(Protocol):
    uri: str
    options: dict[str, str] | None

    def url(self, path: str) -> str:
        """The file's absolute path or URL."""

    def scan_parquet(self, paths: Sequence[str], **how: Any) -> pl.LazyFrame:
        """`pl.scan_parquet` with the store's credentials and settings."""

    def prefetch(self, path: str, size: int) -> None:
        """Hint that an immutable file of about this size is about to be read."""

    def open(self, path: str, size: int = 0) -> IO[bytes] | Any:
        """Open a file for reading. Passing its `size` saves a request."""

    def read(self, path: str) -> bytes: ...

    def read_tagged(self, path: str) -> tuple[bytes, str]:
        """A file's content and its ETag, which is empty if the store has none."""

    def write(self, path: str, data: bytes | memoryview) -> None:
        """Write a file that no commit refers to yet. It is durable after `sync`."""

    def stage(self, path: str, data: bytes | memoryview, pool: Executor) -> Future[None]:
        """`write` and `sync` in the background, on `pool`. The file can be read at once."""

    def create(self, path: str, data: bytes) -> str | None:
        """Create a file atomically and durably, and return its ETag. Raises `FileExistsError`."""

    def replace(self, path: str, data: bytes) -> None:
        """Overwrite a file atomically and durably."""

    def replace_if(self, path: str, data: bytes, outdated: Callable[[bytes], bool]) -> None:
        """Compare and swap: create the file, or replace it if its content is `outdated`."""

    def sync(self, path: str) -> None:
        """Flush a file and its folder's entry to disk."""

    def delete(self, path: str) -> None: ...

    def delete_all(self, paths: Sequence[str]) -> None:
        """Delete files: in order on a disk, and in concurrent batches on an object store."""

    def names(self, folder: str) -> list[str]:
        """The names of the files and folders in a folder; none if it is missing."""

    def tags(self, folder: str, after: str = "") -> dict[str, str]:
        """The ETag of each file in a folder whose name sorts after `after`."""

    def modified_ms(self, path: str) -> int: ...

    def can_read(self, path: str) -> bool:
        """Whether an immutable file still exists, in the store or in memory."""

    def walk(self, folder: str = "") -> list[StoredFile]:
        """Every file under a folder. Symbolic links are neither listed nor followed."""

    def prune(self, folder: str) -> None:
        """Remove a subfolder of the table and its parents, as far as they are empty."""
