"""A note, left by log clean-up, of the last expired version that changed the table's rows.

With it, a consumer that had only compactions to pass keeps its place without holding the log.
"""

from contextlib import suppress
from typing import Literal

import msgspec

from lakehouse_assets.delta.log.snapshot import Snapshot, files_digest, load_snapshot
from lakehouse_assets.state.records import STATE_FOLDER

EXPIRED = f"{STATE_FOLDER}/expired"


class _Note(msgspec.Struct, frozen=True):
    format: Literal[1]
    version: int
    """The oldest version that the clean-up kept."""
    changed: int
    """The last version up to that one which changed the rows."""
    files: list[str]
    """The digests of the table's files at the versions from `changed` to `version`."""


def first_unread(snapshot: Snapshot, consumed: int, files: str | None) -> int:
    """The next version for a consumer that has read `consumed`, whose files had this digest."""
    if consumed < snapshot.version:
        try:
            snapshot.log.stamp(consumed + 1)
        except FileNotFoundError:
            note = _read(snapshot)
            if note and note.changed <= consumed < note.version and files in (None, *note.files):
                return note.version + 1
    return consumed + 1


def last_data_version(snapshot: Snapshot) -> int:
    """The last version that changed the rows or, if that is lost, the oldest in the log."""
    version = snapshot.version
    try:
        while version > 0 and not snapshot.log.commit(version).changes_data:
            version -= 1
    except FileNotFoundError:
        note = _read(snapshot)
        if note and note.changed <= version <= note.version:
            return note.changed
        return min(version + 1, snapshot.version)
    return version


def note_expiry(kept: Snapshot) -> None:
    """Write the note. Call it before the commits below `kept` are removed."""
    log, changed, earlier = kept.log, last_data_version(kept), _read(kept)
    digests = set(earlier.files) if earlier and earlier.changed == changed else set()
    snapshot = load_snapshot(log, min(max(changed, log.listing().oldest_snapshot), kept.version))
    digests.add(files_digest(snapshot.files))
    for commit in map(log.commit, range(snapshot.version + 1, kept.version + 1)):
        if commit.of_kind("add") or commit.of_kind("remove"):
            snapshot = snapshot.after(commit)
            digests.add(files_digest(snapshot.files))
    note, name = _Note(1, kept.version, changed, sorted(digests)), _name(kept)
    with suppress(FileExistsError):
        log.store.create(f"{EXPIRED}/{name}", msgspec.json.encode(note))
    for other in _names(kept):
        if other < name:
            log.store.delete(f"{EXPIRED}/{other}")


def is_expired(base: Snapshot, version: int) -> bool:
    """Whether a clean-up of ours has set out to remove this version's commit."""
    return max(_names(base), default="") > f"{base.metadata.id}@{version:020}.json"


def _name(snapshot: Snapshot) -> str:
    return f"{snapshot.metadata.id}@{snapshot.version:020}.json"


def _names(snapshot: Snapshot) -> list[str]:
    prefix = f"{snapshot.metadata.id}@"
    return [name for name in snapshot.log.store.names(EXPIRED) if name.startswith(prefix)]


def _read(snapshot: Snapshot) -> _Note | None:
    if names := _names(snapshot):
        with suppress(FileNotFoundError, ValueError):
            data = snapshot.log.store.read(f"{EXPIRED}/{max(names)}")
            return msgspec.json.decode(data, type=_Note)
    return None
