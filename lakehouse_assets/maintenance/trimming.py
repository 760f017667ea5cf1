"""`keep=`: deleting the old deliveries of a bronze table that every consumer has taken."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.delta.scan.scanning import reader, skipping_scan
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.state.consumers import find_consumer, recorded_readers
from lakehouse_assets.delta.state.files import carried_over, standing
from lakehouse_assets.delta.state.removals import TRIM, TRIMMED, retractions, trimmed
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import ConflictError, LakehouseError
from lakehouse_assets.maintenance.left_out import first_searched
from lakehouse_assets.maintenance.tables import OwnTable
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.erasing import unfinished_erasure
from lakehouse_assets.refresh.streaming.inputs.new_rows import is_unseen
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.kinds import SinkState, ViewState
from lakehouse_assets.state.sinks import DELIVERED
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import TableState
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.backoff import attempts

_DELIVERY = pl.col("_delivery")


@dataclass(frozen=True)
class Need:
    """A consumer needs this delivery and all later ones."""

    who: str
    delivery: int
    why: str


@dataclass(frozen=True)
class Trim:
    rows: int = 0
    needs: tuple[Need, ...] = ()
    """Those that keep rows which are old enough to go."""


def trim(table: OwnTable, keep: timedelta, *, dry_run: bool) -> Trim:
    for is_last in attempts():
        bronze = load_snapshot(table.log)
        last, needs = _extent(table, bronze, keep)
        old = skipping_scan(bronze).filter(last >= _DELIVERY)
        rows, newest = old.select(pl.len(), _DELIVERY.max()).collect().row(0) if last else (0, 0)
        try:
            if rows and not dry_run:
                _commit(bronze, newest, rows, keep)
            break
        except ConflictError:
            if is_last:
                raise
    return Trim(rows, needs)


def _extent(table: OwnTable, bronze: Snapshot, keep: timedelta) -> tuple[int, tuple[Need, ...]]:
    """The last delivery that may go, and who keeps later ones that are old enough."""
    found = standing(bronze)
    state = BronzeState.of(found.content)
    if (
        not state
        or found.doubt
        or found.undone
        or state.has_undone_loads
        or unfinished_erasure(bronze)
    ):
        return 0, ()
    cutoff = clock.to_datetime(max(clock.now_ms() - retention.in_ms(keep), 0))
    rows, loaded = skipping_scan(bronze), pl.col("_ingested_at")
    if (old := _one(rows.filter(loaded <= cutoff), _DELIVERY.max())) is None:
        return 0, ()
    young = _one(rows.filter(loaded > cutoff, old >= _DELIVERY), _DELIVERY.min())
    old = old if young is None else young - 1
    needs = tuple(it for it in _needs(table, bronze) if it.delivery <= old)
    return max(min([old, *(it.delivery - 1 for it in needs)]), 0), needs


def _needs(table: OwnTable, bronze: Snapshot) -> Iterator[Need]:
    """Of those declared, those recorded, and the tables beside it, as a lookup leaves no record."""
    declared = {it.name: it for it in table.readers}
    beside = {it.name: it for it in Catalog.around(bronze.log).snapshots(bronze.log.store.uri)}
    known = {*declared, *recorded_readers(bronze.log)}
    for name in sorted({*known, *beside}):
        try:
            consumer = beside.get(name) or find_consumer(bronze.log, name)
            state = standing(consumer).content
        except (LakehouseError, OSError):
            yield Need(name, 0, "cannot be read")
            continue
        if _refers_to(bronze, state, declared.get(name)):
            yield Need(name, 0, "has a rule that references all its rows")
        elif any(it.id == bronze.metadata.id for it in state.tables_read):
            yield from (Need(name, *it) for it in _needed(bronze, state, declared.get(name)))
            if consumer and isinstance(state, SinkState):
                sent = consumer.transactions.get(DELIVERED, 0)
                if any(it.id > sent for it in state.batches):
                    yield Need(name, 0, "has batches that wait to be sent")
        elif name in declared:
            yield Need(name, 0, "has not read it yet")
        elif name in known and consumer is None:
            yield Need(name, 0, "cannot be found")


def _refers_to(bronze: Snapshot, state: TableState, dataset: Dataset | None) -> bool:
    declared = dataset.referenced if dataset else ()
    return bronze.name in {it.name for it in state.referenced} | {it.name for it in declared}


def _needed(
    bronze: Snapshot, state: TableState, dataset: Dataset | None
) -> Iterator[tuple[int, str]]:
    own = bronze.metadata.id
    looks_up = any(it.id == own for cursor in state.cursors for it in cursor.lookups)
    if isinstance(state, ViewState) or (dataset and dataset.kind == "view"):
        yield 0, "is a view of all its rows"
        return
    if looks_up or (dataset and bronze.name in (it.name for it in dataset.lookups)):
        yield 0, "has all its rows as a lookup"
    feeds = state.all_feeds if isinstance(state, StreamingState) else ()
    for cursor in (it for it in state.cursors if it.id == own):
        read = Input(bronze, cursor)
        if cursor.retractions < retractions(bronze):
            yield 0, "has yet to answer a retraction"
            continue
        if taken := next((it.deliveries for it in feeds if it.input == cursor), None):
            unread = skipping_scan(bronze).filter(is_unseen(taken))
        elif read.logged_movement().lost:
            yield 0, "has lost its place"
            continue
        else:
            # Or a sink could not tell a row that was deleted from one that was trimmed.
            unread = read.changes.scan(["_delivery"]).filter(
                IS_ADDED | isinstance(state, SinkState)
            )
        if (first := _one(unread, _DELIVERY.min())) is not None:
            yield first, f"has not taken delivery {first:,}"
    of_events = isinstance(state, StreamingState) and state.write.keys and not state.snapshots
    is_fed = any(it.deliveries and it.input.id == own for it in feeds)
    if of_events and is_fed and (first := first_searched(bronze, dataset)) is not None:
        yield first, "may need the values of events that it did not store, for one that lacks them"
    if isinstance(state, StreamingState) and state.snapshots and state.input.id == own:
        if not (dataset and dataset.by_key and dataset.by_key.snapshot):
            yield 0, "takes snapshots, and was not passed"
            return
        series = Snapshots(dataset, bronze, state).current(by_arrival=state.snapshots.by_arrival)
        if parts := [part for it in (*series.counted[-1:], *series.waiting) for part in it.parts]:
            yield min(parts), "may have to read the newest snapshot again"


def _one(rows: pl.LazyFrame, value: pl.Expr) -> int | None:
    found: int | None = rows.select(value).collect().item()
    return found


def _commit(bronze: Snapshot, last: int, rows: int, keep: timedelta) -> None:
    """Its one change file is empty, so that no reader of the change feed sees a delete."""
    metadata, is_old = bronze.metadata, last >= _DELIVERY
    files = files_matching(metadata, bronze.files, is_old)
    mixed = files_matching(metadata, files, (last < _DELIVERY) | _DELIVERY.is_null())
    with Transaction(bronze.log, bronze, metadata) as transaction:
        for some in batches(reader(bronze).scan(mixed).remove(is_old)):
            transaction.insert(some)
        transaction.swap_files(files)
        transaction.rows_added, transaction.rows_removed = 0, rows
        nothing = pl.DataFrame(schema={**metadata.schema, CHANGE_TYPE: pl.String()})
        transaction.change_writer.write_file(nothing, files[0].partition_values, {})
        transaction.state = carried_over(bronze)
        transaction.applications[TRIMMED] = max(last, trimmed(bronze))
        transaction.commit(TRIM, {"keep": retention.in_words(keep), "delivery": str(last)})
