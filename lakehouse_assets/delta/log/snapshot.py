"""A table at one version.

The log is replayed here because delta-rs does not hand out raw file actions (their tags and
unparsed statistics), and a file must be committed again whole when its deletion vector changes.
"""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import ClassVar

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.features.table_features import check_readable
from lakehouse_assets.delta.log.borrowing import native_identity
from lakehouse_assets.delta.log.files import DamagedCheckpointError, Listing, Log, commit_path
from lakehouse_assets.delta.protocol.actions import Commit, DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.errors import DeclarationError, HistoryError, StorageError, TableNotFoundError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.storage.caching import SharedCache
from lakehouse_assets.storage.store import fetch_each, open_store

# Further behind than this, a checkpoint is quicker than replaying the commits.
_MOST_COMMITS_TO_CATCH_UP = 30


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
        """The number of live rows, or None if a file has no statistics."""
        if any(file.stored_rows is None for file in self.files):
            return None
        return sum((file.stored_rows or 0) - file.dead_rows for file in self.files)

    @property
    def cluster_by(self) -> tuple[str, ...]:
        return clustering.logical_names(self.metadata, clustering.stored_keys(self.domains))

    def after(self, commit: Commit) -> "Snapshot":
        replay = LogReplay.of(self)
        replay.apply(commit.actions)
        return replay.snapshot(self.log, commit.version, commit)


@dataclass(frozen=True)
class _Cached:
    """The latest snapshot of a table that this process has loaded."""

    by_table: ClassVar[SharedCache["_Cached"]] = SharedCache(capacity=100_000)
    """Weighed in data files."""

    snapshot: Snapshot
    start: int
    """The version of the newest checkpoint at that time, or 0."""
    stamps: Mapping[int, str]
    """The stamps of the commits from `start` on. The snapshot is valid while they all match."""

    def advanced(self, log: Log, listing: Listing) -> Snapshot | None:
        """The latest snapshot, or None if the log has diverged or a checkpoint is quicker."""
        behind = max(listing.checkpoints, default=0) - self.snapshot.version
        if behind > _MOST_COMMITS_TO_CATCH_UP or self.start not in (0, *listing.checkpoints):
            return None
        with suppress(FileNotFoundError, StorageError):
            if any(
                at not in listing.commits or log.stamp(at) != it for at, it in self.stamps.items()
            ):
                return None
            if self.snapshot.version == listing.latest:
                return _cache(replace(self.snapshot, log=log), listing, self.stamps)
            replay = LogReplay.of(self.snapshot)
            snapshot = _replay(log, listing, listing.latest, replay, self.snapshot.version + 1)
            return _cache(snapshot, listing, {**self.stamps, **replay.stamps})
        return None


def files_digest(files: Iterable[DataFile]) -> str:
    """A hash of the files' paths and deletion vectors, in any order."""
    listed = "\n".join(sorted(" ".join(native_identity(file)) for file in files))
    return hashlib.sha256(listed.encode()).hexdigest()[:32]


def first_snapshot(log: Log, commit: Commit) -> Snapshot:
    replay = LogReplay()
    replay.apply(commit.actions)
    return replay.snapshot(log, commit.version, commit)


def find_snapshot(log: Log) -> Snapshot | None:
    """The latest version, or None where there is no table."""
    cached = _Cached.by_table.get((log.store.uri, log.name))
    start = cached.start if cached else log.last_checkpoint()
    listing = log.listing(start)
    if cached and (snapshot := cached.advanced(log, listing)):
        return snapshot
    replay, first = _from_checkpoint(log, listing, listing.latest)
    if start and not first:
        listing = log.listing()
        replay, first = _from_checkpoint(log, listing, listing.latest)
    if listing.latest < 0:
        return None
    return _cache(_replay(log, listing, listing.latest, replay, first), listing, replay.stamps)


def _cache(snapshot: Snapshot, listing: Listing, stamps: Mapping[int, str]) -> Snapshot:
    # Without a time or an id in it, another history could end in the very same commit.
    if snapshot.commit and snapshot.commit.info.keys() & {"timestamp", "txnId"}:
        start = max(listing.checkpoints, default=0)
        kept, store = snapshot, snapshot.log.store
        if is_url(store.uri):  # A new store has no prefetched files and no credentials.
            kept = replace(snapshot, log=Log(snapshot.name, open_store(store.uri)))
        cached = _Cached(kept, start, {at: stamp for at, stamp in stamps.items() if at >= start})
        _Cached.by_table.put((store.uri, snapshot.name), cached, 100 + len(snapshot.files))
    return snapshot


