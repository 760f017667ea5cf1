"""Consumers: the tables that read a table, and the versions that its vacuum must keep for them."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import msgspec
from msgspec.structs import asdict

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.state.expiry_note import first_unread
from lakehouse_assets.delta.state.files import STATE_APP, standing
from lakehouse_assets.errors import LakehouseError, StorageError
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.properties import MAX_LAG
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.backoff import attempts

CONSUMERS = f"{STATE_FOLDER}/consumers"


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    consumer: str
    version: int | None
    """None for a lookup."""
    at: int = 0


@dataclass(frozen=True)
class Hold:
    """A consumer, restore, branch or clone that needs this version and all later ones kept."""

    who: str
    version: int
    reason: str
    is_lapsed: bool = False
    """It is past the maximum lag, so nothing is kept for it any more."""
    sharer: str | None = None
    """The location of a branch or a clone that needs some files, and no version."""


def consumer_holds(
    snapshot: Snapshot, declared: Collection[str] = (), max_lag: timedelta | None = None
) -> list[Hold]:
    """A hold for each consumer with unread changes. `declared` names some that have no record."""
    log, holds = snapshot.log, []
    limit = retention.stated(snapshot.metadata, MAX_LAG) if max_lag is None else max_lag
    recorded = recorded_positions(log)
    for name in sorted({*recorded, *declared}):
        if (position := position_of(snapshot, name, recorded.get(name))) is None:
            continue
        commits = map(log.commit, range(first_unread(snapshot, *position), snapshot.version + 1))
        try:
            unread = next((commit for commit in commits if commit.changes_data), None)
        except FileNotFoundError:
            continue  # Its place is lost already.
        if unread is None:
            continue
        lag = timedelta(milliseconds=max(clock.now_ms() - log.commit_time_ms(unread), 0))
        behind = f"{name} has not read version {unread.version}, {retention.in_words(lag)} old"
        most = f"the maximum lag of {retention.in_words(limit)}"
        if lag >= limit:
            reason = f"{behind}. That is past {most}, so nothing is kept for it."
        else:
            reason = f"{behind}, so history is kept for it until it is refreshed or passes {most}."
        holds.append(Hold(name, unread.version - 1, reason, is_lapsed=lag >= limit))
    return holds


def position_of(source: Snapshot, name: str, recorded: int | None) -> tuple[int, str | None] | None:
    """The version that a consumer has read, and the digest of that version's files.

    The consumer's state comes before its record, which a restore leaves too far ahead.
    """
    with suppress(LakehouseError, OSError):
        if consumer := find_consumer(source.log, name):
            state = standing(consumer).content
            cursors = (
                it for it in (*state.cursors, *state.referenced) if it.id == source.metadata.id
            )
            return min(((it.version, it.files) for it in cursors), default=None)
    return None if recorded is None else (recorded, None)


def find_consumer(source: Log, name: str) -> Snapshot | None:
    """Open a consumer by name or location. None also in another bucket: we lack its credentials."""
    store = source.store
    if "/" in name.replace("\\", "/") and _bucket(name) != _bucket(store.uri):
        return None
    return find_snapshot(Catalog.around(source).named_or_at(name))


def is_beside(source: Log, consumer: Log) -> bool:
    """Whether both are in one catalog. Such tables refer to each other by name, so it can move."""
    return Catalog.around(source).root == Catalog.around(consumer).root


def is_ours(snapshot: Snapshot) -> bool:
    """Whether we created or refresh the table. We never write into another table's folder."""
    if STATE_APP in snapshot.transactions or snapshot.log.store.names(STATE_FOLDER):
        return True
    with suppress(FileNotFoundError):
        return snapshot.log.commit(0).info.get("engineInfo") == "lakehouse-assets"
    return False


def record_position(
    source: Snapshot, consumer: Snapshot, version: int | None, *, is_external: bool = False
) -> None:
    """Record in an input's folder how far a consumer has read. A stale record only keeps more.

    A lookup has no version, since it needs no history. An external input must be `is_ours`.
    """
    store, prefix = source.log.store, _prefix(source.log, consumer)
    name = f"{prefix}{'latest.lookup' if version is None else f'{version}.json'}"
    records = store.names(CONSUMERS)
    if is_external and not (records or is_ours(source)):
        return
    known = [each for each in records if each.startswith(prefix)]
    if name not in known:
        who = consumer.name if is_beside(source.log, consumer.log) else consumer.log.store.uri
        record = _Record(consumer=who, version=version, at=clock.now_ms())
        with suppress(FileExistsError):
            store.create(f"{CONSUMERS}/{name}", json.dumps(asdict(record)).encode())
    store.delete_all([f"{CONSUMERS}/{other}" for other in known if other != name])


def first_record(consumer: Snapshot, version: int) -> tuple[str, bytes]:
    """The path and content of a record for a consumer in its input's catalog."""
    record = _Record(consumer=consumer.name, version=version, at=clock.now_ms())
    return f"{CONSUMERS}/{consumer.metadata.id}@{version}.json", msgspec.json.encode(record)


def release(source: Log, consumer: Snapshot) -> None:
    for name in source.store.names(CONSUMERS):
        if name.startswith(_prefix(source, consumer)):
            source.store.delete(f"{CONSUMERS}/{name}")


def recorded_positions(log: Log) -> dict[str, int]:
    records = [(who, at) for who, at in _records(log, (".json",)) if at is not None]
    return dict(sorted(records, key=lambda it: -it[1]))


def recorded_readers(log: Log) -> set[str]:
    """All recorded consumers, lookups too: by name in this catalog, and else by location."""
    return {who for who, _ in _records(log, (".json", ".lookup"))}


def _records(log: Log, suffixes: tuple[str, ...]) -> list[tuple[str, int | None]]:
    for _ in attempts(10):
        names = [name for name in log.store.names(CONSUMERS) if name.endswith(suffixes)]
        with suppress(FileNotFoundError):  # A consumer has just moved on.
            return [_record(log, name) for name in names]
    raise StorageError(f"{log.name}: the records in {CONSUMERS} keep changing. Try again.")


def _prefix(source: Log, consumer: Snapshot) -> str:
    """The prefix of a consumer's records. A copy elsewhere has the same id but its own record."""
    place = "" if is_beside(source, consumer.log) else f"-{digest_of(consumer.log.store.uri)}"
    return f"{consumer.metadata.id}{place}@"


def _bucket(location: str) -> list[str]:
    return location.split("/")[:3] if is_url(location) else []


def _record(log: Log, name: str) -> tuple[str, int | None]:
    try:
        record = msgspec.convert(json.loads(log.store.read(f"{CONSUMERS}/{name}")), _Record)
        if record.version is None and name.endswith(".json"):
            raise ValueError(name)
        return record.consumer, record.version
    except ValueError:
        raise StorageError(
            f"{log.name}: {CONSUMERS}/{name} is damaged, so there is no telling what that consumer "
            "needs. Delete the file, and refresh the table's consumers."
        ) from None
