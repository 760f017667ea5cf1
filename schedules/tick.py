"""One tick of a sensor: look at the tables, choose, and ask for at most one run."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from time import time

import dagster as dg

from lakehouse_assets.algebra.query import digests_for
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.schedules.choice import Attempt, choose
from lakehouse_assets.schedules.history import asset_key, last_failure, running_tables
from lakehouse_assets.schedules.mirror import arrivals, outside_writes


def tick(
    context: dg.SensorEvaluationContext,
    runner: Runner,
    datasets: Sequence[Dataset],
    code_versions: Mapping[dg.AssetKey, str | None],
    job_name: str,
    *,
    is_landing: bool,
) -> dg.SensorResult:
    watched = {it for it in datasets if (it.kind == "bronze") == is_landing}
    now, instance = time(), context.instance
    # Runs before tables: the other way round, a run that ends in between looks like a failure.
    running = running_tables(instance, [it.name for it in datasets], job_name, now)
    idle = [it for it in datasets if it.name not in running]
    stale = {it.name: work for it in idle if it in watched and (work := pending_work(runner, it))}
    remembered = _read_cursor(context.cursor)
    others = [it for it in idle if it not in watched] if stale else []
    choice = choose(
        datasets,
        stale=stale,
        attempts=_attempts(instance, stale, remembered),
        failing={it.name for it in others if _is_failing(instance, runner, it)},
        running=running,
        now=now,
    )
    under_way = {name: it for name, it in remembered.items() if name in running}
    cursor = json.dumps({**under_way, **choice.attempts})
    if is_landing:
        events = list(arrivals(instance, stale))
    else:
        busy = {*running, *stale, *choice.tables, *choice.held}
        events = list(outside_writes(context, runner, datasets, code_versions, busy))
    if not choice.tables:
        why = _why_not(choice.held, running)
        return dg.SensorResult(skip_reason=why, cursor=cursor, asset_events=[*events])
    set_aside = (it.quarantine for it in datasets if it.quarantine and it.name in choice.tables)
    request = dg.RunRequest(asset_selection=[*map(asset_key, (*choice.tables, *set_aside))])
    return dg.SensorResult(run_requests=[request], cursor=cursor, asset_events=[*events])


def pending_work(runner: Runner, dataset: Dataset) -> str | None:
    try:
        return runner.pending_work(dataset)
    except Exception as error:
        # Counts as work, so that a run shows the error. Its message may differ every time.
        code = dataset.function and digests_for(dataset.function).of_value(dataset.function)
        return f"unknown: {type(error).__name__} {code}"


def _attempts(
    instance: dg.DagsterInstance, stale: Mapping[str, str], remembered: Mapping[str, Attempt]
) -> dict[str, Attempt]:
    """Count failures in runs that others asked for too, and wait from the failure on."""
    attempts = {name: it for name, it in remembered.items() if stale.get(name) == it.work}
    for name, work in stale.items():
        failure = last_failure(instance, name)
        if failure and failure.work == work:
            known = attempts.get(name, failure)
            attempts[name] = known._replace(at=max(known.at, failure.at))
    return attempts


def _is_failing(instance: dg.DagsterInstance, runner: Runner, dataset: Dataset) -> bool:
    failure = last_failure(instance, dataset.name)
    return failure is not None and failure.work == pending_work(runner, dataset)


def _read_cursor(cursor: str | None) -> dict[str, Attempt]:
    try:
        return {
            name: Attempt(str(work), max(int(tries), 1), float(at))
            for name, (work, tries, at) in json.loads(cursor or "{}").items()
        }
    except (ValueError, TypeError, AttributeError):
        return {}  # Anyone can edit a cursor in the UI.


def _why_not(held: Sequence[str], running: Collection[str]) -> str:
    parts = []
    if held:
        parts.append(f"Waiting to retry after a failure: {_some(held)}.")
    if running:
        parts.append(f"A run is under way for {_some(sorted(running))}.")
    return " ".join(parts) or "Nothing new."


def _some(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
