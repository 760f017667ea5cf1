"""What a table's files still show of the commits that have expired from its log."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.actions import DataFile
from lakehouse_assets.delta.change_files import uncancelled
from lakehouse_assets.delta.log import DamagedCheckpointError
from lakehouse_assets.delta.reading import stored_rows
from lakehouse_assets.delta.recent import Recent
from lakehouse_assets.delta.scanning import reader
from lakehouse_assets.delta.snapshot import Snapshot, files_digest

_MOST_WITNESSES = 8

# A sensor asks at every tick, and the answer takes reading rows.
_compared: Recent[bool] = Recent(capacity=1000)


def witnesses_of(new_files: Iterable[DataFile]) -> list[str]:
    """Marks of files that no earlier version had, so that a restore to one takes them all out."""
    return sorted(_mark(*file.identity) for file in new_files)[:_MOST_WITNESSES]


def has_witness(snapshot: Snapshot, witnesses: Collection[str]) -> bool:
    return any(
        _mark(file.path, vector) in witnesses
        for file in snapshot.files
        for vector in {"", file.identity[1]}
    )


def last_delivery(snapshot: Snapshot) -> int | None:
    if "_delivery" not in snapshot.metadata.columns:
        return None
    rows = reader(snapshot, ["_delivery"]).scan(snapshot.files)
    found: int | None = rows.select(pl.col("_delivery").max()).collect().item()
    return found


def has_same_rows(snapshot: Snapshot, application: str, digest: str) -> bool:
    """Whether its rows are provably those of the files that the application's last commit left.

    `digest` is theirs. It takes a checkpoint that remembers them, and that none is vacuumed.
    """
    key = snapshot.log.store.uri, digest, files_digest(snapshot.files)
    if (same := _compared.get(key)) is None:
        same = False
        with suppress(FileNotFoundError, DamagedCheckpointError):
            gone, come = _swapped_since(snapshot, application)
            then = [*gone, *(file for file in snapshot.files if file not in come)]
            same = files_digest(then) == digest and _hold_the_same(snapshot, gone, [*come])
        _compared.put(key, same, 1)
    return same


def _swapped_since(snapshot: Snapshot, application: str) -> tuple[list[DataFile], set[DataFile]]:
    """A guess, from times, at the files that went and came after the application's last commit."""
    log = snapshot.log
    names = log.listing().checkpoints.get(snapshot.version, ())
    actions = list(log.checkpoint(names, ["txn", "remove"]))
    commits = (each["txn"] for each in actions if "txn" in each)
    time = next((it.get("lastUpdated") or 0 for it in commits if it["appId"] == application), 0)
    removed = (DataFile(each["remove"]) for each in actions if "remove" in each)
    gone = [file for file in removed if (file.action.get("deletionTimestamp") or 0) > time]
    return gone, {it for it in snapshot.files if it.action.get("modificationTime", 0) > time}


def _hold_the_same(snapshot: Snapshot, old: list[DataFile], new: list[DataFile]) -> bool:
    heights = [sum(stored_rows(snapshot.log, f) - f.dead_rows for f in it) for it in (old, new)]
    if heights[0] != heights[1]:
        return False
    source = reader(snapshot)
    return all(it.is_empty for it in uncancelled(source.scan(new), source.scan(old), sum(heights)))


def _mark(path: str, vector: str) -> str:
    """Not the path itself, which may spell a partition's value."""
    return hashlib.sha256(f"{path} {vector}".encode()).hexdigest()[:16]
