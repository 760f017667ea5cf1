"""Refreshing or planning one table, and asking whether it has pending work."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.delta.optimize.auto_compaction import auto_compact
from lakehouse_assets.delta.protocol.comments import unknown_columns
from lakehouse_assets.delta.transaction.rearranging import sync_iceberg
from lakehouse_assets.errors import ConflictError, DeclarationError, StorageError
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.dataset import Dataset, RetentionPolicy, Strategy
from lakehouse_assets.model.locations import absolute, default_landing
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.bronze.extract.source import has_only_cursor
from lakehouse_assets.refresh.columns.lineage import Lineage, column_lineage
from lakehouse_assets.refresh.columns.retyping import pending_retyping, with_retyping
from lakehouse_assets.refresh.expectations.quarantine import (
    Quarantine,
    QuarantineAheadError,
    batch_of,
    publish,
)
from lakehouse_assets.refresh.making import StepMaker
from lakehouse_assets.refresh.resets.losses import advising
from lakehouse_assets.refresh.retracting.answers import Answer
from lakehouse_assets.refresh.retracting.step import HalfWayError, followed_by
from lakehouse_assets.refresh.sinks.step import SinkStep
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.consuming import note_locations, record_reads
from lakehouse_assets.refresh.steps.erasing import check_not_erasing, unfinished_erasure
from lakehouse_assets.refresh.steps.ownership import (
    check_definition,
    check_owner,
    check_project,
    project_of,
)
from lakehouse_assets.refresh.steps.progress import working
from lakehouse_assets.refresh.steps.step import Done, Step
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.function import arranged
from lakehouse_assets.refresh.streaming.step import Erased
from lakehouse_assets.spark.cluster import Cluster, SparkSettings
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.store import fetch_each

_logger = logging.getLogger(__name__)


class _AwaitedError(Exception):
    """An input has not been built yet."""


class Runner:
    def __init__(
        self,
        root: str | os.PathLike[str],
        landing: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, str] | None = None,
        retention: RetentionPolicy | None = None,
        spark: SparkSettings | None = None,
        project: str | None = None,
    ) -> None:
        check_project(project)
        self.project = project
        self.catalog = Catalog(absolute(root), storage_options)
        self.landing = absolute(default_landing() if landing is None else landing)
        self._retention = retention
        self.cluster = Cluster(spark)

    def refresh_table(
        self,
        dataset: Dataset,
        strategy: Strategy | None = None,
        reset: bool = False,
        erased: Erased | None = None,
        *,
        force: bool = False,
    ) -> Report:
        started = time.perf_counter()
        _logger.info("Refreshing %s", dataset.name)
        if erased and dataset.strategy == "strict":  # An erasure must not stop half way.
            strategy = "incremental"
        maker = self._maker(strategy, reset=reset, force=force, erased=erased)
        in_one_commit = False
        with blamed_on(dataset), Calendar().applying(), working(dataset.name, "refreshing"):
            for is_last in attempts():
                # The table is opened before its inputs, so they are never behind its cursors.
                target = self.target(dataset, takes_over=reset and force)
                target = replace(target, in_one_commit=in_one_commit)
                if not (reset or erased):
                    check_not_erasing(target.snapshot)
                try:
                    publish(target)
                except QuarantineAheadError:
                    if not reset:  # A reset starts the quarantine over.
                        raise
                try:
                    inputs = self._inputs(target.dataset)
                    with advising(target, inputs, self.catalog, reset=reset):
                        step = maker.step(target, inputs)
                        if retyping := pending_retyping(
                            target, inputs, reset=_starts_over(target, step)
                        ):
                            target = replace(target, snapshot=retyping.carry_out())
                            step = maker.step(target, inputs)
                        step.prepare()
                        done = self._carry_out(target, step, inputs)
                    break
                except _AwaitedError as awaited:
                    return _waiting(target, awaited)
                except HalfWayError:
                    if is_last or not Answer(target, inputs).can_recompute(self.catalog):
                        raise
                    in_one_commit = True
                except ConflictError:
                    if is_last:
                        raise
            if dataset.kind != "bronze" and done.snapshot is not target.snapshot:
                publish(replace(target, snapshot=done.snapshot))
        step.warnings += sync_iceberg(done.snapshot) if done.snapshot else []
        if done.snapshot and done.rows_added and not unfinished_erasure(done.snapshot):
            step.warnings += [] if erased else auto_compact(done.snapshot)
        step.warnings += retyping.warnings if retyping else []
        step.warnings += _misdescribed(dataset, done.snapshot) if done.snapshot else []
        done = replace(done, decision=with_retyping(done.decision, retyping))
        for warning in step.warnings:
            _logger.warning(warning)
        report = _report(step, done, time.perf_counter() - started)
        if done.has_more:
            return followed_by(report, self.refresh_table(dataset, strategy, erased=erased))
        return report

    def pass_over(self, dataset: Dataset) -> bool:
        """Whether a refresh would skip the table. If so, do the little that it would do."""
        with blamed_on(dataset):
            target = self.target(dataset)
            check_not_erasing(target.snapshot)
            try:
                inputs = self._inputs(target.dataset)
                step = self._maker().step(target, inputs)
            except _AwaitedError:
                return True
            if step.decision.mode != "skip" or pending_retyping(target, inputs):
                return False
            if batch_of(target) and Quarantine.of(target).is_behind:
                return False
            if snapshot := self._carry_out(target, step, inputs).snapshot:
                sync_iceberg(snapshot)
            return True

    def publish_quarantine(self, dataset: Dataset, before: Snapshot | None) -> Report:
        """Publish the pending batch, and report the quarantine table's commits since `before`."""
        with blamed_on(dataset):
            target = self.target(dataset)
            publish(target)
            return Quarantine.of(target).report(before)

    def plan_table(
        self,
        dataset: Dataset,
        strategy: Strategy | None = None,
        reset: bool = False,
        *,
        force: bool = False,
    ) -> tuple[Report, bool]:
        """What a refresh would do now, and whether it would apply later changes incrementally."""
        with blamed_on(dataset):
            target = self.target(dataset, takes_over=reset and force)
            if not reset:
                check_not_erasing(target.snapshot)
            try:
                inputs = self._inputs(target.dataset)
                with advising(target, inputs, self.catalog, reset=reset):
                    step = self._maker(strategy, reset=reset, force=force).step(target, inputs)
                    retyping = pending_retyping(target, inputs, reset=_starts_over(target, step))
            except _AwaitedError as awaited:
                return _waiting(target, awaited), False
            step.prepare()
            decision = with_retyping(step.decision, retyping)
            return _report(step, Done(decision, target.snapshot), 0), step.follows_changes

    def pending_work(self, dataset: Dataset) -> str | None:
        """None if the table is current; else a token that lasts as long as the work is the same."""
        with blamed_on(dataset):
            target = self.target(dataset)
            if unfinished_erasure(target.snapshot):
                return None
            source, options = dataset.source, self.catalog.options
            if source and (seen := source.glance(target, self.landing, options)) is not None:
                return seen or None
            try:
                step = self._maker().step(target, self._inputs(target.dataset))
            except _AwaitedError:
                return None
            if step.decision.mode == "skip" or step.work is None:
                if target.dataset.kind == "bronze" and (due := pending_retyping(target, ())):
                    return digest_of([due.reason, target.snapshot and target.snapshot.version])
                with suppress(OSError, StorageError):
                    step.skipped()
                batch = batch_of(target)
                return batch.token if batch and Quarantine.of(target).is_behind else None
            return digest_of([step.work, target.snapshot and target.snapshot.version])

    def lineage(self, dataset: Dataset) -> Lineage:
        inputs = [found for each in dataset.inputs if (found := self.snapshot(each))]
        return column_lineage(dataset, inputs) if len(inputs) == len(dataset.inputs) else {}

    def schema(self, dataset: Dataset) -> pl.Schema | None:
        snapshot = self.snapshot(dataset)
        return snapshot.metadata.schema if snapshot else None

    def snapshot(self, dataset: Dataset) -> Snapshot | None:
        with explained(dataset.name):
            return find_snapshot(self.catalog.named(dataset.name, dataset.uri))

    def log(self, dataset: Dataset) -> Log:
        return self.catalog.named(dataset.name, dataset.uri, for_step=True)

    def target(self, dataset: Dataset, *, takes_over: bool = False) -> Target:
        """Open the dataset's table. Another project's is refused, unless `takes_over`."""
        if dataset.kind == "external":
            raise DeclarationError(f"{dataset.name}: it is external, so we never write to it.")
        log, project = self.log(dataset), project_of(dataset, self.project)
        snapshot = find_snapshot(log)
        check_definition(snapshot, dataset)
        if not takes_over:
            check_owner(snapshot, project)
        if dataset.streams:
            dataset = arranged(dataset, snapshot, self._with_columns)
        return Target(dataset, log, snapshot, self._retention, project)

    def _with_columns(self, dataset: Dataset) -> Snapshot | None:
        found = self.snapshot(dataset)
        return None if found and has_only_cursor(dataset, found) else found

    def _inputs(self, dataset: Dataset) -> list[Snapshot]:
        return self._pinned(dataset, dataset.inputs)

    def _pinned(self, dataset: Dataset, sources: Sequence[Dataset]) -> list[Snapshot]:
        def pin(opened: tuple[Dataset, Log]) -> Snapshot:
            source, log = opened
            load = load_snapshot if source.kind == "external" else find_snapshot
            if (snapshot := load(log)) is None or has_only_cursor(source, snapshot):
                raise _AwaitedError(source.name)
            return snapshot

        logs: dict[str, tuple[Dataset, Log]] = {}
        for source in sources:
            logs.setdefault(source.name, (source, self.log(source)))
        pinned = dict(
            zip(logs, fetch_each(self.log(dataset).store, pin, logs.values()), strict=True)
        )
        return [pinned[source.name] for source in sources]

    def _maker(
        self,
        strategy: Strategy | None = None,
        *,
        reset: bool = False,
        force: bool = False,
        erased: Erased | None = None,
    ) -> StepMaker:
        places = (self.catalog, self.landing, self.cluster, self.snapshot, self._pinned)
        return StepMaker(*places, strategy, reset=reset, force=force, erased=erased)

    def _carry_out(self, target: Target, step: Step, inputs: Sequence[Snapshot]) -> Done:
        is_skip = step.decision.mode == "skip"
        if not is_skip:
            note_locations(target, step.inputs, inputs)
            done = step.carry_out()
        else:
            done = Done(step.decision, target.sync_properties())
            step.skipped()
        if done.snapshot and not done.has_more:
            versions = [it.consumed if is_skip else it.snapshot.version for it in step.inputs]
            step.warnings += record_reads(target, done.snapshot, inputs, versions)
        return done


def _starts_over(target: Target, step: Step) -> bool:
    return target.dataset.kind == "streaming" and step.decision.mode == "rebuild"


def _misdescribed(dataset: Dataset, table: Snapshot) -> list[str]:
    return [
        f'{dataset.name}: descriptions names "{column}", and the table has no such column.'
        for column in unknown_columns(table.metadata, dataset.descriptions)
    ]


def _waiting(target: Target, awaited: _AwaitedError) -> Report:
    version = target.snapshot.version if target.snapshot else None
    return Report(mode="skip", reason=f"Waiting for {awaited}.", version=version)


def _report(step: Step, done: Done, seconds: float) -> Report:
    return Report(
        mode=done.decision.mode,
        reason=done.decision.reason,
        version=done.snapshot.version if done.snapshot else None,
        rows=done.snapshot.rows if done.snapshot and not isinstance(step, SinkStep) else None,
        rows_added=done.rows_added,
        rows_removed=done.rows_removed,
        seconds=seconds,
        inputs={each.snapshot.name: (each.consumed, each.snapshot.version) for each in step.inputs},
        operators=step.operators,
        estimates=step.decision.estimates,
        warnings=tuple(step.warnings),
        checks=step.checks,
    )
