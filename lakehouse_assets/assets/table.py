"""One table as one asset, with a step of its own."""

import traceback
from collections.abc import Iterator
from typing import Any

import dagster as dg

from lakehouse_assets.assets.metadata import report_metadata, table_metadata
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.binding import open_runner, redact
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.history import asset_key, failure_event
from lakehouse_assets.schedules.tick import pending_work


def build_asset(dataset: Dataset) -> dg.AssetsDefinition:
    def refresh(
        context: dg.AssetExecutionContext,
        lakehouse_storage: Storage,
        lakehouse_retention: Retention,
    ) -> Iterator[dg.MaterializeResult[Any]]:
        runner = open_runner(lakehouse_storage, lakehouse_retention)
        try:
            result = _refresh(context, runner, dataset)
        except LakehouseError as error:
            reason = redact(str(error), lakehouse_storage)
            context.log_event(failure_event(dataset.name, reason, pending_work(runner, dataset)))
            trace = "".join(traceback.format_exception(error))
            cause = error if redact(trace, lakehouse_storage) == trace else None
        else:
            yield from result
            return
        # Raised out here, because Dagster also logs the error that was being handled.
        raise dg.Failure(reason) from cause

    try:
        define = dg.multi_asset(name=dataset.name.replace(".", "__"), specs=[_spec(dataset)])
        return define(refresh)
    except dg.DagsterInvalidDefinitionError as error:
        raise DeclarationError(f"{dataset.name}: Dagster refuses it. {error}") from None


def _spec(dataset: Dataset) -> dg.AssetSpec:
    landed = dataset.source.description if dataset.source else None
    return dg.AssetSpec(
        asset_key(dataset.name),
        deps=[asset_key(name) for name in dict.fromkeys(it.name for it in dataset.inputs)],
        description=dataset.description or landed,
        group_name=dataset.layer,
        kinds={"polars", "deltalake"},
        owners=dataset.owners,
        tags=dict(dataset.tags),
        metadata={"dagster/table_name": dataset.name},
        skippable=True,
    )


def _refresh(
    context: dg.AssetExecutionContext, runner: Runner, dataset: Dataset
) -> list[dg.MaterializeResult[Any]]:
    report = runner.refresh_table(dataset)
    context.log.info("%s: %s. %s", dataset.name, report.mode, report.reason)
    for warning in report.warnings:
        context.log.warning(warning)
    metadata = report_metadata(report)
    data_version = runner.data_version(dataset)
    if data_version is None:
        # There is no table yet, so nothing that depends on it can be computed either.
        context.log_event(dg.AssetObservation(asset_key(dataset.name), metadata=metadata))
        return []
    # Also when there was nothing to do: Dagster would skip the children, which may have news
    # from another parent. The unchanged data version tells Dagster that this table has none.
    metadata |= table_metadata(runner.uri(dataset), runner.schema(dataset))
    return [dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(data_version))]
