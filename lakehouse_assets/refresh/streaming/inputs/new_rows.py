"""The rows that a streaming table's function gets, each marked with when it arrived."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import DELETE, INSERT, IS_ADDED, Changes
from lakehouse_assets.delta.scan.scanning import reader, scan
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.algebra.multisets import consolidate, take_matching
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, ROW
from lakehouse_assets.memory.slicing import ROW_HASH, with_row_hash
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.bronze.files.delivery_log import is_mend
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.streaming.inputs.order import (
    NO_LANE,
    ONE_LANE,
    are_few,
    has_deliveries,
    history,
    is_appended,
    is_merged,
    marked_feed,
)
from lakehouse_assets.state.inputs import Deliveries
from lakehouse_assets.storage import clock

_DELIVERY = pl.col("_delivery")
_FEW_VALUES = 20_000
"""Up to so many values are collected at once, since a refresh makes several passes over them."""


@dataclass(frozen=True)
class NewRows:
    rows: pl.LazyFrame
    """With the `ARRIVAL` columns."""
    deleted: pl.LazyFrame | None = None
    """Rows that the input has lost, if any."""
    deliveries: Deliveries | None = None
    """Of a bronze input: those that are consumed once these rows are taken."""
    is_ordered: bool = True
    """False for a scan, which may not say which of two rows came last."""
    replaced: pl.LazyFrame | None = None
    """Rows that were taken in, and that the input has deleted or updated since, if any."""
    lasting: pl.LazyFrame | None = None
    """Set if the input has deleted rows: of `rows`, those that it still holds."""
    are_few: bool = False
    """Known to be so few that they are taken at once, and not in pieces."""
    note: str = ""
    """A sentence to add to the refresh's reason."""

    @property
    def schema(self) -> pl.Schema:
        return self.rows.drop(ARRIVAL).collect_schema()


def from_bronze(source: Input, seen: Deliveries | None, *, whole: bool) -> NewRows:
    """The rows of the deliveries that are not `seen`, though a restore may show those again.

    With `whole`, the table is scanned in place of its change feed.
    """
    snapshot = source.snapshot
    unseen = is_unseen(seen or Deliveries())
    is_small = seen is not None and not whole and are_few(source.changes)
    if not seen:
        rows = scan(snapshot)
    elif whole or not (is_small or source.changes.only_adds):
        rows = reader(snapshot).scan(files_matching(snapshot.metadata, snapshot.files, unseen))
        rows = rows.filter(unseen)
    else:
        feed = source.changes.scan().remove(~unseen)
        rows = (
            feed if source.changes.only_adds else _consolidated(feed.collect(), snapshot)[1].lazy()
        )
        if is_small and source.changes.size() * len(snapshot.metadata.schema) <= _FEW_VALUES:
            rows = rows.collect().lazy()
    marked = as_stored(rows, snapshot.metadata.schema)
    return NewRows(marked, deliveries=consumed(deliveries_in(rows), seen), are_few=is_small)


def deliveries_in(rows: pl.LazyFrame) -> set[int]:
    return set(rows.select(_DELIVERY.drop_nulls().unique()).collect().to_series())


def consumed(taken: set[int], before: Deliveries | None = None) -> Deliveries:
    """What was consumed `before`, and the deliveries `taken` now."""
    last, gaps = (before.last, before.gaps) if before else (0, ())
    newest = max([last, *taken])
    return Deliveries(last=newest, gaps=tuple(sorted({*gaps, *range(last + 1, newest)} - taken)))


def is_unseen(seen: Deliveries) -> pl.Expr:
    """Matches the rows of a bronze table whose delivery has not been consumed."""
    is_later = _DELIVERY.gt(seen.last)
    return is_later | _DELIVERY.is_in(seen.gaps) if seen.gaps else is_later


def is_of_mend(changes: Changes) -> pl.Expr:
    """Matches the change rows of the commits that deleted half rows from a bronze table."""
    return pl.col(COMMIT_VERSION).is_in([it.version for it in changes.data_commits if is_mend(it)])


def half_rows(changes: Changes) -> pl.LazyFrame:
    """The rows that those commits deleted."""
    rows = changes.scan().filter(is_of_mend(changes), ~IS_ADDED)
    return rows.select(changes.snapshot.metadata.schema.names())


def from_snapshot(snapshot: Snapshot) -> NewRows:
    rows = as_stored(scan(snapshot), snapshot.metadata.schema, is_merged=is_merged(snapshot))
    return NewRows(rows, is_ordered=False)


def as_stored(rows: pl.LazyFrame, schema: pl.Schema, *, is_merged: bool = False) -> pl.LazyFrame:
    """Add `ARRIVAL` to scanned rows: from `_delivery` and `_row`, or else from their position."""
    arrival = _DELIVERY, pl.col("_row"), ONE_LANE
    if is_merged or not has_deliveries(schema):
        rows, arrival = rows.with_row_index(ROW), (pl.lit(0), pl.col(ROW), NO_LANE)
    return rows.select(*schema, **dict(zip(ARRIVAL, arrival, strict=True)))


def usable_history(snapshot: Snapshot, *, if_edited: bool = False) -> Changes | None:
    """The table's `history`, unless it is gone."""
    with suppress(HistoryError):
        changes = history(snapshot)
        if if_edited and changes.only_adds:
            return None
        changes.check()
        return changes if _accounts_for_rows(changes) else None
    return None


def _accounts_for_rows(changes: Changes) -> bool:
    """Whether the changes add up to the row count. A writer may add files as no data change."""
    signs = changes.scan().select((IS_ADDED.cast(pl.Int64) * 2 - 1).sum())
    count = changes.size() if changes.only_adds else signs.collect().item()
    return count == Input(changes.snapshot, None).rows


