"""The parts of a served table's page. Each reads only the versions near the one that it shows."""

import sys
from contextlib import suppress
from functools import partial

from lakehouse_assets.delta.log.history import check_whole
from lakehouse_assets.delta.log.snapshot import Snapshot, existing, load_snapshot
from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.errors import HistoryError, LakehouseError
from lakehouse_assets.explorer.limits import Limits
from lakehouse_assets.explorer.table.commits import action_page, describe_version
from lakehouse_assets.explorer.table.definitions import describe_definition
from lakehouse_assets.explorer.table.erased import check_not_erased
from lakehouse_assets.explorer.table.faults import or_fault
from lakehouse_assets.explorer.table.maintenance import describe_consumers
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.table.ranges import describe_column, filterable
from lakehouse_assets.explorer.table.replay import Replay, replay
from lakehouse_assets.explorer.table.samples import sample_changes, sample_rows
from lakehouse_assets.explorer.table.summary import describe_files
from lakehouse_assets.explorer.trace.keys import is_searchable
from lakehouse_assets.explorer.trace.states import declared_key

_PAGE = Limits(columns=2_000, entries=sys.maxsize)
_PAGE_OF_VERSIONS = 50
_VERSIONS_ON_A_TILE = 24


def tile(log: PinnedLog) -> Json:
    past = replay(log, existing(log).latest + 1 - _VERSIONS_ON_A_TILE)
    return {
        "versions": [describe_version(log, step, Limits.entries) for step in past.steps],
        "consumers": or_fault(log.name, partial(describe_consumers, past)),
    }


def timeline(log: PinnedLog, version: int | None) -> Json:
    """The versions around one, by default the latest."""
    past = _around(log, version)
    definitions = list(dict.fromkeys(step.definition for step in past.steps))
    key, searchable = list[str](), list[str]()
    with suppress(LakehouseError):  # The log is shown even where the rows cannot be read.
        latest = load_snapshot(log)
        searchable = [name for name, it in latest.metadata.schema.items() if is_searchable(it)]
        key = [*declared_key(latest)]
    return reach(past) | {
        "versions": [
            describe_version(log, step, _PAGE.entries)
            | {"definition": definitions.index(step.definition)}
            for step in past.steps
        ],
        "definitions": [describe_definition(it, _PAGE) for it in definitions],
        "key": key if {*key} <= {*searchable} else [],
        "searchable": searchable,
    }


def reach(past: Replay) -> Json:
    return past.extent() | {"readable": past.whole_versions(past.log.has)}


def rows(log: PinnedLog, version: int, offset: int) -> Json:
    check_not_erased(log, version)
    check_whole(snapshot := load_snapshot(log, version))
    return sample_rows(snapshot, _PAGE, offset)


def changes(log: PinnedLog, version: int, offset: int) -> Json:
    return sample_changes(*_committed(log, version), _PAGE, offset)


def actions(log: PinnedLog, version: int, offset: int) -> Json:
    return action_page(log, _committed(log, version)[1], offset, _PAGE.rows)


def files(log: PinnedLog, version: int, column: str | None) -> Json:
    """A version's files and those that it removed, with their ranges in one column."""
    past = _around(log, version)
    if (step := next((it for it in past.steps if it.version == version), None)) is None:
        raise HistoryError(f"{log.name}: version {version} cannot be shown.")
    paths = {it.file.path for it in past.lives if it.is_live(version - 1, version)}
    lives = [it for it in past.lives if it.file.path in paths]
    columns = filterable(step.definition)
    names = [it.name for it, _ in columns]
    ranges: list[Json | None] = [None] * len(columns)
    if columns:
        at = names.index(column) if column in names else 0
        read = partial(describe_column, *columns[at], lives, version, version)
        ranges[at] = or_fault(log.name, read)
    return {
        "files": describe_files(past, lives),
        "filters": [[name, index] for index, name in enumerate(names)],
        "ranges": ranges,
    }


def _around(log: PinnedLog, version: int | None) -> Replay:
    """The version's page of the log, and the page on either side."""
    listing = existing(log)
    wanted = listing.latest if version is None else min(version, listing.latest)
    start = max(wanted, listing.oldest_snapshot) // _PAGE_OF_VERSIONS * _PAGE_OF_VERSIONS
    return replay(log, start - _PAGE_OF_VERSIONS, start + 2 * _PAGE_OF_VERSIONS - 1)


def _committed(log: PinnedLog, version: int) -> tuple[Snapshot, Commit]:
    check_not_erased(log, version - 1)
    snapshot = load_snapshot(log, version)
    if snapshot.commit is None:
        raise HistoryError(f"{log.name}: the commit of version {version} has expired.")
    return snapshot, snapshot.commit
