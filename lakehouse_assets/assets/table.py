"""The Dagster step that refreshes one table, with its quarantine table and its checks."""

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from lakehouse_assets.assets.checks import check_specs
from lakehouse_assets.assets.served import check_roots
from lakehouse_assets.assets.specs import table_specs
from lakehouse_assets.assets.waking import PASSED_OVER, pass_over
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import ExpectationError, Report
from lakehouse_assets.refresh.expectations.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.asset_metadata import best_effort, data_version, table_metadata
from lakehouse_assets.resources.binding import SPARK_KEY, Binding, open_runner
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.resources.progress import progress_in_log
from lakehouse_assets.resources.reports import report_metadata, written_metadata
from lakehouse_assets.schedules.check_results import check_results
from lakehouse_assets.schedules.health import HEALTH, failure_result, health_result, health_spec
from lakehouse_assets.schedules.history import asset_key, failure_event
from lakehouse_assets.schedules.jobs.verifying import VERIFY, verify_results, verify_specs
from lakehouse_assets.schedules.pending import pending_work

Result = dg.MaterializeResult[Any] | dg.AssetCheckResult | dg.AssetCheckEvaluation

_RESET_OPTIONS = {
    "view": ("rebuild", "Compute the view from its whole inputs, whether or not they changed."),
    "streaming": ("reset", "Start the table over, from the rows that its feeds have now."),
    "sink": ("reset", "Send every row of its input again."),
}
_FORCE = "Start over even if rows are lost for good, or another project built the table."


def check_names(tables: Iterable[Dataset]) -> None:
    steps: dict[str, Dataset] = {}
    for table in tables:
        if (twin := steps.setdefault(_step_name(table), table)) is not table:
            raise DeclarationError(
                f"{twin.name} and {table.name} would both be the Dagster step "
                f"{_step_name(table)}. Rename one."
            )
        # Dagster names a step's outputs <table> and <table>_<check>, also for the quarantine.
        taken = (
            HEALTH,
            VERIFY,
            *(("quarantine", f"quarantine_{HEALTH}") if table.quarantine else ()),
        )
        for name in [it.name for it in table.expect] + [it.name for it in table.table_rules]:
            if name in taken:
                raise DeclarationError(
                    f'{table.name}: in Dagster, the name "{name}" is taken by a check or an '
                    "asset of ours. Rename the rule."
                )


def _step_name(dataset: Dataset) -> str:
    return dataset.name.replace(".", "__")


def build_asset(dataset: Dataset, binding: Binding, code: str | None) -> dg.AssetsDefinition:
    def refresh(context: dg.AssetExecutionContext) -> Iterator[Result]:
        command = "run" if context.selected_asset_keys else "verify"
        resources = binding.of(context.resources)
        redactor = Redactor(resources, f"run `lakehouse {command} {dataset.name}`")
        results: list[Result] = []
        try:
            with redactor.guarding():
                runner = open_runner(resources)
                try:
                    with explained(dataset.name):
                        check_roots(context, binding, runner, dataset)
                        results = list(_refresh(context, runner, redactor, dataset))
                except LakehouseError as error:
                    results = list(_failed(context, runner, redactor, dataset, error))
                    raise
        except dg.Failure:
            yield from results
            raise
        yield from results

    option, about = _RESET_OPTIONS.get(dataset.kind, (None, None))
    options = {option: about, "force": _FORCE} if option else {}
    tables = filter(None, (dataset.name, dataset.quarantine))
    spark = [binding.named(SPARK_KEY)] if dataset.engine == "spark" else []
    goes_last = dataset.sink or (dataset.source and dataset.source.is_blind)  # It may hang.
    try:
        return dg.multi_asset(
            name=_step_name(dataset),
            specs=list(table_specs(dataset, binding, code)),
            check_specs=[*check_specs(dataset), *map(health_spec, tables), *verify_specs(dataset)],
            config_schema={k: dg.Field(bool, False, description=it) for k, it in options.items()}
            or None,
            required_resource_keys={*binding.required, *spark},
            can_subset=True,
            retry_policy=dataset.retry_policy,
            pool=dataset.pool,
            op_tags={**({"dagster/priority": -1} if goes_last else {}), **dataset.op_tags},
        )(refresh)
    except DeclarationError:
        raise
    except Exception as error:  # Its checks of arguments' types raise no public class.
        raise DeclarationError(f"{dataset.name}: Dagster refuses it. {error}") from None


