"""Staging a refresh's quarantined rows as state, for `quarantine.py` to publish."""

import uuid
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.operations.state_parts import put_part
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.refresh.expectations.quarantine import Quarantine, batch_of
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.inputs import TableVersion
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.tables import QuarantineBatch

# No table may store a column under the change feed's names.
_RENAMED = {name: f"_input{name}" for name in FEED_COLUMNS}


class Outbox:
    """The rows to add to and remove from the quarantine table, or with `replaces` all its rows."""

    def __init__(self, owner: Target, *, replaces: bool) -> None:
        self._owner, self._replaces = owner, replaces
        self.is_in_use = bool(owner.dataset.quarantine or batch_of(owner))
        self._waiting = Spill()
        self._has_columns = False
        self._parts: list[Part] = []
        self._removed: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        snapshot = self._quarantine.table.snapshot
        if snapshot and not (self._owner.dataset.quarantine or self._replaces):
            rows = pl.DataFrame(schema=snapshot.metadata.schema)  # No rule adds to it any more.
        if rows.height or not self._has_columns:
            self._waiting.add(self._fitted(rows))
            self._has_columns = True

    def remove(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._removed.append(fitted := self._fitted(rows))
            if self._quarantine.locate(fitted).height < rows.height:
                raise Unprovable("a row to be removed is not in the quarantine table")

    def hand_over(self, transaction: Transaction) -> list[Part]:
        """In a Spark task: write the rows, and return their parts for the driver's `take_over`."""
        if self._waiting.height:
            self._put_waiting(transaction)
        return self._parts

    def take_over(self, parts: list[Part]) -> None:
        self._parts += parts

    def stage(self, transaction: Transaction) -> QuarantineBatch | None:
        if not self.is_in_use:
            return None
        quarantine = self._quarantine
        if quarantine.is_behind and not self._replaces:
            raise ConflictError(f"{quarantine.table.name}: it changed meanwhile. Try again.")
        self._put_waiting(transaction)
        is_news = self._replaces or self._removed or any(part.rows for part in self._parts)
        now = quarantine.table.snapshot
        return QuarantineBatch(
            token=uuid.uuid4().hex if is_news else quarantine.token,
            after=quarantine.token,
            on=TableVersion(id=now.metadata.id, version=now.version) if now else None,
            replaces=self._replaces,
            added=tuple(self._parts),
            removed=tuple(put_part(transaction, rows) for rows in self._removed),
        )

    @cached_property
    def _quarantine(self) -> Quarantine:
        return Quarantine.of(self._owner)

    def _put_waiting(self, transaction: Transaction) -> None:
        waiting, self._waiting = self._waiting, Spill()
        for rows in waiting.in_order():
            self._parts.append(put_part(transaction, rows))
            self._waiting.add(rows.clear())

    def _fitted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Enforce the quarantine table's schema now, so that a committed batch can be published."""
        table, rows = self._quarantine.table, rows.rename(_RENAMED, strict=False)
        if self._replaces or table.snapshot is None:
            return fit(table.name, rows, stored_schema(table.name, rows.schema))
        return fit(table.name, rows, table.snapshot.metadata.with_added_columns(rows.schema).schema)
