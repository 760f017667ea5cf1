"""Reporting changes made outside Dagster's runs, so that its staleness status is right.

Each event is a materialisation, since Dagster's staleness passes over most observations.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.expectations.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.asset_metadata import (
    DATA_VERSION_TAG,
    best_effort,
    data_version,
    table_metadata,
)
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.resources.reports import logged_metadata
from lakehouse_assets.schedules.check_results import check_results
from lakehouse_assets.schedules.health import evaluation, health_result
from lakehouse_assets.schedules.history import asset_key, landing_key, parent_keys

_CODE_VERSION_TAG = "dagster/code_version"
_INPUT_EVENT_TAG = "dagster/input_event_pointer"
_SEEN = "A sensor saw this version."


def arrivals(
    instance: dg.DagsterInstance, waiting: Mapping[str, str]
) -> Iterator[dg.AssetMaterialization]:
    """Events for the sources of bronze tables. `waiting` has each table's pending work."""
    known = _latest(instance, map(landing_key, waiting))
    for name, work in waiting.items():
        if _tag(known.get(key := landing_key(name)), DATA_VERSION_TAG) != work:
            news = "There is something to load."
            yield dg.AssetMaterialization(key, news, tags={DATA_VERSION_TAG: work})


def outside_writes(
    context: dg.SensorEvaluationContext,
    runner: Runner,
    datasets: Sequence[Dataset],
    code_versions: Mapping[dg.AssetKey, str | None],
    passed_over: Collection[str],
    redactor: Redactor,
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """Events for new versions of external tables, and for tables refreshed outside Dagster.

    The tables in `passed_over` are skipped, since a run will report them.
    """
    own = [each for it in datasets for each in _with_parents(it)]
    names = {table.name for table, _ in own}
    sources = {each.name: each for it in datasets for each in it.upstream if each.name not in names}
    keys = {it for table, parents in own for it in (asset_key(table.name), *parents)}
    known = _latest(context.instance, keys)
    for key in {it for table in datasets if table.deps for it in parent_keys(table)} - known.keys():
        known |= _observed(context.instance, key)
    idle = [each for it in datasets if it.name not in passed_over for each in _with_parents(it)]
    for table, parents in [*((it, []) for it in sources.values()), *idle]:
        last = known.get(key := asset_key(table.name))
        if table.name in sources and _is_users_asset(context, key, last):
            if last is None:
                known |= _observed(context.instance, key)
            continue  # An asset of the user's reports it.
        # A table that cannot be read is a run's to report.
        with best_effort():
            if (snapshot := runner.snapshot(table)) is None:
                continue
            tags = {DATA_VERSION_TAG: data_version(snapshot)}
            tags |= _provenance(table, code_versions.get(key), parents, known)
            if all(_tag(last, name) == value for name, value in tags.items()):
                continue
            # The other sensor watches bronze, so this one has not looked at its files yet.
            if table.source and runner.pending_work(table):
                continue
            pointers = {f"{_INPUT_EVENT_TAG}/{it.to_user_string()}": "NULL" for it in parents}
            metadata = table_metadata(
                snapshot, runner.lineage(table), preview=redactor.shows_values
            )
            checks: list[dg.AssetCheckResult] = []
            if table.name in names:
                said, checks = _as_after_a_run(runner, redactor, table, snapshot, last)
                metadata |= said
            known[key] = dg.AssetMaterialization(key, _SEEN, metadata, tags=tags | pointers)
            yield known[key]
            yield from map(evaluation, checks)


def _as_after_a_run(
    runner: Runner,
    redactor: Redactor,
    table: Dataset,
    snapshot: Snapshot,
    last: dg.AssetMaterialization | None,
) -> tuple[dict[str, Any], list[dg.AssetCheckResult]]:
    """The metadata of its last refresh, from the log, and its checks, from its state."""
    metadata: dict[str, Any] = {}
    checks = [health_result(snapshot)]
    told = last.metadata["version"].value if last and "version" in last.metadata else None
    is_same_table = (_tag(last, DATA_VERSION_TAG) or "").endswith(snapshot.metadata.id[:8])
    with best_effort():
        since = told if isinstance(told, int) and is_same_table else -1
        metadata = logged_metadata(snapshot, since, redactor)
    if table.source or table.function:  # A quarantine table has neither rules nor inputs.
        with best_effort():
            report, _ = runner.plan_table(table)
            keys = [dg.AssetCheckKey(asset_key(table.name), name) for name in report.checks]
            checks += check_results(table, report.checks, keys, redactor)
            if inputs := {name: read for name, (read, _) in report.inputs.items()}:
                metadata["inputs"] = inputs
    return metadata, checks


def _is_users_asset(
    context: dg.SensorEvaluationContext, key: dg.AssetKey, last: dg.AssetMaterialization | None
) -> bool:
    """Whether a user's asset owns the key. One in another code location shows by its events."""
    if last and last.description != _SEEN:
        return True
    if (location := context.repository_def) is None:
        return False
    if source := location.source_assets_by_key.get(key):
        return source.is_observable
    with best_effort():  # `node_def` raises for an asset that is only described.
        return location.assets_defs_by_key[key].node_def is not None
    return False


def _observed(
    instance: dg.DagsterInstance, key: dg.AssetKey
) -> dict[dg.AssetKey, dg.AssetMaterialization]:
    """An observable source has its data version from its last observation."""
    for record in instance.fetch_observations(key, limit=1).records:
        if (seen := record.asset_observation) and (version := seen.tags.get(DATA_VERSION_TAG)):
            tags = {DATA_VERSION_TAG: version}
            return {key: dg.AssetMaterialization(key, partition=seen.partition, tags=tags)}
    return {}


def _with_parents(dataset: Dataset) -> Iterator[tuple[Dataset, list[dg.AssetKey]]]:
    yield dataset, parent_keys(dataset)
    if dataset.quarantine:
        yield quarantine_of(dataset), [asset_key(dataset.name)]


def _provenance(
    table: Dataset,
    code: str | None,
    parents: Sequence[dg.AssetKey],
    known: Mapping[dg.AssetKey, dg.AssetMaterialization],
) -> dict[str, str]:
    """The code version and input data version tags that a run would record for the table."""
    if not parents:
        return {}
    # A view whose code changed, but not its plan, is current. Accumulated rows keep their code.
    recorded = _tag(known.get(asset_key(table.name)), _CODE_VERSION_TAG)
    tags = {_CODE_VERSION_TAG: (recorded or code if table.write else code or recorded) or "none"}
    for key in parents:
        event = known.get(key)
        if event is None or event.partition is None:  # Dagster hashes partitions' versions.
            version = _tag(event, DATA_VERSION_TAG) or "INITIAL"
        else:
            version = _tag(known.get(asset_key(table.name)), _input_tag(key)) or "INITIAL"
        tags[_input_tag(key)] = version
    return tags


def _input_tag(key: dg.AssetKey) -> str:
    return f"dagster/input_data_version/{key.to_user_string()}"


def _latest(
    instance: dg.DagsterInstance, keys: Iterable[dg.AssetKey]
) -> dict[dg.AssetKey, dg.AssetMaterialization]:
    wanted = list(keys)
    records = instance.get_asset_records(wanted) if wanted else ()
    entries = (record.asset_entry.last_materialization for record in records)
    events = (entry.asset_materialization for entry in entries if entry)
    return {event.asset_key: event for event in events if event}


def _tag(event: dg.AssetMaterialization | None, name: str) -> str | None:
    return (event.tags or {}).get(name) if event else None
