"""Why a streaming table must not be recomputed after a retraction.

The answer is the same before the retraction and after it, so that one can be refused beforehand.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import lacking_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Ledger
from lakehouse_assets.refresh.resets.losses import lacking, loss_of, loss_of_order
from lakehouse_assets.refresh.retracting.taken import among_taken
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.feeds.flows import Flow, flows_of, former_feeds
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.order import has_deliveries, is_appended
from lakehouse_assets.refresh.streaming.inputs.retained import retained
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function
from lakehouse_assets.refresh.streaming.replay_basis import (
    ERASURE,
    LOOKUPS,
    basis_of,
    following,
    in_words,
)
from lakehouse_assets.refresh.verify.replay.digests import having_digests
from lakehouse_assets.refresh.verify.streaming import lookups_as_consumed
from lakehouse_assets.state.streaming import StreamingState


def loss_by_recomputing(
    target: Target,
    stored: StreamingState,
    inputs: Sequence[Snapshot],
    catalog: Catalog,
    retracted: Mapping[str, Collection[int]],
) -> str | None:
    """Why more would go than what the retraction takes. `retracted` is by bronze table."""
    flows = flows_of(target, inputs, stored)
    for feed in former_feeds(flows, stored):
        return f"it has rows of {feed.input.name}, which it no longer reads"
    if any(it.replay and ERASURE in it.replay.breaks for it in stored.all_feeds):
        return "nothing shows that the rows which were erased from it would stay out"
    if loss := loss_of_order(target, inputs, stored):
        return loss
    is_in_doubt = reads_feed = False
    for flow in flows:
        source, own = flow.source, flow.stored
        if _order_is_lost(flow):
            return f"{source.name} no longer shows in which order the rows of some keys came"
        if own is None:
            continue
        if flow.target.dataset.reads_feed:
            if trimmed(source):
                return f"keep= has trimmed {source.name}"
            reads_feed = True
            continue
        found = retained(Input(source, own.input), own.deliveries)
        if found.level == "less" and not _has_all_but(flow, retracted.get(source.name, ())):
            return found.cause
        is_in_doubt |= found.level in ("unknown", "changed")
    if not (is_in_doubt or reads_feed):
        return None
    then = [*map(_as_consumed, flows), *lookups_as_consumed(flows[0].lookups, stored)]
    if reads_feed and (loss := _loss_of_changes(target, flows_of(target, then, stored))):
        return loss
    return loss_of(target, then, catalog) if is_in_doubt else None


def own_values(
    target: Target, stored: StreamingState, inputs: Sequence[Snapshot], *, of_lookups: bool
) -> list[str]:
    """Why the table may hold values that nothing else has: those of a person, or of their time."""
    breaks: set[str] = set()
    for flow in flows_of(target, inputs, stored):
        if flow.stored:
            now = basis_of(flow.target.dataset, flow.inputs, flow.stored.position)
            breaks |= {*following(now, flow.stored).breaks}
    watched = ["day", LOOKUPS, "unrecorded"] if of_lookups and target.dataset.lookups else ["day"]
    causes = [in_words([it]) for it in watched if it in breaks]
    return causes + ["it was edited by hand"] * was_edited(target, stored)


def was_edited(target: Target, stored: StreamingState) -> bool:
    return stored.was_edited or bool(target.standing.edited)


def loss_of_values(
    target: Target, stored: StreamingState, inputs: Sequence[Snapshot], *, of_lookups: bool
) -> str | None:
    """Without `of_lookups`, a retraction has changed a lookup, and the rows are meant to follow."""
    if not (causes := own_values(target, stored, inputs, of_lookups=of_lookups)):
        return None
    assert target.snapshot is not None
    flows = flows_of(target, inputs, stored)
    lookups = flows[0].lookups if of_lookups else lookups_as_consumed(flows[0].lookups, stored)
    given = _given(flows_of(target, [*map(_as_consumed, flows), *lookups], stored))
    if lost := lacking(target.snapshot, given, None):
        return f"{', and '.join(causes)}, and {lost:,} of its rows would not come back as they are"
    return None


def check_erased_stay_out(
    target: Target, stored: StreamingState, inputs: Sequence[Snapshot]
) -> None:
    """Raise if an erasure took rows from the table that its input would give it again."""
    for flow in flows_of(target, inputs, stored):
        if flow.stored and flow.stored.replay and flow.stored.replay.erased and _revives(flow):
            raise DataError(
                f"{target.name}: a retraction means recomputing it, which would bring back rows "
                f"that were erased from it and not from {flow.source.name}. Erase them there too, "
                "and retract again."
            )


def _revives(flow: Flow) -> bool:
    target, own = flow.target, flow.stored
    assert own is not None
    assert own.replay is not None
    assert target.snapshot is not None
    if not (write := target.dataset.by_key):
        return True
    events = _events(flow).remove(IS_DELETE)
    if own.deliveries:
        events = events.filter(pl.col(BATCH) <= own.replay.erased_at)
    keys = events.select(write.keys).unique().collect()
    known = [] if write.keeps_history else [scan(target.snapshot, write.keys).collect()]
    if (erased := ErasedEvents.of(target)).parts:
        known.append(erased.read().select(write.keys))
    for others in known:
        keys = lacking_keys(keys, others.cast(keys.schema, strict=False))
    return having_digests(keys, own.replay.erased).any()


def _events(flow: Flow) -> pl.LazyFrame:
    """What the function and the rules make of the rows that a keyed table's feed holds."""
    dataset = flow.target.dataset
    assert dataset.function is not None
    assert dataset.by_key is not None
    new = (new_rows.as_inserts if dataset.reads_feed else new_rows.from_snapshot)(flow.source)
    function = read_function(dataset.function, new.schema, [*map(scan, flow.lookups)])
    rules = Rules(dataset.name, dataset.expect)
    return rules.kept(EventFunction(rules, dataset.by_key, function, new.rows).flagged())


