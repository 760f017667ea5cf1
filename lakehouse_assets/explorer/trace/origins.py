"""The landed files behind a version: which deliveries its refresh took, and their rows of a key."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.state.consumers import find_consumer
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.explorer.table.erased import check_not_erased
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.explorer.trace.feed import MOST_ROWS_COMPARED, Feed
from lakehouse_assets.explorer.trace.images import MOST_LISTED, Image, images
from lakehouse_assets.explorer.trace.keys import is_searchable, with_keys
from lakehouse_assets.explorer.trace.states import state_at
from lakehouse_assets.ivm.algebra.multisets import Change
from lakehouse_assets.refresh.streaming.inputs.new_rows import is_unseen
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.inputs import Cursor, Deliveries
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import TableState

_PLACE = ("_file", "_row", "_topic", "_partition", "_offset", "_delivery")


@dataclass(frozen=True)
class _Taken:
    """The deliveries of a bronze table that are among `after` and not among `before`."""

    bronze: Snapshot
    before: Deliveries
    after: Deliveries
    has_key: bool = True
    """Whether each table on the way from there has columns of the key's names."""
    made: Change | None = None
    """What the streaming table that took them made of them, if that can be compared."""


def origins(table: Snapshot, keys: pl.DataFrame) -> Json:
    commit = table.commit
    if commit is None or commit.operation != "REFRESH":
        return {"isRefresh": False}
    added = None
    with suppress(HistoryError):
        added = Feed.of(table, table.version - 1).net(keys).added
    taken = _taken(table.log, table.version - 1, table.version, keys.columns)
    ways = sorted(
        taken, key=lambda it: it.has_key
    )  # Of two ways to the same rows, the last counts.
    distinct = {(it.bronze.name, it.before, it.after): it for it in ways}.values()
    sources = [_describe(it, keys, added) for it in distinct if it.before != it.after]
    is_rebuild = commit.parameters.get("mode") == "rebuild"
    return {
        "isRefresh": True,
        "rebuilt": log_text(commit.parameters.get("reason", "")) if is_rebuild else None,
        "sources": [it for it in sources if it["rows"] or it["files"]],
    }


def _taken(log: Log, after: int, version: int, key: Sequence[str]) -> Iterator[_Taken]:
    """What reached a table from bronze in the versions after `after`, up to `version`."""
    before, now = _state(log, after), _state(log, version)
    if isinstance(now, BronzeState):
        seen = before.last_delivery if isinstance(before, BronzeState) else 0
        yield _Taken(load_snapshot(log), Deliveries(last=seen), Deliveries(last=now.last_delivery))
        return
    loaded, earlier = _deliveries(now), _deliveries(before)
    if loaded and log.commit(version).parameters.get("mode") == "rebuild":
        earlier = {}
    moved = [it for it in now.cursors if it.id in loaded and loaded[it.id] != earlier.get(it.id)]
    read = {it.id: it.version for it in before.cursors}
    for cursor in now.cursors:
        if cursor in moved:
            # What several feeds have made cannot be told apart.
            made = _made(log, after, version, key) if len(moved) == 1 else None
            since = earlier.get(cursor.id, Deliveries())
            yield _Taken(_input(log, cursor), since, loaded[cursor.id], made=made)
        elif cursor.id not in loaded and cursor.version > (start := read.get(cursor.id, -1)):
            source = _input(log, cursor)
            has_key = {*key} <= {*source.metadata.schema}
            for taken in _taken(source.log, start, cursor.version, key):
                yield replace(taken, has_key=has_key and taken.has_key)


def _deliveries(state: TableState) -> dict[str, Deliveries]:
    """What a streaming table has taken of each bronze feed, by its id."""
    feeds = state.all_feeds if isinstance(state, StreamingState) else ()
    return {it.input.id: it.deliveries for it in feeds if it.deliveries}


def _made(log: Log, after: int, version: int, key: Sequence[str]) -> Change | None:
    with suppress(HistoryError):
        if {*key} <= {*(table := load_snapshot(log, version)).metadata.schema}:
            feed = Feed.of(table, after)
            return feed.net() if feed.size <= MOST_ROWS_COMPARED else None
    return None


def _state(log: Log, version: int) -> TableState:
    if (state := state_at(log, version)) is None:
        raise HistoryError(
            f"{log.name} no longer records what it had read at version {version}: that was "
            "vacuumed, or has left the log."
        )
    return state


def _input(log: Log, cursor: Cursor) -> Snapshot:
    if (found := find_consumer(log, cursor.uri or cursor.name)) is None:
        raise HistoryError(f"{cursor.name} is gone, or lies in another bucket.")
    if found.metadata.id != cursor.id:
        raise HistoryError(f"{cursor.name} has been made anew since {log.name} read it.")
    return found


def _describe(taken: _Taken, keys: pl.DataFrame, added: pl.DataFrame | None) -> Json:
    """From bronze as it is now, which outlasts a vacuum and has lost what was erased."""
    bronze, schema = taken.bronze, taken.bronze.metadata.schema
    check_not_erased(bronze.log, bronze.version)
    is_taken = is_unseen(taken.before) & ~is_unseen(taken.after)
    is_near = pl.col("_delivery").is_between(0, taken.after.last) & is_unseen(taken.before)
    rows = reader(bronze).scan(files_matching(bronze.metadata, bronze.files, is_near))
    rows, place = rows.filter(is_taken), [name for name in _PLACE if name in schema]
    has_key = taken.has_key and all(
        it in schema and is_searchable(schema[it]) for it in keys.columns
    )
    if has_key and taken.made is not None:
        # A name is not enough, since the function may have filled that column from another.
        has_key = Feed(rows, 0, only_adds=True).explains(taken.made, keys.columns)
    described = {"table": log_text(bronze.name), "hasKey": has_key}
    if has_key:
        order = [name for name in ("_delivery", "_row", "_partition", "_offset") if name in schema]
        found = with_keys(rows, keys).sort(order).collect()
        if found.height:
            listed = _describe_rows(found.head(MOST_LISTED), place, added)
            return described | {"rows": listed, "files": [], "count": found.height}
    files = rows.select(name for name in place if name in ("_file", "_delivery")).unique()
    deliveries = files.sort("_delivery").collect()
    listed = [_place(row, place) for row in images(deliveries.head(MOST_LISTED))]
    return described | {"rows": [], "files": listed, "count": deliveries.height}


def _describe_rows(found: pl.DataFrame, place: list[str], added: pl.DataFrame | None) -> list[Json]:
    """Each row's place, and the columns in which it differs from the new row that is most alike."""
    shared = [] if added is None else [name for name in added.columns if name in found.columns]
    new = [] if added is None or added.height > MOST_LISTED else images(added[shared])

    def differing(row: Image) -> list[str] | None:
        own = frozenset(cell for cell in row if cell.column in shared)
        names = min(({cell.column for cell in own ^ it} for it in new), key=len, default=None)
        return None if names is None else [name for name in shared if name in names]

    return [{"place": _place(row, place), "differs": differing(row)} for row in images(found)]


def _place(row: Image, names: list[str]) -> Json:
    return {cell.column[1:]: log_text(cell.text) for cell in row if cell.column in names}
