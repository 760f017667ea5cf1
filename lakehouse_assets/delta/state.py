"""Helper state: written before a commit, immutably, and named by that commit's `txn` action."""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from lakehouse_assets.delta.actions import Commit, DataFile, Json
from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.snapshot import Snapshot, files_digest, load_snapshot
from lakehouse_assets.errors import HistoryError, StorageError, UnsupportedTableError

HELPER_FOLDER = "_lakehouse"
STATE_APP = "lakehouse.state"
FORMAT = 1


@dataclass(frozen=True)
class State:
    id: int
    version: int
    """The commit that named it."""
    previous: int | None
    files: str
    """The digest of the table's files at that version."""
    edited: str | None
    """Set if the rows were not, even then, what a refresh had left."""
    undone: int | None
    """The state that a restore set aside, until a refresh has made up for it."""
    content: Json


@dataclass(frozen=True)
class StateDraft:
    content: Json
    edited: str | None = None
    undone: int | None = None

    def stage(
        self, put: Callable[[str, bytes], None], base: Snapshot | None, files: Iterable[DataFile]
    ) -> int:
        # Random, so that racing writers cannot take each other's file. It fits a JSON double.
        identifier = secrets.randbits(52) + 1
        stored = {
            "format": FORMAT,
            "version": base.version + 1 if base else 0,
            "previous": base.transactions.get(STATE_APP) if base else None,
            "files": files_digest(files),
            "edited": self.edited,
            "undone": self.undone,
            "content": self.content,
        }
        put(state_path(identifier), json.dumps(stored).encode())
        return identifier


@dataclass(frozen=True)
class Standing:
    """What the helper state says of a version, once other writers' commits are allowed for."""

    content: Json
    """Empty if no refresh has written the table."""
    edited: str | None = None
    """The commit, if any, by which something other than a refresh changed the rows."""
    undone: State | None = None


def standing(snapshot: Snapshot | None) -> Standing:
    if snapshot is None or STATE_APP not in snapshot.transactions:
        return Standing({})
    log = snapshot.log
    newest = read_state(log, snapshot.transactions[STATE_APP])
    state: State | None = newest
    version, edited = snapshot.version, None
    try:
        while state is not None and version > state.version:
            commit = log.commit(version)
            version -= 1
            if commit.changes_data:
                edited = edited or str(commit)
            if commit.operation == "RESTORE":
                # Other writers' restores keep the newest `txn`, so the cursor is taken back here.
                version = restored_version(log, commit)
                state = _in_force(log, state, version, commit)
    except (FileNotFoundError, HistoryError):
        # The commits have expired, but a restore still shows in the files that it brought back.
        digest = files_digest(snapshot.files)
        match = next((old for old in lineage(log, state) if old.files == digest), None)
        if match is None or match is not state:
            edited = edited or "a commit that has expired from the log"
        state = match or state
    undone = read_state(log, newest.undone) if newest.undone else None
    if state is not newest:
        undone = undone or newest
    if state is None:
        return Standing({}, edited, undone)
    return Standing(state.content, edited or state.edited, undone)


def read_state(log: Log, identifier: int) -> State:
    try:
        stored = json.loads(log.read_helper(state_path(identifier)))
    except (FileNotFoundError, ValueError):
        raise MissingStateError(
            f"{log.name}: its helper state {state_path(identifier)} is missing or damaged. Copy "
            f"the {HELPER_FOLDER} folder along with the table, or reset the table."
        ) from None
    if (found := stored.pop("format", None)) != FORMAT:
        raise UnsupportedTableError(
            f"{log.name}: its helper state has format {found}, and this release knows format "
            f"{FORMAT}. Upgrade lakehouse-assets."
        )
    return State(id=identifier, **stored)


class MissingStateError(StorageError):
    """The table names helper state that is not there."""


def state_path(identifier: int) -> str:
    return f"{HELPER_FOLDER}/state/{identifier}.json"


def carried_over(snapshot: Snapshot) -> StateDraft | None:
    """For a commit that changes no row: the state again, so that it names the new files."""
    if STATE_APP not in snapshot.transactions:
        return None
    try:
        found = standing(snapshot)
    except MissingStateError:
        return None
    return StateDraft(found.content, found.edited, found.undone.id if found.undone else None)


def named_paths(content: object) -> Iterator[str]:
    """The helper files that a state's content needs."""
    for entry in objects_in(content):
        if str(entry.get("path")).startswith(f"{HELPER_FOLDER}/"):
            yield entry["path"]


def objects_in(content: object) -> Iterator[Json]:
    if isinstance(content, dict):
        yield content
        content = list(content.values())
    if isinstance(content, list):
        for item in content:
            yield from objects_in(item)


def lineage(log: Log, state: State | None) -> Iterator[State]:
    """The state and those before it, as far as a vacuum has left them."""
    while state is not None:
        yield state
        try:
            state = read_state(log, state.previous) if state.previous else None
        except MissingStateError:
            return


def _in_force(log: Log, newest: State, version: int, restore: Commit) -> State | None:
    for state in lineage(log, newest):
        if state.version <= version:
            return state
    if state.previous:
        raise MissingStateError(
            f"{log.name}: {restore} went back to version {version}, whose helper state was "
            f"vacuumed. Restore version {state.version} or a later one, or reset the table."
        )
    return None


def restored_version(log: Log, restore: Commit) -> int:
    stated = str((restore.info.get("operationParameters") or {}).get("version"))
    if stated.isdigit() and int(stated) < restore.version:
        return int(stated)
    # Restored by time, and writers disagree on what time a commit has. The files do not.
    digest = files_digest(load_snapshot(log, restore.version).files)
    earlier = range(restore.version - 1, -1, -1)
    same = (at for at in earlier if files_digest(load_snapshot(log, at).files) == digest)
    return next(same, restore.version - 1)
