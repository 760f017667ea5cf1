"""The input rows that a streaming table has consumed, as far as they can still be read."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.retyping import is_readable_as
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import INSERT, IS_ADDED, Changes
from lakehouse_assets.delta.scan.footprints import bytes_of_changes
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH, LANE, ROW
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.slices import Slice, size_of
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema
from lakehouse_assets.refresh.streaming.inputs.order import (
    ORDER,
    has_deliveries,
    is_appended,
    is_merged,
    marked_feed,
)
from lakehouse_assets.refresh.streaming.inputs.set_aside import as_taken
from lakehouse_assets.refresh.streaming.replay_basis import REMOVED, past
from lakehouse_assets.state.inputs import Deliveries
from lakehouse_assets.state.streaming import ReplayBasis, StreamingState

WAS_TAKEN = LANE
"""0 for a row that a refresh may never have seen, since it was replaced before."""


@dataclass(frozen=True)
class Consumed:
    rows: Callable[[Slice], pl.LazyFrame]
    """Gives a slice's rows with their position in `BATCH`, their `ROW`, and `WAS_TAKEN`."""
    schema: pl.Schema
    size: int
    basis: ReplayBasis
    """With the breaks that reading the input has shown."""
    unordered: int | None = None
    """The last position whose rows' order of arrival is lost."""


def consumed_rows(
    latest: Snapshot,
    stored: StreamingState,
    basis: ReplayBasis,
    *,
    as_feed: bool,
    is_cut: bool = False,
) -> Consumed:
    """With `is_cut`, the rows as they will be once the input has lost its earlier versions."""
    first = Input(latest, stored.input)
    if stored.deliveries:
        held = _deliveries(first, stored, stored.deliveries, basis)
    else:
        held = _commits(first, basis, as_feed=as_feed, is_cut=is_cut)
    return replace(held, rows=lambda chosen: as_taken(held.rows(chosen), stored))


def _deliveries(
    first: Input, stored: StreamingState, taken: Deliveries, basis: ReplayBasis
) -> Consumed:
    latest, then = first.snapshot, None
    if first.is_same_table:
        with suppress(HistoryError):
            then = past_snapshot(latest.log, first.last_unchanged, None)
    if then is None or not is_readable_as(then.metadata.schema, latest.metadata.schema):
        then, basis = latest, past(basis, first, stored)
    delivery = pl.col("_delivery")
    is_taken = ((delivery <= taken.last) & ~delivery.is_in(taken.gaps)) | delivery.is_null()
    arrival = {BATCH: delivery.fill_null(0), ROW: pl.col("_row"), WAS_TAKEN: pl.lit(1)}
    rows = reader(latest).scan(then.files).filter(is_taken)
    return Consumed(
        lambda chosen: chosen.of(rows).with_columns(**arrival),
        latest.metadata.schema,
        size_of(then),
        basis,
    )


def _commits(first: Input, basis: ReplayBasis, *, as_feed: bool, is_cut: bool) -> Consumed:
    """Read the oldest readable version as if it were one commit, and then the changes since."""
    latest, position = first.snapshot, basis.position
    end = position
    with suppress(HistoryError):
        end = first.last_unchanged
    try:
        base: Snapshot | None = (
            past_snapshot(latest.log, end, None)
            if is_cut
            else _oldest_base(first, end, basis.start if as_feed or _is_retracted(first) else 0)
        )
    except HistoryError:
        base, end, basis = latest, latest.version, basis.broken("history", position)
    changes = Changes(latest, base.version + 1 if base else 0, end, as_feed=as_feed)
    (feed, unordered), columns = _in_order(changes), latest.metadata.schema.names()
    feed = feed.with_columns(pl.col(COMMIT_VERSION).alias(BATCH))
    schema = feed_schema(latest) if as_feed else latest.metadata.schema
    size = bytes_of_changes(changes)
    # Of the rows that the input has lost, the changes still show those after the base.
    breaks = {cause: at for cause, at in basis.breaks.items() if cause != REMOVED}
    basis, removed = structs.replace(basis, breaks=breaks), basis.breaks.get(REMOVED)
    if base:
        last = min(base.version, position)
        # Its rows may have come at any time before, so they are taken for the oldest.
        constants = {CHANGE_TYPE: INSERT, COMMIT_VERSION: last, BATCH: 0}
        inserts = (pl.lit(value).alias(name) for name, value in constants.items())
        held = reader(latest).scan(base.files).with_columns(inserts)
        feed = pl.concat([held, feed], how="diagonal_relaxed")
        size, unordered = size + size_of(base), unordered or 0
        if as_feed:
            basis = basis.broken("history", last)
        elif removed is not None and (last > basis.start or basis.took_images):
            basis = basis.broken(REMOVED, min(removed, last))

    by_delivery = has_deliveries(schema) and not is_merged(latest)

    def rows(chosen: Slice) -> pl.LazyFrame:
        # What a commit removes arrives before what it adds.
        order = [IS_ADDED, *map(pl.col, ["_delivery", "_row"] if by_delivery else [])]
        found = chosen.of(feed).sort(BATCH, *order, maintain_order=True).with_row_index(ROW)
        if as_feed or changes.only_adds:
            return found.select(*schema, BATCH, ROW, pl.lit(1).alias(WAS_TAKEN))
        # Of equal rows, as many are sure as the input still holds: the earliest.
        standing = (IS_ADDED.sum() * 2 - pl.len().cast(pl.Int64)).over(columns)
        is_sure = (IS_ADDED.cum_sum().over(columns) <= standing).cast(pl.Int32)
        found = found.with_columns(is_sure.alias(WAS_TAKEN)).filter(IS_ADDED)
        return found.select(*schema, *ARRIVAL)

    return Consumed(rows, schema, size, basis, unordered)


def _in_order(changes: Changes) -> tuple[pl.LazyFrame, int | None]:
    """Each commit's rows as they arrived, and the last commit whose order is lost."""
    if not is_appended(changes.snapshot):
        return changes.scan(), None
    stated = {it.version: it.info.get("operationParameters") or {} for it in changes.data_commits}
    lost = [at for at, it in stated.items() if at and it.get("mode") == "rebuild"]
    if not any(ORDER in it for it in stated.values()):
        return changes.scan(), max(lost, default=None)
    feed = marked_feed(changes, is_erasing=False)
    unordered = feed.filter(pl.col(LANE).is_null()).select(COMMIT_VERSION).unique()
    lost.extend(unordered.collect().to_series())
    return feed.sort(BATCH, ROW).drop(ARRIVAL), max(lost, default=None)


def _is_retracted(first: Input) -> bool:
    """Whether the table started over from its input's rows, as it does after a retraction."""
    return bool(first.stored and first.stored.retractions)


def _oldest_base(first: Input, end: int, at_least: int) -> Snapshot | None:
    """The oldest version from which the changes up to `end` can be read. None if they all can."""
    latest = first.snapshot
    if not first.is_same_table:
        raise HistoryError(f"{latest.name} was recreated or replaced.")

    def can_start(version: int) -> bool:
        try:
            Changes(latest, version + 1, end).check()
            return version < 0 or bool(past_snapshot(latest.log, version, None))
        except HistoryError:
            return False

    if not _is_retracted(first) and can_start(-1):
        return None
    versions = range(max(at_least, latest.log.listing().oldest_snapshot), end + 1)
    if (index := bisect_left(versions, True, key=can_start)) == len(versions):
        raise HistoryError(f"{latest.name}: the versions that were consumed are gone.")
    return past_snapshot(latest.log, versions[index], None)
