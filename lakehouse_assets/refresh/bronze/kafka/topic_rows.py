"""What a bronze table holds of its topic's messages, to compare with what Kafka holds now."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.sources import KafkaCursor

_COLUMNS = pl.Schema(
    {
        "_partition": pl.Int32(),
        "_offset": pl.Int64(),
        "_key": pl.Binary(),
        "_tombstone": pl.Boolean(),
        "_timestamp": pl.Datetime("ms", "UTC"),
        "_ingested_at": pl.Datetime("ms", "UTC"),
        "_delivery": pl.Int64(),
        "_row": pl.Int64(),
    }
)


@dataclass(frozen=True, eq=False)
class TopicRows:
    target: Target
    cursor: KafkaCursor
    last_delivery: int

    def of(self, partition: int) -> pl.LazyFrame:
        """In the order of their arrival, with times in milliseconds."""
        return self._rows.filter(pl.col("_partition") == partition).sort("_delivery", "_row")

    @cached_property
    def last_load_ms(self) -> int:
        return self._rows.select(pl.col("_ingested_at").max()).collect().item() or 0

    @property
    def is_trimmed(self) -> bool:
        return bool(self.target.snapshot and trimmed(self.target.snapshot))

    @cached_property
    def is_complete(self) -> bool:
        """Whether no delete, erasure or restore has taken rows out."""
        sizes = self._rows.group_by("_delivery").agg(whole=pl.len() == pl.col("_row").max())
        whole = sizes.select(pl.col("whole").sum()).collect().item()
        return bool(whole == self.last_delivery - self._first_delivery + 1)

    @cached_property
    def _first_delivery(self) -> int:
        """Earlier ones came from a topic of the same name that was deleted."""
        if not self.cursor.ledger:
            return self.last_delivery + 1
        ledger = KeyedRows(self.target.log, ["delivery"], self.cursor.ledger).scan()
        own = ledger.filter(topic_id=self.cursor.topic_id).select(pl.min("delivery"))
        return own.collect().item() or self.last_delivery + 1

    @cached_property
    def _rows(self) -> pl.LazyFrame:
        snapshot = self.target.snapshot
        is_intact = snapshot is not None and _COLUMNS.keys() <= set(snapshot.metadata.schema)
        rows = scan(snapshot) if snapshot and is_intact else pl.LazyFrame(schema=_COLUMNS)
        times = pl.col("_timestamp", "_ingested_at").dt.epoch("ms")
        rows = rows.select(*_COLUMNS).with_columns(times)
        return rows.filter(pl.col("_delivery") >= self._first_delivery)
