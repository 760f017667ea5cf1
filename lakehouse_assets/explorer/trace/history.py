"""One key's rows in every version of a table.

The change feed would have to be read whole, and many tables have none. So each file is searched
once, and the log and the deletion vectors say in which versions each row that was found is live.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import polars as pl

from lakehouse_assets.delta.log.deletion_vectors import dead_positions
from lakehouse_assets.delta.log.history import paths_of
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.scan.lookup_values import wanted_values
from lakehouse_assets.delta.scan.reading import POSITION
from lakehouse_assets.delta.scan.scanning import FILE, find_keys
from lakehouse_assets.delta.scan.skipping import files_with_values
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.table.replay import Life, Replay, Step, replay
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.explorer.trace.images import (
    MOST_LISTED,
    Image,
    Pair,
    describe_pair,
    images,
    paired,
    texts_of,
)
from lakehouse_assets.explorer.trace.keys import Key, fitted, typed_key
from lakehouse_assets.explorer.trace.states import latest_state, row_key
from lakehouse_assets.storage.store import fetch_each

_MOST_STORED_ROWS = 200_000
_CHANGES_ON_A_PAGE = 10


@dataclass(frozen=True)
class KeyHistory:
    about: Json
    columns: Sequence[str]
    changes: Sequence[tuple[Json, Pair]]
    """Each with its commit, newest first."""

    def page(self, offset: int) -> Json:
        chosen = self.changes[offset : offset + _CHANGES_ON_A_PAGE]
        events = [
            commit | {"pairs": [describe_pair(pair, self.columns) for _, pair in changes]}
            for commit, changes in groupby(chosen, lambda it: it[0])
        ]
        page = {"events": events, "total": len(self.changes), "pageSize": _CHANGES_ON_A_PAGE}
        return self.about | {"columns": list(self.columns)} | page


@dataclass
class _Evidence:
    """By version: the rows that came and went, and the lost files that may have had some."""

    rows: dict[int, Counter[Image]] = field(default_factory=lambda: defaultdict(Counter))
    lost_files: Counter[int] = field(default_factory=Counter)
    """How many more are live than in the version before."""
    in_doubt: set[int] = field(default_factory=set)

    def add(self, rows: Sequence[Image] | None, start: int, end: int) -> None:
        """Note a logical file's rows, or None if they cannot be read."""
        for version, sign in ((start, 1), (end, -1)):
            if rows is None:
                self.lost_files[version] += sign
                self.in_doubt.add(version)
            for row in rows or ():
                self.rows[version][row] += sign


def key_history(log: PinnedLog, key: Key) -> KeyHistory:
    past = replay(log)
    latest = load_snapshot(log)
    keys = typed_key(log.name, latest.metadata.schema, key)
    evidence, types = _Evidence(), dict(latest.metadata.schema)
    key_at: dict[int, Key] = {}
    for steps, names in _by_schema(past):
        metadata, former = steps[0].definition.metadata, {it: old for old, it in names.items()}
        if not former.keys() >= {*keys.columns}:
            continue
        key_at |= {it.version: tuple((former[name], text) for name, text in key) for it in steps}
        for life, rows in _rows_by_life(past, steps, names, keys):
            after = steps[-1].version + 1
            evidence.add(rows, max(life.start, steps[0].version), min(life.end or after, after))
        types |= {it: metadata.schema[old] for old, it in names.items() if it not in types}
    identity, changes, doubts = row_key(latest), list[tuple[Json, Pair]](), list[int]()
    for step, since, change in _events(past, evidence, doubts):
        commit = _describe_commit(log, step, since) | {"key": key_at.get(step.version, key)}
        pairs = paired((-change).elements(), (+change).elements(), identity)
        changes += [(commit, pair) for pair in pairs]
    changes.sort(key=lambda it: -it[0]["version"])
    # At the version after the latest, every row that is left ends.
    now = sorted((-evidence.rows[latest.version + 1]).elements(), key=sorted)
    used = {cell.column for _, pair in changes for row in pair for cell in row or ()}
    columns = [name for name in types if name in latest.metadata.schema or name in used]
    about = past.extent() | {
        "numeric": [types[name].is_numeric() for name in columns],
        "rowsNow": None if latest.version + 1 in evidence.in_doubt else len(now),
        "now": [texts_of(row, columns) for row in now[:MOST_LISTED]],
        "unknown": _runs(doubts),
        "inputs": [log_text(it.name) for it in latest_state(latest).cursors],
    }
    return KeyHistory(about, columns, changes)


