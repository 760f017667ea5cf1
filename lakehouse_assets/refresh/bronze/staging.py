"""Staging typed rows from any source for one commit of a bronze table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.operations.retyping import rewrite, widened, with_types
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import widens
from lakehouse_assets.delta.protocol.widening import retyped, type_for, with_typed_parts
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.reparsing import SEMICOLONS
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.model.sources.schema import ADDED_COLUMNS
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.event_order import EventOrder
from lakehouse_assets.refresh.bronze.layouts import twins_for, with_file
from lakehouse_assets.refresh.bronze.needed_types import with_rows
from lakehouse_assets.refresh.bronze.rescued import Tally
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.sources import SourceCursor
from lakehouse_assets.storage import clock

# A writer is told how to cast its frame, which a source's user cannot do.
_ADVICE = re.compile(r"(?<=\.) (?:Convert|Cast|Round|Rename|Delta keeps|Delta has) .*")


class Staging(ExitStack):
    """One commit's rows. Leaving its `with` block removes the files that were not committed."""

    def __init__(self, target: Target, source: Source, tally: Tally) -> None:
        super().__init__()
        self.target, self._source, self.tally = target, source, tally
        self.time_ms = clock.now_ms()
        self._time = pl.lit(clock.to_datetime(self.time_ms), pl.Datetime("us", "UTC"))
        self._transaction: Transaction | None = None
        self.events = EventOrder(target)
        self._state = BronzeState.of(target.standing.content) or BronzeState()
        self._layouts = self._state.layouts
        self._brought = dict(self._layouts.brought)
        self.twins = twins_for(self._layouts, source, self.columns)
        self._noticed: dict[int, list[tuple[str, list[str], list[str]]]] = defaultdict(list)

    @property
    def is_empty(self) -> bool:
        return self._transaction is None

    @property
    def transaction(self) -> Transaction:
        return self._begun(pl.Schema())

    @property
    def columns(self) -> dict[str, pl.DataType]:
        """The table's data columns, with those that are staged."""
        holder = self._transaction or self.target.snapshot
        schema = holder.metadata.schema if holder else {}
        return {name: dtype for name, dtype in schema.items() if name not in ADDED_COLUMNS}

    def notice(self, delivery: int, kind: str, chunk: Chunk) -> None:
        """Record a file's format and header, which its typed rows no longer show."""
        kind = SEMICOLONS if chunk.semicolons else kind
        noticed, header = self._noticed[delivery], chunk.frame.columns
        if not noticed or noticed[-1][:2] != (kind, header):
            noticed.append((kind, header, list(self.columns)))

    def insert(self, rows: pl.DataFrame, delivery: int) -> None:
        rows = self.events.placed(rows, delivery)
        if "_file" in rows.columns:
            self._note_columns(rows.columns, delivery)
        rows = rows.with_columns(_delivery=pl.lit(delivery, pl.Int64), _ingested_at=self._time)
        # Nulls alone fit a column of any type. One with no type is added when a value comes.
        held = self.columns
        typed = [
            name
            for name, kind in rows.schema.items()
            if kind != pl.Null and (held.get(name, kind) == kind or rows[name].count())
        ]
        rows = rows.select(
            *(name for name in typed if name not in ADDED_COLUMNS),
            *(name for name in ADDED_COLUMNS if name in typed),
        )
        schema = pl.Schema({name: with_typed_parts(it) for name, it in rows.schema.items()})
        self._begun(schema).add_columns(schema)
        self.transaction.metadata = self.target.described(self.transaction.metadata)
        before, given = self.transaction.metadata.schema, rows
        if rows.schema != before:
            self._widen_for(rows)
            rows = widened(self.target.name, rows, self.transaction.metadata.schema)
        self.transaction.insert(rows)
        self.tally = self.tally.plus(rows)
        if "_file" in rows.columns:
            self._note_types(given, delivery, before)
        # Only now, since a file that is left out may have been noticed too.
        for layout in self._noticed.pop(delivery, ()):
            self._layouts = with_file(self._layouts, *layout, self._source)

    def commit(self, cursor: SourceCursor, last_delivery: int, reason: str) -> None:
        """Commit the rows together with the cursor. `target` is then the new version."""
        transaction, snapshot, stated = self.transaction, self.target.snapshot, {}
        if snapshot and retyped(snapshot.metadata.schema, transaction.metadata.schema):
            stated = rewrite(transaction)
        state = BronzeState(
            last_load=self.tally.stored if self.tally.rows else self._state.last_load,
            layouts=structs.replace(
                self._layouts, twins=dict(self.twins.listed), brought=self._brought
            ),
            events=self.events.stored,
        )
        transaction.state = StateDraft(state.with_cursor(cursor, last_delivery))
        done = transaction.commit("REFRESH", {"mode": "incremental", "reason": reason, **stated})
        self.target = replace(self.target, snapshot=done)

    def _note_columns(self, names: Sequence[str], delivery: int) -> None:
        """Record the first and the last delivery that had each column, where that is known."""
        held = self.columns
        for name in (it for it in names if it not in ADDED_COLUMNS):
            if name not in held or name in self._brought:
                first, last = self._brought.get(name, (delivery, delivery))
                self._brought[name] = min(first, delivery), max(last, delivery)

    def _note_types(self, rows: pl.DataFrame, delivery: int, before: pl.Schema) -> None:
        now = self.transaction.metadata.schema
        former = {name: before[name] for name in before if before[name] != now[name]}
        if former or self._layouts.needed:
            needed = with_rows(self._layouts.needed, rows, delivery, former)
            self._layouts = structs.replace(self._layouts, needed=needed)

    def _widen_for(self, rows: pl.DataFrame) -> None:
        """Restage in wider types if these rows need them. Stored rows follow at the commit."""
        name, snapshot, narrow = self.target.name, self.target.snapshot, self.transaction
        held = narrow.metadata.schema
        types = {it.name: type_for(held[it.name], it) for it in rows if it.name in held}
        if not (types := {it: types[it] for it in retyped(held, types)}):
            return
        stored = snapshot.metadata.schema if snapshot else {}
        doubtful = [it for it in types if it in stored and not widens(stored[it], types[it])]
        # Now, so that a stored value which objects is blamed on this file.
        for some in batches(scan(snapshot, doubtful)) if snapshot and doubtful else ():
            widened(name, some, types)
        wide = self.enter_context(retyping_transaction(self.target, types, narrow.metadata))
        for some in batches(narrow.written_rows()):
            wide.insert(widened(name, some, types))
        assert wide.rows_added == narrow.rows_added
        self._transaction = wide

    def _begun(self, schema: pl.Schema) -> Transaction:
        if self._transaction is None:
            self._transaction = self.enter_context(self.target.extending(schema))
        return self._transaction


def retyping_transaction(
    target: Target, types: Mapping[str, pl.DataType], metadata: Metadata | None = None
) -> Transaction:
    """A transaction that keeps the rows, with these types in `metadata`, or in the table's."""
    if metadata is None:
        with target.extending({}) as plain:
            metadata = plain.metadata
    metadata = with_types(metadata, types) if types else metadata
    transaction = Transaction(target.log, target.snapshot, metadata, may_rewrite=True)
    transaction.cluster_by(target.dataset.cluster_by)
    return transaction


def misfit(table: str, error: Exception) -> str:
    """Why the table refused some rows, with the advice that applies to bronze."""
    cause = _ADVICE.sub("", str(error).removeprefix(f"{table}: "))
    return (
        f"{cause} Give the column a type in schema, and values that do not fit it go to _rescued; "
        "pl.String takes any."
    )


@contextmanager
def explaining_misfits(table: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{table}: {misfit(table, error)}") from error
