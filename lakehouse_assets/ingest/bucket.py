"""Landed files in an object store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

from obstore.exceptions import BaseError
from obstore.store import from_url

from lakehouse_assets.errors import StorageError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

# delta-rs takes these among the storage options; obstore wants them apart.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_url",
    "timeout",
    "user_agent",
)
_DELTA_ONLY = ("aws_s3_allow_unsafe_rename", "aws_s3_locking_provider")


@dataclass(frozen=True)
class Bucket:
    url: str
    options: Mapping[str, str] = field(repr=False, compare=False)

    @cached_property
    def _store(self) -> "ObjectStore":
        config: Any = {}
        client: Any = {}
        for given, value in self.options.items():
            key = given.lower()
            bare = key.removeprefix("aws_").removeprefix("azure_").removeprefix("google_")
            if bare in _CLIENT_OPTIONS:
                client[bare] = value
            elif key not in _DELTA_ONLY:
                config[key] = value
        return from_url(self.url, config=config or None, client_options=client or None)

    def listing(self, prefix: str) -> Iterator[tuple[str, int, str]]:
        """Give the key, size and stamp of each object under the prefix."""
        with self._reaching(prefix):
            for page in self._store.list(prefix or None, chunk_size=1000):
                for meta in page:
                    yield meta["path"], meta["size"], _stamp(meta)

    def head(self, key: str) -> tuple[int, str] | None:
        """Give the object's size and stamp, if it exists."""
        with self._reaching(key):
            try:
                meta = self._store.head(key)
            except FileNotFoundError:
                return None
        return meta["size"], _stamp(meta)

    def download(self, key: str, target: IO[bytes]) -> None:
        with self._reaching(key):
            for piece in self._store.get(key).stream():
                target.write(piece)

    @contextmanager
    def _reaching(self, key: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise StorageError(
                f"{self.url}/{key} cannot be read: {cause}\nCheck the URL and storage_options."
            ) from error


def _stamp(meta: "ObjectMeta") -> str:
    # Azure quotes the tag in a HEAD answer, but not in a listing.
    tag = (meta["e_tag"] or "").strip('"')
    return tag or f"{meta['size']}:{meta['last_modified'].timestamp():.0f}"