def _by_schema(past: Replay) -> Iterator[tuple[list[Step], dict[str, str]]]:
    """The runs of versions that share a schema, newest first, with its columns' names of now."""
    runs = [list(run) for _, run in groupby(past.steps, lambda it: _layout(it.definition.metadata))]
    later: dict[str, str] = {}
    names: dict[str, str] = {}
    for steps in reversed(runs):
        columns = steps[0].definition.metadata.columns.values()
        # A rename keeps the physical name. A table that was replaced keeps only the logical one.
        kept = {it.name: later[it.physical_name] for it in columns if it.physical_name in later}
        others = {it.name: names.get(it.name, it.name) for it in columns if it.name not in kept}
        taken = {*kept.values()}
        names = kept | {old: f"{it} (dropped)" if it in taken else it for old, it in others.items()}
        later = {it.physical_name: names[it.name] for it in columns}
        yield steps, names


def _layout(metadata: Metadata) -> object:
    return metadata.action.get("schemaString"), metadata.mapping, metadata.partition_by


def _rows_by_life(
    past: Replay, steps: Sequence[Step], names: Mapping[str, str], keys: pl.DataFrame
) -> Iterator[tuple[Life, list[Image] | None]]:
    """The key's rows in the logical files of versions that share a schema. None where vacuumed."""
    log, snapshot = past.log, past.snapshot(steps[0])
    former = {name: old for old, name in names.items() if name in keys.columns}
    keys = fitted(keys.rename(former), snapshot.metadata.schema)
    if keys.is_empty():
        return
    lives = [it for it in past.lives if it.is_live(steps[0].version, steps[-1].version)]
    # A file's statistics need not cover the rows that its vector hides.
    fullest = {it.file.path: it.file for it in sorted(lives, key=lambda it: -it.file.dead_rows)}
    whole = [DataFile({**file.action, "deletionVector": None}) for file in fullest.values()]
    possible = files_with_values(snapshot.metadata, whole, wanted_values(keys))
    gone = {file.path for file in possible if not log.has(file.path)}
    files = tuple(file for file in possible if file.path not in gone)
    found: dict[str, list[tuple[int, Image]]] = defaultdict(list)
    count = 0
    for rows in find_keys(replace(snapshot, files=files), keys) if files else ():
        if (count := count + rows.height) > _MOST_STORED_ROWS:
            raise DeclarationError(
                f"{log.name}: more than {_MOST_STORED_ROWS:,} stored rows have these values, which "
                "is too many to trace. Add a column that tells them apart."
            )
        shown = images(rows[list(names)].rename(dict(names)))
        for number, position, row in zip(rows[FILE], rows[POSITION], shown, strict=True):
            found[files[number].path].append((position, row))

    def live_rows(life: Life) -> list[Image] | None:
        if not all(map(log.has, paths_of(life.file))):
            return None
        dead = dead_positions(log, life.file)
        return [row for position, row in found[life.file.path] if position not in dead]

    concerned = [it for it in lives if it.file.path in found or it.file.path in gone]
    yield from zip(concerned, fetch_each(log.store, live_rows, concerned), strict=True)


def _events(
    past: Replay, evidence: _Evidence, doubts: list[int]
) -> Iterator[tuple[Step, int, Counter[Image]]]:
    """Each change, with the first version that it may be of. `doubts` gets the unreadable ones.

    What those did together is known once a later version can be read whole.
    """
    lost, unread, pending = 0, list[Step](), Counter[Image]()
    for step in past.steps:
        version, change = step.version, evidence.rows[step.version]
        lost += evidence.lost_files[version]
        is_start = step is past.steps[0] and (version > 0 or step.commit is None)
        if is_start or version in evidence.in_doubt:
            pending.update(change)
            if is_start or (step.commit and step.commit.changes_data):
                unread.append(step)
                doubts += [] if is_start else [version]
        elif any(change.values()):
            yield step, version, change
        if not lost:
            if any(pending.values()):
                first, last = (unread or [step])[0], (unread or [step])[-1]
                yield last, 0 if first is past.steps[0] else first.version, pending
            unread, pending = [], Counter()


def _describe_commit(log: PinnedLog, step: Step, since: int) -> Json:
    commit, described = step.commit, {"version": step.version, "since": since}
    if commit is None or since < step.version:
        return described
    time, operation = log.commit_time_ms(commit), log_text(commit.operation, 80)
    return described | {"time": time, "operation": operation}


def _runs(versions: Sequence[int]) -> list[list[int]]:
    runs = (list(run) for _, run in groupby(enumerate(versions), lambda it: it[1] - it[0]))
    return [[run[0][1], run[-1][1]] for run in runs]
