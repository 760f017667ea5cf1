"""Handing the rows that a commit wrote to its change files to the next table, in memory.

They are filed under the commit's random id, which a reader takes from the log. So it gets the
rows of that very commit or none, whatever has happened to the table since.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.scan.changes import AFTER_UPDATE, INSERT, Changes
from lakehouse_assets.ivm.algebra.multisets import Change, consolidate
from lakehouse_assets.storage.caching import SharedCache

_MOST_BYTES = 16 << 20

_handed: ContextVar[SharedCache[tuple[Metadata, Change]] | None] = ContextVar(
    "handed", default=None
)


@contextmanager
def handing_over() -> Iterator[None]:
    """Within the block, the change rows of recent commits stay in memory."""
    token = _handed.set(SharedCache(_MOST_BYTES))
    try:
        yield
    finally:
        _handed.reset(token)


class Recording:
    """The rows that one transaction writes to its change files, while they are few."""

    def __init__(self) -> None:
        self._handed, self._bytes = _handed.get(), 0
        self._added: list[pl.DataFrame] = []
        self._removed: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame, change_type: str) -> None:
        self._bytes += int(rows.estimated_size())
        if self._handed is None or self._bytes > _MOST_BYTES:
            self._handed, self._added, self._removed = None, [], []
        else:
            (self._added if change_type in (INSERT, AFTER_UPDATE) else self._removed).append(rows)

    def hand_over(self, committed: Snapshot) -> None:
        """Call it only if these rows are all that the commit's change files hold."""
        metadata, frames = committed.metadata, [*self._added, *self._removed]
        if self._handed is None or committed.commit is None or not frames:
            return
        if all(list(it.schema.items()) == list(metadata.schema.items()) for it in frames):
            sides = (pl.concat(it or [frames[0].clear()]) for it in (self._added, self._removed))
            key = _key(committed, committed.commit)
            self._handed.put(key, (metadata, Change(*sides)), self._bytes)


def consolidated(changes: Changes, columns: Sequence[str]) -> Change:
    """As `changes.consolidated`, with no file read if all of the commits were handed over."""
    handed, now, parts = _handed.get(), changes.snapshot.metadata, []
    # A partition's value comes back from its text in the log, and so might not be as it was given.
    if handed is None or not changes.data_commits or not {*columns}.isdisjoint(now.partition_by):
        return changes.consolidated(columns)
    for commit in changes.data_commits:
        found = handed.get(_key(changes.snapshot, commit))
        if found is None or found[0].action != now.action:
            return changes.consolidated(columns)
        parts.append(found[1])
    added, removed = [it.added for it in parts], [it.removed for it in parts]
    return consolidate(*(pl.concat(side)[list(columns)] for side in (added, removed)))


def _key(table: Snapshot, commit: Commit) -> tuple[str, int, str]:
    return table.log.store.uri, commit.version, str(commit.info.get("txnId"))
