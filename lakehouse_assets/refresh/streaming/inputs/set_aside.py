"""Kafka messages that hold no row. Bronze keeps them, and streaming tables pass them over."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.ivm.streaming.arrival import BATCH, ParsedFunction
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas
from lakehouse_assets.refresh.streaming.inputs.row_function import carrying, read_function
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.streaming import StreamingState

_OF_KAFKA = {
    "_rescued": pl.String,
    "_tombstone": pl.Boolean,
    "_key": pl.Binary,
    "_headers": pl.List,
}


@dataclass(frozen=True, eq=False)
class SetAside:
    """Which rows of its first input a streaming table's function does not get."""

    where: pl.Expr | None = None
    after: int | None = None
    """Up to this delivery or version, the function got them."""

    @classmethod
    def of(
        cls, dataset: Dataset, inputs: Sequence[Snapshot], stored: StreamingState | None
    ) -> Self:
        first, is_keyed = inputs[0], dataset.by_key is not None
        schema = first.metadata.schema
        # A keyed table may also read a copy of bronze.
        is_topic = _has_kafka_columns(schema) and (is_keyed or _is_as_received(first))
        if not is_topic or _handles_them(dataset, inputs):
            return cls()
        after = -1
        if stored:
            after = stored.position if stored.set_aside_after is None else stored.set_aside_after
        return cls(_holds_no_row(schema, is_keyed=is_keyed), after)

    def without(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows if self.where is None else rows.remove(self.where)

    def warnings(self, table: str, source: str, rows: pl.LazyFrame) -> Iterator[str]:
        if self.where is not None and (count := rows.select(self.where.sum()).collect().item()):
            yield (
                f"{table}: {count:,} message(s) hold no row, and were set aside. {source} keeps "
                "them, with the text of those that do not parse in _rescued."
            )


def as_taken(rows: pl.LazyFrame, stored: StreamingState) -> pl.LazyFrame:
    """Drop the consumed rows that were set aside. `BATCH` has each one's position."""
    if stored.set_aside_after is None or not _has_kafka_columns(schema := rows.collect_schema()):
        return rows
    where = _holds_no_row(schema, is_keyed=stored.write.kind.has_keys)
    return rows.remove(where & (pl.col(BATCH) > stored.set_aside_after))


def _is_as_received(table: Snapshot) -> bool:
    """Whether it is bronze, and its messages did not come as an export in landed files."""
    return bool(BronzeState.of(standing(table).content)) and not DeliveryLog.of(table).exists


def _has_kafka_columns(schema: pl.Schema) -> bool:
    return all(schema.get(name) == dtype for name, dtype in _OF_KAFKA.items())


def _holds_no_row(schema: pl.Schema, *, is_keyed: bool) -> pl.Expr:
    keyless = pl.col("_tombstone") & pl.col("_key").is_null()
    if {"_op", "_event"} <= set(schema):
        # Heartbeats and the like have no `_op`. An appended table may want logged messages, "m".
        op = pl.col("_op")
        no_change = (op.is_null() & ~pl.col("_tombstone")) | ((op == "m") & is_keyed)
        return (no_change | keyless).fill_null(False)
    # Within a member's text, every quote is escaped.
    has = pl.col("_rescued").str.contains
    unparsed = has('"_value(_base64)?":') & has('"_error":')
    return (unparsed | (keyless & pl.col("_headers").is_null())).fill_null(False)


def _handles_them(dataset: Dataset, inputs: Sequence[Snapshot]) -> bool:
    """Whether a rule acts on `_rescued`, or an appended table's function keeps or reads it."""
    acting = (rule for rule in dataset.expect if rule.action != "warn")
    if any("_rescued" in rule.expr.meta.root_names() for rule in acting):
        return True
    if dataset.by_key:
        return False
    assert dataset.function is not None
    schema = input_schemas(dataset, inputs)[0]
    function = read_function(dataset.function, schema, [*map(scan, inputs[1:])])
    if not isinstance(function, ParsedFunction):
        return "_rescued" in function.schema
    return any(
        is_used or (node is function.root and holding)
        for node, holding, is_used in carrying(function.root, {"_rescued"})
    )
