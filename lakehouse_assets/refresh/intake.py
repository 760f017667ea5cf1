"""Carrying out an accumulating table's step: its function's new rows, into one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL, run_in_order, run_with
from lakehouse_assets.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.algebra.query import read_with_lookups
from lakehouse_assets.algebra.rules import Rules
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.changes import Changes
from lakehouse_assets.delta.merging import IS_DELETE
from lakehouse_assets.delta.replacing import supersede
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.model.writes import ByKey, Scd2
from lakehouse_assets.refresh.decisions import reset_advice
from lakehouse_assets.refresh.events import Events, check_columns, is_delete
from lakehouse_assets.refresh.new_rows import NewRows, from_feed, has_deliveries
from lakehouse_assets.refresh.scd2 import History
from lakehouse_assets.refresh.screen import Screen
from lakehouse_assets.refresh.snapshots import Snapshots
from lakehouse_assets.refresh.target import Target
from lakehouse_assets.refresh.upsert import LatestRows

Staged = Iterator[tuple[Transaction, Json]]
"""The transaction, and the write mode's part of the table's state."""


def added_columns(target: Target, schema: pl.Schema) -> list[pl.Expr]:
    """The rules' flags and, by key, `IS_DELETE`. Raises if the declaration does not fit."""
    rules, write = Rules(target.name, target.dataset.expect), target.dataset.write
    if not isinstance(write, ByKey):
        return rules.for_new_rows(schema)
    check_columns(target.name, write, schema)
    deletes = is_delete(target.name, write, schema)
    return [deletes.alias(IS_DELETE), *rules.for_new_rows(schema, deletes, write.keys)]


class Intake:
    """`stored` is empty if the table starts over."""

    def __init__(
        self, target: Target, stored: Json, source: Snapshot, lookups: Sequence[pl.LazyFrame]
    ) -> None:
        assert target.dataset.function is not None
        self._target, self._stored, self._source = target, stored, source
        self._function, self._lookups = target.dataset.function, lookups
        self._begin = target.extending if stored else target.replacing
        self.screen = Screen(target, stored)
        self.warnings: list[str] = []

    @contextmanager
    def appended(self, new: NewRows) -> Staged:
        if new.deleted is not None:
            raise self._cannot_take_back(new.deleted.height)
        root = read_with_lookups(self._function, new.schema, self._lookups)
        added = added_columns(self._target, root.schema)
        with self._begin(root.schema) as transaction:
            # An upsert that reads this table breaks ties by the order of a commit's rows.
            for rows in run_in_order(root, new.rows):
                self.screen.insert(transaction, rows.with_columns(added))
            if not self._stored:
                supersede(transaction, ())
            yield transaction, {}

    @contextmanager
    def by_key(self, write: ByKey, new: NewRows, snapshots: Snapshots | None) -> Staged:
        name = self._target.name
        root = read_with_lookups(self._function, new.schema, self._lookups)
        added = added_columns(self._target, root.schema)

        def flagged(given: NewRows) -> pl.DataFrame:
            return run_with(root, given.rows, ARRIVAL).with_columns(added).collect()

        rows = flagged(new)
        if new.deleted is not None:
            # Without a change feed, an update shows as a delete and an insert of the same key.
            keys = run_with(root, new.deleted.lazy(), ()).select(write.keys)
            if lost := lacking_keys(keys, rows.select(write.keys)).collect().height:
                raise self._cannot_take_back(lost)
        events, unbroken = Events(name, write, self.screen.admit(rows)), None
        if not new.is_ordered and events.has_ties() and (feed := self._whole_feed(write)):
            self.screen = Screen(self._target, self._stored)
            rows = flagged(from_feed(feed))
            events = Events(name, write, self.screen.admit(rows))
        if snapshots is not None:
            lasting, unbroken = snapshots.lasting(rows, write.keys)
            events = Events(name, write, having_keys(events.rows, lasting))
        self.warnings += events.warnings()
        mode = History(events, write) if isinstance(write, Scd2) else LatestRows(events, unbroken)
        with self._begin(mode.schema, write.keys) as transaction:
            stored = self._stored
            yield transaction, mode.merge(transaction, stored) if stored else mode.load(transaction)

    def _whole_feed(self, write: ByKey) -> Changes | None:
        """A snapshot does not say which of two rows came last. The changes since version 0 do."""
        changes = Changes(self._source, 0)
        try:
            changes.check()
        except HistoryError as error:
            if has_deliveries(self._source):
                return None
            raise DataError(
                f"{self._target.name}: some keys have several rows, and their order is lost "
                f"({error}) Give {write.label} a sequence_by that tells them apart."
            ) from None
        return changes

    def _cannot_take_back(self, count: int) -> DataError:
        name, source = self._target.name, self._source
        switch = "" if source.metadata.is_on(CHANGE_FEED) else f" (it lacks {CHANGE_FEED})"
        return DataError(
            f"{name}: {count:,} row(s) were deleted from its first input {source.name}, or "
            f"replaced with no update in its change feed{switch}. An accumulating table cannot "
            "take rows back: give it lh.changes(input), which has the deletes too, or leave out "
            f"write= to make it a view. {reset_advice(name)}"
        )
