"""The changes between two versions of a table, for asking about a few keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.history import check_whole
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import INSERT, IS_ADDED, Changes
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.explorer.trace.keys import fitted, with_keys
from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, consolidate, lacking_keys, weigh
from lakehouse_assets.model.writes import VALID_TO

# A feed is searched several times, and opening its many small files is the main cost.
_VALUES_HELD = 4_000_000
_FIRST_ROWS = 100_000
_VALUES_CHECKED = 1_000
MOST_ROWS_COMPARED = 200_000


@dataclass(frozen=True)
class Feed:
    rows: pl.LazyFrame
    """The table's columns and the change type. A row that was only copied may be on both sides."""
    size: int
    only_adds: bool

    @classmethod
    def of(cls, snapshot: Snapshot, after: int, *, by_commit: bool = False) -> Self:
        """The changes since a version. Raises `HistoryError` if they are gone.

        With `by_commit`, rows have their version, so that a later commit cancels no earlier one.
        """
        changes = Changes(snapshot, after + 1)
        changes.check()
        rows = changes.scan().select(
            *snapshot.metadata.schema, *[COMMIT_VERSION] * by_commit, CHANGE_TYPE
        )
        if changes.size() * len(snapshot.metadata.schema) <= _VALUES_HELD:
            rows = rows.collect().lazy()
        return cls(rows, changes.size(), changes.only_adds)

    @classmethod
    def whole(cls, snapshot: Snapshot) -> Self:
        """Every row as an insert, as a consumer's first refresh takes them."""
        check_whole(snapshot)
        rows = scan(snapshot).with_columns(pl.lit(INSERT).alias(CHANGE_TYPE))
        size = sum(stored_rows(snapshot.log, it) - it.dead_rows for it in snapshot.files)
        return cls(rows, size, True)

    @property
    def schema(self) -> pl.Schema:
        return self.rows.drop(CHANGE_TYPE).collect_schema()

    def has_all(self, values: pl.DataFrame) -> bool:
        """Whether each of these rows' values are those of some changed row."""
        wanted = values.unique()
        if wanted.is_empty():
            return True

        def is_enough(rows: pl.LazyFrame) -> bool:
            found = with_keys(rows, wanted).select(wanted.columns).unique().select(pl.len())
            return bool(found.collect().item() == wanted.height)

        is_large = self.size > _FIRST_ROWS
        return (is_large and is_enough(self.rows.head(_FIRST_ROWS))) or is_enough(self.rows)

    def explains(self, made: Change, columns: Sequence[str]) -> bool:
        """Whether a streaming table's new rows have these columns from here, going by some of them.

        Snapshots and truncates delete or close rows that no event names, so those do not count.
        """
        new = made.added
        if VALID_TO in new.columns:
            new = new.filter(pl.col(VALID_TO).is_null())
        return self.has_all(new.select(columns).head(_VALUES_CHECKED))

    def net(self, keys: pl.DataFrame | None = None) -> Change:
        rows = (self.rows if keys is None else with_keys(self.rows, keys)).collect()
        return consolidate(*(rows.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED)))

    def others(self, keys: pl.DataFrame, having: pl.DataFrame | None = None) -> int:
        """The fewest rows without these keys that can have changed: an update is on both sides."""
        rows = self.rows if having is None else with_keys(self.rows, having)
        rows = lacking_keys(rows, fitted(keys, self.schema))
        if self.only_adds:
            return int(rows.select(pl.len()).collect().item())
        weight = pl.col(WEIGHT)
        net = weigh(*(rows.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED)))
        sides = (side.clip(0).sum() for side in (weight, -weight))
        return int(net.select(pl.max_horizontal(sides)).collect().item())
