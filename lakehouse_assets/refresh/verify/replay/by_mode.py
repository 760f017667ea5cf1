"""For each write mode, its plain statement and the replayed events to apply that to."""

from collections.abc import Callable, Mapping

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.ivm.algebra.multisets import having_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, Append, ByKey, Scd2, Upsert
from lakehouse_assets.refresh.steps.slices import Slice
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.snapshots.events import of_snapshots
from lakehouse_assets.refresh.verify.replay.events import plain_events
from lakehouse_assets.refresh.verify.replay.files import ReplayedFiles
from lakehouse_assets.refresh.verify.replay.function import Replay
from lakehouse_assets.refresh.verify.replay.input import WAS_TAKEN
from lakehouse_assets.refresh.verify.replay.modes import (
    IS_SURE,
    Appended,
    Latest,
    Mode,
    Provenance,
    Spans,
    since_last_missing,
)

Replayed = tuple[Mode, pl.DataFrame]


def _append(replay: Replay, _: ReplayedFiles | None, __: Slice, flagged: pl.DataFrame) -> Replayed:
    return Appended(), fitted(replay.table, replay.rules.kept(flagged))


def _upsert(
    replay: Replay, files: ReplayedFiles | None, chosen: Slice, flagged: pl.DataFrame
) -> Replayed:
    write, events = _keyed(replay, files, flagged)
    keys, table = list(write.keys), replay.table
    events, complete, tombstones = fitted(table, events.drop(write.unstored)), None, None
    provenance = None
    if files and write.snapshot:
        is_whole = not (replay.breaks or replay.consumed.basis.erased_at)
        provenance = Provenance(files.sequencing.provenance, events if is_whole else None)
        stamps = pl.Series([it.stamp for it in files.snapshots], dtype=pl.Int64)
        listed = fitted(table, flagged.select(*keys, BATCH)).select(*keys, BATCH)
        listed = of_snapshots(listed.drop_nulls(), files.snapshots).unique()
        lasting = since_last_missing(listed, keys, stamps)
        events = having_keys(of_snapshots(events, files.snapshots), lasting)
        if files.sequencing.arrival and not files.sequencing.own:
            events = events.filter(pl.col(BATCH) == pl.col(BATCH).max().over(keys))
        if max(stamps, default=0) > max(replay.breaks.values(), default=0):
            complete = lasting.select(keys)
    if replay.breaks and (parts := replay.state.tombstones):
        tombstones = chosen.of(KeyedRows(table.log, keys, parts).scan()).collect()
    return Latest(write, tombstones, complete, provenance), events


def _history(
    replay: Replay, files: ReplayedFiles | None, chosen: Slice, flagged: pl.DataFrame
) -> Replayed:
    columns = [it for it in replay.table.metadata.schema if it not in (VALID_FROM, VALID_TO)]
    if files and replay.write.snapshot:
        return Spans(files.input.write, columns), chosen.of(files.history_events.lazy()).collect()
    write, events = _keyed(replay, files, flagged)
    events = events.drop(write.exclude).hstack(events.select(write.moment))
    return Spans(write, columns), fitted(replay.table, events)


REPLAYS: Mapping[str, Callable[[Replay, ReplayedFiles | None, Slice, pl.DataFrame], Replayed]] = {
    Append.name: _append,
    Upsert.name: _upsert,
    Scd2.name: _history,
}
"""Each takes one slice of the function's rows, and gives the events in the table's types."""


def fitted(table: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with all of the table's columns, in its types. Other columns stay as they are."""
    schema = table.metadata.schema
    known = [name for name in rows.columns if name in schema]
    return fit(table.name, rows.select(known), schema).hstack(rows.drop(known))


def _keyed(
    replay: Replay, files: ReplayedFiles | None, flagged: pl.DataFrame
) -> tuple[ByKey, pl.DataFrame]:
    write, truncates = replay.write.by_key, replay.truncates
    assert write is not None
    events = replay.rules.kept(flagged).drop_nulls([*write.keys, *write.sequence_by])
    # The deletes that stand for erased events count as events that may not have been taken.
    events = events.with_columns(pl.col(WAS_TAKEN).alias(IS_SURE))
    events = ErasedEvents.of(replay.target).added_to(events)
    events = events.with_columns(pl.col(IS_SURE).fill_null(0).alias(WAS_TAKEN)).drop(IS_SURE)
    if files and not write.snapshot:
        events = files.in_rank(events)
        truncates = None if truncates is None else truncates.with_columns(files.increments.rank)
    return write, plain_events(write, events, truncates, has_breaks=bool(replay.breaks))
