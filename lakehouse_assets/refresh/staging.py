"""Rows on their way into one commit of a bronze table, from files or from a topic."""

import re
from contextlib import ExitStack

import polars as pl

from lakehouse_assets.delta import clock
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.schema import stored_schema
from lakehouse_assets.delta.state import StateDraft
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.kafka import Kafka
from lakehouse_assets.model.source_schema import ADDED_COLUMNS
from lakehouse_assets.model.sources import Source
from lakehouse_assets.refresh.decisions import Decision
from lakehouse_assets.refresh.rescued import Tally
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target

_WAYS_TO_RETYPE = (
    "A bronze column keeps its type: declare that type and cast it in silver, or DROP TABLE it "
    "with FORCE in `lakehouse sql` to load again only what its source still holds, and reset the "
    "tables that accumulate from it."
)
# A writer is told how to cast its frame, which a source's user cannot do.
_ADVICE = re.compile(r"(?<=\.) (?:Convert|Cast|Round|Rename|Delta keeps|Delta has) .*")


class Staging(ExitStack):
    """Leaving its `with` block removes what was not committed. `tally` counts on from the given."""

    def __init__(self, target: Target, tally: Tally) -> None:
        super().__init__()
        self.target, self.tally = target, tally
        self._time = pl.lit(clock.to_datetime(clock.now_ms()), pl.Datetime("us", "UTC"))
        self._transaction: Transaction | None = None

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

    def insert(self, rows: pl.DataFrame, delivery: int) -> None:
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
        transaction = self._begun(rows.schema)
        transaction.add_columns(rows.schema)
        transaction.insert(rows)
        self.tally = self.tally.plus(rows, delivery)

    def commit(self, content: Json, reason: str) -> Done:
        latest = (
            self.tally.stored if self.tally.rows else self.target.standing.content.get("latest")
        )
        self.transaction.state = StateDraft({"kind": "bronze", **content, "latest": latest})
        return committed(self.transaction, Decision("incremental", reason))

    def _begun(self, schema: pl.Schema) -> Transaction:
        if self._transaction is None:
            self._transaction = self.enter_context(self.target.extending(schema))
        return self._transaction


def check_table(target: Target, source: Source) -> None:
    """Refuse a table that this source cannot add to."""
    name, snapshot, standing = target.name, target.snapshot, target.standing
    if snapshot is None:
        return
    if snapshot.files and standing.content.get("kind") != "bronze":
        raise DeclarationError(
            f"{name}: a table lies there that was not loaded as bronze. "
            "Move it away, or give this dataset another name."
        )
    stored = standing.undone.content if standing.undone else standing.content
    if stored.get("kind") == "bronze" and ("topic" in stored) != isinstance(source, Kafka):
        before = f'the Kafka topic "{stored["topic"]}"' if "topic" in stored else "files"
        raise DeclarationError(
            f"{name}: it was loaded from {before}, and a table cannot switch between lh.Files and "
            "lh.Kafka. Give this dataset another name."
        )
    if target.has_other_partitioning:
        raise DeclarationError(
            f"{name}: partition_by cannot change on a bronze table. Change it back, "
            "or give this dataset another name."
        )
    held = snapshot.metadata.schema
    for column, dtype in (stored_schema(name, source.schema) if source.schema else {}).items():
        if held.get(column, dtype) != dtype and not dtype.is_nested():
            raise DeclarationError(
                f'{name}: schema says that "{column}" is {dtype}, but the table holds '
                f"{held[column]}. {_WAYS_TO_RETYPE}"
            )


def misfit(table: str, error: Exception) -> str:
    """Why the table refused some rows, with the advice that applies to bronze."""
    cause = _ADVICE.sub("", str(error).removeprefix(f"{table}: "))
    return (
        f"{cause} Give the column a type in schema, and values that do not fit it go to _rescued; "
        f"pl.String takes any. {_WAYS_TO_RETYPE}"
    )
