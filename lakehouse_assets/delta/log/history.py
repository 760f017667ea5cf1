"""Table history and time travel, by version or by timestamp."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, existing, load_snapshot
from lakehouse_assets.delta.log.vector_names import vector_path
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import fetch_each

_TEXT_MAP = pl.Map(pl.String, pl.String)
_HISTORY = {
    "version": pl.Int64(),
    "timestamp": pl.Datetime("us", "UTC"),
    "operation": pl.String(),
    "parameters": _TEXT_MAP,
    "metrics": _TEXT_MAP,
    "engine": pl.String(),
}


def history(log: Log) -> pl.DataFrame:
    listing = existing(log)
    commits = log.commits(range(listing.latest, listing.oldest_commit - 1, -1))
    rows = [
        (
            commit.version,
            clock.to_datetime(log.commit_time_ms(commit)),
            _text(commit.info.get("operation")),
            _as_text(commit.info.get("operationParameters")),
            _as_text(commit.info.get("operationMetrics")),
            _text(commit.info.get("engineInfo")),
        )
        for commit in commits
    ]
    return pl.DataFrame(
        [
            pl.Series(name, [row[i] for row in rows], _HISTORY[name])
            for i, name in enumerate(_HISTORY)
        ]
    )


def _as_text(values: Any) -> dict[str, str]:
    """A `commitInfo` object as a map of strings. The protocol allows any JSON there."""
    pairs = values.items() if isinstance(values, dict) else ()
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in pairs}


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def past_snapshot(log: Log, version: int | None, timestamp: datetime | str | None) -> Snapshot:
    """The snapshot at a version or a timestamp. Raises if one of its files was vacuumed."""
    if version is not None and timestamp is not None:
        raise DeclarationError(f"{log.name}: give a version or a timestamp, not both.")
    snapshot = load_snapshot(log, version if timestamp is None else _version_at(log, timestamp))
    check_whole(snapshot)
    return snapshot


def check_whole(snapshot: Snapshot) -> None:
    log = snapshot.log
    if (missing := missing_file(log, snapshot.files)) is None:
        return
    latest = existing(log).latest
    later = range(snapshot.version + 1, latest + 1)
    whole = later.start + bisect_left(
        later, True, key=lambda at: missing_file(log, load_snapshot(log, at).files) is None
    )
    left = f"Versions {whole} to {latest} can be read." if whole <= latest else "Restore it."
    raise HistoryError(
        f"{log.name}: version {snapshot.version} was vacuumed; {missing} is gone. {left}"
    )


def paths_of(file: DataFile) -> list[str]:
    """The paths of a data file and of its deletion vector's file, if it has one."""
    return list(filter(None, (file.path, vector_path(file.vector) if file.vector else None)))


def missing_file(log: Log, files: Iterable[DataFile]) -> str | None:
    def if_missing(path: str) -> str | None:
        return None if log.store.can_read(path) else path

    paths = dict.fromkeys(path for file in files for path in paths_of(file))
    return next(filter(None, fetch_each(log.store, if_missing, paths)), None)


def _version_at(log: Log, timestamp: datetime | str) -> int:
    try:
        moment = timestamp if isinstance(timestamp, datetime) else datetime.fromisoformat(timestamp)
    except (ValueError, TypeError):
        raise DeclarationError(
            f"{log.name}: {timestamp!r} is not a timestamp. Pass a datetime, or text such as "
            '"2026-01-22T10:00:00Z".'
        ) from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    listing = existing(log)
    versions = range(max(listing.oldest_snapshot, listing.oldest_commit), listing.latest + 1)

    def time_of(version: int) -> int:
        return log.commit_time_ms(log.commit(version))

    time_ms = (moment - clock.EPOCH) // timedelta(milliseconds=1)
    # Commits from before in-commit timestamps have their files' times, which a copy renews.
    since = load_snapshot(log).metadata.properties.get("delta.inCommitTimestampEnablementVersion")
    if since and int(since) in versions and time_of(int(since)) <= time_ms:
        versions = range(int(since), versions.stop)
    index = bisect_right(versions, time_ms, key=time_of)
    if index > 0:
        return versions[index - 1]
    if not versions:
        raise HistoryError(f"{log.name}: the log holds no commit times. Travel by version.")
    first, last = (clock.to_datetime(time_of(at)).isoformat() for at in (versions[0], versions[-1]))
    raise HistoryError(
        f"{log.name}: {moment.isoformat()} is before the first commit in the log. It has versions "
        f"{versions[0]} to {versions[-1]}, from {first} to {last}."
    )
