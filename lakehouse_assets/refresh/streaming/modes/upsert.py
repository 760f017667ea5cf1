"""Events into one row for each key.

A mark is the sequence value of a key that the table itself does not show: that of its delete,
or of any event where `sequence_by` is excluded. It keeps an older event from winning later.
"""

from dataclasses import replace
from functools import partial

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE, is_before, merge
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.text_order import check_text_order, has_text
from lakehouse_assets.refresh.streaming.events.truncates import (
    TRUNCATES,
    Truncates,
    check_comparable,
    repeated,
)
from lakehouse_assets.refresh.streaming.modes.origins import Origins


class LatestRows:
    """Of snapshots, `unbroken` has the keys that were in each. The rest are as if never seen."""

    def __init__(self, events: Events, unbroken: pl.DataFrame | None = None) -> None:
        self._events, self._unbroken, write = events, unbroken, events.write
        self._keys, self._sequence = list(write.keys), list(write.sequence_by)
        self._marks_all = any(name in write.exclude for name in write.sequence_by)
        self.schema, self.unique_columns = events.schema, self._keys

    def load(self, transaction: Transaction) -> Json:
        """Insert into a table that starts over. Gives its part of the state, as `merge` does."""
        marks = KeyedRows(transaction.log, self._keys)
        winners, state = self._settled(transaction, {}, Alteration((), ()), marks)
        if not winners[self._keys[0]].is_sorted():
            winners = winners.sort(self._keys)
        transaction.insert(winners.filter(~pl.col(IS_DELETE)).select(*self.schema))
        return state | self._remember(transaction, marks, winners)

    def merge(self, transaction: Transaction, stored: Json, altered: Alteration) -> Json:
        marks = KeyedRows(transaction.log, self._keys, stored["marks"])
        if marks.parts and not altered.only_adds:
            old = replace(marks, keys=[altered.undone.renamed(key) for key in self._keys])
            rows = altered.applied(old.scan().collect()).select(*self._keys, *self._sequence)
            marks = replace(marks, parts=()).replacing(transaction, rows)
        schema = transaction.metadata.schema
        winners, state = self._settled(transaction, stored, altered, marks)
        compared = [] if self._marks_all else self._sequence
        if self._unbroken is not None:
            return state | self._merge_snapshots(transaction, marks, winners, compared)
        if marks.parts and winners.height:
            winners = self._not_older(winners, marks.scan(winners.select(self._keys)).collect())
        check = partial(check_text_order, self._events.table, sequence=compared)
        stale = merge(transaction, winners.select(*schema, IS_DELETE), self._keys, compared, check)
        return state | self._remember(transaction, marks, lacking_keys(winners, stale))

    def _merge_snapshots(
        self, transaction: Transaction, marks: KeyedRows, winners: pl.DataFrame, compared: list[str]
    ) -> Json:
        assert transaction.snapshot is not None
        assert self._unbroken is not None
        keys, schema, forgotten = self._keys, transaction.metadata.schema, None
        unbroken = fit(self._events.table, self._unbroken, {key: schema[key] for key in keys})
        if marks.parts:
            marked = marks.scan().collect()
            winners = self._not_older(winners, having_keys(marked, unbroken))
            forgotten = lacking_keys(marked.select(keys), unbroken)
        rows = scan(transaction.snapshot, [*keys, *compared]).collect()
        if compared:
            winners = self._not_older(winners, having_keys(rows, unbroken))
        missing = lacking_keys(rows.select(keys), pl.concat([unbroken, winners.select(keys)]))
        deletes = missing.unique().with_columns(pl.lit(True).alias(IS_DELETE))
        events = pl.concat([winners.select(*schema, IS_DELETE), deletes], how="diagonal")
        merge(transaction, events, keys)
        return self._remember(transaction, marks, winners, forgotten)

    def _not_older(self, winners: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        # An outsider may have doubled a key.
        known = known.sort(self._sequence).unique(self._keys, keep="last")
        beside = winners.select(self._keys).join(known, self._keys, "left", maintain_order="left")
        check_text_order(self._events.table, winners, beside, self._sequence)
        return winners.filter(~is_before(winners, beside, self._sequence))

    def _remember(
        self,
        transaction: Transaction,
        marks: KeyedRows,
        won: pl.DataFrame,
        forgotten: pl.DataFrame | None = None,
    ) -> Json:
        marked = won if self._marks_all else won.filter(IS_DELETE)
        if self._sequence and (marked.height or marks.parts):
            marks = marks.replacing(
                transaction, marked.select(*self._keys, *self._sequence), forgotten
            )
        return {"marks": marks.parts}

    def _settled(
        self, transaction: Transaction, stored: Json, altered: Alteration, marks: KeyedRows
    ) -> tuple[pl.DataFrame, Json]:
        """The last event of each key, whole and in the types that are stored, and new state."""
        events = self._events
        state: Json = {}
        types = self._types(transaction.metadata.schema, marks)
        if events.truncates.height or stored.get(TRUNCATES):
            events, state = self._truncated(transaction, stored, altered, types)
        given = events.rows.select(*dict.fromkeys([*self.schema, *self._sequence]))
        values = fit(events.table, given, types)
        builds_on = marks if stored and self._unbroken is None else None
        origins = Origins(events, transaction, stored, builds_on)
        origins.follow(altered)
        winners = origins.completed(values, self._winners(events, values))
        return winners, state | origins.state

    def _truncated(
        self,
        transaction: Transaction,
        stored: Json,
        altered: Alteration,
        types: dict[str, pl.DataType],
    ) -> tuple[Events, Json]:
        """The last new truncate deletes every key, and an earlier one outdates late events."""
        events, keys, sequence = self._events, self._keys, self._sequence
        if events.truncates.height:
            held = [events.rows.select(keys)]
            if stored and transaction.snapshot is not None:
                held.append(scan(transaction.snapshot, keys).collect())
            last = events.truncates.sort(*sequence, BATCH, ROW).tail(1)
            every = pl.concat(held, how="vertical_relaxed").unique()
            events = events.with_deletes(every.join(last, how="cross"))
        if not sequence:
            return events, {}
        table, types = events.table, {name: types[name] for name in sequence}
        new = fit(table, events.truncates.select(sequence), types)
        truncates = Truncates(table, transaction, stored, altered, new)
        moments = fit(table, events.rows.select(sequence), types)
        check_comparable(table, pl.concat([moments, new]), truncates.all, sequence)
        if truncates.earlier.height:
            beside = repeated(truncates.earlier.tail(1), moments.height)
            events = events.with_rows(events.rows.filter(~is_before(moments, beside, sequence)))
        return events, truncates.state

    def _types(self, schema: pl.Schema, marks: KeyedRows) -> dict[str, pl.DataType]:
        table, rows = self._events.table, self._events.rows
        marked = marks.scan().collect_schema() if marks.parts else None
        apart = {name: rows.schema[name] for name in self._sequence if name not in schema}
        # By another name, since one of the change feed's own cannot be stored.
        types = dict(schema) | {k: stored_schema(table, {"at": v})["at"] for k, v in apart.items()}
        return types | {name: marked[name] for name in apart if marked}

    def _winners(self, events: Events, values: pl.DataFrame) -> pl.DataFrame:
        winners = events.last_of_each(values, self._keys, self._sequence)
        if winners.height < values.height and has_text(values.select(self._sequence)):
            won = winners.select(*dict.fromkeys([*self._keys, *self._sequence]))
            beside = values.select(self._keys).join(won, self._keys, "left", maintain_order="left")
            check_text_order(events.table, values, beside, self._sequence)
        return winners
