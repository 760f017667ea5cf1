"""Removing old entries from the log, by the protocol's steps for metadata clean-up."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.features.table_features import check_writable
from lakehouse_assets.delta.log.files import (
    FOLDER,
    LAST_CHECKPOINT,
    SIDECARS,
    DamagedCheckpointError,
    Listing,
    Log,
)
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.state import claims
from lakehouse_assets.delta.state.consumers import Hold, consumer_holds
from lakehouse_assets.delta.state.expiry_note import note_expiry
from lakehouse_assets.delta.state.files import (
    STATE_APP,
    MissingStateError,
    newest_state,
    shown_by_files,
    trace,
)
from lakehouse_assets.delta.vacuum.lending import log_holds
from lakehouse_assets.delta.vacuum.retained_files import version_at
from lakehouse_assets.model.properties import MAX_LAG
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store_protocol import StoredFile

_ENABLED = "delta.enableExpiredLogCleanup"
_FILES_AT_ONCE = 1000
_DAY_MS = 24 * 3600 * 1000
_ENTRY = re.compile(r"(\d{20})\.(json|crc|checkpoint\.([\w.-]+\.)?(parquet|json))")
_SPANNING = re.compile(r"(\d{20})\.\d{20}\.compacted\.json|_staged_commits/(\d{20})\..+\.json")


@dataclass(frozen=True)
class Cleaning:
    oldest_kept: int
    files: Sequence[StoredFile] = ()
    holds: Sequence[Hold] = ()
    """The consumers and restores that need more than the log's retention keeps."""


def clean_log(
    log: Log,
    retain: timedelta | None = None,
    *,
    dry_run: bool = False,
    consumers: Collection[str] = (),
    declared: Mapping[str, str] | None = None,
) -> Cleaning:
    """Remove the log entries that are past the log retention and that no consumer needs.

    `retain` overrides the table's retention of deleted files.
    """
    with explained(log.name):
        restores, snapshot = claims.restore_holds(log), load_snapshot(log)
        check_writable(snapshot.protocol, snapshot.metadata)
        metadata, listing = snapshot.metadata.with_properties(declared or {}), log.listing()
        keep, max_lag = retention.of_log(metadata, retain), retention.stated(metadata, MAX_LAG)
        if metadata.properties.get(_ENABLED, "").lower() == "false":
            return Cleaning(listing.oldest_snapshot)
        by_age = version_at(snapshot, listing, _cutoff_ms(keep), partial(log.store.walk, FOLDER))
        holds = [*restores, *consumer_holds(snapshot, consumers, max_lag)]
        newest = max((at for at in listing.checkpoints if at <= by_age), default=0)
        holds += log_holds(log) if newest > listing.oldest_commit else []
        holds = [hold for hold in holds if hold.version < newest]
        needed = (hold.version for hold in holds if not hold.is_lapsed)
        limit = min(by_age, _state_version(snapshot), *needed)
        sound = _sound_checkpoints(log, listing, limit)
        if (
            kept := next((at for at in sound if _keeps_states_traceable(snapshot, at)), None)
        ) is None:
            return Cleaning(listing.oldest_snapshot, (), holds)
        return Cleaning(kept, remove_before(log, kept, dry_run=dry_run), holds)


def remove_before(log: Log, kept: int, *, dry_run: bool = False) -> list[StoredFile]:
    """Remove the entries before the checkpoint at `kept`, whose commit stays for its timestamp."""
    stored = sorted(log.store.walk(FOLDER))
    entries = [file for file in stored if _is_before(file.path.removeprefix(f"{FOLDER}/"), kept)]
    files = [*entries, *_unused_sidecars(log, stored, set(entries))]
    if entries and not dry_run:
        note_expiry(load_snapshot(log, kept))
        with suppress(FileNotFoundError, ValueError, LookupError):
            if json.loads(log.store.read(LAST_CHECKPOINT))["version"] < kept:
                log.store.delete(LAST_CHECKPOINT)
    # Oldest first, so that a clean-up that is killed leaves no gap, or only within one batch.
    for start in range(0, 0 if dry_run else len(files), _FILES_AT_ONCE):
        log.store.delete_all([file.path for file in files[start : start + _FILES_AT_ONCE]])
    return files


def _cutoff_ms(keep: timedelta) -> int:
    cutoff = clock.now_ms() - retention.in_ms(keep)
    return cutoff - cutoff % _DAY_MS if keep.days else cutoff


def _state_version(snapshot: Snapshot) -> int:
    """The version of the newest state. Later commits must stay, to show other writers' changes."""
    with suppress(KeyError, MissingStateError):
        return newest_state(snapshot).version
    return snapshot.version


def _keeps_states_traceable(snapshot: Snapshot, kept: int) -> bool:
    """Whether each version from `kept` on can find its state without the commits before that."""
    if STATE_APP not in snapshot.transactions:
        return True
    log, oldest = snapshot.log, load_snapshot(snapshot.log, kept)
    with suppress(KeyError, MissingStateError):
        newest, found = newest_state(oldest), trace(oldest)
        if found.oldest < kept and shown_by_files(oldest, newest) != found.state:
            return False
    later = log.commits(range(kept + 1, snapshot.version + 1))
    for restore in (commit for commit in later if commit.operation == "RESTORE"):
        with suppress(KeyError, MissingStateError):
            if trace(load_snapshot(log, restore.version)).oldest < kept:
                return False
    return True


def _sound_checkpoints(log: Log, listing: Listing, limit: int) -> Iterator[int]:
    """The undamaged checkpoints up to `limit`, newest first. Only such a one can start the log."""
    for at in sorted(listing.checkpoints, reverse=True):
        if listing.oldest_commit <= at <= limit:
            with suppress(DamagedCheckpointError, FileNotFoundError):
                kinds = {kind for each in log.checkpoint(listing.checkpoints[at]) for kind in each}
                if {"protocol", "metaData"} <= kinds:
                    yield at


def _is_before(name: str, kept: int) -> bool:
    if match := _SPANNING.fullmatch(name):
        return int(match[1] or match[2]) <= kept
    return bool((match := _ENTRY.fullmatch(name)) and int(match[1]) < kept)


def _unused_sidecars(
    log: Log, stored: Sequence[StoredFile], going: Collection[StoredFile]
) -> Iterator[StoredFile]:
    """Sidecars that no remaining checkpoint uses, if too old for one that is being written."""
    until = _cutoff_ms(timedelta(days=1))
    old = [it for it in stored if it.path.startswith(f"{SIDECARS}/") and it.modified_ms < until]
    names = (file.path.removeprefix(f"{FOLDER}/") for file in stored if file not in going)
    checkpoints = [name for name in names if _ENTRY.fullmatch(name) and ".checkpoint." in name]
    with suppress(DamagedCheckpointError):
        used = {path for name in checkpoints for path in log.sidecars(name)} if old else set()
        yield from (file for file in old if file.path not in used)
