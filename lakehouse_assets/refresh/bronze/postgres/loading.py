"""Committing a snapshot, or the changes up to a place in the log, together with the cursor."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.ingest.postgres.pgoutput import Decoder, Events, position
from lakehouse_assets.ingest.postgres.rows import EVENT_COLUMNS, RowMaker
from lakehouse_assets.ingest.postgres.session import Session
from lakehouse_assets.ingest.postgres.slot import Slot, TableSnapshot
from lakehouse_assets.ingest.postgres.values import is_valid
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.postgres.alterations import FIRST_USER_OID, undone
from lakehouse_assets.refresh.bronze.staging import Staging, explaining_misfits
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.postgres import PostgresCursor, Shape

_MESSAGES_A_COMMIT = 1_000_000
"""A commit ends with the transaction that reaches so many."""


class Loading:
    """Each commit that has rows is one delivery."""

    def __init__(
        self,
        session: Session,
        source: Source,
        staging: Callable[[], AbstractContextManager[Staging]],
        cursor: PostgresCursor,
        state: BronzeState,
    ) -> None:
        self._session, self._source, self._staging = session, source, staging
        self.cursor, self._last = cursor, state.last_delivery
        self._before = cursor.shape
        self._changes: int | None = None

    def snapshot(
        self, snapshot: TableSnapshot, cause: str, *, truncates: bool, new_slot: Slot | None = None
    ) -> Decision:
        """One commit, so that nothing ever reads half of it."""
        table, epoch = snapshot.table, self.cursor.gap_count
        with self._staging() as staging:
            maker = self._maker(staging, table.shape)
            first = maker.nulls(truncate=position(epoch, snapshot.lsn, 0) if truncates else None)
            count = self._stage(staging, chain([first], maker.of_snapshot(snapshot, epoch)))
            reason = f"A snapshot of {count - truncates:,} row(s) of {table.name}{cause}."
            cursor = replace(self.cursor, shape=table.shape, unexplained="")
            if new_slot:
                staging.transaction.finish_files()
                new_slot.keep(snapshot)
            self._commit(staging, replace(cursor, lsn=snapshot.lsn), count, reason)
        return Decision("incremental", reason)

    def changes(
        self,
        name: str,
        slot: Slot,
        start: int,
        until: int,
        *,
        must: bool = False,
        also: Shape | None = None,
    ) -> None:
        """Load the transactions that commit in that stretch, and move the slot to its end.

        With `must`, the cursor is committed even if there are none. `also` is a later shape.
        """
        while start < until or must:
            shape = also or self.cursor.shape
            is_keyed = bool(shape.key and self._before.key)
            decoder = Decoder(shape, range(start, until), self.cursor.gap_count, is_keyed=is_keyed)
            # On disk, since a transaction can have any size, and the session must look up types.
            with tempfile.TemporaryFile() as spool, self._staging() as staging:
                spool.writelines(slot.messages(until, _MESSAGES_A_COMMIT))
                spool.seek(0)
                maker = self._maker(staging, shape)
                events = decoder.events(spool)
                if not also and shape.labels.keys() - self._before.labels.keys():
                    events = self._checking_labels(events)
                count = self._stage(staging, map(maker.of_events, events))
                if must:
                    self._stage(staging, [maker.nulls()])
                is_cut = decoder.count >= _MESSAGES_A_COMMIT and decoder.last
                start = min(decoder.end, until) if is_cut else until
                if not (decoder.last or must):
                    return slot.pass_quiet(name, self.cursor.lsn, until)
                cursor = replace(self.cursor, lsn=start, last=decoder.last or self.cursor.last)
                if not cursor.unexplained:
                    cursor = replace(cursor, unexplained=undone(decoder, self._before, shape))
                self._commit(staging, cursor, count, _counted(count))
            slot.advance(start)
            self._changes, must = (self._changes or 0) + count, False
        return None

    def outcome(self) -> Decision | None:
        """What `changes` did, if it committed."""
        return None if self._changes is None else Decision("incremental", _counted(self._changes))

    def _checking_labels(self, batches: Iterable[Events]) -> Iterator[Events]:
        """The catalog does not show that a new label has had another name."""
        for events in batches:
            if not self.cursor.unexplained and not all(
                is_valid(self._session, field.type, text)
                for field, text in zip(events.fields, events.texts, strict=True)
                if field.type >= FIRST_USER_OID
            ):
                self.cursor = replace(self.cursor, unexplained="an enum's new label was renamed")
            yield events

    def _maker(self, staging: Staging, shape: Shape) -> RowMaker:
        names = [*(self._source.schema or ()), *staging.columns]
        columns = Columns(names, tuple(EVENT_COLUMNS), staging.twins)
        return RowMaker(self._session, self._source, shape, columns)

    def _stage(self, staging: Staging, frames: Iterable[pl.DataFrame]) -> int:
        count = 0
        for rows in frames:
            with explaining_misfits(staging.target.name):
                # As a typed file's, so that a function which reads a renamed column is refused.
                staging.notice(self._last + 1, "parquet", Chunk(rows.clear(), str))
                staging.insert(rows, self._last + 1)
            count += rows.height
        return count

    def _commit(self, staging: Staging, cursor: PostgresCursor, count: int, reason: str) -> None:
        staging.commit(cursor, self._last + bool(count), reason)
        self.cursor, self._last = cursor, self._last + bool(count)


def _counted(changes: int) -> str:
    if changes:
        return f"{changes:,} new change{'s' * (changes != 1)}."
    return "The table's columns, partitions or enums have changed."
