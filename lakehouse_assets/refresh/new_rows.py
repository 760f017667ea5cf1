"""The rows that an accumulating table's function gets, each marked with when it arrived."""

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL
from lakehouse_assets.algebra.multisets import net, take_matching
from lakehouse_assets.delta.changes import DELETE, INSERT, IS_ADDED, Changes
from lakehouse_assets.delta.scanning import reader, scan
from lakehouse_assets.delta.schema import CHANGE_TYPE, COMMIT_VERSION
from lakehouse_assets.delta.skipping import files_matching
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.errors import DataError
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import reset_advice

_BATCH, _ROW = ARRIVAL


def from_bronze(source: Input, seen: int | None, *, whole: bool) -> tuple[pl.LazyFrame, int | None]:
    """The rows, and the last delivery then seen. With `whole`, the change feed is not used."""
    snapshot, delivery = source.snapshot, pl.col("_delivery")
    unseen = pl.lit(True) if seen is None else delivery > seen
    if whole:
        files = files_matching(snapshot.metadata, snapshot.files, unseen)
        rows = reader(snapshot).scan(files).filter(unseen)
    else:
        # A restored bronze table loads files again under the numbers that they had.
        repeated = (pl.col(CHANGE_TYPE) == INSERT) & ~unseen
        feed = source.changes.scan().remove(repeated)
        rows = feed if source.changes.only_adds else _still_added(feed.collect(), snapshot).lazy()
    rows = rows.select(*snapshot.metadata.schema)
    last = rows.select(delivery.max()).collect().item()
    marked = rows.with_columns(delivery.alias(_BATCH), pl.col("_row").alias(_ROW))
    return marked, seen if last is None else max(last, seen or 0)


def from_snapshot(snapshot: Snapshot) -> pl.LazyFrame:
    return scan(snapshot).with_columns(pl.lit(0).alias(name) for name in ARRIVAL)


def from_feed(table: str, changes: Changes) -> pl.LazyFrame:
    if changes.only_adds:
        return _by_commit(changes.scan(), changes.snapshot)
    feed, snapshot = changes.scan().collect(), changes.snapshot
    columns = snapshot.metadata.schema.names()
    inserted, deleted = (feed.filter(pl.col(CHANGE_TYPE) == kind) for kind in (INSERT, DELETE))
    lost = net(inserted.select(columns), deleted.select(columns)).removed
    sides = (feed.filter(side).select(columns) for side in (IS_ADDED, ~IS_ADDED))
    if lost.height and net(*sides).removed.height:
        raise DataError(
            f"{table}: {lost.height:,} row(s) were deleted from its first input {snapshot.name}, "
            "and an accumulating table cannot take rows back. Make it a view, which follows "
            f"deletes, or read lh.changes({snapshot.name}) instead. {reset_advice(table)}"
        )
    return _by_commit(_still_added(feed, snapshot).lazy(), snapshot)


def from_whole_feed(snapshot: Snapshot) -> pl.LazyFrame:
    changes = Changes(snapshot, 0)
    changes.check()
    return _by_commit(_still_added(changes.scan().collect(), snapshot).lazy(), snapshot)


def _still_added(feed: pl.DataFrame, snapshot: Snapshot) -> pl.DataFrame:
    """The added rows that no removal cancels, in the feed's order; of equal rows, the latest."""
    columns = snapshot.metadata.schema.names()
    added = feed.filter(IS_ADDED)
    kept = net(added.select(columns), feed.filter(~IS_ADDED).select(columns)).added
    return take_matching(added.reverse(), kept).reverse()


def _by_commit(feed: pl.LazyFrame, snapshot: Snapshot) -> pl.LazyFrame:
    marks = pl.col(COMMIT_VERSION).alias(_BATCH), pl.col(_ROW)
    return feed.with_row_index(_ROW).select(*snapshot.metadata.schema, *marks)
