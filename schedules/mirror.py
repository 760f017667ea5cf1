"""Telling Dagster what happened outside its runs, so that it shows stale and fresh truthfully.

Each event is a materialisation, since Dagster's staleness passes over observations.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import dagster as dg

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.portrait import (
    DATA_VERSION_TAG,
    code_version,
    data_version,
    table_metadata,
)
from lakehouse_assets.schedules.history import asset_key, landing_key

_CODE_VERSION_TAG = "dagster/code_version"
_SEEN = "A sensor saw this version."


def arrivals(
    instance: dg.DagsterInstance, waiting: Mapping[str, str]
) -> Iterator[dg.AssetMaterialization]:
    """`waiting` has the pending work of bronze tables, which are stale until it is loaded."""
    known = _latest(instance, map(landing_key, waiting))
    for name, work in waiting.items():
        if _tag(known.get(key := landing_key(name)), DATA_VERSION_TAG) != work:
            news = "There is something to load."
            yield dg.AssetMaterialization(key, news, tags={DATA_VERSION_TAG: work})


def outside_writes(
    instance: dg.DagsterInstance,
    runner: Runner,
    datasets: Sequence[Dataset],
    passed_over: Collection[str],
) -> Iterator[dg.AssetMaterialization]:
    """New versions of external tables, and current tables that Dagster does not know as such.

    Upstream first, since Dagster compares such events by their times. A run will speak for the
    tables in `passed_over`.
    """
    owned = {it.name for it in datasets} | {it.quarantine for it in datasets}
    sources = {each.name: each for it in datasets for each in it.inputs if each.name not in owned}
    tables: list[tuple[Dataset, list[str]]] = [(it, []) for it in sources.values()]
    for it in datasets:
        if it.name not in passed_over:
            tables.append((it, [each.name for each in it.inputs]))
            tables += [(quarantine_of(it), [it.name])] if it.quarantine else []
    known, told = _latest(instance, (asset_key(table.name) for table, _ in tables)), set[str]()
    for table, inputs in tables:
        last = known.get(key := asset_key(table.name))
        if table.name in sources and last and last.description != _SEEN:
            continue  # An asset of the user's speaks for it.
        # A table that cannot be read is a run's to report.
        with suppress(LakehouseError), explained(table.name):
            if (snapshot := runner.snapshot(table)) is None:
                continue
            version = data_version(snapshot)
            is_news = _tag(last, DATA_VERSION_TAG) != version or not told.isdisjoint(inputs)
            if is_news or _has_new_code(table, last):
                told.add(table.name)
                metadata, tags = table_metadata(snapshot), {DATA_VERSION_TAG: version}
                yield dg.AssetMaterialization(key, _SEEN, metadata, tags=tags)


def _has_new_code(table: Dataset, last: dg.AssetMaterialization | None) -> bool:
    """A view whose code changed, but not its plan, is current all the same."""
    code = _tag(last, _CODE_VERSION_TAG) if table.function and table.kind == "view" else None
    return code is not None and code != code_version(table)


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
