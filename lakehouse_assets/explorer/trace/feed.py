"""The changes between two versions of a table, for asking about a few keys."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import INSERT, IS_ADDED, Changes
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.explorer.trace.keys import with_keys
from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, consolidate, weigh


@dataclass(frozen=True)
class Feed:
    rows: pl.LazyFrame
    """The table's columns and the change type. A row that was only copied may be on both sides."""
    size: int
    only_adds: bool

    @classmethod
    def of(cls, snapshot: Snapshot, after: int) -> Self:
        """The changes since a version. Raises `HistoryError` if they are gone."""
        changes = Changes(snapshot, after + 1)
        changes.check()
        rows = changes.scan().select(*snapshot.metadata.schema, CHANGE_TYPE)
        return cls(rows, changes.size(), changes.only_adds)

    @classmethod
    def whole(cls, snapshot: Snapshot) -> Self:
        """Every row as an insert, as a consumer's first refresh takes them."""
        rows = scan(snapshot).with_columns(pl.lit(INSERT).alias(CHANGE_TYPE))
        return cls(rows, snapshot.rows or 0, True)

    def net(self, keys: pl.DataFrame | None = None) -> Change:
        rows = (self.rows if keys is None else with_keys(self.rows, keys)).collect()
        return consolidate(*(rows.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED)))

    def count(self, keys: pl.DataFrame | None = None) -> int:
        """How many rows changed, if every removed row that can be paired was updated."""
        rows = self.rows if keys is None else with_keys(self.rows, keys)
        if self.only_adds:
            return self.size if keys is None else int(rows.select(pl.len()).collect().item())
        weight = pl.col(WEIGHT)
        net = weigh(*(rows.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED)))
        sides = (side.clip(0).sum() for side in (weight, -weight))
        return int(net.select(pl.max_horizontal(sides)).collect().item())
