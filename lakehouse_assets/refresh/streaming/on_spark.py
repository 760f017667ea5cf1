"""A view's rebuild and a keyed table's first load, with the rows kept in Spark's executors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import as_one_part
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.query import read_with_lookups
from lakehouse_assets.ivm.streaming.arrival import (
    ARRIVAL,
    BATCH,
    ROW,
    ParsedFunction,
    has_joins,
    run_with,
)
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import ExpectationError
from lakehouse_assets.model.writes import ByKey, Scd2
from lakehouse_assets.refresh.expectations.screen import Screen, Screened
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.function import found_by, probes
from lakehouse_assets.refresh.streaming.events.recalling import Recall
from lakehouse_assets.refresh.streaming.events.source_tables import may_mix
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.streaming.modes.scd2 import History
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows
from lakehouse_assets.refresh.streaming.set_aside import SetAside
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.comparing import supersede
from lakehouse_assets.spark.distributed_frame import DistributedFrame
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.operators import Distribution

Value = TypeVar("Value")
_ANNOUNCEMENT = " It runs on Spark."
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
    """These rows cannot be loaded a share of the keys at a time. It says why."""


def check_distributable(dataset: Dataset, obstacle: str | None = None) -> None:
    write = dataset.write
    if write is not None and not isinstance(write, ByKey):
        obstacle = "lh.Append keeps the order of arrival, which parallel writers cannot"
    elif dataset.reads_feed:
        obstacle = "lh.changes gives its rows in the order of one change feed"
    elif isinstance(write, ByKey) and write.snapshot:
        obstacle = "snapshot=True compares whole files with each other"
    if obstacle:
        raise DeclarationError(
            f'{dataset.name}: it cannot run on Spark: {obstacle}. Without engine="spark" it runs '
            "on one machine."
        )


def announced(decision: Decision) -> Decision:
    if decision.mode != "rebuild":
        return decision
    return replace(decision, reason=decision.reason + _ANNOUNCEMENT)


def unannounced(decision: Decision) -> Decision:
    return replace(decision, reason=decision.reason.replace(_ANNOUNCEMENT, ""))


def stage_view(jobs: Jobs, target: Target, screen: Screen, flagged: DistributedFrame) -> None:
    jobs.transaction.insert(screen.admit(pl.DataFrame(schema=flagged.schema)))
    _, written = _screened(jobs, target, screen, flagged, Screen.insert)
    supersede(jobs, written, target.dataset.keys, check=True)


@contextmanager
def distributed(
    jobs: Jobs, plan: ViewPlan, inputs: Sequence[Snapshot], *, is_pure: bool
) -> Iterator[Distribution]:
    # It is never committed, so its files go when the block ends.
    with jobs.cluster.kept(), jobs.begin() as scratch:
        yield Distribution(plan, inputs, jobs, Jobs(jobs.cluster, scratch), is_pure=is_pure)


@contextmanager
def first_load(
    cluster: Cluster,
    target: Target,
    screen: Screen,
    source: Snapshot,
    lookups: Sequence[pl.LazyFrame],
    *,
    is_bronze: bool,
    is_ordered: bool,
) -> Iterator[tuple[Transaction, Json]]:
    """Each task loads a share of the keys as one machine would load them all.

    Gives the transaction, and the write mode's part of the state with the `deliveries`.
    """
    name, function, write = target.name, target.dataset.function, target.dataset.write
    assert function is not None
    assert isinstance(write, ByKey)
    schema = source.metadata.schema
    root = read_with_lookups(function, schema, lookups)
    if may_mix(source, write, ParsedFunction(root)):
        raise OneMachineError(_SEVERAL_TABLES)
    added, joins = added_columns(target, root.schema), has_joins(root)
    set_aside = SetAside.of(target.dataset, [source], {})

    def flagged(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = set_aside.without(rows)
        return run_with(root, new_rows.as_stored(rows, schema), ARRIVAL).with_columns(added)

    def mode(events: Events) -> History | LatestRows:
        return History(events, write) if isinstance(write, Scd2) else LatestRows(events)

    def load(own: Screen, transaction: Transaction, rows: pl.LazyFrame) -> Json | str:
        events = Events(name, write, own.admit(rows.collect()))
        if events.truncates.height:
            return _TRUNCATES
        if (not is_ordered and events.has_ties()) or (joins and events.has_ties(BATCH, ROW)):
            return _TIES
        return mode(events).load(transaction)

    tests = probes(ParsedFunction(root), schema)
    recall = Recall(Rules(name, target.dataset.expect), write, ParsedFunction(root), schema)
    tests |= {} if recall.asks is None else {"__lh_asks": recall.asks}
    nothing = pl.DataFrame(schema=flagged(pl.LazyFrame(schema=schema)).collect_schema())
    shape = mode(Events(name, write, screen.admit(nothing)))
    with cluster.kept(), target.replacing(shape.schema, write.keys) as transaction:
        jobs = Jobs(cluster, transaction)
        if _has_any(jobs, source, tests):
            raise OneMachineError(_ODD_EVENTS)
        events = jobs.in_ranges(jobs.scan(source).map(flagged), write.keys)
        states, written = _screened(jobs, target, screen, events, load)
        if obstacles := [it for it in states if isinstance(it, str)]:
            raise OneMachineError(obstacles[0])
        supersede(jobs, written, shape.unique_columns, check=False)
        kinds = {kind for each in states for kind in each}
        own = {it: as_one_part([p for each in states for p in each.get(it, ())]) for it in kinds}
        deliveries = _deliveries(jobs, source) if is_bronze else None
        yield transaction, own | {"deliveries": deliveries}


def _has_any(jobs: Jobs, source: Snapshot, tests: dict[str, pl.Expr]) -> bool:
    if not tests:
        return False
    columns = sorted({name for test in tests.values() for name in test.meta.root_names()})
    results = jobs.run([jobs.scan(source, columns)], lambda _, rows: found_by(tests, rows))
    return any(found for found, _ in results)


def _deliveries(jobs: Jobs, source: Snapshot) -> Json:
    found = jobs.run([jobs.scan(source, ["_delivery"])], lambda _, it: new_rows.deliveries_in(it))
    return new_rows.consumed({number for numbers, _ in found for number in numbers}, 0, [])


def _screened(
    jobs: Jobs,
    target: Target,
    screen: Screen,
    flagged: DistributedFrame,
    work: Callable[[Screen, Transaction, pl.LazyFrame], Any],
) -> tuple[list[Any], list[DataFile]]:
    """Each task has a screen of its own, and `screen` takes over what they found."""
    dataset = target.dataset
    rules = Dataset(name=dataset.name, layer=dataset.layer, expect=dataset.expect)
    task = partial(_in_task, Target(rules, target.log, None, None), screen.erased, work)
    results = jobs.run([flagged], task)
    screen.take_over([screened for (_, screened), _ in results])
    return [value for (value, _), _ in results], [f for _, share in results for f in share.files]


def _in_task(
    target: Target,
    erased: ErasedEvents,
    work: Callable[[Screen, Transaction, pl.LazyFrame], Value],
    transaction: Transaction,
    rows: pl.LazyFrame,
) -> tuple[Value | None, Screened]:
    screen, value = Screen(target, {}, erased), None
    with suppress(ExpectationError):  # The driver raises it, with the counts of all tasks.
        value = work(screen, transaction, rows)
    return value, screen.hand_over(transaction)
