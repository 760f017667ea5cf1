"""A retraction: planned whole, committed to bronze, then carried down by refreshing what is below.

After bronze's commit nothing else is needed to finish it: any refresh does. Each bronze table
has its own commit, and only the same retraction makes those that a kill has left out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from lakehouse_assets.errors import ConflictError, DeclarationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import RefreshError, Report
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.runs import refresh_all
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.retraction.choice import FileNames, Loaded, choose, file_names
from lakehouse_assets.retraction.plan import Plan
from lakehouse_assets.state.sources import FilesCursor
from lakehouse_assets.storage.backoff import attempts


def retract(
    runner: Runner,
    datasets: Sequence[Dataset],
    files: FileNames,
    deliveries: Collection[int] | None,
    *,
    force: bool,
    dry_run: bool,
) -> dict[str, Report]:
    names, reports = file_names(files, runner.landing), dict[str, Report]()
    if deliveries is not None and not (
        isinstance(deliveries, Collection)
        and deliveries
        and all(type(it) is int for it in deliveries)
    ):
        raise DeclarationError(f"deliveries is {deliveries!r}. Give a list of _delivery numbers.")
    for is_last in attempts():
        try:
            plan = Plan(runner, datasets, choose([*_loaded(runner, datasets)], names, deliveries))
            forecast = plan.forecast(force=force, is_shown=dry_run)
        except LakehouseError as error:
            if not (reports or "othing was retracted" in str(error)):
                error.args = (f"Nothing was retracted. {error}", *error.args[1:])
            raise
        if dry_run:
            return plan.warned({it.name: it.report for it in plan.cuts} | forecast)
        try:
            for cut in plan.cuts:
                if cut.chosen or cut.name not in reports:
                    reports[cut.name] = cut.carry_out()
            break
        except ConflictError:
            if is_last:
                raise
    try:
        return plan.warned(
            reports | refresh_all(runner, plan.below, None, plan.forced, force=force)
        )
    except RefreshError as error:
        raise RefreshError(
            "The files are out of bronze, but not yet out of every table. Mend this, and refresh "
            f"or retract again.\n{error}",
            reports | error.reports,
        ) from error


def _loaded(runner: Runner, datasets: Sequence[Dataset]) -> Iterator[Loaded]:
    for dataset in (it for it in datasets if it.source and it.source.has_delivery_log):
        with blamed_on(dataset):
            target = runner.target(dataset)
            if target.snapshot and target.standing.content.source == FilesCursor.source:
                yield Loaded(target, target.snapshot)
