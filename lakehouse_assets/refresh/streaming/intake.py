"""Running a streaming table's function over the new rows, and handing them to its write mode."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.overwriting import supersede
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import lacking_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import (
    BATCH,
    ROW,
    ParsedFunction,
    RowFunction,
    has_joins,
)
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.events.events import Events, admit
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.events.recovery import Recovery
from lakehouse_assets.refresh.streaming.events.source_tables import check_unmixed, may_mix
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.inputs.new_rows import NewRows, from_feed, from_snapshot
from lakehouse_assets.refresh.streaming.inputs.order import has_deliveries, history
from lakehouse_assets.refresh.streaming.modes.append import Appended
from lakehouse_assets.refresh.streaming.modes.mode import Fields, WriteMode, combined
from lakehouse_assets.refresh.streaming.modes.registry import mode_for, mode_of
from lakehouse_assets.refresh.streaming.retractions import check_overridden, deleted_error
from lakehouse_assets.refresh.streaming.snapshots.intake import SnapshotIntake
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.refresh.streaming.spilling import by_keys
from lakehouse_assets.state.tables import StreamingState


class _TiedError(Exception):
    """Some events tie. Start again with these rows and this function, which keep their order."""

    def __init__(self, new: NewRows, function: RowFunction) -> None:
        self.new, self.function = new, function


def added_columns(target: Target, schema: pl.Schema) -> list[pl.Expr]:
    """The write mode's hidden columns. Raises if the declaration does not fit `schema`."""
    write = target.dataset.write
    assert write is not None
    return mode_of(write).flags(Rules(target.name, target.dataset.expect), write, schema)


class Intake:
    """`stored` is None if the table starts over. `altered` is how its columns have changed."""

    def __init__(
        self,
        target: Target,
        stored: StreamingState | None,
        source: Snapshot,
        function: RowFunction,
        altered: Alteration,
    ) -> None:
        self._target, self._stored, self._source = target, stored, source
        self._function, self._altered = function, altered
        self._rules = Rules(target.name, target.dataset.expect)
        self._erased = ErasedEvents.of(target)
        self.screen = Screen(target, stored)
        self.warnings: list[str] = []

    @contextmanager
    def staged(
        self, new: NewRows, snapshots: Snapshots | None
    ) -> Iterator[tuple[Transaction, Fields]]:
        """An open transaction that holds the new rows, and the state to commit with it."""
        while True:
            with ExitStack() as stack:
                try:
                    transaction, own = self._stage(stack, new, snapshots)
                except _TiedError as tied:
                    new, self._function = tied.new, tied.function
                    self.screen = Screen(self._target, self._stored)
                    continue
                erased = self._erased.stage(transaction, self._stored, self._altered)
                yield transaction, own | {"erased": erased}
                return

    def _stage(
        self, stack: ExitStack, new: NewRows, snapshots: Snapshots | None
    ) -> tuple[Transaction, Fields]:
        target, write = self._target, self._target.dataset.by_key
        begin = target.extending if self._stored else target.replacing
        modes = self._by_key(write, new, snapshots) if write else [(self._appended(new), {})]
        transaction, keys, slices = None, write.keys if write else (), []
        for mode, own in modes:
            transaction = transaction or stack.enter_context(begin(mode.schema, keys))
            if self._stored:
                return transaction, own | mode.merge(transaction, self._stored, self._altered)
            slices.append(mode.load(transaction))
        assert transaction is not None
        supersede(transaction, mode.unique_columns, check=False)
        return transaction, own | combined(slices)

    def _appended(self, new: NewRows) -> WriteMode:
        if new.deleted is not None:
            raise deleted_error(self._target.name, self._source, new.deleted.height)
        return Appended(self._function.schema, self._in_order(new), self._rules, self.screen)

    def _in_order(self, new: NewRows) -> Iterator[pl.DataFrame]:
        given = self._function.in_order(new.rows if new.lasting is None else new.lasting)
        added = added_columns(self._target, self._function.schema)
        for number, rows in enumerate(given):
            flagged = rows.with_columns(added)
            if number == 0:
                yield pl.DataFrame(schema=flagged.collect_schema())
            yield from batches(flagged)

    def _by_key(
        self, write: ByKey, new: NewRows, snapshots: Snapshots | None
    ) -> Iterator[tuple[WriteMode, Fields]]:
        """For each slice of the keys, its events in their write mode, and the snapshots' state."""
        name, sequencing = self._target.name, Sequencing.of(write, self._function)
        files = FileInput.of(self._target.dataset, self._source, self._stored)
        increments = None
        if files and new.deliveries and not snapshots:
            increments = Increments.up_to(files, new.deliveries)
        reread = partial(self._reread, files)
        for rows in self._flagged(write, new, in_slices=not self._stored and snapshots is None):
            admitted = admit(self.screen, rows)
            if not self._stored:
                admitted = self._erased.added_to(admitted)
            if increments:
                admitted = increments.settled(admitted, sequencing, reread, self._rules.kept)
            events = Events(name, write, admitted)
            self._check_order_known(events, new)
            if snapshots:
                intake = SnapshotIntake(snapshots, sequencing, rows, admitted, reread)
                self.warnings = intake.warnings
                yield intake.mode(), {"snapshots": intake.state}
            else:
                yield mode_for(events), {}

    def _reread(self, files: FileInput | None, numbers: Collection[int]) -> pl.DataFrame:
        assert files is not None
        function = self._function
        if isinstance(function, ParsedFunction):
            function = ParsedFunction(function.root, sorts_joins=True)
        rows = files.rows(numbers)
        return EventFunction(self._rules, files.write, function, rows).flagged().collect()

    def _check_order_known(self, events: Events, new: NewRows) -> None:
        """Raise `_TiedError` for a tie that a costlier read can settle. Ties are rare."""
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
        recovery = Recovery(self._rules, write, function, new.rows.collect_schema())
        recovered = recovery.applied(new.rows, held, checks=True)
        given = EventFunction(self._rules, write, function, recovered)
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
            added = added_columns(self._target, function.schema)
            old = function.plain(new.replaced.lazy()).with_columns(added).collect()
            sides = (self._rules.kept(it) for it in (rows, old))
            check_overridden(name, self._source, write, *sides)
        return iter([rows])

    def _whole_feed(self, write: ByKey) -> Changes | None:
        """The input's whole change feed, which orders the rows that its snapshot does not."""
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
