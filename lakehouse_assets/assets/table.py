"""One table as one asset, with a step of its own. Its quarantine table and checks share that."""

import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from lakehouse_assets.assets.checks import check_results, check_specs
from lakehouse_assets.assets.metadata import report_metadata, written_metadata
from lakehouse_assets.assets.progress import progress_in_log
from lakehouse_assets.assets.specs import table_specs
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.errors import DeclarationError, ExpectationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.binding import open_runner, redact
from lakehouse_assets.resources.portrait import data_version, if_possible, table_metadata
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.health import HEALTH, health_result, health_spec
from lakehouse_assets.schedules.history import asset_key, failure_event
from lakehouse_assets.schedules.tick import pending_work

Result = dg.MaterializeResult[Any] | dg.AssetCheckResult

_STARTS_OVER = {
    "view": ("rebuild", "Compute the view from its whole inputs, whether or not they changed."),
    "accumulating": ("reset", "Start the table over, from the rows that its first input has now."),
}


def check_names(tables: Iterable[Dataset]) -> None:
    steps: dict[str, Dataset] = {}
    for table in tables:
        if (twin := steps.setdefault(_step_name(table), table)) is not table:
            raise DeclarationError(
                f"{twin.name} and {table.name} would both be the Dagster step "
                f"{_step_name(table)}. Rename one."
            )
        if any(rule.name == HEALTH for rule in table.expect):
            raise DeclarationError(
                f'{table.name}: every table has a check named "{HEALTH}". Rename the rule.'
            )


def _step_name(dataset: Dataset) -> str:
    return dataset.name.replace(".", "__")


def build_asset(dataset: Dataset) -> dg.AssetsDefinition:
    def refresh(
        context: dg.AssetExecutionContext,
        lakehouse_storage: Storage,
        lakehouse_retention: Retention,
    ) -> Iterator[Result]:
        yield from run(context, lakehouse_storage, lakehouse_retention, None)

    def refresh_with_spark(
        context: dg.AssetExecutionContext,
        lakehouse_storage: Storage,
        lakehouse_retention: Retention,
        lakehouse_spark: Spark,
    ) -> Iterator[Result]:
        yield from run(context, lakehouse_storage, lakehouse_retention, lakehouse_spark)

    def run(
        context: dg.AssetExecutionContext,
        storage: Storage,
        retention: Retention,
        spark: Spark | None,
    ) -> Iterator[Result]:
        runner = open_runner(storage, retention, spark)
        try:
            with explained(dataset.name):
                results = list(_refresh(context, runner, dataset))
        except LakehouseError as error:
            reason = redact(str(error), storage)
            context.log_event(failure_event(dataset.name, reason, pending_work(runner, dataset)))
            trace = "".join(traceback.format_exception(error))
            cause = error if redact(trace, storage) == trace else None
            checks = error.checks if isinstance(error, ExpectationError) else {}
        else:
            yield from results
            return
        yield from check_results(dataset, checks, context.selected_asset_check_keys)
        # Raised out here, because Dagster also logs the error that was being handled.
        raise dg.Failure(reason) from cause

    option, about = _STARTS_OVER.get(dataset.kind, (None, None))
    tables = filter(None, (dataset.name, dataset.quarantine))
    try:
        define = dg.multi_asset(
            name=_step_name(dataset),
            specs=list(table_specs(dataset)),
            check_specs=[*check_specs(dataset), *map(health_spec, tables)],
            config_schema={option: dg.Field(bool, False, description=about)} if option else None,
            can_subset=True,
        )
        return define(refresh_with_spark if dataset.engine == "spark" else refresh)
    except dg.DagsterInvalidDefinitionError as error:
        raise DeclarationError(f"{dataset.name}: Dagster refuses it. {error}") from None


def _refresh(
    context: dg.AssetExecutionContext, runner: Runner, dataset: Dataset
) -> Iterator[Result]:
    held, selected = quarantine_of(dataset), context.selected_asset_keys
    tables = [dataset, held] if dataset.quarantine else [dataset]
    before = {table: runner.snapshot(table) for table in tables}
    reports = {}
    if asset_key(dataset.name) in selected:
        starts_over = any((context.op_execution_context.op_config or {}).values())
        with progress_in_log(context):
            report = reports[dataset] = runner.refresh_table(dataset, reset=starts_over)
        if report.mode != "skip":
            context.log.info("%s: %s. %s", dataset.name, report.mode, report.reason)
        for warning in report.warnings:
            context.log.warning(warning)
    else:
        report, _ = runner.plan_table(dataset)
    if asset_key(held.name) in selected:
        reports[held] = runner.publish_quarantine(dataset, before[held])
    for table in tables:
        now = runner.snapshot(table)
        if table in reports:
            yield from _materialised(context, runner, table, reports[table], before[table], now)
        key = dg.AssetCheckKey(asset_key(table.name), HEALTH)
        if now and key in context.selected_asset_check_keys:
            yield health_result(now)
    yield from check_results(dataset, report.checks, context.selected_asset_check_keys)


def _materialised(
    context: dg.AssetExecutionContext,
    runner: Runner,
    dataset: Dataset,
    report: Report,
    before: Snapshot | None,
    now: Snapshot | None,
) -> Iterator[Result]:
    key, metadata = asset_key(dataset.name), report_metadata(report)
    if now is None:
        # There is no table yet, so nothing that depends on it can be computed either.
        context.log_event(dg.AssetObservation(key, metadata=metadata))
        return
    lineage = None
    with if_possible():
        lineage = runner.lineage(dataset)
    with if_possible():
        metadata |= written_metadata(before, now)
    metadata |= table_metadata(now, lineage)
    # Also when there was nothing to do: Dagster would skip the children, which may have news
    # from another parent. The unchanged data version tells Dagster that this table has none.
    version = dg.DataVersion(data_version(now))
    yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)
