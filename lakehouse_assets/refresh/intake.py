"""Carrying out an accumulating table's step: its function's new rows, into one transaction."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL, run_in_order, run_with
from lakehouse_assets.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.algebra.query import read_with_lookups
from lakehouse_assets.algebra.rules import Rules
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.changes import Changes
from lakehouse_assets.delta.keyed import as_one_part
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
from lakehouse_assets.refresh.spilling import by_keys
from lakehouse_assets.refresh.target import Target
from lakehouse_assets.refresh.upsert import LatestRows

Staged = Iterator[tuple[Transaction, Json]]
"""The transaction, and the write mode's part of the table's state."""


class _TiedError(Exception):
    """A key has several rows, whose order only the input's change feed has."""

    def __init__(self, feed: Changes) -> None:
        self.feed = feed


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
        with ExitStack() as stack:
            try:
                staged = self._stage_by_key(stack, write, new, snapshots)
            except _TiedError as tied:
                stack.close()
                self.screen = Screen(self._target, self._stored)
                in_order = NewRows(from_feed(tied.feed).rows)
                staged = self._stage_by_key(stack, write, in_order, snapshots)
            yield staged

    def _stage_by_key(
        self, stack: ExitStack, write: ByKey, new: NewRows, snapshots: Snapshots | None
    ) -> tuple[Transaction, Json]:
        name, transaction = self._target.name, None
        loaded: dict[str, list[Json]] = defaultdict(list)
        for rows in self._flagged(write, new, in_slices=not self._stored and snapshots is None):
            events, unbroken = Events(name, write, self.screen.admit(rows)), None
            if not new.is_ordered and events.has_ties() and (feed := self._whole_feed(write)):
                raise _TiedError(feed)
            if snapshots is not None:
                lasting, unbroken = snapshots.lasting(rows, write.keys)
                events = Events(name, write, having_keys(events.rows, lasting))
            self.warnings = self.warnings or [*events.warnings()]
            mode = (
                History(events, write) if isinstance(write, Scd2) else LatestRows(events, unbroken)
            )
            transaction = transaction or stack.enter_context(self._begin(mode.schema, write.keys))
            if self._stored:
                return transaction, mode.merge(transaction, self._stored)
            for kind, parts in mode.load(transaction).items():
                loaded[kind] += parts
        assert transaction is not None
        supersede(transaction, mode.unique_columns, check=False)
        return transaction, {kind: as_one_part(parts) for kind, parts in loaded.items()}

    def _flagged(self, write: ByKey, new: NewRows, *, in_slices: bool) -> Iterator[pl.DataFrame]:
        root = read_with_lookups(self._function, new.schema, self._lookups)
        flagged = run_with(root, new.rows, ARRIVAL).with_columns(
            added_columns(self._target, root.schema)
        )
        if in_slices:
            return by_keys(flagged, write.keys, (self._source.rows or 0) * len(root.schema))
        rows = flagged.collect()
        if new.deleted is not None:
            # Without a change feed, an update shows as a delete and an insert of the same key.
            keys = run_with(root, new.deleted.lazy(), ()).select(write.keys)
            if lost := lacking_keys(keys, rows.select(write.keys)).collect().height:
                raise self._cannot_take_back(lost)
        return iter([rows])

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
