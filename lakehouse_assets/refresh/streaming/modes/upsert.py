"""`lh.Upsert`: merge change events into one row for each key.

A tombstone holds a key's sequence where the table does not show it: after a delete, or always if
`sequence_by` is excluded. It keeps an older event from winning later.
"""

from collections.abc import Sequence
from functools import partial

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE, is_before, merge
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.writes import Write
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.text_order import check_text_order, has_text
from lakehouse_assets.refresh.streaming.events.truncates import (
    Truncates,
    check_comparable,
    repeated,
)
from lakehouse_assets.refresh.streaming.modes.mode import Fields, KeyedMode, renamed_rows
from lakehouse_assets.refresh.streaming.modes.origins import Origins
from lakehouse_assets.state.streaming import StreamingState, WriteSignature


class LatestRows(KeyedMode):
    """With snapshots, `unbroken` has the keys that were in each. The rest start afresh.

    A row or a tombstone that a snapshot changes only in the columns `provenance` stays as it is.
    """

    _tombstones: KeyedRows

    def __init__(
        self, events: Events, unbroken: pl.DataFrame | None = None, provenance: Sequence[str] = ()
    ) -> None:
        super().__init__(events)
        self._provenance = provenance
        self._unbroken, self._hides_sequence = unbroken, _hides_sequence(events.write)
        self.schema, self.unique_columns = events.schema, self._keys

    @classmethod
    def signature(cls, write: Write) -> WriteSignature:
        return replace(super().signature(write), sequence_excluded=_hides_sequence(write))

    def load(self, transaction: Transaction) -> Fields:
        self._tombstones = KeyedRows(transaction.log, self._keys)
        winners, state = self._settled(transaction, None, Alteration((), ()))
        if not winners[self._keys[0]].is_sorted():
            winners = winners.sort(self._keys)
        transaction.insert(winners.filter(~pl.col(IS_DELETE)).select(*self.schema))
        return state | self._remember(transaction, winners)

    def merge(
        self, transaction: Transaction, stored: StreamingState, altered: Alteration
    ) -> Fields:
        keys, schema = self._keys, transaction.metadata.schema
        self._tombstones = KeyedRows(transaction.log, keys, stored.tombstones)
        if stored.tombstones and not altered.only_adds:
            rows = renamed_rows(self._tombstones, altered).select(*keys, *self._sequence)
            self._tombstones = KeyedRows(transaction.log, keys).replacing(transaction, rows)
        winners, state = self._settled(transaction, stored, altered)
        compared = [] if self._hides_sequence else self._sequence
        if self._unbroken is not None:
            return state | self._merge_snapshots(transaction, winners, compared)
        if self._tombstones.parts and winners.height:
            winners = self._not_older(winners, self._tombstones.scan(winners[keys]).collect())
        check = partial(check_text_order, self._table, sequence=compared)
        stale = merge(transaction, winners.select(*schema, IS_DELETE), keys, compared, check)
        return state | self._remember(transaction, lacking_keys(winners, stale))

    def _merge_snapshots(
        self, transaction: Transaction, winners: pl.DataFrame, compared: list[str]
    ) -> Fields:
        assert transaction.snapshot is not None
        assert self._unbroken is not None
        keys, schema, forgotten = self._keys, transaction.metadata.schema, None
        unmoved = winners.select(keys).clear()
        unbroken = fit(self._table, self._unbroken, {key: schema[key] for key in keys})
        if self._tombstones.parts:
            hidden = self._within(self._tombstones.scan())
            winners = self._not_older(winners, having_keys(hidden, unbroken))
            places = fit(self._table, hidden, winners.select(hidden.columns).schema)
            again = winners if self._hides_sequence else winners.filter(IS_DELETE)
            unmoved = having_keys(
                places, again[places.columns].drop(self._provenance, strict=False)
            )
            unmoved = unmoved.select(keys)
            forgotten = lacking_keys(hidden.select(keys), pl.concat([unbroken, unmoved]))
        rows = self._within(scan(transaction.snapshot, [*keys, *compared]))
        if compared:
            winners = self._not_older(winners, having_keys(rows, unbroken))
        missing = lacking_keys(rows.select(keys), pl.concat([unbroken, winners.select(keys)]))
        deletes = missing.unique().with_columns(pl.lit(True).alias(IS_DELETE))
        events = pl.concat([winners.select(*schema, IS_DELETE), deletes], how="diagonal")
        merge(transaction, events, keys, ignored=self._provenance)
        return self._remember(transaction, lacking_keys(winners, unmoved), forgotten)

    def _not_older(self, winners: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        # An outsider may have doubled a key.
        known = known.sort(self._sequence).unique(self._keys, keep="last")
        beside = winners.select(self._keys).join(known, self._keys, "left", maintain_order="left")
        check_text_order(self._table, winners, beside, self._sequence)
        return winners.filter(~is_before(winners, beside, self._sequence))

    def _remember(
        self, transaction: Transaction, won: pl.DataFrame, forgotten: pl.DataFrame | None = None
    ) -> Fields:
        """Stage the tombstones of the events that won, and delete those of `forgotten` keys."""
        tombstones = self._tombstones
        hidden = won if self._hides_sequence else won.filter(IS_DELETE)
        if self._sequence and (hidden.height or tombstones.parts):
            rows = hidden.select(*self._keys, *self._sequence)
            tombstones = tombstones.replacing(transaction, rows, forgotten)
        return {"tombstones": tombstones.parts}

    def _settled(
        self, transaction: Transaction, stored: StreamingState | None, altered: Alteration
    ) -> tuple[pl.DataFrame, Fields]:
        """Each key's last event, complete and in the stored types, and the new state."""
        events, truncates = self._events, stored.truncates if stored else ()
        types = self._types(transaction.metadata.schema)
        if events.truncates.height:
            events = self._with_last_truncate(transaction.snapshot if stored else None)
        if self._sequence and (events.truncates.height or truncates):
            sequence = {name: types[name] for name in self._sequence}
            new = fit(self._table, events.truncates.select(self._sequence), sequence)
            known = Truncates(transaction, truncates, altered, new)
            events, truncates = self._not_truncated(events, known), known.parts
        given = events.rows.select(*dict.fromkeys([*self.schema, *self._sequence]))
        values = fit(events.table, given, types)
        builds_on = self._tombstones if stored and self._unbroken is None else None
        origins = Origins(events, transaction, stored.origins if stored else (), builds_on)
        origins.follow(altered)
        winners = origins.completed(values, self._winners(events, values))
        return winners, {"truncates": truncates, "origins": origins.parts}

    def _with_last_truncate(self, table: Snapshot | None) -> Events:
        """Add a delete of every key at the last new truncate."""
        events, keys = self._events, self._keys
        held = [events.rows.select(keys), *([self._within(scan(table, keys))] if table else [])]
        last = events.truncates.sort(*self._sequence, BATCH, ROW).tail(1)
        every = pl.concat(held, how="vertical_relaxed").unique()
        return events.with_deletes(every.join(last, how="cross"))

    def _not_truncated(self, events: Events, truncates: Truncates) -> Events:
        """Drop the late events that are older than a stored truncate."""
        sequence = self._sequence
        moments = fit(self._table, events.rows.select(sequence), truncates.new.schema)
        check_comparable(self._table, pl.concat([moments, truncates.new]), truncates.all, sequence)
        if truncates.earlier.is_empty():
            return events
        beside = repeated(truncates.earlier.tail(1), moments.height)
        return events.with_rows(events.rows.filter(~is_before(moments, beside, sequence)))

    def _types(self, schema: pl.Schema) -> dict[str, pl.DataType]:
        """The stored types of the table's columns, and of an excluded sequence."""
        table, rows, tombstones = self._table, self._events.rows, self._tombstones
        hidden = tombstones.scan().collect_schema() if tombstones.parts else None
        apart = {name: rows.schema[name] for name in self._sequence if name not in schema}
        # By another name, since one of the change feed's own cannot be stored.
        types = dict(schema) | {k: stored_schema(table, {"at": v})["at"] for k, v in apart.items()}
        return types | {name: hidden[name] for name in apart if hidden}

    def _winners(self, events: Events, values: pl.DataFrame) -> pl.DataFrame:
        winners = events.last_of_each(values, self._keys, self._sequence)
        if winners.height < values.height and has_text(values.select(self._sequence)):
            won = winners.select(*dict.fromkeys([*self._keys, *self._sequence]))
            beside = values.select(self._keys).join(won, self._keys, "left", maintain_order="left")
            check_text_order(events.table, values, beside, self._sequence)
        return winners


def _hides_sequence(write: Write) -> bool:
    return not {*write.sequence_by}.isdisjoint(write.exclude)
