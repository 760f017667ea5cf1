"""The tables that read a table, and how much of its past they still need."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from lakehouse_assets.delta import clock, retention
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.expiry import first_unread
from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.state import HELPER_FOLDER, objects_in, standing
from lakehouse_assets.errors import LakehouseError, StorageError
from lakehouse_assets.model.properties import MAX_LAG

CONSUMERS = f"{HELPER_FOLDER}/consumers"


@dataclass(frozen=True)
class Hold:
    """Someone needs this version and all that follows it."""

    who: str
    version: int
    reason: str
    is_lapsed: bool = False
    """It is so far behind that nothing is kept for it any more."""


def consumer_holds(
    snapshot: Snapshot, declared: Collection[str] = (), max_lag: timedelta | None = None
) -> list[Hold]:
    """One for each consumer that has changes to read. `declared` may not have left a record."""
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

    Its own state knows best: a restore takes that back, and leaves the record ahead.
    """
    store = source.log.store
    try:
        root = store.uri.replace("\\", "/").rsplit("/", 2)[0]
        if consumer := find_snapshot(Catalog(root, store.options).named(name)):
            cursors = (
                (each["version"], each.get("files"))
                for each in objects_in(standing(consumer).content)
                if each.get("id") == source.metadata.id and "version" in each
            )
            return min(cursors, key=lambda cursor: cursor[0], default=None)
    except LakehouseError:
        pass
    return None if recorded is None else (recorded, None)


def recorded_positions(log: Log) -> dict[str, int]:
    for _ in range(10):
        names = [name for name in log.store.names(CONSUMERS) if name.endswith(".json")]
        try:
            records = sorted((_record(log, name) for name in names), key=lambda it: -it[1])
        except FileNotFoundError:
            continue  # A consumer has just moved on.
        return dict(records)
    raise StorageError(f"{log.name}: the records in {CONSUMERS} keep changing. Try again.")


def _record(log: Log, name: str) -> tuple[str, int]:
    try:
        record = json.loads(log.store.read(f"{CONSUMERS}/{name}"))
        return str(record["consumer"]), int(record["version"])
    except (ValueError, LookupError, TypeError):
        raise StorageError(
            f"{log.name}: {CONSUMERS}/{name} is damaged, so there is no telling what that consumer "
            "needs. Delete the file, and refresh the table's consumers."
        ) from None
