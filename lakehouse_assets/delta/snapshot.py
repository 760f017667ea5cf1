"""A table at one version.

The log is replayed here because delta-rs does not hand out raw file actions (their tags and
unparsed statistics), and a file must be committed again whole when its deletion vector changes.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral

import pyarrow as pa

from lakehouse_assets.delta import clustering
from lakehouse_assets.delta.actions import Commit, DataFile, Json
from lakehouse_assets.delta.features import check_readable
from lakehouse_assets.delta.log import Listing, Log
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.errors import DeclarationError, HistoryError, StorageError, TableNotFoundError


@dataclass(frozen=True, eq=False)
class Snapshot:
    log: Log
    version: int
    protocol: Json
    metadata: Metadata
    files: tuple[DataFile, ...]
    transactions: Mapping[str, int]
    commit: Commit | None
    """The commit that made this version, unless it has expired."""
    domains: Mapping[str, str]
    """The configuration of each metadata domain."""

    @property
    def name(self) -> str:
        return self.log.name

    @property
    def rows(self) -> int | None:
        """None if a file has no statistics."""
        if any(file.stored_rows is None for file in self.files):
            return None
        return sum((file.stored_rows or 0) - file.dead_rows for file in self.files)

    @property
    def cluster_by(self) -> tuple[str, ...]:
        return clustering.logical_names(self.metadata, clustering.stored_keys(self.domains))

    def after(self, commit: Commit) -> "Snapshot":
        replay = _Replay(self.protocol, self.metadata.action, dict(self.transactions))
        replay.domains = dict(self.domains)
        replay.files = {file.path: file for file in self.files}
        replay.apply(commit.actions)
        return replay.snapshot(self.log, commit.version, commit)


def files_digest(files: Iterable[DataFile]) -> str:
    """Equal for two versions that consist of the same logical files."""
    listed = "\n".join(sorted(" ".join(file.identity) for file in files))
    return hashlib.sha256(listed.encode()).hexdigest()[:32]


def first_snapshot(log: Log, commit: Commit) -> Snapshot:
    replay = _Replay()
    replay.apply(commit.actions)
    return replay.snapshot(log, commit.version, commit)


def find_snapshot(log: Log) -> Snapshot | None:
    """The latest version, or None where there is no table."""
    listing = log.listing()
    return None if listing.latest < 0 else _replay(log, listing, listing.latest)


def load_snapshot(log: Log, version: int | None = None) -> Snapshot:
    listing = existing(log)
    if version is not None:
        check_version(log, version)
    if version is not None and not listing.oldest_snapshot <= version <= listing.latest:
        raise HistoryError(
            f"{log.name}: there is no version {version}. "
            f"The log has versions {listing.oldest_snapshot} to {listing.latest}."
        )
    return _replay(log, listing, listing.latest if version is None else version)


def check_version(log: Log, version: object) -> None:
    if not isinstance(version, Integral):
        raise DeclarationError(
            f"{log.name}: a version is a whole number, not {version!r}. A time goes in timestamp=."
        )


def existing(log: Log) -> Listing:
    listing = log.listing()
    if listing.latest < 0:
        raise TableNotFoundError(
            f"{log.name}: there is no Delta table at {log.store.uri}. "
            "Check the name and the root, or create or refresh the table first."
        )
    return listing


def _replay(log: Log, listing: Listing, version: int) -> Snapshot:
    replay, start = _from_checkpoint(log, listing, version)
    commit = None
    try:
        for number in range(start, version + 1):
            commit = log.commit(number)
            replay.apply(commit.actions)
    except FileNotFoundError as error:
        raise StorageError(
            f"{log.name}: version {version} cannot be put together, because the log has a gap "
            f"({error}). Restore the missing file from a backup."
        ) from None
    if commit is None and version in listing.commits:
        commit = log.commit(version)
    return replay.snapshot(log, version, commit)


def _from_checkpoint(log: Log, listing: Listing, version: int) -> tuple["_Replay", int]:
    for at in sorted((at for at in listing.checkpoints if at <= version), reverse=True):
        replay = _Replay()
        try:
            replay.apply(list(log.checkpoint(listing.checkpoints[at])))
        except (pa.ArrowInvalid, FileNotFoundError):
            continue  # Torn by a power cut, or just cleaned up; an older start gives the same.
        return replay, at + 1
    return _Replay(), 0


@dataclass
class _Replay:
    protocol: Json | None = None
    metadata: Json | None = None
    transactions: dict[str, int] = field(default_factory=dict)
    files: dict[str, DataFile] = field(default_factory=dict)
    domains: dict[str, str] = field(default_factory=dict)

    def apply(self, actions: Iterable[Json]) -> None:
        added = []
        for action in actions:
            if add := action.get("add"):
                added.append(DataFile(add))
            elif remove := action.get("remove"):
                file = DataFile(remove)
                if (live := self.files.get(file.path)) and live.identity == file.identity:
                    del self.files[file.path]
            elif transaction := action.get("txn"):
                self.transactions[transaction["appId"]] = transaction["version"]
            elif domain := action.get("domainMetadata"):
                self.domains[domain["domain"]] = domain["configuration"]
                if domain.get("removed"):
                    del self.domains[domain["domain"]]
            else:
                self.metadata = action.get("metaData") or self.metadata
                self.protocol = action.get("protocol") or self.protocol
        self.files.update((file.path, file) for file in added)

    def snapshot(self, log: Log, version: int, commit: Commit | None) -> Snapshot:
        if self.protocol is None or self.metadata is None:
            raise StorageError(
                f"{log.name}: the log has no protocol or no metadata at version {version}. "
                "Restore the _delta_log folder from a backup."
            )
        check_readable(log.name, self.protocol)
        # Oldest first, so that a scan gives rows in about the order that they were written in.
        files = sorted(
            self.files.values(),
            key=lambda file: (file.action.get("modificationTime", 0), file.path),
        )
        metadata = Metadata(log.name, self.metadata)
        return Snapshot(
            log,
            version,
            self.protocol,
            metadata,
            tuple(files),
            self.transactions,
            commit,
            self.domains,
        )
