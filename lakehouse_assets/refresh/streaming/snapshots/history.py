"""The write mode of `lh.Scd2` with `snapshot=`."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys
from lakehouse_assets.model.writes import VALID_FROM
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.files.file_input import Sequencing
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.modes.scd2 import History, event_schema, rewrite
from lakehouse_assets.refresh.streaming.snapshots.events import Comparison, SnapshotRows
from lakehouse_assets.state.streaming import StreamingState


class SnapshotHistory(History):
    """Adds the events of `snapshots` to the stored ones.

    Given `until`, it first drops the stored events after that moment, or all if it is empty.
    """

    def __init__(
        self,
        events: Events,
        sequencing: Sequencing,
        snapshots: Sequence[SnapshotRows],
        until: pl.Series | None,
    ) -> None:
        super().__init__(events)
        self._comparison = Comparison(events.table, events.write, sequencing, events.schema.names())
        self._snapshots, self._until = snapshots, until

    def load(self, transaction: Transaction) -> Fields:
        return self._load(
            transaction, self._following(pl.DataFrame(schema=event_schema(transaction)))
        )

    def merge(
        self, transaction: Transaction, stored: StreamingState, altered: Alteration
    ) -> Fields:
        keys, schema = self._keys, pl.Schema(event_schema(transaction))
        known = KeyedRows(transaction.log, keys, stored.events, schema)
        if altered.only_adds:
            before = self._within(known.scan())
        else:
            before, known = self._altered(known, altered), replace(known, parts=())
        kept = before
        if self._until is not None:
            until = self._until.cast(schema[VALID_FROM])
            kept = before.filter(before[VALID_FROM] <= until) if len(until) else before.clear()
        events = self._following(kept)
        change = (
            consolidate(events, before).both if altered.only_adds else pl.concat([events, before])
        )
        touched = change.select(keys).unique()
        if touched.height or not known.parts:
            theirs = having_keys(events, touched)
            rewrite(transaction, self._write, touched, theirs)
            known = known.replacing(transaction, theirs, touched)
        return {"events": known.parts}

    def _following(self, events: pl.DataFrame) -> pl.DataFrame:
        snapshots = [it.fitted(self._events.table, events.schema) for it in self._snapshots]
        return self._comparison.extended(events, snapshots)