def load_snapshot(log: Log, version: int | None = None) -> Snapshot:
    if version is None:
        if (snapshot := find_snapshot(log)) is None:
            raise _not_found(log)
        return snapshot
    listing = existing(log)
    check_version(log, version)
    if not listing.oldest_snapshot <= version <= listing.latest:
        raise HistoryError(
            f"{log.name}: there is no version {version}. "
            f"The log has versions {listing.oldest_snapshot} to {listing.latest}."
        )
    return _replay(log, listing, version, *_from_checkpoint(log, listing, version))


def check_version(log: Log, version: object) -> None:
    if not isinstance(version, Integral):
        raise DeclarationError(
            f"{log.name}: a version is a whole number, not {version!r}. A time goes in timestamp=."
        )


def existing(log: Log) -> Listing:
    listing = log.listing()
    if listing.latest < 0:
        raise _not_found(log)
    return listing


def _not_found(log: Log) -> TableNotFoundError:
    return TableNotFoundError(
        f"{log.name}: there is no Delta table at {log.store.uri}. "
        "Check the name and the root, or create or refresh the table first."
    )


def _replay(log: Log, listing: Listing, version: int, replay: "LogReplay", start: int) -> Snapshot:
    commit = None
    try:
        for commit, stamp in fetch_each(log.store, log.stamped, range(start, version + 1)):
            replay.apply(commit.actions)
            replay.stamps[commit.version] = stamp
    except FileNotFoundError:
        gap = commit_path(commit.version + 1 if commit else start)
        passed = [names[0] for at, names in listing.checkpoints.items() if start <= at <= version]
        also = f", and its checkpoint {max(passed)} is damaged" if passed else ""
        raise StorageError(
            f"{log.name}: version {version} cannot be put together, because the log has a gap: "
            f"{gap} is missing{also}. Restore {'either' if passed else 'it'} from a backup."
        ) from None
    if commit is None and version in listing.commits:
        commit, replay.stamps[version] = log.stamped(version)
    return replay.snapshot(log, version, commit)


def _from_checkpoint(log: Log, listing: Listing, version: int) -> tuple["LogReplay", int]:
    for at in sorted((at for at in listing.checkpoints if at <= version), reverse=True):
        replay = LogReplay()
        try:
            replay.apply(list(log.checkpoint(listing.checkpoints[at])))
        except (DamagedCheckpointError, FileNotFoundError):
            continue  # Torn by a power cut, or just cleaned up; an older start gives the same.
        return replay, at + 1
    return LogReplay(), 0


@dataclass
class LogReplay:
    """A table's state, built up by applying the actions of one commit after another."""

    protocol: Json | None = None
    metadata: Json | None = None
    transactions: dict[str, int] = field(default_factory=dict)
    files: dict[str, DataFile] = field(default_factory=dict)
    domains: dict[str, str] = field(default_factory=dict)
    stamps: dict[int, str] = field(default_factory=dict)
    parsed: Metadata | None = None

    @classmethod
    def of(cls, base: Snapshot) -> "LogReplay":
        files = {file.path: file for file in base.files}
        applications, domains = dict(base.transactions), dict(base.domains)
        metadata = base.metadata
        return cls(base.protocol, metadata.action, applications, files, domains, parsed=metadata)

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

    def definition(self, log: Log, version: int) -> tuple[Json, Metadata]:
        """The protocol and the metadata. Each stays the same object until an action replaces it."""
        if self.protocol is None or self.metadata is None:
            raise StorageError(
                f"{log.name}: the log has no protocol or no metadata at version {version}. "
                "Restore the _delta_log folder from a backup."
            )
        if self.parsed is None or self.parsed.action is not self.metadata:
            self.parsed = Metadata(log.name, self.metadata)
        return self.protocol, self.parsed

    def snapshot(self, log: Log, version: int, commit: Commit | None) -> Snapshot:
        protocol, metadata = self.definition(log, version)
        check_readable(log.name, protocol)
        # Oldest first, so that a scan gives rows in about the order that they were written in.
        files = sorted(
            self.files.values(),
            key=lambda file: (file.action.get("modificationTime", 0), file.path),
        )
        return Snapshot(
            log, version, protocol, metadata, tuple(files), self.transactions, commit, self.domains
        )
