"""A Delta log that is listed and read once, so that the whole page shows one moment."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from lakehouse_assets.delta.log.files import Listing, Log, commit_path
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.errors import StorageError
from lakehouse_assets.model.locations import is_url

_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class PinnedLog(Log):
    _read_commits: dict[int, Commit] = field(default_factory=dict, compare=False, repr=False)

    def listing(self, start: int = 0) -> Listing:
        return self._listing

    def commit(self, version: int) -> Commit:
        if version not in self._read_commits:
            self._read_commits[version] = super().commit(version)
        return self._read_commits[version]

    def commit_time_ms(self, commit: Commit) -> int:
        listed = self._modified.get(commit_path(commit.version))
        if listed is None or commit.info.get("inCommitTimestamp"):
            return super().commit_time_ms(commit)
        return listed

    def fetch(self, versions: Sequence[int]) -> None:
        """Prefetch commits in parallel, if the table is in an object store."""

        def read(version: int) -> None:
            with suppress(OSError, StorageError):  # Whoever needs the commit meets it again.
                self.commit(version)

        if is_url(self.store.uri):
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                list(pool.map(read, versions))

    def has(self, path: str) -> bool:
        if path in self._modified:
            return True
        if is_url(self.store.uri) and not path.startswith("../"):
            return False
        try:
            # The log may spell a path absolutely, or through a link.
            self.store.modified_ms(path)
        except FileNotFoundError:
            return False
        return True

    @cached_property
    def _listing(self) -> Listing:
        return super().listing()

    @cached_property
    def _modified(self) -> dict[str, int]:
        self.listing()  # First, so that every file which its commits name is there already.
        return {file.path: file.modified_ms for file in self.store.walk()}
