"""Writing commits to the Delta log beside concurrent writers, and writing checkpoints."""

import json
import logging
from collections.abc import Callable, Sequence

from lakehouse_assets.delta.log.files import FOLDER, LAST_CHECKPOINT, Log, commit_path
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.delta.state.expiry_note import is_expired
from lakehouse_assets.errors import CommitUnknownError, ConflictError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.properties import CHECKPOINT_INTERVAL
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.scratch import scratch_folder
from lakehouse_assets.storage.store import LocalStore, fetch_each

_logger = logging.getLogger(__name__)


def catch_up(
    log: Log, base: Snapshot | None, objection: Callable[[Commit], str | None]
) -> Snapshot | None:
    """Advance `base` to the latest version. Raises if `objection` finds a conflict on the way."""
    # A put alone is not enough: it succeeds, unseen, on a version that log clean-up removed.
    latest = log.listing(base.version if base else 0).latest
    if base is None:
        if latest >= 0:
            raise ConflictError(f"{log.name}: another writer created the table first.")
        return None
    try:
        if latest < base.version or (base.commit and log.commit(base.version) != base.commit):
            raise ConflictError(f"{log.name}: the table was replaced meanwhile. Try again.")
        for winner in log.commits(range(base.version + 1, latest + 1)):
            if cause := objection(winner):
                raise ConflictError(
                    f"{log.name}: {winner} was committed meanwhile and {cause}. "
                    "Nothing was written. Try again."
                )
            base = base.after(winner)
    except FileNotFoundError:
        raise ConflictError(f"{log.name}: the log was cleaned up meanwhile. Try again.") from None
    return base


def put_commit(log: Log, version: int, actions: Sequence[Json]) -> Commit | None:
    """Write a commit with put-if-absent and return it, or None if another writer won."""
    lines = [json.dumps(action, separators=(",", ":")) for action in actions]
    commit = Commit(version, [json.loads(line) for line in lines])
    for is_last in attempts():
        try:
            log.create(commit, "\n".join([*lines, ""]).encode())
            break
        except OSError as failure:
            # A store can keep the commit and still answer with an error, even "already exists".
            try:
                return commit if log.commit(version).info == commit.info else None
            except OSError:
                # S3 also says so of another put that is still under way, and may yet fail.
                if is_last or not isinstance(failure, FileExistsError):
                    raise CommitUnknownError(
                        f"{log.name}: committing version {version} failed ({failure}), and the log "
                        "does not show it. Look at the table's history before repeating a write "
                        "that has no idempotency key; a refresh is always safe to repeat."
                    ) from failure
    return commit


def check_seen(base: Snapshot) -> None:
    """Raise if log clean-up freed the version after `base` just before it was put."""
    log, version = base.log, base.version + 1
    try:
        is_lost = _may_have_been_freed(base)
    except OSError:
        return  # The put succeeded, which a failed check does not undo.
    if is_lost:
        log.store.delete(commit_path(version))
        raise CommitUnknownError(
            f"{log.name}: the log was cleaned up past version {version} while that was being "
            "committed. Look at the table's rows before repeating a write that has no "
            "idempotency key; a refresh is always safe to repeat."
        )


def _may_have_been_freed(base: Snapshot) -> bool:
    log, version = base.log, base.version + 1
    if is_url(log.store.uri):
        # There a clean-up deletes in batches, in no order. It keeps a later checkpoint, though.
        if not any(".checkpoint." in name for name in log.store.tags(FOLDER, f"{version + 1:020}")):
            return False
        if is_expired(base, version):
            return True
    try:
        # Any other clean-up removes the oldest commit first.
        log.store.modified_ms(commit_path(base.version))
    except FileNotFoundError:
        return min(log.listing().checkpoints, default=version) > version
    return False


def write_checkpoint(snapshot: Snapshot) -> None:
    from deltalake import DeltaTable

    store, version = snapshot.log.store, snapshot.version
    if not is_url(store.uri):
        DeltaTable(store.uri, version).create_checkpoint()
        store.delete(f"{FOLDER}/._last_checkpoint.crc")  # Spark's, of the pointer as it was.
        for name in store.names(FOLDER):
            if name.startswith((f"{version:020}.checkpoint", "_last_checkpoint")):
                store.sync(f"{FOLDER}/{name}")
        return
    # delta-rs works on a copy, so that it needs neither the options nor the credentials.
    with scratch_folder("log") as folder:
        copy, paths = LocalStore(folder), _paths_for(snapshot)
        for path, data in zip(paths, fetch_each(store, store.read, paths), strict=True):
            copy.write(path, data)
        DeltaTable(folder, version).create_checkpoint()
        made = {file.path for file in copy.walk()}.difference(paths)
        for path in sorted(made, key=lambda it: (it == LAST_CHECKPOINT, "_sidecars" not in it)):
            store.replace(path, copy.read(path))


def _paths_for(snapshot: Snapshot) -> list[str]:
    """The checkpoint and commit files from which a snapshot is replayed."""
    log, version = snapshot.log, snapshot.version
    listing = log.listing(log.last_checkpoint())
    if min(listing.checkpoints, default=version + 1) > version:
        listing = log.listing()
    start = max((at for at in listing.checkpoints if at <= version), default=0)
    names = listing.checkpoints.get(start, ())
    may_have_sidecars = "v2Checkpoint" in (snapshot.protocol.get("readerFeatures") or ())
    return [
        *(f"{FOLDER}/{name}" for name in names),
        *(path for name in names if may_have_sidecars for path in log.sidecars(name)),
        # One that has been cleaned up must fail the copy, or the checkpoint would lack its files.
        *map(commit_path, range(start + 1 if names else 0, version + 1)),
        *([commit_path(start)] if names and start in listing.commits else []),
    ]


def checkpoint_if_due(snapshot: Snapshot) -> None:
    stated = snapshot.metadata.properties.get(CHECKPOINT_INTERVAL, "")
    interval = int(stated) if stated.isdigit() and int(stated) else 10
    if snapshot.version == 0 or snapshot.version % interval:
        return
    try:
        write_checkpoint(snapshot)
    except Exception as error:  # The commit stands, and readers only replay a longer log.
        _logger.warning(
            "%s: no checkpoint at version %d (%s).",
            snapshot.name,
            snapshot.version,
            type(error).__name__,
        )
