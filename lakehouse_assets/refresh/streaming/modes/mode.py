"""The `WriteMode` interface. A mode's options are declared in `model.writes`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.model.writes import Write
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.flags import event_flags
from lakehouse_assets.state.streaming import StreamingState, WriteSignature

Fields = dict[str, Any]
"""Values for some fields of a `StreamingState`, by name."""


class WriteMode(ABC):
    """Writes a refresh's new rows to a streaming table, and stages the state that this needs."""

    spark_obstacle: ClassVar[str | None] = None
    """Why Spark cannot run its first load."""
    schema: pl.Schema
    """The table's columns."""
    unique_columns: Sequence[str] = ()
    """The columns by which a rebuild's change feed pairs old rows with new ones."""

    @classmethod
    def signature(cls, write: Write) -> WriteSignature:
        """The options that cannot change without a reset."""
        return WriteSignature(
            mode=write.name,
            keys=tuple(sorted(write.keys)),
            sequence_by=write.sequence_by,
            ignore_nulls=write.ignore_nulls,
        )

    @staticmethod
    @abstractmethod
    def flags(rules: Rules, write: Write, schema: pl.Schema) -> list[pl.Expr]:
        """Validate the declaration against the function's columns. Gives the hidden columns."""

    @abstractmethod
    def load(self, transaction: Transaction) -> Fields:
        """Insert the rows into a table that starts over."""

    @abstractmethod
    def merge(
        self, transaction: Transaction, stored: StreamingState, altered: Alteration
    ) -> Fields:
        """Merge the rows into the table. `altered` is how its columns changed since `stored`."""


class KeyedMode(WriteMode):
    """A mode that takes change events. A large refresh makes one for each slice of the keys."""

    flags = staticmethod(event_flags)

    def __init__(self, events: Events) -> None:
        self._events, self._write, self._table = events, events.write, events.table
        self._keys, self._sequence = [*events.write.keys], [*events.write.sequence_by]
        self.within = events.within

    def state_schema(self, transaction: Transaction) -> Mapping[str, pl.DataType] | None:
        """The columns of its keyed state, if older parts may lack some."""
        return None

    def combined(
        self, transaction: Transaction, stored: StreamingState | None, slices: Sequence[Fields]
    ) -> Fields:
        """The state of a refresh, from that of each slice of its keys."""
        if len(slices) == 1:
            return slices[0]
        state: Fields = {}
        for name in {name for each in slices for name in each}:
            before = getattr(stored, name) if stored else ()
            pieces = [it for each in slices for it in each.get(name, ()) if it not in before]
            if name == "truncates":  # Each slice that met a new one has written them all.
                state[name] = tuple(pieces[:1]) or before
                for copy in pieces[1:]:
                    transaction.staging.drop(copy.path)
            else:
                known = KeyedRows(
                    transaction.log, self._keys, before, self.state_schema(transaction)
                )
                state[name] = known.extended(transaction, pieces).parts
        return state

    def _within(self, stored: pl.LazyFrame) -> pl.DataFrame:
        """This slice's share of the table or of its state."""
        return self.within.stored(stored).collect()


def renamed_rows(known: KeyedRows, altered: Alteration) -> pl.DataFrame:
    """Read state that was written before an `ALTER TABLE`, under the new column names."""
    old = replace(known, keys=[*map(altered.undone.renamed, known.keys)])
    return altered.applied(old.scan().collect())