def _refresh(
    context: dg.AssetExecutionContext, runner: Runner, redactor: Redactor, dataset: Dataset
) -> Iterator[Result]:
    held, selected = quarantine_of(dataset), context.selected_asset_keys
    with progress_in_log(context):
        verdicts = list(verify_results(context, runner, redactor, dataset))
    yield from verdicts
    if not selected and {it.name for it in context.selected_asset_check_keys} == {VERIFY}:
        return
    tables = [dataset, held] if dataset.quarantine else [dataset]
    before = {table: runner.snapshot(table) for table in tables}
    reports, reset = {}, False
    if asset_key(dataset.name) in selected:
        config = context.op_execution_context.op_config or {}
        reset = any(config.get(option) for option, _ in _RESET_OPTIONS.values())
        with progress_in_log(context):
            report = runner.refresh_table(dataset, reset=reset, force=config.get("force", False))
        reports[dataset] = report
        if report.mode == "rebuild":  # Each event delays the next step, and metadata has the rest.
            context.log.info("%s: %s. %s", dataset.name, report.mode, redactor.text(report.reason))
        for warning in report.warnings:
            context.log.warning(redactor.text(warning))
    else:
        report, _ = runner.plan_table(dataset)
    if asset_key(held.name) in selected:
        reports[held] = runner.publish_quarantine(dataset, before[held])
    after = {table: runner.snapshot(table) for table in tables}
    is_same = not (reset or any(it.rows_added or it.rows_removed for it in reports.values()))
    below = pass_over(context, [after[table] for table in reports]) if is_same else None
    is_silent = below is not None
    yield from below or ()
    for table, now in after.items():
        if table in reports:
            done = reports[table]
            yield from _materialised(
                context, runner, redactor, table, done, before[table], now, is_silent=is_silent
            )
        key = dg.AssetCheckKey(asset_key(table.name), HEALTH)
        if now and key in context.selected_asset_check_keys:
            yield health_result(now)
    yield from check_results(dataset, report.checks, context.selected_asset_check_keys, redactor)


def _failed(
    context: dg.AssetExecutionContext,
    runner: Runner,
    redactor: Redactor,
    dataset: Dataset,
    error: LakehouseError,
) -> Iterator[Result]:
    if context.selected_asset_keys:
        reason, work = redactor.reason(error), pending_work(runner, dataset)
        context.log_event(failure_event(dataset.name, reason, work))
        if dg.AssetCheckKey(asset_key(dataset.name), HEALTH) in context.selected_asset_check_keys:
            yield failure_result(dataset.name, reason)
    if isinstance(error, ExpectationError):
        yield from check_results(dataset, error.checks, context.selected_asset_check_keys, redactor)


def _materialised(
    context: dg.AssetExecutionContext,
    runner: Runner,
    redactor: Redactor,
    dataset: Dataset,
    report: Report,
    before: Snapshot | None,
    now: Snapshot | None,
    *,
    is_silent: bool,
) -> Iterator[Result]:
    key, metadata = asset_key(dataset.name), report_metadata(report, redactor)
    if now is None:
        # There is no table yet, so nothing that depends on it can be computed either.
        context.log_event(dg.AssetObservation(key, metadata=metadata))
        return
    lineage = None
    with best_effort():
        lineage = runner.lineage(dataset)
    with best_effort():
        metadata |= written_metadata(before, now)
    metadata |= table_metadata(now, lineage, preview=redactor.shows_values)
    if is_silent:
        context.log_event(dg.AssetObservation(key, PASSED_OVER, metadata))
        return
    version = dg.DataVersion(data_version(now))
    yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)
