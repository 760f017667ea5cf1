"""A table's state: an immutable file, written before a commit and named by its `txn` action."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import asdict

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, files_digest, load_snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile
from lakehouse_assets.delta.state import expired_commits
from lakehouse_assets.errors import HistoryError, StorageError
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.codec import StateFile, decode, encode
from lakehouse_assets.state.kinds import AnyState
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import NoState

STATE_APP = "lakehouse.state"
_NOT_REBUILT = (BronzeState, StreamingState)


class State(StateFile, frozen=True, kw_only=True):
    id: int

    @property
    def ever_read(self) -> set[str]:
        return {*self.former_inputs, *(it.name for it in self.content.tables_read)}


@dataclass(frozen=True)
class StateDraft:
    content: AnyState
    edited: str | None = None
    undone: int | None = None
    has_no_past: bool = False
    """Nothing is left of the earlier versions, so what they read is forgotten."""

    def stage(
        self,
        put: Callable[[str, bytes], None],
        base: Snapshot | None,
        files: Sequence[DataFile],
        new_files: Sequence[DataFile],
    ) -> int:
        """Stage the state and return its id. `new_files` are those that no earlier version had."""
        digest, witnesses = files_digest(files), expired_commits.witnesses_of(new_files)
        former: set[str] = set()
        if base:
            with suppress(KeyError, MissingStateError):
                previous = newest_state(base)
                witnesses = witnesses or (previous.witnesses if previous.files == digest else ())
                former = set() if self.has_no_past else previous.ever_read
        # Random, so that racing writers cannot take each other's file. It fits a JSON double.
        identifier = secrets.randbits(52) + 1
        stored = StateFile(
            version=base.version + 1 if base else 0,
            previous=base.transactions.get(STATE_APP) if base else None,
            files=digest,
            witnesses=witnesses,
            edited=self.edited,
            undone=self.undone,
            former_inputs=tuple(sorted(former - {it.name for it in self.content.tables_read})),
            content=self.content,
        )
        put(state_path(identifier), encode(stored))
        return identifier


@dataclass(frozen=True)
class Standing:
    """The state in force at a version, allowing for other writers' edits and restores."""

    content: AnyState
    edited: str | None = None
    """The commit, if any, by which something other than a refresh changed the rows."""
    undone: State | None = None
    doubt: str | None = None
    """Set if a restore that has expired from the log may have taken `content` back."""

    @property
    def undone_id(self) -> int | None:
        return self.undone.id if self.undone else None


@dataclass(frozen=True)
class Trace:
    """The result of walking the log back from a version to the state in force at it."""

    state: State | None
    edited: str | None
    oldest: int
    """The oldest version that the walk read."""
    is_certain: bool = True


def standing(snapshot: Snapshot | None) -> Standing:
    if snapshot is None or STATE_APP not in snapshot.transactions:
        return Standing(NoState())
    log = snapshot.log
    newest, found = newest_state(snapshot), trace(snapshot)
    state = found.state
    undone = read_state(log, newest.undone) if newest.undone else None
    if state is None or state.id != newest.id:
        undone = undone or newest
    if state is None:
        return Standing(NoState(), found.edited, undone)
    doubt = None
    if not found.is_certain and isinstance(state.content, _NOT_REBUILT):
        doubt = (
            f"{log.name}: another writer changed it after the refresh of version {state.version}, "
            "in commits that have expired from the log. If one was a restore, what it took out "
            "must be taken in again, and the files no longer tell. If none was, call "
            f'lake.table("{log.name}").resume(). If one went back to version N, call '
            "resume(restored_to=N). Either keeps the rows as they are."
        )
    return Standing(state.content, found.edited or state.edited, undone, doubt)


def trace(snapshot: Snapshot) -> Trace:
    log = snapshot.log
    state: State | None = newest_state(snapshot)
    version, edited, passed = snapshot.version, None, []
    while state is not None and version > state.version:
        passed.append(version)
        try:
            commit = log.commit(version)
            if commit.changes_data:
                edited = edited or str(commit)
            is_restore = commit.operation == "RESTORE"
            version = restored_version(log, commit) if is_restore else version - 1
        except (FileNotFoundError, HistoryError):
            readable = log.listing().oldest_snapshot
            at = min((each for each in passed if each >= readable), default=snapshot.version)
            return _trace_past_expiry(load_snapshot(log, at), state, edited)
        if is_restore:
            # Other writers' restores keep the newest `txn`, so the cursor is taken back here.
            state = _in_force(log, state, version, commit)
    return Trace(state, edited, version)


def shown_by_files(snapshot: Snapshot, newest: State) -> State | None:
    """The state in force, if the snapshot's files identify it."""
    digest = files_digest(snapshot.files)
    if newest.files == digest or expired_commits.has_witness(snapshot, newest.witnesses):
        return newest
    # A restore still shows in the files that it brought back.
    return next((old for old in lineage(snapshot.log, newest) if old.files == digest), None)


def _trace_past_expiry(oldest: Snapshot, state: State, edited: str | None) -> Trace:
    """Finish a trace where the commits between `state` and `oldest` have expired."""
    if state.files == files_digest(oldest.files):
        return Trace(state, edited, oldest.version)
    edited = edited or "a commit that has expired from the log"
    shown = shown_by_files(oldest, state)
    is_certain = shown is not None or _shown_by_rows(oldest, state)
    return Trace(shown or state, edited, oldest.version, is_certain)


def _shown_by_rows(snapshot: Snapshot, state: State) -> bool:
    content = state.content
    if not isinstance(content, _NOT_REBUILT):
        return False
    # No earlier version has the last delivery, unless that is being loaded for a second time.
    if (
        isinstance(content, BronzeState)
        and not content.has_undone_loads
        and content.last_delivery == expired_commits.last_delivery(snapshot)
    ):
        return True
    return expired_commits.has_same_rows(snapshot, STATE_APP, state.files)


def newest_state(snapshot: Snapshot) -> State:
    """The state that the `txn` action names, which a restore may have undone. Or `KeyError`."""
    return read_state(snapshot.log, snapshot.transactions[STATE_APP])


def read_state(log: Log, identifier: int) -> State:
    path = state_path(identifier)
    try:
        data = log.read_immutable(path)
    except FileNotFoundError:
        raise MissingStateError(
            f"{log.name}: its state {path} is missing or damaged. Copy "
            f"the {STATE_FOLDER} folder along with the table, or reset the table."
        ) from None
    try:
        return State(id=identifier, **asdict(decode(data, log.name, path)))
    except StorageError as error:  # A reset gets past a damaged state as past a missing one.
        raise MissingStateError(str(error)) from None


class MissingStateError(StorageError):
    """A table's state is missing, or is not known to match its rows."""


def state_path(identifier: int) -> str:
    return f"{STATE_FOLDER}/state/{identifier}.json"


def carried_over(snapshot: Snapshot) -> StateDraft | None:
    """The current state as a draft, so that a commit which changes no row keeps it valid."""
    with suppress(MissingStateError):
        if STATE_APP in snapshot.transactions and not (found := standing(snapshot)).doubt:
            return StateDraft(found.content, found.edited, found.undone_id)
    return None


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
            f"{log.name}: {restore} went back to version {version}, whose state was "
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
