"""Running a streaming table's function over the new rows, and handing them to its write mode."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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
    LANE,
    ROW,
    ParsedFunction,
    RowFunction,
    has_joins,
)
from lakehouse_assets.memory.sizes import compacted
from lakehouse_assets.memory.slicing import KeySlice
from lakehouse_assets.model.dataset import Dataset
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
from lakehouse_assets.refresh.streaming.events.spilling import SpilledEvents
from lakehouse_assets.refresh.streaming.feeds.flows import FEED_SPAN
from lakehouse_assets.refresh.streaming.feeds.turns import in_turns
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.inputs.new_rows import NewRows, from_feed, from_snapshot
from lakehouse_assets.refresh.streaming.inputs.order import has_deliveries, history, is_merged
from lakehouse_assets.refresh.streaming.modes.append import Appended
from lakehouse_assets.refresh.streaming.modes.mode import Fields, KeyedMode, WriteMode
from lakehouse_assets.refresh.streaming.modes.registry import mode_for, mode_of
from lakehouse_assets.refresh.streaming.retractions import Retractions, deleted_error
from lakehouse_assets.refresh.streaming.snapshots.intake import SnapshotIntake
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.refresh.streaming.snapshots.source import SnapshotSource
from lakehouse_assets.refresh.streaming.sorting import in_arrival_order
from lakehouse_assets.state.streaming import StreamingState, Turns

_FEED = "__lh_feed"


@dataclass(eq=False)
class Inflow:
    """One feed's new rows. `dataset`, `stored` and `function` are as if it were the only feed."""

    dataset: Dataset
    stored: StreamingState | None
    source: Snapshot
    new: NewRows
    function: RowFunction


class _TiedError(Exception):
    """Some events tie. Start again, now that their `Inflow` keeps their order."""


def added_columns(target: Target, schema: pl.Schema) -> list[pl.Expr]:
    """The write mode's hidden columns. Raises if the declaration does not fit `schema`."""
    write = target.dataset.write
    assert write is not None
    return mode_of(write).flags(Rules(target.name, target.dataset.expect), write, schema)


