"""The files that a table's retained versions need: data, deletion vectors, changes and state."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from lakehouse_assets.delta.log.files import DamagedCheckpointError, Listing, commit_path
from lakehouse_assets.delta.log.history import paths_of
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile
from lakehouse_assets.delta.state.files import (
    STATE_APP,
    MissingStateError,
    State,
    lineage,
    read_state,
    restored_version,
    standing,
    state_path,
    trace,
)
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.properties import COMMIT_TIMESTAMPS
from lakehouse_assets.storage.store import fetch_each
from lakehouse_assets.storage.store_protocol import StoredFile


def version_at(
    snapshot: Snapshot,
    listing: Listing,
    time_ms: float,
    stored: Callable[[], Iterable[StoredFile]],
) -> int:
    """The version that was current at a time, or the last whose commit has expired."""
    log, versions = snapshot.log, range(listing.oldest_commit, snapshot.version + 1)
    if time_ms == math.inf:
        return snapshot.version
    if snapshot.metadata.is_on(COMMIT_TIMESTAMPS):  # These only grow.
        count = bisect_right(versions, time_ms, key=lambda at: log.commit_time_ms(log.commit(at)))
        return min(versions.start + count - 1, snapshot.version)
    times = {file.path: file.modified_ms for file in stored()}
    own = range(max(versions.start, listing.inherited), versions.stop)
    later = (at for at in own if times.get(commit_path(at), math.inf) > time_ms)
    return next(later, snapshot.version + 1) - 1


@dataclass(frozen=True, eq=False)
class Past:
    """The commits and states that the log still has, up to a snapshot.

    Each commit may cost a request, so only those that a question needs are read.
    """

    snapshot: Snapshot
    stored: Sequence[StoredFile] = ()
    """The table's files, if they are known. With them, its states are fetched in parallel."""
    _read: dict[int, Commit] = field(default_factory=dict)

    @cached_property
    def listing(self) -> Listing:
        return self.snapshot.log.listing()

    @property
    def commits(self) -> list[Commit]:
        return self._between(-1, self.snapshot.version)

    @cached_property
    def states(self) -> list[State] | None:
        """The table's states, newest first. None if the newest is missing."""
        log, folder = self.snapshot.log, state_path(0).rpartition("/")[0] + "/"
        if (newest := self.snapshot.transactions.get(STATE_APP)) is None:
            return []

        def fetch(path: str) -> None:
            with suppress(OSError):  # If it is needed, it is tried again.
                log.read_immutable(path)

        if is_url(log.store.uri) and self.listing:  # A later listing would forget them.
            paths = (file.path for file in self.stored if file.path.startswith(folder))
            list(fetch_each(log.store, fetch, paths))
        try:
            return list(lineage(log, read_state(log, newest)))
        except MissingStateError:
            return None

    def whole_since(self, oldest: int) -> int:
        """How far back versions stay readable if only the files of `oldest` and later are kept."""
        last, step = oldest, 1
        while last >= self.listing.oldest_commit:
            if removals := [it for it in self._between(last - step, last) if it.of_kind("remove")]:
                return removals[-1].version
            last, step = last - step, 4 * step
        return min(self.listing.oldest_snapshot, oldest)

    def data_paths(self, oldest: int = -1, died_after_ms: float = -1) -> set[str]:
        """The data, deletion vector and change files of the versions from `oldest` on."""
        files = [*self.snapshot.files, *self._files_after(oldest), *self._expired(died_after_ms)]
        return {path for file in files for path in paths_of(file)}

    def recent_paths(self) -> set[str]:
        """Those of `data_paths()` that the last checkpoint and the commits since show."""
        at = max((at for at in self.listing.checkpoints if at <= self.snapshot.version), default=-1)
        files = [*self._files_after(at), *(self._tombstones(at) or ())]
        return {path for file in files for path in paths_of(file)}

    def state_paths(self, oldest: int = -1) -> set[str]:
        """The state files of the versions from `oldest` on."""
        return set(self._paths_of(self._states_since(oldest)))

    def _between(self, after: int, last: int) -> list[Commit]:
        versions = range(max(after + 1, self.listing.oldest_commit), last + 1)
        if unread := [at for at in versions if at not in self._read]:
            self._read.update((it.version, it) for it in self.snapshot.log.commits(unread))
        return [self._read[at] for at in versions]

    def _files_after(self, version: int) -> Iterator[DataFile]:
        for commit in self._between(version, self.snapshot.version):
            for kind in ("add", "remove", "cdc"):
                yield from commit.files(kind)

    def _expired(self, died_after_ms: float) -> list[DataFile]:
        """The later `remove` actions of expired commits, from the oldest checkpoint."""
        if self.listing.oldest_commit == 0 or died_after_ms == math.inf:
            return []
        files = self._oldest_tombstones
        files = [it for it in files if (it.action.get("deletionTimestamp") or 0) > died_after_ms]
        commits = self.commits if files else ()
        logged = {it.identity for commit in commits for it in commit.files("remove")}
        return [file for file in files if file.identity not in logged]

    @cached_property
    def _oldest_tombstones(self) -> list[DataFile]:
        usable = sorted(at for at in self.listing.checkpoints if at >= self.listing.oldest_snapshot)
        return next((it for it in map(self._tombstones, usable) if it is not None), [])

    def _tombstones(self, version: int) -> list[DataFile] | None:
        """A checkpoint's `remove` actions. None if it is damaged."""
        with suppress(DamagedCheckpointError):
            names = self.listing.checkpoints.get(version, ())
            return [
                DataFile(it["remove"]) for it in self.snapshot.log.checkpoint(names, ["remove"])
            ]
        return None

    def _states_since(self, oldest: int) -> Iterator[State]:
        states, log, until = self.states or [], self.snapshot.log, self.snapshot.version
        if states and states[0].version + 1 < self.listing.oldest_commit:
            # Another writer's restore may show only in the files that it brought back.
            oldest = min(oldest, _version_in_force(self.snapshot))
        for state in states:
            yield state
            # Another writer's restore names no state, and so revives an earlier one.
            later = self._between(state.version, until) if oldest >= 0 else ()
            for restore in (it for it in later if it.operation == "RESTORE"):
                try:
                    oldest = min(oldest, restored_version(log, restore))
                except HistoryError:
                    oldest = -1
            if state.version <= oldest:
                return
            until = state.version - 1

    def _paths_of(self, states: Iterable[State]) -> Iterator[str]:
        for state in states:
            yield state_path(state.id)
            yield from state.content.paths
            if state.undone:
                with suppress(MissingStateError):
                    yield from self._paths_of([read_state(self.snapshot.log, state.undone)])


def _version_in_force(snapshot: Snapshot) -> int:
    """The version of the state that matches the table's rows, or -1 if that is unknown."""
    with suppress(MissingStateError):
        found = trace(snapshot)
        if found.state and (found.is_certain or not standing(snapshot).doubt):
            return found.state.version
    return -1
