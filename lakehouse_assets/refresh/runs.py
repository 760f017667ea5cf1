"""Refreshing or planning a pipeline, upstream first. A failure holds back only dependants."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from functools import partial

from lakehouse_assets.errors import LakehouseError, UnreachableError
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.model.dataset import Dataset, Strategy
from lakehouse_assets.model.report import ExpectationError, Mode, RefreshError, Report
from lakehouse_assets.refresh.forecasts import may_pass
from lakehouse_assets.refresh.probes import probing
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.sinks.together import run_together
from lakehouse_assets.refresh.steps.erasing import UnfinishedErasureError


def refresh_all(
    runner: Runner,
    datasets: Sequence[Dataset],
    strategy: Strategy | None,
    reset: Collection[str],
    *,
    force: bool = False,
) -> dict[str, Report]:
    reports, errors = _each(
        runner,
        datasets,
        lambda it, _: runner.refresh_table(it, strategy, it.name in reset, force=force),
        reset,
    )
    if errors:
        blocked = [name for name, report in reports.items() if report.mode == "blocked"]
        lines = [*map(str, errors), *([f"Held back: {', '.join(blocked)}."] if blocked else [])]
        raise RefreshError("\n".join(lines), reports) from errors[0]
    return reports


def plan_all(
    runner: Runner,
    datasets: Sequence[Dataset],
    strategy: Strategy | None,
    reset: Collection[str],
    *,
    force: bool = False,
) -> dict[str, Report]:
    def plan(dataset: Dataset, earlier: Mapping[str, Report]) -> Report:
        moving = [
            s.name for s in dataset.inputs if s.name in earlier and earlier[s.name].mode != "skip"
        ]
        is_reset = dataset.name in reset
        try:
            report, follows_changes = runner.plan_table(dataset, strategy, is_reset, force=force)
        except LakehouseError as error:
            if not (moving and may_pass(runner, dataset, earlier, error)):
                raise
            stands = runner.snapshot(dataset)
            is_kept = stands and dataset.kind == "streaming" and not is_reset
            return Report(
                mode="incremental" if is_kept else "rebuild",
                reason=f"Expected after the refresh of {', '.join(dict.fromkeys(moving))}; "
                "it is not checked before.",
                version=stands.version if stands else None,
            )
        if dataset.kind == "streaming" and report.version is not None:
            moving = [name for name in moving if any(name == it.name for it in dataset.feeds)]
        if report.mode != "skip" or not moving or (dataset.sink and runner.catalog.is_branch):
            return report
        awaited = dataset.lookups if dataset.streams else dataset.inputs
        unbuilt = (earlier[s.name] for s in awaited if s.name in earlier)
        if any(each.mode == "skip" and each.version is None for each in unbuilt):
            return report
        first = f"after the refresh of {', '.join(dict.fromkeys(moving))}"
        if report.version is None:
            return replace(
                report,
                mode="rebuild",
                reason=f"Its first build, {first}; its function is not checked before.",
            )
        mode: Mode = "incremental" if follows_changes and not is_reset else "rebuild"
        return replace(report, mode=mode, reason=f"Expected {first}, if that changes any rows.")

    return _each(runner, datasets, plan, reset)[0]


def _each(
    runner: Runner,
    datasets: Sequence[Dataset],
    act: Callable[[Dataset, Mapping[str, Report]], Report],
    reset: Collection[str],
) -> tuple[dict[str, Report], list[LakehouseError]]:
    reports: dict[str, Report] = {}
    errors = []
    declared = {it.name: it for it in datasets if it.kind != "external"}
    # A table that is read as `lh.external`, and is built here too, is awaited as any input is.
    own = [it.reading(declared) for it in declared.values()]
    calendar = Calendar()  # One day for all tables, however long they take.

    def take(dataset: Dataset, unreachable: UnreachableError | None = None) -> None:
        modes = {s.name: reports[s.name].mode for s in dataset.upstream if s.name in reports}
        if held := [name for name, mode in modes.items() if mode in ("failed", "blocked")]:
            reason = f"It depends on {', '.join(held)}, which could not be refreshed."
            reports[dataset.name] = Report(mode="blocked", reason=reason)
            return
        try:
            if unreachable:
                raise unreachable
            with calendar.applying():
                reports[dataset.name] = act(dataset, reports)
        except LakehouseError as error:
            if reset and isinstance(error, UnfinishedErasureError):
                # A reset may be what the erasure needs, so a table that waits holds none back.
                waiting = str(error)
                reports[dataset.name] = Report(mode="skip", reason=waiting, warnings=(waiting,))
                return
            errors.append(error)
            checks = error.checks if isinstance(error, ExpectationError) else {}
            reports[dataset.name] = Report(mode="failed", reason=str(error), checks=checks)

    for ready in _as_ready(runner, [it for it in own if not it.sink]):
        take(*ready)
    if sinks := [partial(take, it) for it in own if it.sink]:
        run_together(sinks)
    return {it.name: reports[it.name] for it in own}, errors


def _as_ready(
    runner: Runner, datasets: Sequence[Dataset]
) -> Iterator[tuple[Dataset, UnreachableError | None]]:
    """In their order, but those that wait for a broker let the others pass."""
    left = {it.name: it for it in datasets}
    starts = [it for it in datasets if not any(each.name in left for each in it.upstream)]
    with probing(runner, starts if len(starts) > 1 else ()) as probes:
        while left:
            waiting = {name: it for name, it in probes.items() if not it.done()}
            behind = {*left, *(it.quarantine for it in left.values())}
            ready = (
                it
                for it in left.values()
                if it.name not in waiting and behind.isdisjoint(each.name for each in it.upstream)
            )
            if dataset := min(
                ready, key=lambda it: bool(it.source and it.source.is_blind), default=None
            ):
                error = probes[dataset.name].exception() if dataset.name in probes else None
                yield left.pop(dataset.name), error if isinstance(error, UnreachableError) else None
            else:
                wait(waiting.values(), return_when=FIRST_COMPLETED)
