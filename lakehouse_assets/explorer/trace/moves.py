"""The rows of later tables that changed when they took in a key's change.

No lineage is stored for a row. The cursors say exactly which refresh took the change in, and the
values that both tables hold say which of that refresh's changes it can have made.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
from lakehouse_assets.explorer.trace.images import describe_pair, images, paired
from lakehouse_assets.explorer.trace.keys import is_searchable, with_keys
from lakehouse_assets.explorer.trace.origins import MOST_LISTED
from lakehouse_assets.explorer.trace.states import declared_key, latest_state, row_key, state_at
from lakehouse_assets.ivm.algebra.multisets import Change, has_repeats
from lakehouse_assets.state.tables import TableState

_MOST_ROWS_COMPARED = 200_000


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


def moves(
    source: Snapshot, keys: pl.DataFrame, *, is_shared: bool = False, path: Sequence[str] = ()
) -> Iterator[Json]:
    """For each table that reads `source`, at any depth, what it made of the change to these keys.

    With `is_shared`, other rows have had a part in that change already.
    """
    path = [*path, source.metadata.id]
    for name in sorted(recorded_positions(source.log)):
        named = {"table": log_text(name), "source": log_text(source.name)}
        try:
            consumer = find_consumer(source.log, name)
            if consumer is None or consumer.metadata.id in path:
                continue
            if all(it.id != source.metadata.id for it in latest_state(consumer).cursors):
                continue
            if (refresh := _refresh_that_read(consumer, source)) is None:
                yield named | {"isUnread": True}
                continue
            described, moved = _describe(refresh, consumer, keys)
        except LakehouseError as error:
            yield named | {"fault": log_text(str(error))}
            continue
        is_alone = not (is_shared or described["otherRows"] or refresh.other_inputs)
        yield named | described | {"isAlone": is_alone and not described["rebuilt"]}
        if moved is not None and moved.height:
            is_mixed = not is_alone or bool(described["rebuilt"])
            yield from moves(refresh.table, moved, is_shared=is_mixed, path=path)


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
    return _Refresh(_at(log, version, consumer), taken, read(before), others)


def _at(log: Log, version: int, latest: Snapshot) -> Snapshot:
    return latest if version == latest.version else load_snapshot(log, version)


def _describe(
    refresh: _Refresh, latest: Snapshot, keys: pl.DataFrame
) -> tuple[Json, pl.DataFrame | None]:
    """What the refresh changed for these keys of its source, and the keys of those rows."""
    table, source, schema = refresh.table, refresh.source, refresh.table.metadata.schema
    given = Feed.whole(source) if refresh.after < 0 else Feed.of(source, refresh.after)
    made, own = Feed.of(table, table.version - 1), given.net(keys)
    own_count = max(own.added.height, own.removed.height)
    is_known = bool(own_count)
    if {*keys.columns} <= {*schema}:
        shared, others = keys, 0
    elif is_known and (columns := _carried(refresh, given, made, declared_key(latest))):
        shared = own.both.select(columns).unique()
        others = given.count(shared) - own_count
    else:
        shared, others = None, given.count() - own_count
    is_listed = is_known and (shared is not None or made.size <= _MOST_ROWS_COMPARED)
    nothing = pl.DataFrame(schema=schema)
    change = made.net(shared) if is_listed else Change(nothing, nothing)
    matched = [] if shared is None else shared.columns
    identity = [it for it in row_key(latest) if it in schema] or _telling_apart(change, matched)
    sides = (images(_first(it, identity)) for it in (change.removed, change.added))
    pairs, names = paired(*sides, identity), schema.names()
    stated = table.commit.parameters if table.commit else {}
    is_rebuild = stated.get("mode") == "rebuild"
    described = {
        "version": table.version,
        "read": [refresh.after + 1, source.version],
        "rebuilt": log_text(stated.get("reason") or "It was rebuilt.") if is_rebuild else None,
        "isCancelled": not is_known,
        "isTooLarge": is_known and not is_listed,
        "matchedBy": matched,
        "otherRows": max(others, 0),
        "otherInputs": [log_text(it) for it in refresh.other_inputs],
        "columns": names,
        "numeric": [it.is_numeric() for it in schema.dtypes()],
        "pairs": [describe_pair(pair, names) for pair in pairs],
        "isCut": max(change.added.height, change.removed.height) > MOST_LISTED,
    }
    onward = [name for name in names if is_searchable(schema[name])]
    onward = matched or [it for it in row_key(latest) if it in schema] or onward
    return described, change.both.select(onward).unique() if onward else None


def _carried(refresh: _Refresh, given: Feed, made: Feed, declared: Sequence[str]) -> list[str]:
    """The columns that go from the source to the table unchanged, as a grouping's do.

    A name is not enough, since a sum may have its column's. So every changed row must have values
    that some changed row of the source has.
    """
    ours, theirs = refresh.table.metadata.schema, refresh.source.metadata.schema
    alike = [it for it, dtype in ours.items() if theirs.get(it) == dtype and is_searchable(dtype)]
    alike = [it for it in alike if it in declared] if {*declared} & {*alike} else alike
    if made.size > _MOST_ROWS_COMPARED or refresh.other_inputs:
        proven = [it for it in alike if it in declared]
        if proven or made.size > _MOST_ROWS_COMPARED:
            return proven
    changed, carried = made.net().both, list[str]()
    for name in alike:
        values = changed.select(*carried, name).unique()
        found = with_keys(given.rows, values).select(values.columns).unique().select(pl.len())
        if found.collect().item() == values.height:
            carried.append(name)
    return carried


def _telling_apart(change: Change, matched: Sequence[str]) -> list[str]:
    """The fewest leading columns that tell each side's rows apart, to pair a table with no key."""
    names = [*matched, *(it for it in change.added.columns if it not in matched)]
    names = [it for it in names if is_searchable(change.added.schema[it])]
    sides = [it for it in (change.removed, change.added) if it.height > 1]
    if not sides:
        return list(matched[:1])
    prefixes = (names[:count] for count in range(1, len(names)))
    return next((it for it in prefixes if not any(has_repeats(s[it]) for s in sides)), names)


def _first(rows: pl.DataFrame, identity: Sequence[str]) -> pl.DataFrame:
    return rows.sort(identity).head(MOST_LISTED) if identity else rows.head(MOST_LISTED)
