"""A view's incremental refresh: propagating its inputs' changes, and staging the result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import (
    UNIQUE_KEYS_ADVICE,
    check_unique,
    exchange,
    put_in_place,
)
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.protocol.schema_enforcement import enforce_type
from lakehouse_assets.delta.scan import handover
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.delta.scan.scanning import PLACE, collect_keys, place_known, reader, scan
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.transaction.encoding import ROW_GROUP_ROWS
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DataError, LakehouseError
from lakehouse_assets.ivm.algebra.multisets import (
    Change,
    consolidate,
    having_keys,
    lacking_keys,
    take_matching,
    without,
)
from lakehouse_assets.ivm.algebra.nodes import Keyed, Node, Source, Turn
from lakehouse_assets.ivm.algebra.small_frames import collect_sized
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.change_rules.keyed_rules import Replacement
from lakehouse_assets.ivm.change_rules.lookups import Lookups
from lakehouse_assets.ivm.change_rules.propagation import propagate
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.view import backlog
from lakehouse_assets.refresh.view.arrangements import StoredArrangements
from lakehouse_assets.state.records import Parts

# In one file of this size, with a key for every so many rows, a lookup has little to skip.
_BYTES_SOONER_SCANNED, _ROWS_A_KEY = 16 << 20, 256
# So many values are read in less time than a lookup takes to start.
_VALUES_SOONER_SCANNED = 300_000
_TINY_ROWS = 256


class Increment:
    """Serves inputs and operator state to the change rules, and notes what they read."""

    def __init__(
        self,
        plan: ViewPlan,
        inputs: Sequence[Input],
        states: Mapping[Keyed, KeyedRows],
        arrangements: StoredArrangements,
        screen: Screen,
        turns: Mapping[Node, Turn],
    ) -> None:
        self.arrangements, self._arranged = arrangements, len(arrangements.parts)
        self._plan, self._inputs, self._screen, self._turns = plan, inputs, screen, turns
        self._states = {node: _widened(plan, node, rows) for node, rows in states.items()}
        self._read_whole: dict[str, None] = {}
        self._searched: dict[str, None] = {}
        self._filtered: dict[str, None] = {}
        self._piece: Change | None = None
        self._found = Lookups()
        self._scans: dict[object, pl.LazyFrame | pl.DataFrame] = {}

    def change(self, source: int, columns: Sequence[str]) -> Change:
        pinned = self._inputs[source]
        stored, now = pinned.stored, pinned.cursor
        assert stored is not None
        if stored.files == now.files:
            nothing = pl.DataFrame(schema=reader(pinned.snapshot, columns).schema)
            return Change(nothing, nothing)
        if self._piece is not None:
            return self._piece
        change = handover.consolidated(pinned.changes, columns)
        _check_growth(pinned, change.added.height - change.removed.height)
        return change

    def rows(self, source: int, columns: Sequence[str], keys: pl.DataFrame | None) -> pl.LazyFrame:
        pinned = self._inputs[source]
        if keys is None:
            self._read_whole[pinned.snapshot.name] = None
            return self._scan(source, columns)
        if _is_sooner_scanned(pinned, keys.height, len(columns)):
            self._searched[pinned.snapshot.name] = None
            return having_keys(self._scan(source, columns), keys)
        found = self._found.rows(
            (source, *columns),
            keys,
            lambda some: without(collect_keys(pinned.snapshot, some, columns), *PLACE),
        )
        notes = self._read_whole if found.height == pinned.rows else self._searched
        notes[pinned.snapshot.name] = None
        return found.lazy()

    def _scan(self, source: int, columns: Sequence[str]) -> pl.LazyFrame:
        """A small input that is asked for again is read once more, and then stays in memory."""
        pinned, key = self._inputs[source], (source, *columns)
        if not _is_sooner_scanned(pinned, 1, len(columns)):
            return scan(pinned.snapshot, columns)
        if key not in self._scans:
            frames = reader(pinned.snapshot, columns).frames(pinned.snapshot.files, held=1)
            self._scans[key] = rows = pl.concat(frames)
            if not self._plan.self_joined:  # That is sure to ask again.
                return rows
        if isinstance(known := self._scans[key], pl.LazyFrame):
            self._scans[key] = known.collect(engine="in-memory")
        return self._scans[key].lazy()

    def matching(self, source: int, columns: Sequence[str], where: pl.Expr) -> pl.LazyFrame:
        snapshot = self._inputs[source].snapshot
        self._filtered[snapshot.name] = None
        files = files_matching(snapshot.metadata, snapshot.files, where)
        return reader(snapshot, columns).scan(files).filter(where)

    def is_tiny(self, source: int) -> bool:
        pinned = self._inputs[source]
        return len(pinned.snapshot.files) == 1 and pinned.rows <= _TINY_ROWS

    def state(self, node: Keyed, keys: pl.DataFrame | None) -> pl.LazyFrame:
        rows = self._states[node]
        if keys is None:
            return rows.scan()
        size = sum(part.rows for part in rows.parts)
        return self._found.rows(node, keys, lambda it: collect_sized(rows.scan(it), size)).lazy()

    def notes(self) -> Iterator[str]:
        if self._read_whole:
            yield f"An operator read all of {', '.join(self._read_whole)}."
        if searched := [name for name in self._searched if name not in self._read_whole]:
            yield f"It looked up the touched keys in {', '.join(searched)}."
        if self._filtered:
            yield f"It looked up the rows that enter or leave in {', '.join(self._filtered)}."
        if not (self._read_whole or self._searched or self._filtered):
            yield "It read only the change."
        if len(self.arrangements.parts) > self._arranged:
            yield "It arranged an operator's input, so that later refreshes need not search it."

    def stage(
        self, transaction: Transaction, keys: Sequence[str], is_repeatable: bool
    ) -> dict[Keyed, Parts]:
        """Stage the change and return the new state. After `Unprovable`, commit nothing."""
        snapshot = transaction.snapshot
        assert snapshot is not None
        if not self._turns and (source := backlog.sliced_source(self._plan, self._inputs)):
            transaction.is_sliced = True
            for change in self._in_slices(source, keys, snapshot):
                self._stage_change(transaction, change, keys, is_repeatable)
            self.arrangements.stage(transaction)
            return {}
        with _unprovable_on_failure():
            outcome = propagate(self._plan, self, self._turns)
            self.arrangements.stage(transaction)
        result = outcome.result
        if isinstance(result, Replacement):
            admitted = replace(result, rows=self._screen.admit(result.rows))
            _replace(transaction, snapshot, admitted, keys)
        else:
            self._stage_change(transaction, result, keys, is_repeatable)
        return {
            node: self._states[node].replacing(transaction, each.rows, each.keys).parts
            for node, each in outcome.states.items()
        }

    def _stage_change(
        self, transaction: Transaction, result: Change, keys: Sequence[str], is_repeatable: bool
    ) -> None:
        assert transaction.snapshot is not None
        removed, added = self._screen.retract(result.removed), self._screen.admit(result.added)
        change = Change(transaction.fit(added), transaction.fit(removed))
        _apply(transaction, transaction.snapshot, change, keys, is_repeatable)

    def _in_slices(self, source: Source, keys: Sequence[str], view: Snapshot) -> Iterator[Change]:
        """The view's change. No keyed operator gets any of it, so the state stays."""
        pinned, schema = self._inputs[source.number], view.metadata.schema
        columns = self._plan.needed[source]

        def run(piece: Change) -> Change:
            self._piece = piece
            result = propagate(self._plan, self).result
            assert isinstance(result, Change)
            return result

        feed = pinned.changes.scan(columns).select(*columns, CHANGE_TYPE)
        _check_growth(pinned, feed.select((IS_ADDED.cast(pl.Int64) * 2 - 1).sum()).collect().item())
        with _unprovable_on_failure():
            return backlog.result_slices(feed, run, {it: schema[it] for it in keys or schema})


