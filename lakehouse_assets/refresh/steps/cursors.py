"""How far an input has been consumed, and what has happened to it since."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.snapshot import Snapshot, files_digest
from lakehouse_assets.delta.operations.retyping import changed_values
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.state.expiry_note import first_unread
from lakehouse_assets.delta.state.removals import retractions, trimmed
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.refresh.steps.decisions import Movement
from lakehouse_assets.state.inputs import Cursor


@dataclass(eq=False)
class Input:
    """A snapshot of an input table, with the cursor that the last refresh stored for it."""

    snapshot: Snapshot
    stored: Cursor | None
    as_feed: bool = False
    """The function reads the change feed itself, through `lh.changes`."""

    @cached_property
    def cursor(self) -> Cursor:
        """The cursor to store once this snapshot is consumed."""
        snapshot = self.snapshot
        return Cursor(
            name=snapshot.name,
            id=snapshot.metadata.id,
            version=snapshot.version,
            commit=_digest(snapshot.commit) if snapshot.commit else None,
            files=files_digest(snapshot.files),
            rows=snapshot.rows,
            retractions=retractions(snapshot),
            trimmed=trimmed(snapshot),
        )

    def note(self, **fields: object) -> None:
        """Set fields of `cursor`."""
        self.cursor = structs.replace(self.cursor, **fields)

    @property
    def consumed(self) -> int | None:
        return self.stored.version if self.stored else None

    @cached_property
    def rows(self) -> int:
        log = self.snapshot.log
        return sum(stored_rows(log, file) - file.dead_rows for file in self.snapshot.files)

    @cached_property
    def changes(self) -> Changes:
        if self.stored is None:
            return Changes(self.snapshot, 0, as_feed=self.as_feed)
        start = first_unread(self.snapshot, self.stored.version, self.stored.files)
        return Changes(self.snapshot, start, as_feed=self.as_feed)

    @property
    def last_unchanged(self) -> int:
        """The latest version with the rows that were consumed. It outlasts a vacuum."""
        unread = self.changes.data_commits
        return unread[0].version - 1 if unread else self.snapshot.version

    @cached_property
    def is_same_table(self) -> bool:
        """Whether it is the table that was read: not recreated, nor diverged from a backup."""
        if self.stored is None or self.stored.id != self.snapshot.metadata.id:
            return False
        if self.stored.version >= self.snapshot.version:
            return self.stored.files == self.cursor.files
        with suppress(FileNotFoundError):
            commit = self.snapshot.log.commit(self.stored.version)
            return self.stored.commit in (None, _digest(commit))
        return True

    @property
    def has_same_files(self) -> bool:
        """Whether it has the files that were consumed, so that later commits cancel out."""
        return bool(self.stored and self.is_same_table and self.stored.files == self.cursor.files)

    def movement(self, columns: Sequence[str] | None = None) -> Movement:
        """As `logged_movement`, but lost history does not count if the files are the same."""
        logged = self.logged_movement(columns)
        return replace(logged, lost=None) if self.has_same_files else logged

    def logged_movement(self, columns: Sequence[str] | None = None) -> Movement:
        """What the log shows of the changes to `columns` since the stored cursor."""
        name, version = self.snapshot.name, self.snapshot.version

        def moved(rows: int = 0, lost: str | None = None) -> Movement:
            return Movement(name, self.consumed, version, rows, lost)

        if self.stored is None:
            return moved(lost=f"{name} has not been read before.")
        if not self.is_same_table:
            if self.stored.name != name:
                return moved(lost=f"Its input was {self.stored.name}, and is now {name}.")
            return moved(lost=f"{name} was recreated or replaced since it was last read.")
        try:
            self.changes.check(columns)
            # The size can be zero, as when a restore swaps a vector for another as large.
            return moved(max(self.changes.size(), 1) if self.changes.data_commits else 0)
        except HistoryError as error:
            if self.retypings:
                return moved(lost=f"{name} was rewritten to change {', '.join(self.retypings)}.")
            return moved(lost=f"History is lost from {error}")

    @property
    def retypings(self) -> list[str]:
        """The unread changes of column type that also changed values."""
        with suppress(HistoryError):
            return [*filter(None, map(changed_values, self.changes.commits))]
        return []

    @property
    def restore(self) -> Commit | None:
        return next((c for c in self.changes.data_commits if c.operation == "RESTORE"), None)


def _digest(commit: Commit) -> str:
    return digest_of(json.dumps(commit.info, sort_keys=True))
