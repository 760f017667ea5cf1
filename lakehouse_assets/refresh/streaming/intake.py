"""Carrying out a streaming table's step: its function's new rows, into one transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import as_one_part
from lakehouse_assets.delta.operations.overwriting import supersede
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import lacking_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import (
    BATCH,
    LANE,
    ROW,
    ParsedFunction,
    RowFunction,
    has_joins,
)
from lakehouse_assets.model.report import ExpectationError
from lakehouse_assets.model.writes import ByKey, Scd2
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.flags import event_flags
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.events.recalling import Recall
from lakehouse_assets.refresh.streaming.events.source_tables import check_unmixed, may_mix
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.files.landed import Landed, Sequencing
from lakehouse_assets.refresh.streaming.files.snapshot_intake import SnapshotIntake
from lakehouse_assets.refresh.streaming.files.snapshots import Snapshots
from lakehouse_assets.refresh.streaming.inputs.new_rows import NewRows, from_feed, from_snapshot
from lakehouse_assets.refresh.streaming.inputs.order import OrderRecord, has_deliveries, history
from lakehouse_assets.refresh.streaming.modes.scd2 import History
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows
from lakehouse_assets.refresh.streaming.spilling import by_keys
from lakehouse_assets.refresh.streaming.taking_back import check_overridden, deleted_error

Staged = Iterator[tuple[Transaction, Json]]
"""The transaction, and the write mode's part of the table's state."""


class _TiedError(Exception):
    """A key has several rows, whose order takes these other rows, or this way to run the plan."""

    def __init__(self, new: NewRows, function: RowFunction) -> None:
        self.new, self.function = new, function


def added_columns(target: Target, schema: pl.Schema) -> list[pl.Expr]:
    """The rules' flags and, by key, the events'. Raises if the declaration does not fit."""
    rules, write = Rules(target.name, target.dataset.expect), target.dataset.write
    if not isinstance(write, ByKey):
        return rules.for_new_rows(schema)
    return event_flags(rules, write, schema)


class Intake:
    """`stored` is empty if the table starts over. `altered` is what was done to its columns."""

    def __init__(
        self,
        target: Target,
        stored: Json,
        source: Snapshot,
        function: RowFunction,
        altered: Alteration,
    ) -> None:
        self._target, self._stored, self._source = target, stored, source
        self._function, self._altered = function, altered
        self._added = added_columns(target, function.schema)
        self._rules = Rules(target.name, target.dataset.expect)
        self._begin = target.extending if stored else target.replacing
        self.screen = Screen(target, stored)
        self.warnings: list[str] = []

    @contextmanager
    def appended(self, new: NewRows) -> Staged:
        if new.deleted is not None:
            raise deleted_error(self._target.name, self._source, new.deleted.height)
        with self._begin(self._function.schema) as transaction:
            # An upsert that reads this table breaks ties by the order of a commit's rows.
            record, failure = OrderRecord(transaction), None
            for rows in self._in_order(new):
                try:
                    self.screen.insert(transaction, rows.drop(BATCH, LANE).lazy())
                    record.take(self._rules.kept(rows))
                except ExpectationError as error:
                    failure = error  # The last has the counts of all the rows.
            if failure:
                raise failure
            own = record.stage()
            if not self._stored:
                supersede(transaction, ())
            yield transaction, own

    def _in_order(self, new: NewRows) -> Iterator[pl.DataFrame]:
        given = self._function.in_order(new.rows if new.lasting is None else new.lasting)
        for number, rows in enumerate(given):
            flagged = rows.with_columns(self._added)
            if number == 0:
                yield pl.DataFrame(schema=flagged.collect_schema())
            yield from batches(flagged)

    @contextmanager
    def by_key(self, write: ByKey, new: NewRows, snapshots: Snapshots | None) -> Staged:
        while True:
            with ExitStack() as stack:
                try:
                    staged = self._stage_by_key(stack, write, new, snapshots)
                except _TiedError as tied:
                    new, self._function = tied.new, tied.function
                    self.screen = Screen(self._target, self._stored)
                    continue
                yield staged
                return

    def _stage_by_key(
        self, stack: ExitStack, write: ByKey, new: NewRows, snapshots: Snapshots | None
    ) -> tuple[Transaction, Json]:
        transaction = None
        loaded: dict[str, list[Json]] = defaultdict(list)
        for mode, own in self._modes(write, new, snapshots):
            transaction = transaction or stack.enter_context(self._begin(mode.schema, write.keys))
            if self._stored:
                return transaction, own | mode.merge(transaction, self._stored, self._altered)
            for kind, parts in mode.load(transaction).items():
                loaded[kind] += parts
        assert transaction is not None
        supersede(transaction, mode.unique_columns, check=False)
        return transaction, own | {kind: as_one_part(parts) for kind, parts in loaded.items()}

    def _modes(
        self, write: ByKey, new: NewRows, snapshots: Snapshots | None
    ) -> Iterator[tuple[History | LatestRows, Json]]:
        """For each slice of the keys, its events in their write mode, and the snapshots' state."""
        name, sequencing = self._target.name, Sequencing.of(write, self._function)
        landed = Landed.of(self._target.dataset, self._source, self._stored)
        increments = None
        if landed and new.deliveries and not snapshots:
            increments = Increments(landed, landed.contenders(new.deliveries))
        reread = partial(self._reread, landed)
        for rows in self._flagged(write, new, in_slices=not self._stored and snapshots is None):
            admitted = self.screen.admit(rows)
            if increments:
                admitted = increments.settled(admitted, sequencing, reread, self._rules.kept)
            events = Events(name, write, admitted)
            self._check_order_known(events, new)
            if snapshots:
                intake = SnapshotIntake(snapshots, sequencing, rows, admitted, reread)
                self.warnings = intake.warnings
                yield intake.mode(), intake.state
            else:
                yield History(events, write) if isinstance(write, Scd2) else LatestRows(events), {}

    def _reread(self, landed: Landed | None, numbers: Collection[int]) -> pl.DataFrame:
        assert landed is not None
        function = self._function
        if isinstance(function, ParsedFunction):
            function = ParsedFunction(function.root, sorts_joins=True)
        rows = landed.rows(numbers)
        return EventFunction(self._rules, landed.write, function, rows).flagged().collect()

    def _check_order_known(self, events: Events, new: NewRows) -> None:
        """Ties are rare, so what it costs to settle them is spent only once one is seen."""
        function = self._function
        if not new.is_ordered and events.has_ties() and (feed := self._whole_feed(events.write)):
            raise _TiedError(NewRows(from_feed(feed).rows), function)
        if not isinstance(function, ParsedFunction) or function.sorts_joins:
            return
        if has_joins(function.root) and events.has_ties(BATCH, ROW):
            raise _TiedError(new, ParsedFunction(function.root, sorts_joins=True))

    def _flagged(self, write: ByKey, new: NewRows, *, in_slices: bool) -> Iterator[pl.DataFrame]:
        function, name = self._function, self._target.name

        def held() -> pl.LazyFrame:
            return from_snapshot(self._source).rows

        if not self._target.dataset.reads_feed and may_mix(self._source, write, function):
            check_unmixed(name, write, function, new.rows, held)
        recall = Recall(self._rules, write, function, new.rows.collect_schema())
        recalled = recall.applied(new.rows, held, checks=True)
        given = EventFunction(self._rules, write, function, recalled)
        given.check()
        flagged = given.flagged()
        if new.lasting is not None:
            # A key that came and went between two refreshes leaves no history.
            keys = function.plain(new.lasting).select(write.keys)
            flagged = flagged.join(
                keys, write.keys, "semi", nulls_equal=True, maintain_order="left"
            )
        if in_slices:
            return by_keys(flagged, write.keys, (self._source.rows or 0) * len(function.schema))
        rows = flagged.collect()
        if new.deleted is not None:
            # Without a change feed, an update shows as a delete and an insert of the same key.
            gone = function.plain(new.deleted.lazy()).select(write.keys)
            if lost := lacking_keys(gone, rows.select(write.keys)).collect().height:
                raise deleted_error(name, self._source, lost)
        if new.replaced is not None:
            old = function.plain(new.replaced.lazy()).with_columns(self._added).collect()
            sides = (self._rules.kept(it) for it in (rows, old))
            check_overridden(name, self._source, write, *sides)
        return iter([rows])

    def _whole_feed(self, write: ByKey) -> Changes | None:
        """A snapshot does not say which of two rows came last. The changes that made it do."""
        try:
            changes = history(self._source)
            changes.check()
        except HistoryError as error:
            if has_deliveries(self._source.metadata.schema):
                return None
            raise DataError(
                f"{self._target.name}: some keys have several rows, and their order is lost "
                f"({error}) Give {write.label} a sequence_by that tells them apart."
            ) from None
        return changes
