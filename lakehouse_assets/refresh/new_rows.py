"""The rows that an accumulating table's function gets, each marked with when it arrived."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL
from lakehouse_assets.algebra.multisets import net, take_matching
from lakehouse_assets.delta import clock
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.changes import DELETE, INSERT, IS_ADDED, Changes
from lakehouse_assets.delta.scanning import reader, scan
from lakehouse_assets.delta.schema import CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION
from lakehouse_assets.delta.skipping import files_matching
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import Movement

_DELIVERY, _COMMIT = pl.col("_delivery"), pl.col(COMMIT_VERSION)


@dataclass(frozen=True)
class NewRows:
    rows: pl.LazyFrame
    deleted: pl.DataFrame | None = None
    """Rows that the input has lost, if any."""
    deliveries: Json | None = None
    """Of a bronze input: the `last` delivery now consumed, and the `gaps` below it."""
    is_ordered: bool = True

    @property
    def schema(self) -> pl.Schema:
        return self.rows.drop(ARRIVAL).collect_schema()


def from_bronze(source: Input, seen: Json | None, *, whole: bool) -> NewRows:
    """Each delivery is taken once, even if a restore or an edit shows it again.

    With `whole`, the change feed is not used.
    """
    snapshot, last, gaps = (
        source.snapshot,
        seen["last"] if seen else 0,
        seen["gaps"] if seen else [],
    )
    unseen = _DELIVERY.gt(last) | _DELIVERY.is_in(gaps) if gaps else _DELIVERY.gt(last)
    if not seen:
        rows = scan(snapshot)
    elif whole:
        rows = reader(snapshot).scan(files_matching(snapshot.metadata, snapshot.files, unseen))
        rows = rows.filter(unseen)
    else:
        feed = source.changes.scan().remove(~unseen)
        rows = feed if source.changes.only_adds else _still_added(feed.collect(), snapshot).lazy()
    marked = _marked(rows, snapshot.metadata.schema, _DELIVERY, pl.col("_row"))
    return NewRows(marked, deliveries=consumed(deliveries_in(rows), last, gaps))


def deliveries_in(rows: pl.LazyFrame) -> set[int]:
    return set(rows.select(_DELIVERY.drop_nulls().unique()).collect().to_series())


def consumed(taken: set[int], last: int, gaps: Iterable[int]) -> Json:
    newest = max([last, *taken])
    return {"last": newest, "gaps": sorted({*gaps, *range(last + 1, newest)} - taken)}


def has_deliveries(snapshot: Snapshot) -> bool:
    return {"_delivery", "_row"} <= set(snapshot.metadata.schema)


def from_snapshot(snapshot: Snapshot) -> NewRows:
    return NewRows(as_stored(scan(snapshot), snapshot.metadata.schema), is_ordered=False)


def as_stored(rows: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
    """A table's rows, marked with what they themselves say of their arrival."""
    if {"_delivery", "_row"} <= set(schema):
        return _marked(rows, schema, _DELIVERY, pl.col("_row"))
    return _marked(rows, schema, pl.lit(0), pl.lit(0))


def from_feed(changes: Changes, erased: pl.Expr | None = None) -> NewRows:
    snapshot = changes.snapshot
    if changes.only_adds:
        return NewRows(_by_commit(changes.scan(), snapshot))
    feed, columns = changes.scan().collect(), snapshot.metadata.schema.names()

    def removed_after_netting(adds: pl.Expr, removes: pl.Expr) -> pl.DataFrame:
        return net(feed.filter(adds).select(columns), feed.filter(removes).select(columns)).removed

    deleted = removed_after_netting(*(pl.col(CHANGE_TYPE) == kind for kind in (INSERT, DELETE)))
    deleted = deleted if erased is None else deleted.remove(erased)
    is_loss = deleted.height and removed_after_netting(IS_ADDED, ~IS_ADDED).height
    rows = _by_commit(_still_added(feed, snapshot).lazy(), snapshot)
    return NewRows(rows, deleted if is_loss else None)


def feed_schema(snapshot: Snapshot) -> pl.Schema:
    return Changes(snapshot, snapshot.version + 1).scan().collect_schema()


def unnetted(source: Input, movement: Movement) -> Movement:
    """A reader of the feed misses lost changes even if they left the very same files behind."""
    return source.logged_movement() if source.has_same_files else movement


def the_feed(changes: Changes) -> NewRows:
    """The change rows themselves. What a commit removes arrives before what it adds."""
    return _feed_rows(changes.scan(), changes.snapshot)


def as_inserts(snapshot: Snapshot) -> NewRows:
    """What stands in for a change feed whose start is gone."""
    committed = snapshot.log.commit_time_ms(snapshot.commit) if snapshot.commit else clock.now_ms()
    marks = {
        CHANGE_TYPE: INSERT,
        COMMIT_VERSION: snapshot.version,
        COMMIT_TIMESTAMP: clock.to_datetime(committed),
    }
    types = feed_schema(snapshot)
    values = (pl.lit(value, types[name]).alias(name) for name, value in marks.items())
    return _feed_rows(scan(snapshot).with_columns(values), snapshot)


def _feed_rows(feed: pl.LazyFrame, snapshot: Snapshot) -> NewRows:
    rows = _by_commit(feed, snapshot, pl.col(COMMIT_VERSION) * 2 + IS_ADDED, feed.collect_schema())
    return NewRows(rows)


def _still_added(feed: pl.DataFrame, snapshot: Snapshot) -> pl.DataFrame:
    """The added rows that no removal cancels, in the feed's order; of equal rows, the latest."""
    columns = snapshot.metadata.schema.names()
    added, removed = feed.filter(IS_ADDED), feed.filter(~IS_ADDED)
    # Within each commit first: a row that was only copied to a new file has not arrived again.
    by_commit = net(*(side.select(*columns, COMMIT_VERSION) for side in (added, removed)))
    added = take_matching(added, by_commit.added)
    kept = net(added.select(columns), by_commit.removed.select(columns)).added
    return _reversed(take_matching(_reversed(added), kept))


def _reversed(rows: pl.DataFrame) -> pl.DataFrame:
    """Polars' `reverse` loses the type of a list column that is all null."""
    return rows[pl.int_range(rows.height - 1, -1, -1, eager=True)]


def _by_commit(
    feed: pl.LazyFrame, snapshot: Snapshot, batch: pl.Expr = _COMMIT, columns: Iterable[str] = ()
) -> pl.LazyFrame:
    """Within a commit, rows go in the order of their files, which partitions do not have."""
    metadata, place = snapshot.metadata, pl.col("__lh_place")
    lane = pl.struct(metadata.partition_by).hash() if metadata.partition_by else None
    if has_deliveries(snapshot):
        feed, lane = feed.sort("_delivery", "_row", maintain_order=True), None
    return _marked(
        feed.with_row_index("__lh_place"), columns or metadata.schema, batch, place, lane
    )


def _marked(
    rows: pl.LazyFrame,
    columns: Iterable[str],
    batch: pl.Expr,
    row: pl.Expr,
    lane: pl.Expr | None = None,
) -> pl.LazyFrame:
    marks = zip((batch, row, pl.lit(0) if lane is None else lane), ARRIVAL, strict=True)
    return rows.select(*columns, *(value.alias(name) for value, name in marks))
