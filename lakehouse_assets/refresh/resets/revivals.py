"""The deleted keys that a reset would bring back, since the input has lost their deletes."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH, ROW
from lakehouse_assets.model.writes import VALID_FROM, ByKey
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.feeds.flows import FEED_SPAN, Flow
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function, row_by_row
from lakehouse_assets.refresh.streaming.signature import table_alteration
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.refresh.verify.replay.events import with_truncates
from lakehouse_assets.state.streaming import StreamingState

_IS_KNOWN = "__lh_is_known"


def revived_keys(
    target: Target,
    stored: StreamingState,
    fed: Sequence[tuple[Flow, pl.LazyFrame]],
    *,
    is_same_input: bool,
) -> int:
    """How many keys would have a row where the table has them deleted. `fed` has `ARRIVAL`."""
    built, write = stored.write, target.dataset.by_key
    if not (write and built.kind.has_keys):
        return 0
    assert target.snapshot is not None
    renamed = table_alteration(target, stored).renamed
    keys, sequence = ([*map(renamed, it)] for it in (built.keys, built.sequence_by))
    events = events_of(write, fed)
    types = events.collect_schema()
    if not {*keys, *sequence} <= {*types} or not {*keys} <= {*target.snapshot.metadata.schema}:
        return 0

    def typed(frame: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
        return frame.select(pl.col(it).cast(types[it], strict=False) for it in dict.fromkeys(names))

    shown = typed(scan(target.snapshot), keys)
    is_snapshot = bool(write.snapshot)
    if sequence and not is_snapshot:
        if (deletes := _deletes(target, stored)) is None:
            return 0
        deletes = typed(deletes.rename(renamed), [*keys, *sequence])
        if not built.kind.keeps_history:
            deletes = deletes.join(shown, keys, "anti")
        known = deletes.collect()
        theirs = _with_erased(target, write, having_keys(events, known.select(keys)))
        return _undone(theirs, known, keys, is_history=built.kind.keeps_history)
    has_deletes = write.delete_when is not None or write.truncate_when is not None
    if is_same_input or not (is_snapshot or has_deletes):
        return 0
    # Such a table keeps nothing of its deletes, so any key that it lacks may have been deleted.
    if is_snapshot:
        snapshots = (
            Snapshots(target.dataset, fed[0][0].source, None).current(by_arrival=False).counted
        )
        events = events.filter(pl.col(BATCH).is_in(snapshots[-1].parts if snapshots else []))
    absent = _with_erased(target, write, lacking_keys(events, shown.collect()))
    return absent.sort(*sequence, BATCH, ROW).unique(keys, keep="last").remove(IS_DELETE).height


def events_of(write: ByKey, fed: Sequence[tuple[Flow, pl.LazyFrame]]) -> pl.LazyFrame:
    """The events of each feed's rows. With several, `BATCH` says which feed and little more."""
    parts = []
    for at, (flow, rows) in enumerate(fed):
        dataset = flow.target.dataset
        assert dataset.function is not None
        with row_by_row(dataset.name):
            schema = rows.drop(ARRIVAL).collect_schema()
            function = read_function(dataset.function, schema, [*map(scan, flow.lookups)])
            rules = Rules(dataset.name, dataset.expect)
            own = rules.kept(EventFunction(rules, write, function, rows).flagged())
        apart = pl.col(BATCH).rank("dense").cast(pl.Int64) + at * FEED_SPAN
        parts.append(own.with_columns(apart) if len(fed) > 1 else own)
    events = pl.concat(parts, how="diagonal_relaxed")
    if write.truncate_when is None:
        return events
    held = events.collect()
    return with_truncates(write, held, held.filter(IS_TRUNCATE)).lazy()


def _with_erased(target: Target, write: ByKey, events: pl.LazyFrame) -> pl.DataFrame:
    return ErasedEvents.of(target).added_to(events.drop_nulls(list(write.keys)).collect())


def _deletes(target: Target, stored: StreamingState) -> pl.LazyFrame | None:
    """The key and sequence of each known delete, under their stored names.

    An upsert's tombstone may have been outdated since.
    """
    keys, sequence = stored.write.keys, stored.write.sequence_by
    if stored.tombstones:
        return KeyedRows(target.log, keys, stored.tombstones).scan()
    if not stored.events:
        return None
    assert target.snapshot is not None
    before = table_alteration(target, stored).schema_before or target.snapshot.metadata.schema
    schema = {name: before[name] for name in (*keys, VALID_FROM)} | {IS_DELETE: pl.Boolean()}
    events = KeyedRows(target.log, keys, stored.events, schema).scan().filter(IS_DELETE)
    moment = pl.col(VALID_FROM)
    return events.select(
        *keys, moment.alias(sequence[0]) if len(sequence) == 1 else moment.struct.unnest()
    )


def _undone(
    events: pl.DataFrame, deletes: pl.DataFrame, keys: Sequence[str], *, is_history: bool
) -> int:
    """Count the keys whose last event up to a known delete is not a delete."""
    sides = [
        events.select(*deletes.columns, BATCH, ROW, IS_DELETE, pl.lit(False).alias(_IS_KNOWN)),
        deletes.with_columns(pl.lit(True).alias(_IS_KNOWN)),
    ]
    timeline = pl.concat(sides, how="diagonal").sort(*deletes.columns, _IS_KNOWN, BATCH, ROW)
    is_undone = pl.col(_IS_KNOWN) & ~pl.col(IS_DELETE).shift().over(keys)
    if not is_history:  # A later event would have brought the key back anyway.
        is_undone = is_undone & pl.struct(keys).is_last_distinct()
    return timeline.filter(is_undone).select(keys).n_unique()
