"""Asset keys, and the history in Dagster's instance. Losing that may cost a run, but no rows."""

from collections.abc import Collection, Iterable, Iterator

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.schedules.choice import Attempt
from lakehouse_assets.schedules.launch import launch_time

# A killed worker leaves its run "started" for ever. Two runs on one table are safe.
ABANDONED_AFTER_SECONDS = 2 * 3600

_WORK = "pending_work"
_CHECKS_A_PAGE = 10
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def asset_key(table: str) -> dg.AssetKey:
    return dg.AssetKey(table.split("."))


def landing_key(bronze: str) -> dg.AssetKey:
    """The asset key of a bronze table's source. It has three parts, so no table's is the same."""
    return dg.AssetKey(["landing", *bronze.split(".")])


def has_landing(dataset: Dataset) -> bool:
    """Whether its source is an asset. A condition would wait for ever if no sensor updated that."""
    return dataset.source is not None and dataset.automation_condition is None


def parents(dataset: Dataset) -> list[dg.AssetDep]:
    """The dataset's source or inputs, and its `deps`."""
    read = [landing_key(dataset.name)] if has_landing(dataset) else dataset.upstream
    found: dict[dg.AssetKey, dg.AssetDep] = {}
    for given in (*read, *dataset.deps):
        dep = asset_key(given.name) if isinstance(given, Dataset) else given
        found |= {it.asset_key: it for it in dg.AssetSpec(asset_key(dataset.name), deps=[dep]).deps}
    return list(found.values())


def parent_keys(dataset: Dataset) -> list[dg.AssetKey]:
    if dataset.deps:
        return [it.asset_key for it in parents(dataset)]
    if has_landing(dataset):
        return [landing_key(dataset.name)]
    return [*map(asset_key, dict.fromkeys(each.name for each in dataset.upstream))]


def unfinished_runs(instance: dg.DagsterInstance, now: float) -> Iterator[dg.DagsterRun]:
    alive_since = max(now - ABANDONED_AFTER_SECONDS, launch_time())
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED)):
        run = record.dagster_run
        abandoned = record.update_timestamp.timestamp() < alive_since
        if not abandoned or run.status == dg.DagsterRunStatus.QUEUED:
            yield run


def running_tables(
    unfinished: Iterable[dg.DagsterRun], tables: Collection[str], job_name: str
) -> set[str]:
    """The tables that an unfinished run covers, whoever started it."""
    running: set[str] = set()
    for run in unfinished:
        if run.asset_selection is not None:
            running.update(name for name in tables if asset_key(name) in run.asset_selection)
        elif run.job_name == job_name:
            running.update(tables)
    return running


def check_history(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey
) -> tuple[list[str], dg.AssetCheckEvaluation | None, float]:
    """The runs that planned a check since its latest evaluation, that evaluation, and its time."""
    read, cursor = instance.event_log_storage.get_asset_check_execution_history, None
    planned: list[str] = []
    while page := read(key, _CHECKS_A_PAGE, cursor):
        for record in page:
            if record.event and isinstance(record.evaluation, dg.AssetCheckEvaluation):
                return planned, record.evaluation, record.event.timestamp
            planned.append(record.run_id)
        cursor = page[-1].id
    return planned, None, 0.0


def failure_event(table: str, reason: str, work: str | None) -> dg.AssetObservation:
    """An observation that tells the sensors which work failed, and shows why in the UI."""
    metadata = {"mode": "failed", "reason": reason, _WORK: work or ""}
    return dg.AssetObservation(asset_key(table), metadata=metadata)


def last_failure(instance: dg.DagsterInstance, table: str) -> Attempt | None:
    # More than one, because others may observe the asset too.
    for record in instance.fetch_observations(asset_key(table), limit=10).records:
        if record.asset_observation and (work := record.asset_observation.metadata.get(_WORK)):
            return Attempt(str(work.value), 1, record.timestamp)
    return None
