"""One tick of a sensor: find the stale tables, and request their run, or a few."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from time import time
from typing import Any

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.asset_metadata import best_effort, data_version
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.schedules.blocking_checks import Checks, Gate
from lakehouse_assets.schedules.choice import (
    Attempt,
    choose,
    in_runs,
    lookups_needed,
    with_recovered,
    with_unreachable,
)
from lakehouse_assets.schedules.history import (
    asset_key,
    has_landing,
    last_failure,
    running_tables,
    unfinished_runs,
)
from lakehouse_assets.schedules.outside_changes import arrivals, outside_writes
from lakehouse_assets.schedules.pending import UNREACHABLE, pending_works
from lakehouse_assets.schedules.recovery import recovered


def tick(
    context: dg.SensorEvaluationContext,
    runner: Runner,
    datasets: Sequence[Dataset],
    own: Sequence[Dataset],
    code_versions: Mapping[dg.AssetKey, str | None],
    job_name: str,
    redactor: Redactor,
    *,
    is_landing: bool,
) -> dg.SensorResult:
    """`own` leaves out those of the job's `datasets` that merged definitions watch."""
    watched = {it for it in own if (it.kind == "bronze") == is_landing}
    now, instance = time(), context.instance
    # Runs before tables: the other way round, a run that ends in between looks like a failure.
    unfinished = unfinished_runs(instance, now)
    running = running_tables(unfinished, [it.name for it in datasets], job_name)
    idle = [it for it in datasets if it.name not in running]
    asked = [it for it in idle if it in watched]
    stale = pending_works(runner, asked)
    due, lookups = _with_lookups(runner, datasets, stale, asked, running)
    remembered = _read_cursor(context.cursor)
    others = [it for it in idle if it not in watched and it.name not in due] if stale else []
    checks = Checks(context.repository_def, datasets)
    # Runs again, since one that began meanwhile may have written what its checks have yet to see.
    gates = list(checks.gates(instance, {run.run_id for run in unfinished_runs(instance, now)}))
    gated = {name for gate in gates for name in gate.downstream}
    free = {name: work for name, work in due.items() if name not in gated}
    unreachable = {name for name, work in free.items() if work == UNREACHABLE}
    among = partial(
        choose,
        stale=free,
        attempts=_attempts(instance, free, remembered),
        failing=_failing(instance, runner, others),
        running=running - lookups,
        now=now,
    )
    choice = with_unreachable(
        among([it for it in datasets if it.name not in gated | unreachable and not it.sink]),
        among([it for it in datasets if it.name in unreachable]),
        remembered,
        now,
    )
    # A sink may hang, so each has runs of its own.
    sinks = among([it for it in datasets if it.sink and it in watched and it.name not in gated])
    attempts = {name: it for name, it in remembered.items() if name in running}
    retries = []
    for gate in gates:
        if gate.failed_at and checks.can_run(gate.check) and stale.keys() & gate.downstream:
            work = _version(runner, datasets, gate.check.asset_key)
            attempts[gate.name], is_due = gate.retry(work, remembered.get(gate.name), now)
            retries += [gate.check] if is_due else []
    if not (choice.tables or retries):
        mended = recovered(instance, runner, own, watched, {*running, *stale, *gated})
        choice = with_recovered(choice, mended, remembered, now, is_running=bool(running))
    sent = {name: sinks.attempts[name] for name in sinks.tables}
    cursor = json.dumps({**attempts, **choice.attempts, **sent})
    events: list[dg.AssetMaterialization | dg.AssetCheckEvaluation]
    if is_landing:
        landed = {
            it.name: stale[it.name] for it in datasets if it.name in stale and has_landing(it)
        }
        events = list(arrivals(instance, landed))
    else:
        busy = {*running, *stale, *choice.tables, *choice.held}
        events = list(outside_writes(context, runner, own, code_versions, busy, redactor))
    if not (choice.tables or sinks.tables or retries):
        why = _skip_reason(gates, choice.held + sinks.held, running)
        return dg.SensorResult(skip_reason=why, cursor=cursor, asset_events=[*events])
    if gates:
        context.log.info(_skip_reason(gates, (), ()))
    first, *apart = [*map(_keys, in_runs(datasets, choice.tables, due, lookups))] or [[]]
    apart += [[asset_key(name)] for name in sinks.tables]
    runs = [(first, retries), *((keys, []) for keys in apart)]
    requests = [
        dg.RunRequest(
            run_config=_run_config(context, job_name),
            asset_selection=keys,
            asset_check_keys=checks.for_run(keys, again),
        )
        for keys, again in runs
        if keys or again
    ]
    return dg.SensorResult(run_requests=requests, cursor=cursor, asset_events=[*events])