def from_feed(
    changes: Changes, erased: pl.Expr | None = None, *, every_image: bool = False
) -> NewRows:
    """A row that was updated comes as it is now or, with `every_image`, as each commit left it."""
    snapshot, marked = changes.snapshot, marked_feed(changes, is_erasing=erased is not None)
    columns, is_small = snapshot.metadata.schema.names(), are_few(changes)
    if changes.only_adds:
        return NewRows(marked.select(*columns, *ARRIVAL), are_few=is_small)
    taken, lasting, replaced, deleted = Spill(), Spill(), Spill(), Spill()
    has_deletes, kind = False, pl.col(CHANGE_TYPE)

    def removed(feed: pl.DataFrame, adds: pl.Expr, removes: pl.Expr, *per: str) -> pl.DataFrame:
        sides = (feed.filter(it).select(*columns, *per) for it in (adds, removes))
        return consolidate(*sides).removed

    def unless_erased(rows: pl.DataFrame) -> pl.DataFrame:
        return rows if erased is None else rows.remove(erased)

    for feed in [marked.collect()] if is_small else _with_equal_rows(marked, columns):
        if (outdated := removed(feed, IS_ADDED, ~IS_ADDED)).height:
            deleted.add(unless_erased(removed(feed, kind == INSERT, kind == DELETE)))
        images, held = (it.select(*columns, *ARRIVAL) for it in _consolidated(feed, snapshot))
        lasting.add(held)
        if every_image:
            taken.add(images)
            has_deletes |= removed(feed, kind == INSERT, kind == DELETE, COMMIT_VERSION).height > 0
        else:
            replaced.add(unless_erased(outdated))
    return NewRows(
        (taken if every_image else lasting).scan(),
        deleted.scan() if deleted.height else None,
        replaced=replaced.scan() if replaced.height else None,
        lasting=lasting.scan() if has_deletes else None,
        are_few=is_small,
    )


def _with_equal_rows(feed: pl.LazyFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The feed in slices, each of which has all copies of its rows, in order."""
    spill = Spill({ROW_HASH: pl.UInt64()})
    spill.extend(with_row_hash(feed, columns))
    return (rows.drop(ROW_HASH) for rows in spill.by_slice())


def feed_schema(snapshot: Snapshot) -> pl.Schema:
    return Changes(snapshot, snapshot.version + 1).scan().collect_schema()


def input_schemas(dataset: Dataset, inputs: Sequence[Snapshot]) -> list[pl.Schema]:
    """The columns that the dataset's function gets of each input."""
    as_changes = dataset.feed_places.get
    return [
        feed_schema(it) if as_changes(at) else it.metadata.schema for at, it in enumerate(inputs)
    ]


def the_feed(changes: Changes, erased: pl.Expr | None = None) -> NewRows:
    """The change rows themselves."""
    return NewRows(marked_feed(changes, is_erasing=erased is not None), are_few=are_few(changes))


def as_inserts(snapshot: Snapshot) -> NewRows:
    """The table's rows as inserts, in place of a change feed whose start is gone."""
    rows = as_feed_rows(scan(snapshot), snapshot, snapshot.version, _time_of(snapshot))
    note = f" The earliest changes of {snapshot.name} are gone, so its rows count as inserts."
    return NewRows(as_stored(rows, feed_schema(snapshot)), note=note)


def since_retraction(snapshot: Snapshot) -> NewRows:
    """The table's rows as inserts, in place of a change feed that has retracted rows."""
    note = f" The changes of {snapshot.name} have retracted rows, so its rows count as inserts."
    new = as_inserts(snapshot)
    if is_appended(snapshot) and (changes := usable_history(snapshot)):
        rows = as_feed_rows(from_feed(changes).rows, snapshot, snapshot.version, _time_of(snapshot))
        new = NewRows(rows.select(*feed_schema(snapshot), *ARRIVAL))
    return NewRows(new.rows, note=note)


def _time_of(snapshot: Snapshot) -> object:
    committed = snapshot.log.commit_time_ms(snapshot.commit) if snapshot.commit else clock.now_ms()
    return clock.to_datetime(committed)


def as_feed_rows(rows: pl.LazyFrame, table: Snapshot, version: int, time: object) -> pl.LazyFrame:
    """Add the change feed's columns, as for inserts in that commit."""
    types = feed_schema(table)
    values = {CHANGE_TYPE: INSERT, COMMIT_VERSION: version, COMMIT_TIMESTAMP: time}
    return rows.with_columns(pl.lit(it, types[name]).alias(name) for name, it in values.items())


def held_rows(snapshot: Snapshot, *, as_feed: bool) -> pl.LazyFrame:
    """All that an input holds, in the shape in which the function gets it."""
    return as_inserts(snapshot).rows.drop(ARRIVAL) if as_feed else scan(snapshot)


def _consolidated(feed: pl.DataFrame, snapshot: Snapshot) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that commits added, and those that no later one removed: of equal rows, the last."""
    columns = snapshot.metadata.schema.names()
    added, removed = feed.filter(IS_ADDED), feed.filter(~IS_ADDED)
    # Within each commit first: a row that was only copied to a new file has not arrived again.
    by_commit = consolidate(*(side.select(*columns, COMMIT_VERSION) for side in (added, removed)))
    added = take_matching(added, by_commit.added)
    kept = consolidate(added.select(columns), by_commit.removed.select(columns)).added
    return added, _reversed(take_matching(_reversed(added), kept))


def _reversed(rows: pl.DataFrame) -> pl.DataFrame:
    """Polars' `reverse` loses the type of a list column that is all null."""
    return rows[pl.int_range(rows.height - 1, -1, -1, eager=True)]
