"""Finding the assets that Dagster shows as failed, although their tables need nothing.

That is so once a bad file is deleted. Only a run that succeeds clears them.
"""

from collections.abc import Collection, Sequence

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.schedules.history import asset_key
from lakehouse_assets.schedules.pending import pending_work


def recovered(
    instance: dg.DagsterInstance,
    runner: Runner,
    datasets: Sequence[Dataset],
    watched: Collection[Dataset],
    passed_over: Collection[str],
) -> list[str]:
    """Such tables among `watched` and below them. `passed_over` has those that have work."""
    failed = _shown_as_failed(instance, [it.name for it in datasets])
    chosen: list[str] = []
    for dataset in datasets:
        above = failed.intersection(it.name for it in dataset.upstream)
        if dataset.name not in failed or dataset.name in passed_over or above.difference(chosen):
            continue
        if dataset in watched or (above and not pending_work(runner, dataset)):
            chosen.append(dataset.name)
    return chosen


def _shown_as_failed(instance: dg.DagsterInstance, tables: Sequence[str]) -> set[str]:
    """The UI's own rule: the latest run that had the asset failed, and did not materialise it."""
    runs = {}
    for record in instance.get_asset_records([*map(asset_key, tables)]) if tables else ():
        entry, last = record.asset_entry, record.asset_entry.last_materialization
        if entry.last_run_id and not (last and last.run_id == entry.last_run_id):
            runs[".".join(entry.asset_key.path)] = entry.last_run_id
    if not runs:
        return set()
    failures = dg.RunsFilter([*{*runs.values()}], statuses=[dg.DagsterRunStatus.FAILURE])
    failed = set(instance.get_run_ids(failures))
    return {table for table, run in runs.items() if run in failed}
