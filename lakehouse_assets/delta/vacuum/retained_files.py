"""The files that a table's retained versions need: data, deletion vectors, changes and state."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from lakehouse_assets.delta.log.files import DamagedCheckpointError, Listing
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


@dataclass(frozen=True, eq=False)
class Past:
    """The commits and states that the log still has, up to a snapshot."""

    snapshot: Snapshot

    @cached_property
    def listing(self) -> Listing:
        return self.snapshot.log.listing()

    @cached_property
    def commits(self) -> list[Commit]:
        versions = range(self.listing.oldest_commit, self.snapshot.version + 1)
        return [self.snapshot.log.commit(version) for version in versions]

    @cached_property
    def tombstones(self) -> list[DataFile]:
        """The `remove` actions of expired commits, from the oldest checkpoint."""
        oldest, log = self.listing.oldest_snapshot, self.snapshot.log
        if self.listing.oldest_commit > 0:
            for at in sorted(at for at in self.listing.checkpoints if at >= oldest):
                with suppress(DamagedCheckpointError):
                    found = log.checkpoint(self.listing.checkpoints[at], ["remove"])
                    logged = {it.identity for each in self.commits for it in each.files("remove")}
                    files = (DataFile(action["remove"]) for action in found)
                    return [file for file in files if file.identity not in logged]
        return []

    @cached_property
    def states(self) -> list[State] | None:
        """The table's states, newest first. None if the newest is missing."""
        if (newest := self.snapshot.transactions.get(STATE_APP)) is None:
            return []
        try:
            return list(lineage(self.snapshot.log, read_state(self.snapshot.log, newest)))
        except MissingStateError:
            return None

    def version_at(self, time_ms: float) -> int:
        """The version that was current at a time, or the last whose commit has expired."""
        time_of = self.snapshot.log.commit_time_ms
        later = (commit.version for commit in self.commits if time_of(commit) > time_ms)
        return next(later, self.snapshot.version + 1) - 1

    def whole_since(self, oldest: int) -> int:
        """How far back versions stay readable if only the files of `oldest` and later are kept."""
        removals = (c.version for c in self.commits if c.version <= oldest and c.of_kind("remove"))
        return min(max(removals, default=self.listing.oldest_snapshot), oldest)

    def data_paths(self, oldest: int = -1, died_after_ms: float = -1) -> set[str]:
        """The data, deletion vector and change files of the versions from `oldest` on."""
        later = [commit for commit in self.commits if commit.version > oldest]
        files = [
            *self.snapshot.files,
            *(it for each in later for kind in ("add", "remove", "cdc") for it in each.files(kind)),
            *(
                f
                for f in self.tombstones
                if (f.action.get("deletionTimestamp") or 0) > died_after_ms
            ),
        ]
        return {path for file in files for path in paths_of(file)}

    def state_paths(self, oldest: int = -1) -> set[str]:
        """The state files of the versions from `oldest` on."""
        return set(self._paths_of(self._states_since(oldest)))

    def _states_since(self, oldest: int) -> Iterator[State]:
        states, log, until = self.states or [], self.snapshot.log, self.snapshot.version
        restores = [commit for commit in self.commits if commit.operation == "RESTORE"]
        if states and states[0].version + 1 < self.listing.oldest_commit:
            # Another writer's restore may show only in the files that it brought back.
            oldest = min(oldest, _version_in_force(self.snapshot))
        for state in states:
            yield state
            # Another writer's restore names no state, and so revives an earlier one.
            for restore in (it for it in restores if state.version < it.version <= until):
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
