"""Inferring from a table's data files what its expired commits did."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from threading import Lock

import polars as pl
from cachetools import LRUCache, cached

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.borrowing import native_identity
from lakehouse_assets.delta.log.files import DamagedCheckpointError
from lakehouse_assets.delta.log.snapshot import Snapshot, files_digest
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.change_files import uncancelled
from lakehouse_assets.delta.scan.scanning import reader

_MOST_WITNESSES = 8


def witnesses_of(new_files: Iterable[DataFile]) -> tuple[str, ...]:
    """Hashes of a few files that a commit added. A restore to before it removes them all."""
    return tuple(sorted(_witness(*native_identity(file)) for file in new_files)[:_MOST_WITNESSES])


def has_witness(snapshot: Snapshot, witnesses: Collection[str]) -> bool:
    """Whether the snapshot still has one of the files that `witnesses_of` hashed."""
    return any(
        _witness(path, vector) in witnesses
        for path, stated in map(native_identity, snapshot.files)
        for vector in {"", stated}
    )


def last_delivery(snapshot: Snapshot) -> int | None:
    if "_delivery" not in snapshot.metadata.columns:
        return None
    rows = reader(snapshot, ["_delivery"]).scan(snapshot.files)
    found: int | None = rows.select(pl.col("_delivery").max()).collect().item()
    return found


def _comparison_key(snapshot: Snapshot, application: str, digest: str) -> tuple[str, ...]:
    return snapshot.log.store.uri, digest, files_digest(snapshot.files)


# A sensor asks at every tick, and the answer takes reading rows.
@cached(LRUCache(1000), _comparison_key, Lock())
def has_same_rows(snapshot: Snapshot, application: str, digest: str) -> bool:
    """Whether the table provably has the rows that it had after the application's last commit.

    `digest` is that version's `files_digest`. Its files must be in a checkpoint, and not vacuumed.
    """
    with suppress(FileNotFoundError, DamagedCheckpointError):
        gone, come = _swapped_since(snapshot, application)
        then = [*gone, *(file for file in snapshot.files if file not in come)]
        return files_digest(then) == digest and _have_equal_rows(snapshot, gone, [*come])
    return False


def _swapped_since(snapshot: Snapshot, application: str) -> tuple[list[DataFile], set[DataFile]]:
    """The files removed and added since the application's last commit, going by timestamps."""
    log = snapshot.log
    names = log.listing().checkpoints.get(snapshot.version, ())
    actions = list(log.checkpoint(names, ["txn", "remove"]))
    commits = (each["txn"] for each in actions if "txn" in each)
    time = next((it.get("lastUpdated") or 0 for it in commits if it["appId"] == application), 0)
    removed = (DataFile(each["remove"]) for each in actions if "remove" in each)
    gone = [file for file in removed if (file.action.get("deletionTimestamp") or 0) > time]
    return gone, {it for it in snapshot.files if it.action.get("modificationTime", 0) > time}


def _have_equal_rows(snapshot: Snapshot, old: list[DataFile], new: list[DataFile]) -> bool:
    heights = [sum(stored_rows(snapshot.log, f) - f.dead_rows for f in it) for it in (old, new)]
    if heights[0] != heights[1]:
        return False
    source = reader(snapshot)
    return all(it.is_empty for it in uncancelled(source.scan(new), source.scan(old)))


def _witness(path: str, vector: str) -> str:
    """A hash, since the path may contain a partition's value."""
    return hashlib.sha256(f"{path} {vector}".encode()).hexdigest()[:16]
