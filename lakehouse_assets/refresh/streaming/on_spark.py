"""The first load of an upsert or a history, with the rows kept in Spark's executors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import as_one_part
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW, ParsedFunction, has_joins
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.expectations.on_spark import screened
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.engine import not_on_spark
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.events.events import Events, admit
from lakehouse_assets.refresh.streaming.events.function import ColumnUse, probes
from lakehouse_assets.refresh.streaming.events.placeholders import found_by
from lakehouse_assets.refresh.streaming.events.recovery import Recovery
from lakehouse_assets.refresh.streaming.events.source_tables import may_mix
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.set_aside import SetAside
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.modes.registry import mode_for, mode_of
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.comparing import supersede
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.state.inputs import Deliveries

_TIES = (
    "some keys have several rows that only the change feed or a lookup puts in order. A "
    "sequence_by that tells them apart lets Spark do it."
)
_TRUNCATES = "its input has a truncate, which is about every task's keys."
_SEVERAL_TABLES = "its input has the events of several tables, and no filter names those it takes."
_ODD_EVENTS = (
    "its input has truncates, logical messages or left-out values that must be followed through "
    "its function."
)


class OneMachineError(Exception):
    """Spark cannot run this first load, so it falls back to one machine. The message says why."""


def check_distributable(dataset: Dataset) -> None:
    assert dataset.write is not None
    obstacle = mode_of(dataset.write).spark_obstacle
    if dataset.reads_feed:
        obstacle = obstacle or "lh.changes gives its rows in the order of one change feed"
    if dataset.write.snapshot:
        obstacle = obstacle or "snapshot=True compares whole files with each other"
    if obstacle:
        raise not_on_spark(dataset.name, obstacle)


@contextmanager
def first_load(
    cluster: Cluster,
    target: Target,
    screen: Screen,
    source: Snapshot,
    function: ParsedFunction,
    *,
    is_bronze: bool,
    is_ordered: bool,
) -> Iterator[tuple[Transaction, Fields]]:
    """Each task loads a share of the keys as one machine would load them all.

    Gives the transaction, and the write mode's part of the state with the `deliveries`.
    """
    name, write, schema = target.name, target.dataset.by_key, source.metadata.schema
    assert write is not None
    if may_mix(source, write, function):
        raise OneMachineError(_SEVERAL_TABLES)
    added, joins = added_columns(target, function.schema), has_joins(function.root)
    set_aside, erased = SetAside.of(target.dataset, [source], None), ErasedEvents.of(target)

    def flagged(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = new_rows.as_stored(set_aside.without(rows), schema)
        return function.marked(rows, write.keys).with_columns(added)

    def admitted(screen: Screen, rows: pl.DataFrame) -> Events:
        return Events(name, write, erased.added_to(admit(screen, rows)))

    def load(own: Screen, transaction: Transaction, rows: pl.LazyFrame) -> Fields | str:
        events = admitted(own, rows.collect())
        if events.truncates.height:
            return _TRUNCATES
        if (not is_ordered and events.has_ties()) or (joins and events.has_ties(BATCH, ROW)):
            return _TIES
        return mode_for(events).load(transaction)

    tests = probes(ColumnUse(function, schema), schema)
    recovery = Recovery(Rules(name, target.dataset.expect), write, function, schema)
    tests |= {} if recovery.asks is None else {"__lh_asks": recovery.asks}
    nothing = pl.DataFrame(schema=flagged(pl.LazyFrame(schema=schema)).collect_schema())
    shape = mode_for(admitted(screen, nothing))
    with cluster.kept(), target.replacing(shape.schema, write.keys) as transaction:
        jobs = Jobs(cluster, transaction)
        if _has_any(jobs, source, tests):
            raise OneMachineError(_ODD_EVENTS)
        events = jobs.in_ranges(jobs.scan(source).map(flagged), write.keys)
        states, written = screened(jobs, target, screen, events, load)
        if obstacles := [it for it in states if isinstance(it, str)]:
            raise OneMachineError(obstacles[0])
        supersede(jobs, written, shape.unique_columns, check=False)
        own = _combined(states) | {"erased": erased.stage(transaction, None, Alteration((), ()))}
        yield transaction, own | {"deliveries": _deliveries(jobs, source) if is_bronze else None}


def _has_any(jobs: Jobs, source: Snapshot, tests: dict[str, pl.Expr]) -> bool:
    if not tests:
        return False
    columns = sorted({name for test in tests.values() for name in test.meta.root_names()})
    results = jobs.run([jobs.scan(source, columns)], lambda _, rows: found_by(tests, rows))
    return any(found for found, _ in results)


def _deliveries(jobs: Jobs, source: Snapshot) -> Deliveries:
    found = jobs.run([jobs.scan(source, ["_delivery"])], lambda _, it: new_rows.deliveries_in(it))
    return new_rows.consumed({number for numbers, _ in found for number in numbers})


def _combined(shares: Sequence[Fields]) -> Fields:
    """The state of a first load, from that of each share of its keys."""
    if len(shares) == 1:
        return shares[0]
    names = {name for each in shares for name in each}
    return {it: as_one_part([p for each in shares for p in each.get(it, ())]) for it in names}
