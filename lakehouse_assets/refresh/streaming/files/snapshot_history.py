"""Snapshots into each key's history."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys
from lakehouse_assets.model.writes import VALID_FROM, Scd2
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.files.landed import Sequencing
from lakehouse_assets.refresh.streaming.files.snapshot_events import Comparison, Version
from lakehouse_assets.refresh.streaming.modes.scd2 import History, event_schema, rewrite


class SnapshotHistory(History):
    """`versions` follow what is stored or, given `until`, the stored events up to that moment.

    An empty `until` keeps none.
    """

    def __init__(
        self,
        events: Events,
        write: Scd2,
        sequencing: Sequencing,
        versions: Sequence[Version],
        until: pl.Series | None,
    ) -> None:
        super().__init__(events, write)
        self._comparison = Comparison(events.table, write, sequencing, events.schema.names())
        self._versions, self._until = versions, until

    def load(self, transaction: Transaction) -> Json:
        """Insert into a table that starts over. Gives its part of the state, as `merge` does."""
        return self._load(
            transaction, self._following(pl.DataFrame(schema=event_schema(transaction)))
        )

    def merge(self, transaction: Transaction, stored: Json, altered: Alteration) -> Json:
        keys, schema = self._keys, pl.Schema(event_schema(transaction))
        known = KeyedRows(transaction.log, keys, stored["events"], schema)
        if altered.only_adds:
            before = known.scan().collect()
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
        versions = [it.fitted(self._events.table, events.schema) for it in self._versions]
        return self._comparison.extended(events, versions)
