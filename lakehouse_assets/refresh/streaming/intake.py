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
from lakehouse_assets.ivm.algebra.multisets import having_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import (
    BATCH,
    ROW,
    ParsedFunction,
    RowFunction,
    has_joins,
)
from lakehouse_assets.memory.sizes import compacted
from lakehouse_assets.memory.slicing import KeySlice
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.events.events import Events, admit
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.events.recovery import Recovery
from lakehouse_assets.refresh.streaming.events.source_tables import check_unmixed, may_mix
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.inputs.new_rows import NewRows, from_feed, from_snapshot
from lakehouse_assets.refresh.streaming.inputs.order import has_deliveries, history
from lakehouse_assets.refresh.streaming.modes.append import Appended
from lakehouse_assets.refresh.streaming.modes.mode import Fields, KeyedMode, WriteMode
from lakehouse_assets.refresh.streaming.modes.registry import mode_for, mode_of
from lakehouse_assets.refresh.streaming.retractions import Retractions, deleted_error
from lakehouse_assets.refresh.streaming.snapshots.intake import SnapshotIntake
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.refresh.streaming.snapshots.source import SnapshotSource
from lakehouse_assets.refresh.streaming.sorting import in_arrival_order
from lakehouse_assets.refresh.streaming.spilling import SpilledEvents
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
        self._own: Fields = {}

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
        if write is None:
            mode: WriteMode = self._appended(new)
            transaction = stack.enter_context(begin(mode.schema, ()))
            state = self._written(mode, transaction)
        else:
            modes = self._of_snapshots(new, snapshots) if snapshots else self._by_key(write, new)
            opened, slices = None, []
            for keyed in modes:
                mode = keyed
                transaction = opened = opened or stack.enter_context(begin(mode.schema, write.keys))
                transaction.is_sliced = not keyed.within.is_all
                slices.append(self._written(mode, transaction))
            state = self._own | keyed.combined(transaction, self._stored, slices)
        if not self._stored:
            supersede(transaction, mode.unique_columns, check=False)
        return transaction, state

    def _written(self, mode: WriteMode, transaction: Transaction) -> Fields:
        if self._stored:
            return mode.merge(transaction, self._stored, self._altered)
        return mode.load(transaction)

    def _appended(self, new: NewRows) -> WriteMode:
        if new.deleted is not None:
            count = new.deleted.select(pl.len()).collect().item()
            raise deleted_error(self._target.name, self._source, count)
        return Appended(self._function.schema, self._in_order(new), self._rules, self.screen)

    def _in_order(self, new: NewRows) -> Iterator[pl.DataFrame]:
        rows = new.rows if new.lasting is None else new.lasting
        rows = rows if new.are_few else in_arrival_order(rows)
        added = added_columns(self._target, self._function.schema)
        for number, given in enumerate(self._function.in_order(rows, are_few=new.are_few)):
            flagged = given.with_columns(added)
            if number == 0:
                yield pl.DataFrame(schema=flagged.collect_schema())
            yield from batches(flagged)

    def _by_key(self, write: ByKey, new: NewRows) -> Iterator[KeyedMode]:
        """For each slice of the keys, its events in their write mode."""
        sequencing = Sequencing.of(write, self._function)
        files = FileInput.of(self._target.dataset, self._source, self._stored)
        increments = Increments.up_to(files, new.deliveries) if files and new.deliveries else None
        spilled = self._spilled(write)
        for rows in self._flagged(write, new):
            spilled.add(rows)
        retractions = Retractions(self._target.name, self._source, write, self._rules, new)
        for rows in retractions.images(self._function):
            spilled.add(rows)
        for within, rows in spilled.slices():
            admitted = self._with_erased(admit(self.screen, retractions.checked(rows)))
            if files and increments:
                reread = partial(self._rivals, files, within, admitted)
                admitted = increments.settled(admitted, sequencing, reread, self._rules.kept)
            events = Events(self._target.name, write, admitted, within)
            self._check_order_known(events, new)
            yield mode_for(events)

    def _of_snapshots(self, new: NewRows, snapshots: Snapshots) -> Iterator[KeyedMode]:
        files, write = snapshots.files, snapshots.files.write
        source = SnapshotSource(
            files, self._spilled(write), partial(self._reread, files), self._with_erased
        )
        for rows in self._flagged(write, new):
            events = Events(self._target.name, write, admit(self.screen, rows))
            self._check_order_known(events, new)
            source.add(rows)
        intake = SnapshotIntake(snapshots, Sequencing.of(write, self._function), source)
        self.warnings = intake.warnings
        yield from intake.modes()
        self._own = {"snapshots": intake.state}

    def _spilled(self, write: ByKey) -> SpilledEvents:
        # After a rename or a drop, a mode writes all of its state again, for all keys at once.
        keys = write.keys if not self._stored or self._altered.only_adds else ()
        return SpilledEvents(self._target, self._stored, self._function.schema, keys)

    def _with_erased(self, admitted: pl.DataFrame) -> pl.DataFrame:
        return admitted if self._stored else self._erased.added_to(admitted)

    def _reread(self, files: FileInput, numbers: Collection[int]) -> Iterator[pl.DataFrame]:
        function = self._function
        if isinstance(function, ParsedFunction):
            function = ParsedFunction(function.root, sorts_joins=True)
        return EventFunction(self._rules, files.write, function, files.rows(numbers)).pieces()

    def _rivals(
        self, files: FileInput, within: KeySlice, new: pl.DataFrame, numbers: Collection[int]
    ) -> pl.DataFrame:
        """The events of earlier deliveries that can bear on a slice's `new` ones."""

        def bearing(rows: pl.DataFrame) -> pl.DataFrame:
            if IS_TRUNCATE in rows.columns:
                return rows.filter(within.has(rows) | rows[IS_TRUNCATE].fill_null(False))
            return having_keys(rows, new.select(files.write.keys))

        return pl.concat(compacted(bearing(rows)) for rows in self._reread(files, numbers))

    def _check_order_known(self, events: Events, new: NewRows) -> None:
        """Raise `_TiedError` for a tie that a costlier read can settle. Ties are rare."""
        function = self._function
        if not new.is_ordered and events.has_ties() and (feed := self._whole_feed(events.write)):
            raise _TiedError(NewRows(from_feed(feed).rows), function)
        if not isinstance(function, ParsedFunction) or function.sorts_joins:
            return
        if has_joins(function.root) and events.has_ties(BATCH, ROW):
            raise _TiedError(new, ParsedFunction(function.root, sorts_joins=True))

    def _flagged(self, write: ByKey, new: NewRows) -> Iterator[pl.DataFrame]:
        function, name = self._function, self._target.name

        def held() -> pl.LazyFrame:
            return from_snapshot(self._source).rows

        if not self._target.dataset.reads_feed and may_mix(self._source, write, function):
            check_unmixed(name, write, function, new.rows, held)
        recovery = Recovery(self._rules, write, function, new.rows.collect_schema())
        recovered = recovery.applied(new.rows, held, checks=True)
        given = EventFunction(self._rules, write, function, recovered)
        given.check()
        return iter([given.flagged().collect()]) if new.are_few else given.pieces()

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