class Intake:
    """`stored` is None if the table starts over. `altered` is how its columns have changed.

    With `turns`, it takes its feeds in those again.
    """

    def __init__(
        self,
        target: Target,
        stored: StreamingState | None,
        feeds: Sequence[Inflow],
        altered: Alteration,
        turns: Sequence[Turns] | None = None,
    ) -> None:
        self._target, self._stored, self._feeds, self._altered = target, stored, feeds, altered
        self._schema, self._turns = feeds[0].function.schema, turns
        self._rules = Rules(target.name, target.dataset.expect)
        self._erased = ErasedEvents.of(target)
        if not stored:
            self._erased = self._erased.not_retracted([it.source for it in feeds])
        self.screen = Screen(target, stored)
        self.warnings: list[str] = []
        self._own: Fields = {}

    @contextmanager
    def staged(self, snapshots: Snapshots | None) -> Iterator[tuple[Transaction, Fields]]:
        """An open transaction that holds the new rows, and the state to commit with it."""
        while True:
            with ExitStack() as stack:
                try:
                    transaction, own = self._stage(stack, snapshots)
                except _TiedError:
                    self.screen = Screen(self._target, self._stored)
                    continue
                erased = self._erased.stage(transaction, self._stored, self._altered)
                yield transaction, own | {"erased": erased}
                return

    def _stage(self, stack: ExitStack, snapshots: Snapshots | None) -> tuple[Transaction, Fields]:
        target, write = self._target, self._target.dataset.by_key
        begin = target.extending if self._stored else target.replacing
        if write is None:
            mode: WriteMode = self._appended()
            transaction = stack.enter_context(begin(mode.schema, ()))
            state = self._written(mode, transaction)
        else:
            modes = self._of_snapshots(snapshots) if snapshots else self._by_key(write)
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

    def _appended(self) -> WriteMode:
        for feed in self._feeds:
            if feed.new.deleted is not None:
                count = feed.new.deleted.select(pl.len()).collect().item()
                raise deleted_error(self._target.name, feed.source, count)
        return Appended(self._schema, self._in_order(), self._rules, self.screen)

    def _in_order(self) -> Iterator[pl.DataFrame]:
        added, count = added_columns(self._target, self._schema), len(self._feeds)
        for at, feed in enumerate(self._feeds):
            new = feed.new
            rows = new.rows if new.lasting is None else new.lasting
            rows = rows if new.are_few else in_arrival_order(rows)
            # No two feeds share a batch.
            apart = [pl.col(BATCH).cast(pl.Int64) * count + at] if count > 1 else []
            for number, given in enumerate(feed.function.in_order(rows, are_few=new.are_few)):
                flagged = given.with_columns(*added, *apart)
                if number == at == 0:
                    yield pl.DataFrame(schema=flagged.collect_schema())
                yield from batches(flagged)

    def _by_key(self, write: ByKey) -> Iterator[KeyedMode]:
        """For each slice of the keys, its events in their write mode."""
        spilled, name = self._spilled(write), self._target.name
        settlers = [self._spill(write, feed, spilled) for feed in self._feeds]
        for within, rows in spilled.slices():
            if len(settlers) == 1:
                yield mode_for(settlers[0](within, rows)[1])
                continue
            parts = []
            for at, settled in enumerate(settlers):
                own = rows.filter(pl.col(_FEED) == at).drop(_FEED)
                batch = pl.col(BATCH)
                batch = batch if self._feeds[at].new.deliveries else batch.rank("dense")
                parts.append(
                    settled(within, own)[0].with_columns(batch.cast(pl.Int64) + at * FEED_SPAN)
                )
            events = self._with_erased(pl.concat(parts, how="diagonal_relaxed"))
            events = in_turns(events, self._turns) if self._turns else events
            yield mode_for(Events(name, write, events, within))

    def _spill(
        self, write: ByKey, feed: Inflow, spilled: SpilledEvents
    ) -> Callable[[KeySlice, pl.DataFrame], tuple[pl.DataFrame, Events]]:
        """Spill a feed's rows. Gives a function from a slice of them to those that count."""
        name, new, is_alone = self._target.name, feed.new, len(self._feeds) == 1
        sequencing = Sequencing.of(write, feed.function)
        files = FileInput.of(feed.dataset, feed.source, feed.stored)
        increments = Increments.up_to(files, new.deliveries) if files and new.deliveries else None
        marks = [] if is_alone else [pl.lit(self._feeds.index(feed), pl.Int32).alias(_FEED)]
        arrival = [pl.col(BATCH, ROW).cast(pl.Int64), pl.col(LANE).cast(pl.UInt64)]
        for rows in self._flagged(write, feed):
            spilled.add(rows if is_alone else rows.with_columns(*marks, *arrival))
        retractions = Retractions(name, feed.source, write, self._rules, new)
        for rows in retractions.images(feed.function):
            spilled.add(rows.with_columns(marks))

        def settled(within: KeySlice, rows: pl.DataFrame) -> tuple[pl.DataFrame, Events]:
            admitted = admit(self.screen, retractions.checked(rows))
            admitted = self._with_erased(admitted) if is_alone else admitted
            if files and increments:
                reread = partial(self._rivals, feed, files, within, admitted)
                admitted = increments.settled(admitted, sequencing, reread, self._rules.kept)
            events = Events(name, write, admitted, within)
            _check_order_known(name, events, feed)
            return admitted, events

        return settled

    def _of_snapshots(self, snapshots: Snapshots) -> Iterator[KeyedMode]:
        files, write, (feed,) = snapshots.files, snapshots.files.write, self._feeds
        source = SnapshotSource(
            files, self._spilled(write), partial(self._reread, feed, files), self._with_erased
        )
        for rows in self._flagged(write, feed):
            events = Events(self._target.name, write, admit(self.screen, rows))
            _check_order_known(self._target.name, events, feed)
            source.add(rows)
        intake = SnapshotIntake(snapshots, Sequencing.of(write, feed.function), source)
        self.warnings = intake.warnings
        yield from intake.modes()
        self._own = {"snapshots": intake.state}

    def _spilled(self, write: ByKey) -> SpilledEvents:
        # After a rename or a drop, a mode writes all of its state again, for all keys at once.
        keys = write.keys if not self._stored or self._altered.only_adds else ()
        return SpilledEvents(self._target, self._stored, self._schema, keys)

    def _with_erased(self, admitted: pl.DataFrame) -> pl.DataFrame:
        return admitted if self._stored else self._erased.added_to(admitted)

    def _reread(
        self, feed: Inflow, files: FileInput, numbers: Collection[int]
    ) -> Iterator[pl.DataFrame]:
        function = feed.function
        if isinstance(function, ParsedFunction):
            function = ParsedFunction(function.root, sorts_joins=True)
        return EventFunction(self._rules, files.write, function, files.rows(numbers)).pieces()

    def _rivals(
        self,
        feed: Inflow,
        files: FileInput,
        within: KeySlice,
        new: pl.DataFrame,
        numbers: Collection[int],
    ) -> pl.DataFrame:
        """The events of earlier deliveries that can bear on a slice's `new` ones."""

        def bearing(rows: pl.DataFrame) -> pl.DataFrame:
            if IS_TRUNCATE in rows.columns:
                return rows.filter(within.has(rows) | rows[IS_TRUNCATE].fill_null(False))
            return having_keys(rows, new.select(files.write.keys))

        return pl.concat(compacted(bearing(rows)) for rows in self._reread(feed, files, numbers))

    def _flagged(self, write: ByKey, feed: Inflow) -> Iterator[pl.DataFrame]:
        function, name, new = feed.function, self._target.name, feed.new

        def held() -> pl.LazyFrame:
            return from_snapshot(feed.source).rows

        if not feed.dataset.reads_feed and may_mix(feed.source, write, function):
            check_unmixed(name, write, function, new.rows, held)
        recovery = Recovery(self._rules, write, function, new.rows.collect_schema())
        recovered = recovery.applied(new.rows, held, checks=True)
        given = EventFunction(self._rules, write, function, recovered)
        given.check()
        return iter([given.flagged().collect()]) if new.are_few else given.pieces()


def _check_order_known(table: str, events: Events, feed: Inflow) -> None:
    """Raise `_TiedError` for a tie that a costlier read can settle. Ties are rare."""
    function, is_ordered = feed.function, feed.new.is_ordered
    if not is_ordered and events.has_ties() and (whole := _whole_feed(table, events.write, feed)):
        feed.new = NewRows(from_feed(whole).rows)
        raise _TiedError
    if not isinstance(function, ParsedFunction) or function.sorts_joins:
        return
    if has_joins(function.root) and events.has_ties(BATCH, ROW):
        feed.function = ParsedFunction(function.root, sorts_joins=True)
        raise _TiedError


def _whole_feed(table: str, write: ByKey, feed: Inflow) -> Changes | None:
    """The input's whole change feed, which orders the rows that its snapshot does not."""
    try:
        changes = history(feed.source)
        changes.check()
    except HistoryError as error:
        if has_deliveries(feed.source.metadata.schema) and not is_merged(feed.source):
            return None
        raise DataError(
            f"{table}: some keys have several rows, and their order is lost "
            f"({error}) Give {write.label} a sequence_by that tells them apart."
        ) from None
    return changes
