"""One table as one asset, with a step of its own. Its quarantine table and checks share that."""

import traceback
from collections.abc import Iterator
from typing import Any

import dagster as dg

from lakehouse_assets.assets.checks import check_results, check_specs
from lakehouse_assets.assets.metadata import report_metadata, table_metadata
from lakehouse_assets.assets.progress import progress_in_log
from lakehouse_assets.errors import DeclarationError, ExpectationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.binding import open_runner, redact
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.history import asset_key, failure_event
from lakehouse_assets.schedules.tick import pending_work

Result = dg.MaterializeResult[Any] | dg.AssetCheckResult


def build_asset(dataset: Dataset) -> dg.AssetsDefinition:
    def refresh(
        context: dg.AssetExecutionContext,
        lakehouse_storage: Storage,
        lakehouse_retention: Retention,
    ) -> Iterator[Result]:
        runner = open_runner(lakehouse_storage, lakehouse_retention)
        try:
            results = list(_refresh(context, runner, dataset))
        except LakehouseError as error:
            reason = redact(str(error), lakehouse_storage)
            context.log_event(failure_event(dataset.name, reason, pending_work(runner, dataset)))
            trace = "".join(traceback.format_exception(error))
            cause = error if redact(trace, lakehouse_storage) == trace else None
            checks = error.checks if isinstance(error, ExpectationError) else {}
        else:
            yield from results
            return
        yield from check_results(dataset, checks, context.selected_asset_check_keys)
        # Raised out here, because Dagster also logs the error that was being handled.
        raise dg.Failure(reason) from cause

    try:
        define = dg.multi_asset(
            name=dataset.name.replace(".", "__"),
            specs=list(_specs(dataset)),
            check_specs=check_specs(dataset),
            can_subset=True,
        )
        return define(refresh)
    except dg.DagsterInvalidDefinitionError as error:
        raise DeclarationError(f"{dataset.name}: Dagster refuses it. {error}") from None


def _specs(dataset: Dataset) -> Iterator[dg.AssetSpec]:
    def spec(name: str, inputs: list[str], description: str | None) -> dg.AssetSpec:
        return dg.AssetSpec(
            asset_key(name),
            deps=[asset_key(each) for each in dict.fromkeys(inputs)],
            description=description,
            group_name=dataset.layer,
            kinds={"polars", "deltalake"},
            owners=dataset.owners,
            tags=dict(dataset.tags),
            metadata={"dagster/table_name": name},
            skippable=True,
        )

    landed = dataset.source.description if dataset.source else None
    yield spec(dataset.name, [each.name for each in dataset.inputs], dataset.description or landed)
    if dataset.quarantine:
        held = f"The rows that the rules of `{dataset.name}` set aside. `_failed` names the rules."
        yield spec(dataset.quarantine, [dataset.name], held)


def _refresh(
    context: dg.AssetExecutionContext, runner: Runner, dataset: Dataset
) -> Iterator[Result]:
    held = quarantine_of(dataset)
    wants_held = asset_key(held.name) in context.selected_asset_keys
    before = runner.snapshot(held) if wants_held else None
    if asset_key(dataset.name) in context.selected_asset_keys:
        with progress_in_log(context):
            report = runner.refresh_table(dataset)
        context.log.info("%s: %s. %s", dataset.name, report.mode, report.reason)
        for warning in report.warnings:
            context.log.warning(warning)
        yield from _materialised(context, runner, dataset, report)
    else:
        report, _ = runner.plan_table(dataset)
    if wants_held:
        yield from _materialised(context, runner, held, runner.publish_quarantine(dataset, before))
    yield from check_results(dataset, report.checks, context.selected_asset_check_keys)


def _materialised(
    context: dg.AssetExecutionContext, runner: Runner, dataset: Dataset, report: Report
) -> Iterator[Result]:
    key, metadata = asset_key(dataset.name), report_metadata(report)
    data_version = runner.data_version(dataset)
    if data_version is None:
        # There is no table yet, so nothing that depends on it can be computed either.
        context.log_event(dg.AssetObservation(key, metadata=metadata))
        return
    # Also when there was nothing to do: Dagster would skip the children, which may have news
    # from another parent. The unchanged data version tells Dagster that this table has none.
    metadata |= table_metadata(runner.uri(dataset), runner.schema(dataset))
    yield dg.MaterializeResult(
        asset_key=key, metadata=metadata, data_version=dg.DataVersion(data_version)
    )
