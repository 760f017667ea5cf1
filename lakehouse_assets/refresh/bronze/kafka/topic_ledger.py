"""Which offsets made each delivery, so that one which a restore took out is loaded as it was."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ingest.kafka.topic import Ranges
from lakehouse_assets.state.records import Parts


@dataclass(frozen=True)
class TopicLedger:
    log: Log
    parts: Parts

    def after(self, delivery: int) -> Iterator[tuple[int, str, Ranges]]:
        """The number, topic id and offsets of each later delivery."""
        rows = self._rows.scan().filter(pl.col("delivery") > delivery).sort("delivery")
        for row in rows.collect().iter_rows(named=True):
            ranges = {at: range(start, stop) for at, start, stop in json.loads(row["ranges"])}
            yield row["delivery"], row["topic_id"], ranges

    def first_from(self, topic_id: str) -> int | None:
        if not self.parts:
            return None
        rows = self._rows.scan().filter(pl.col("topic_id") == topic_id)
        first: int | None = rows.select(pl.col("delivery").min()).collect().item()
        return first

    def with_delivery(
        self, transaction: Transaction, delivery: int, topic_id: str, ranges: Ranges
    ) -> Parts:
        spans = json.dumps([[at, it.start, it.stop] for at, it in ranges.items() if it])
        row = pl.DataFrame({"delivery": [delivery], "topic_id": [topic_id], "ranges": [spans]})
        return self._rows.replacing(transaction, row).parts

    @property
    def _rows(self) -> KeyedRows:
        return KeyedRows(self.log, ["delivery"], self.parts)
