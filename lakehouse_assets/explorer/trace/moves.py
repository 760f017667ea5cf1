"""The rows of later tables that changed when they took in a key's change.

No lineage is stored for a row. The cursors say exactly which refresh took the change in, and the
values that both tables hold say which of that refresh's changes it can have made.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import compress

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.consumers import find_consumer, recorded_positions
from lakehouse_assets.errors import HistoryError, LakehouseError
from lakehouse_assets.explorer.table.erased import check_not_erased
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.explorer.trace.feed import Feed
from lakehouse_assets.explorer.trace.images import MOST_LISTED, describe_pair, images, paired
from lakehouse_assets.explorer.trace.keys import is_searchable
from lakehouse_assets.explorer.trace.matching import Matching, telling_apart
from lakehouse_assets.explorer.trace.states import declared_key, latest_state, row_key, state_at
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.tables import TableState
from lakehouse_assets.storage.store import fetch_each


@dataclass(frozen=True)
class _Refresh:
    """A consumer's version that took in the source's versions after `after`, up to `source`."""

    table: Snapshot
    source: Snapshot
    after: int
    other_inputs: Sequence[str]
    """Those of which it took in new versions too, and the new day if it uses the date."""


def consumers_below(log: Log) -> list[Log]:
    """The tables that read this one, at any depth."""
    found = {log.store.uri: log}
    unvisited = [log]
    while unvisited:
        with suppress(LakehouseError, OSError):  # `moves` meets it again, and says so.
            for name in recorded_positions(source := unvisited.pop()):
                consumer = find_consumer(source, name)
                if consumer and consumer.log.store.uri not in found:
                    found[consumer.log.store.uri] = consumer.log
                    unvisited.append(consumer.log)
    return [*found.values()][1:]


@dataclass(frozen=True)
class Downstream:
    """The moves of one key. A refresh that read several of its changes is looked into once."""

    _known: dict[tuple[str, int], list[Json]] = field(default_factory=dict)
    _runs: dict[str, list[range]] = field(default_factory=dict)
    """By consumer, what `_between_restores` gave."""

    def moves(
        self,
        source: Snapshot,
        keys: pl.DataFrame,
        *,
        is_shared: bool = False,
        path: Sequence[str] = (),
    ) -> list[Json]:
        """For each table that reads `source`, at any depth, what it made of these keys' change.

        With `is_shared`, other rows can have had a part in that change already.
        """
        path, found = [*path, source.metadata.id], list[Json]()
        for name in sorted(recorded_positions(source.log)):
            named = {"table": log_text(name), "source": log_text(source.name)}
            try:
                consumer = find_consumer(source.log, name)
                if consumer is None or consumer.metadata.id in path:
                    continue
                if all(it.id != source.metadata.id for it in latest_state(consumer).cursors):
                    continue
                if (at := f"{consumer.log.store.uri}@{consumer.version}") not in self._runs:
                    self._runs[at] = [*_between_restores(consumer)]
                if (refresh := _refresh_that_read(consumer, source, self._runs[at])) is None:
                    found.append(named | {"isUnread": True})
                    continue
                if (place := (name, refresh.table.version)) not in self._known:
                    described, moved = _describe(
                        refresh, consumer, _renamed(keys, source, refresh.source), is_shared
                    )
                    self._known[place] = [named | described]
                    if moved is not None and moved.height:
                        self._known[place] += Downstream(_runs=self._runs).moves(
                            refresh.table, moved, is_shared=not described["isAlone"], path=path
                        )
                found += self._known[place]
            except LakehouseError as error:
                found.append(named | {"fault": log_text(str(error))})
        return found


def _refresh_that_read(
    consumer: Snapshot, source: Snapshot, runs: Sequence[range]
) -> _Refresh | None:
    """The consumer's last refresh that took the source's version in. None if it lacks that now."""
    log, identifier = consumer.log, source.metadata.id
    state = cache(lambda version: state_at(log, version))

    def read(found: TableState | None) -> int:
        cursors = () if found is None else found.cursors
        return min((it.version for it in cursors if it.id == identifier), default=-1)

    def has_it(version: int) -> bool:
        return read(state(version)) >= source.version

    if not has_it(consumer.version):
        return None
    run = next((it for it in runs if has_it(it[-1]) and not has_it(it[0])), range(0))
    version = run[bisect_left(run, True, key=has_it)] if run else -1
    before, now = state(version - 1) if run else None, state(version)
    if before is None or now is None:
        raise HistoryError(
            f"It no longer records which refresh read version {source.version} of {source.name}: "
            "that was vacuumed, or has left the log."
        )
    check_not_erased(log, version - 1)
    earlier = {it.id: it.files for it in before.cursors}
    others = [
        it.name for it in now.cursors if it.id != identifier and earlier.get(it.id) != it.files
    ]
    if isinstance(before, ViewState) and isinstance(now, ViewState) and before.days != now.days:
        others.append("a new day")
    taken = source if read(now) == source.version else load_snapshot(source.log, read(now))
    return _Refresh(load_snapshot(log, version), taken, read(before), others)


def _between_restores(table: Snapshot) -> Iterator[range]:
    """The runs of versions in which its cursors only advance, newest first, down to -1."""
    log = table.log

    def is_restore(version: int) -> bool:
        # Searching a commit's text is far quicker than parsing it.
        is_named = b'"RESTORE"' in log.stored_commit(version)
        return is_named and log.commit(version).operation == "RESTORE"

    versions = sorted((it for it in log.listing().commits if it <= table.version), reverse=True)
    end = table.version + 1
    for version in compress(versions, fetch_each(log.store, is_restore, versions)):
        yield range(version, end)
        end = version
    yield range(-1, end)


def _renamed(keys: pl.DataFrame, then: Snapshot, later: Snapshot) -> pl.DataFrame:
    """The keys by the names that their columns have in a later version of their table."""
    names = {it.physical_name: it.name for it in later.metadata.columns.values()}
    stored = {name: then.metadata.columns[name].physical_name for name in keys.columns}
    if lost := [name for name, it in stored.items() if it not in names]:
        raise HistoryError(
            f'{then.name} had lost or replaced the column "{lost[0]}" by version {later.version}, '
            "which is the one that it read."
        )
    return keys.rename({name: names[it] for name, it in stored.items()})


def _describe(
    refresh: _Refresh, latest: Snapshot, keys: pl.DataFrame, is_shared: bool
) -> tuple[Json, pl.DataFrame | None]:
    """What the refresh changed for these keys of its source, and the keys of those rows."""
    table, source, schema = refresh.table, refresh.source, refresh.table.metadata.schema
    described: Json = {"version": table.version, "read": [refresh.after + 1, source.version]}
    is_view, is_first = isinstance(latest_state(latest), ViewState), refresh.after < 0
    # A streaming table takes each event, also one that a later event undoes.
    given = (
        Feed.whole(source) if is_first else Feed.of(source, refresh.after, by_commit=not is_view)
    )
    if (own := given.net(keys)).is_empty:
        return described | {"isCancelled": True}, None
    stated = table.commit.parameters if table.commit else {}
    is_rebuild = stated.get("mode") == "rebuild"
    has_other_causes = bool(refresh.other_inputs) or is_rebuild
    made, key = Feed.of(table, table.version - 1), declared_key(latest)
    match = Matching(given, made, key, is_view, has_other_causes, is_first).of(keys, own)
    if (change := match.change) is None:
        return described | {"isTooLarge": True}, None
    names, declared = schema.names(), [it for it in row_key(latest) if it in schema]
    identity = declared or telling_apart(change, match.columns)
    sides = [it.sort(identity) if identity else it for it in (change.removed, change.added)]
    removed, added = (images(it.head(MOST_LISTED)) for it in sides)
    described |= {
        "rebuilt": log_text(stated.get("reason", "")) if is_rebuild else None,
        "matchedBy": list(match.columns),
        "otherRows": match.other_rows,
        "otherInputs": [log_text(it) for it in refresh.other_inputs],
        "isAlone": not (is_shared or has_other_causes or match.other_rows),
        "columns": names,
        "numeric": [it.is_numeric() for it in schema.dtypes()],
        "pairs": [describe_pair(pair, names) for pair in paired(removed, added, identity)],
        "isCut": any(it.height > MOST_LISTED for it in sides),
    }
    onward = match.columns or declared or [it for it in names if is_searchable(schema[it])]
    return described, change.both.select(onward).unique() if onward else None