def _is_sooner_scanned(source: Input, keys: int, width: int) -> bool:
    """Then Polars also takes the filters that follow into the scan."""
    files = source.snapshot.files
    is_small = len(files) == 1 and files[0].size <= _BYTES_SOONER_SCANNED
    most = max(keys * _ROWS_A_KEY, ROW_GROUP_ROWS, _VALUES_SOONER_SCANNED // width)
    return is_small and source.rows <= most


@contextmanager
def _unprovable_on_failure() -> Iterator[None]:
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, Unprovable | LakehouseError) and not isinstance(error, DataError):
            raise
        # Rows that never were together can meet here. A rebuild shows if the fault is real.
        raise Unprovable(summary(error).splitlines()[0]) from error


def _check_growth(pinned: Input, growth: int) -> None:
    stored, now = pinned.stored, pinned.cursor
    if stored and stored.rows is not None and now.rows not in (None, stored.rows + growth):
        raise Unprovable(f"the change feed of {now.name} does not add up to its row count")


def _widened(plan: ViewPlan, node: Keyed, state: KeyedRows) -> KeyedRows:
    """A float sum's older parts may lack its exact accumulators."""
    if node not in plan.totals or not plan.totals[node].sums_floats:
        return state
    nothing = pl.LazyFrame(schema=node.inputs[0].schema)
    return replace(state, schema=plan.totals[node].accumulate(nothing).collect_schema())


def _replace(
    transaction: Transaction, snapshot: Snapshot, result: Replacement, keys: Sequence[str]
) -> None:
    """Stage the replacement of all rows that have the result's keys."""
    touched, schema = result.keys, snapshot.metadata.schema
    if touched is not None:
        touched = pl.DataFrame([enforce_type(snapshot.name, c, schema[c.name]) for c in touched])
    located, rows = collect_keys(snapshot, touched), transaction.fit(result.rows)
    if keys:
        _apply(transaction, snapshot, consolidate(rows, located.drop(PLACE)), keys, True)
    else:
        exchange(transaction, located, rows)


def _apply(
    transaction: Transaction,
    snapshot: Snapshot,
    change: Change,
    keys: Sequence[str],
    is_repeatable: bool,
) -> None:
    """Stage a change. Unless the function is repeatable, removed rows are compared whole."""
    removed = change.removed
    located = place_known(snapshot, removed) if is_repeatable and removed.height else None
    if located is None:
        located = take_matching(collect_keys(snapshot, removed), removed)
    if located.height < removed.height:
        raise Unprovable("a row to be removed is not in the table")
    if keys:
        added = change.added.select(keys)
        taken = collect_keys(snapshot, lacking_keys(added, removed.select(keys)), keys)
        check_unique(snapshot.name, pl.concat([added, taken.select(keys)]), UNIQUE_KEYS_ADVICE)
    put_in_place(transaction, located, change.added, keys)