def _order_is_lost(flow: Flow) -> bool:
    """Whether events tie that only the vacuumed history of an appended input put in order."""
    source, write = flow.source, flow.target.dataset.by_key
    if not (write and is_appended(source)) or has_deliveries(source.metadata.schema):
        return False
    if new_rows.usable_history(source):
        return False
    places = _events(flow).drop(ARRIVAL).unique().group_by(*write.keys, *write.sequence_by).len("_")
    return not places.filter(pl.col("_") > 1).head(1).collect().is_empty()


def _has_all_but(flow: Flow, retracted: Collection[int]) -> bool:
    """Whether the rows that have left bronze are all of retracted files, as by a DELETE before."""
    assert flow.stored is not None
    bronze, taken = flow.source, flow.stored.deliveries
    if taken is None or not (log := DeliveryLog.of(bronze)).exists or trimmed(bronze):
        return False
    live = log.frame().select("delivery", "first")
    kept = among_taken(taken, {*live["delivery"]} - {*retracted})
    counts = scan(bronze, ["_delivery"]).group_by(delivery="_delivery").len().collect()
    by_file = live.join(counts, "delivery", "left").group_by("first")
    files = by_file.agg(pl.sum("len"), is_taken=pl.col("delivery").is_in(kept).any())
    loaded = Ledger(bronze.log, log.cursor.ledger).entries.group_by("first").agg(pl.max("rows"))
    both = files.filter("is_taken").join(loaded, "first", "left")
    return (both["len"] >= both["rows"]).fill_null(False).all()


def _as_consumed(flow: Flow) -> Snapshot:
    if flow.stored and (read := Input(flow.source, flow.stored.input)).is_same_table:
        with suppress(HistoryError):
            return past_snapshot(flow.source.log, read.last_unchanged, None)
    return flow.source


def _loss_of_changes(target: Target, flows: Sequence[Flow]) -> str | None:
    """It would start from its inputs' rows, so whatever only their changes gave it would go."""
    write, table = target.dataset.write, target.snapshot
    assert write is not None
    assert table is not None
    if lost := lacking(table, _given(flows), () if write.keeps_every_image else write.keys):
        return f"{lost:,} of its rows came of changes that its input's rows no longer show"
    return None


def _given(flows: Sequence[Flow]) -> pl.LazyFrame:
    given: pl.LazyFrame = pl.concat(
        it.target.dataset(
            new_rows.held_rows(it.source, as_feed=it.target.dataset.reads_feed),
            *map(scan, it.lookups),
        ).lazy()
        for it in flows
    )
    return given
