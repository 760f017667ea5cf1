"""Listing and downloading landed files in an object store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import IO, Any, NamedTuple

from lakehouse_assets.errors import StorageError
from lakehouse_assets.storage.connection import Connection, connect, tag_of

# The client's time limits hold for each request, however large the object and slow the link.
RANGE_BYTES = 8 << 20

# An empty part, "." or "..", or a control character. The client cannot ask for such a key.
_ODD_KEY = re.compile(r"(?:^|/)\.{0,2}/|(?:^|/)\.{1,2}$|[\x00-\x1f\x7f]")
_ODD_KEY_MET = "Encountered object with invalid path"
_HADOOP_MARKER = "_$folder$"


class StoredObject(NamedTuple):
    key: str
    size: int
    stamp: str
    modified: int
    """In nanoseconds since 1970."""


@dataclass(frozen=True)
class Bucket:
    url: str
    options: Mapping[str, str] = field(repr=False, compare=False)
    odd_keys: list[str] = field(default_factory=list, repr=False, compare=False)
    """The objects that `listing` has passed over, since their keys are not paths."""

    @cached_property
    def _connection(self) -> Connection:
        return connect(self.url, self.options)

    def listing(self, prefix: str, after: str = "", until: str | None = None) -> list[StoredObject]:
        """The objects under the prefix, or those with keys above `after` and up to `until`."""
        with self._reaching(prefix):
            objects = self._objects(prefix, after)
            return list(takewhile(lambda it: it.key <= until, objects) if until else objects)

    def head(self, key: str) -> StoredObject | None:
        with self._reaching(key):
            return self._head(key)

    def download(self, key: str, size: int, target: IO[bytes]) -> None:
        """Download in ranges. Fails if the object is replaced meanwhile."""
        same: dict[str, str] = {}
        with self._reaching(key):
            for start in range(0, size, RANGE_BYTES):
                with self._connection.as_os_errors():
                    options = {"range": (start, min(start + RANGE_BYTES, size)), **same}
                    answer = self._connection.client.get(key, options=options)
                    same = {"if_match": tag} if (tag := answer.meta["e_tag"]) else {}
                    target.write(answer.bytes())

    def _objects(self, prefix: str, after: str) -> Iterator[StoredObject]:
        """List the objects. A page with an invalid key fails whole, so it is read key by key."""
        keys = None
        while True:
            try:
                with self._connection.as_os_errors():
                    for page in self._connection.client.list(
                        prefix or None, offset=after or None, chunk_size=1000
                    ):
                        for meta in page:
                            yield _described(meta)
                            after = meta["path"]
                return
            except OSError as error:
                if _ODD_KEY_MET not in str(error):
                    raise
                keys = keys or self._connection.keys_under(prefix)
                if keys is None:
                    raise OSError(f"{error}. Rename or delete that object.") from None
            is_past = False
            for key, size in (it for it in keys if it[0] > after):
                if _ODD_KEY.search(key):
                    is_past = True
                    self.odd_keys.extend([key] if size else [])
                elif found := self._head(key):
                    yield found
                    if is_past:
                        after = key
                        break
            else:
                return

    def _head(self, key: str) -> StoredObject | None:
        try:
            with self._connection.as_os_errors():
                return _described(self._connection.client.head(key))
        except FileNotFoundError:
            return None

    @contextmanager
    def _reaching(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"{self.url}/{key} cannot be read: {error}") from error


def without_folders(found: Sequence[StoredObject], prefix: str) -> list[StoredObject]:
    """The objects of a whole listing, without the markers that stand for folders."""
    folders = {prefix}
    if not all(it.size for it in found):
        for folder in {it.key.rpartition("/")[0] for it in found}:
            while folder and folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
    # The client drops the slash that ends a marker's key.
    return [it for it in found if it.size or not (it.key in folders or _HADOOP_MARKER in it.key)]


def _described(meta: Any) -> StoredObject:
    seconds = meta["last_modified"].timestamp()
    stamp = tag_of(meta) or f"{meta['size']}:{seconds:.0f}"
    return StoredObject(meta["path"], meta["size"], stamp, round(seconds * 1e6) * 1000)
