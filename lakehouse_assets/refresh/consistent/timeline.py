"""What each version of a table was computed from, and which versions have the same rows."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from lakehouse_assets.delta.log.snapshot import Snapshot, files_digest, load_snapshot
from lakehouse_assets.delta.state.expiry_note import first_unread
from lakehouse_assets.delta.state.files import (
    STATE_APP,
    MissingStateError,
    Standing,
    State,
    read_state,
    standing,
)
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.state.inputs import TableRef
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import TableState


@dataclass(frozen=True)
class Read:
    """A version of an input that a table was computed from."""

    table: TableRef
    version: int
    files: str | None = None
    """Their digest. None for a lookup, which may move on while the table stands."""


def reads_of(state: TableState) -> Iterator[Read]:
    yield from (Read(it, it.version, it.files) for it in state.cursors)
    if isinstance(state, StreamingState):
        bases = (it.replay for it in state.all_feeds if it.replay and not it.is_former)
        seen = dict(sorted((it.id, it.version) for basis in bases for it in basis.lookups))
        lookups = (it for cursor in state.cursors for it in cursor.lookups)
        yield from (Read(it, seen.get(it.id, 0)) for it in lookups)


def is_computed(found: Standing) -> bool:
    """Whether the rows are those of the inputs that the state names."""
    if isinstance(found.content, StreamingState):
        return not found.content.is_half_way
    return not (found.edited and isinstance(found.content, ViewState))


def days_of(state: TableState) -> Mapping[str, date]:
    """A streaming table's rows keep the day on which they came, so it stands for none."""
    return state.days if isinstance(state, ViewState) else {}


@dataclass(frozen=True, eq=False)
class Timeline:
    """A table up to the version `latest`. No question reads more than a few of its commits."""

    latest: Snapshot
    _states: dict[int, Standing | None] = field(default_factory=dict)

    def state(self, version: int) -> Standing | None:
        """None if the version, or its state, is gone."""
        if version not in self._states:
            self._states[version] = None
            with suppress(HistoryError, MissingStateError):
                if named := self._named_state(version):
                    self._states[version] = Standing(named.content, named.edited)
                else:
                    self._states[version] = standing(self.at(version))
        return self._states[version]

    def at(self, version: int) -> Snapshot:
        is_latest = version == self.latest.version
        return self.latest if is_latest else load_snapshot(self.latest.log, version)

    def last_alike(self, version: int, files: str | None, limit: int) -> int:
        """The last version, up to `limit`, that has the rows of `version` and its `files`."""
        while version < limit:
            if files := files or self._files(version):
                version = self._last_with(files, version, limit)
            if version == limit:
                break
            following = first_unread(self.latest, version, files)
            if following > version + 1:  # Only compactions have expired from the log.
                version, files = min(following - 1, limit), None
                continue
            try:
                if self.latest.log.commit(following).changes_data:
                    break
            except FileNotFoundError:
                break
            version, files = following, None
        return version

    def _last_with(self, files: str, version: int, limit: int) -> int:
        """Pass over a run of refreshes that changed no row, however long."""
        if self._files(limit) == files:
            return limit
        return version + first_true(
            limit - version, lambda n: self._files(version + 1 + n) != files
        )

    def _files(self, version: int) -> str | None:
        """The digest of a version's files, where that takes no replay of the log."""
        if version == self.latest.version:
            return files_digest(self.latest.files)
        with suppress(MissingStateError):
            if named := self._named_state(version):
                return named.files
        return None

    def _named_state(self, version: int) -> State | None:
        with suppress(FileNotFoundError):
            for action in self.latest.log.commit(version).of_kind("txn"):
                if action["appId"] == STATE_APP:
                    return read_state(self.latest.log, action["version"])
        return None


def first_true(count: int, test: Callable[[int], bool]) -> int:
    """The number below `count` from which `test` holds, or `count`. Near ones are tried first."""
    low, high = 0, 1
    while high <= count and not test(high - 1):
        low, high = high, 2 * high
    return bisect_left(range(count), True, low, min(high - 1, count), key=test)
