"""The rows of later tables that changed when they took in a key's change.

No lineage is stored for a row. The cursors say exactly which refresh took the change in, and the
values that both tables hold say which of that refresh's changes it can have made.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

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
from lakehouse_assets.state.tables import TableState, ViewState


@dataclass(frozen=True)
class _Refresh:
    """A consumer's version that took in the source's versions after `after`, up to `source`."""

    table: Snapshot
    source: Snapshot
    after: int
    other_inputs: Sequence[str]
    """Those of which it took in new versions too."""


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
                if (refresh := _refresh_that_read(consumer, source)) is None:
                    found.append(named | {"isUnread": True})
                    continue
                if (place := (name, refresh.table.version)) not in self._known:
                    described, moved = _describe(refresh, consumer, keys, is_shared)
                    self._known[place] = [named | described]
                    if moved is not None and moved.height:
                        self._known[place] += Downstream().moves(
                            refresh.table, moved, is_shared=not described["isAlone"], path=path
                        )
                found += self._known[place]
            except LakehouseError as error:
                found.append(named | {"fault": log_text(str(error))})
        return found


def _refresh_that_read(consumer: Snapshot, source: Snapshot) -> _Refresh | None:
    """The consumer's first version that has the source's. None if it has none yet."""
    log, identifier = consumer.log, source.metadata.id
    state = cache(lambda version: state_at(log, version))

    def read(found: TableState | None) -> int:
        cursors = () if found is None else found.cursors
        return min((it.version for it in cursors if it.id == identifier), default=-1)

    versions = range(consumer.version + 1)
    version = bisect_left(versions, source.version, key=lambda at: read(state(at)))
    if version > consumer.version:
        return None
    before, now = state(version - 1), state(version)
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
    taken = source if read(now) == source.version else load_snapshot(source.log, read(now))
    return _Refresh(load_snapshot(log, version), taken, read(before), others)


def _describe(
    refresh: _Refresh, latest: Snapshot, keys: pl.DataFrame, is_shared: bool
) -> tuple[Json, pl.DataFrame | None]:
    """What the refresh changed for these keys of its source, and the keys of those rows."""
    table, source, schema = refresh.table, refresh.source, refresh.table.metadata.schema
    described: Json = {"version": table.version, "read": [refresh.after + 1, source.version]}
    given = Feed.whole(source) if refresh.after < 0 else Feed.of(source, refresh.after)
    if (own := given.net(keys)).is_empty:
        return described | {"isCancelled": True}, None
    stated = table.commit.parameters if table.commit else {}
    is_rebuild = stated.get("mode") == "rebuild"
    has_other_causes = bool(refresh.other_inputs) or is_rebuild
    made, is_view = Feed.of(table, table.version - 1), isinstance(latest_state(latest), ViewState)
    match = Matching(given, made, declared_key(latest), is_view, has_other_causes).of(keys, own)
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