def _keys(tables: Sequence[Dataset]) -> list[dg.AssetKey]:
    return [asset_key(name) for it in tables for name in (it.name, it.quarantine) if name]


def _with_lookups(
    runner: Runner,
    datasets: Sequence[Dataset],
    stale: Mapping[str, str],
    asked: Iterable[Dataset],
    running: Collection[str],
) -> tuple[dict[str, str], set[str]]:
    """Add the pending work of the lookups that the run will need, and name those too.

    A row is joined only once, so it cannot count on another sensor's run to come first.
    """
    due, known = dict(stale), set(asked)
    while True:
        lookups = lookups_needed(datasets, due, running)
        if not (more := [it for it in lookups if it not in known]):
            return due, {it.name for it in lookups}
        known.update(more)
        due |= pending_works(runner, more)


def _run_config(context: dg.SensorEvaluationContext, job_name: str) -> dict[str, Any]:
    """Dagster's default executor starts a process for each step, which takes longer than most."""
    location = context.repository_def
    is_default = (
        location and location.get_job(job_name).executor_def is dg.multi_or_in_process_executor
    )
    return {"execution": {"config": {"in_process": {}}}} if is_default else {}


def _version(runner: Runner, datasets: Sequence[Dataset], key: dg.AssetKey) -> str:
    """The data version of an input, if it is a table that can be read."""
    for table in {each for it in datasets for each in it.upstream if asset_key(each.name) == key}:
        with best_effort():
            if snapshot := runner.snapshot(table):
                return data_version(snapshot)
    return "unknown"


def _attempts(
    instance: dg.DagsterInstance, stale: Mapping[str, str], remembered: Mapping[str, Attempt]
) -> dict[str, Attempt]:
    """The cursor's attempts, and failures in runs that others started. Waits start at a failure."""
    attempts = {name: it for name, it in remembered.items() if stale.get(name) == it.work}
    for name, work in stale.items():
        failure = last_failure(instance, name)
        if failure and failure.work == work:
            known = attempts.get(name, failure)
            attempts[name] = known._replace(at=max(known.at, failure.at))
    return attempts


def _failing(instance: dg.DagsterInstance, runner: Runner, datasets: Sequence[Dataset]) -> set[str]:
    """The tables whose pending work has failed, except those that only wait for their servers."""
    failed = {it: last.work for it in datasets if (last := last_failure(instance, it.name))}
    works = pending_works(runner, list(failed))
    return {it.name for it, work in failed.items() if work == works.get(it.name) != UNREACHABLE}


def _read_cursor(cursor: str | None) -> dict[str, Attempt]:
    try:
        return {
            name: Attempt(str(work), max(int(tries), 1), float(at))
            for name, (work, tries, at) in json.loads(cursor or "{}").items()
        }
    except (ValueError, TypeError, AttributeError):
        return {}  # Anyone can edit a cursor in the UI.


def _skip_reason(gates: Sequence[Gate], held: Sequence[str], running: Collection[str]) -> str:
    parts = []
    for gate in gates:
        if waiting := [name for name in gate.downstream if name not in running]:
            state = "is under way" if gate.is_under_way else "failed"
            parts.append(
                f"The blocking check {gate.name} {state}. "
                f"Waiting until it passes: {_first_few(waiting)}."
            )
    if held:
        parts.append(f"Waiting to retry after a failure: {_first_few(held)}.")
    if running:
        parts.append(f"A run is under way for {_first_few(sorted(running))}.")
    return " ".join(parts) or "Nothing new."


def _first_few(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
