"""Samples a version's rows and changes, from as few files as possible."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.features.table_features import check_readable
from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import AFTER_UPDATE, BEFORE_UPDATE, DELETE, INSERT, Changes
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.explorer.limits import Limits
from lakehouse_assets.explorer.text import clipped
from lakehouse_assets.model.cells import LONGEST_CELL, page_texts

# A commit within these is read whole, so that its changes can be netted and counted.
_SMALL_FILES, _SMALL_ROWS = 64, 50_000
_FILES_OF_A_KIND = 3
_FILE_ACTIONS = ("add", "remove", "cdc")
_ORDER = [DELETE, BEFORE_UPDATE, AFTER_UPDATE, INSERT]


def sample_rows(snapshot: Snapshot, limits: Limits, offset: int | None = None) -> Json:
    """The first rows, or with an `offset` that page of them and their total."""
    check_readable(snapshot.name, snapshot.protocol)
    start, files, passed, found = offset or 0, [], 0, 0
    for file in snapshot.files:
        if found > start + limits.rows:
            break
        found += stored_rows(snapshot.log, file) - file.dead_rows
        if found > start:
            files.append(file)
        else:
            passed = found
    source = reader(snapshot, list(snapshot.metadata.columns)[: limits.columns])
    rows = source.scan(files).slice(start - passed, limits.rows).collect()
    is_whole = not start and found <= limits.rows
    # A rewritten file moves its rows to the end, which would look like a change.
    sample = _grid(_sorted(rows) if is_whole else rows) | {"isWhole": is_whole}
    if offset is None:
        return sample
    total = sum(stored_rows(snapshot.log, file) - file.dead_rows for file in snapshot.files)
    return sample | {"total": total, "pageSize": limits.rows}


def sample_changes(
    snapshot: Snapshot, commit: Commit, limits: Limits, offset: int | None = None
) -> Json:
    """The first changes, or with an `offset` that page of them and their total."""

    def page(rows: pl.LazyFrame, total: int) -> Json:
        grid = _grid(rows.slice(offset or 0, limits.rows).collect())
        return grid if offset is None else grid | {"total": total, "pageSize": limits.rows}

    check_readable(snapshot.name, snapshot.protocol)
    columns = list(snapshot.metadata.columns)
    is_recorded = bool(commit.of_kind("cdc"))
    changes = Changes(snapshot, commit.version, commit.version)
    file_count = sum(len(commit.of_kind(kind)) for kind in _FILE_ACTIONS)
    if is_cut := offset is None and file_count > _SMALL_FILES:
        changes = _FirstFiles(snapshot, commit.version, commit.version)
    read = changes.commits[0]
    if changes.missing_file(read):
        return {"isVacuumed": True}
    if not changes.only_adds:
        changes.check()  # Removed rows may be of a type that the commit changed.
    if is_cut or changes.size() > _SMALL_ROWS:
        shown = columns[: limits.columns]
        rows = changes.scan(shown).select(CHANGE_TYPE, *map(pl.col, shown))
        sample = page(rows, changes.size())
        return sample | {"source": "feed" if is_recorded else "files", "counts": None}
    if is_recorded or changes.only_adds:
        found = changes.scan().select(*columns, CHANGE_TYPE).collect()
    else:
        change = changes.consolidated(columns)
        sides = ((change.removed, DELETE), (change.added, INSERT))
        found = pl.concat(it.with_columns(pl.lit(kind).alias(CHANGE_TYPE)) for it, kind in sides)
    counts = dict(found[CHANGE_TYPE].value_counts().iter_rows())
    rank = pl.col(CHANGE_TYPE).replace_strict(_ORDER, range(len(_ORDER)), default=len(_ORDER))
    # Netting leaves rows in any order, and each page is read by itself.
    flat = [name for name, dtype in found.schema.items() if not dtype.is_nested()]
    ordered = _sorted(found.sort(rank, *flat, maintain_order=True)).lazy()
    return page(ordered.select(CHANGE_TYPE, *columns[: limits.columns]), found.height) | {
        "source": "feed" if is_recorded else "net",
        "counts": [[kind, counts[kind]] for kind in _ORDER if kind in counts],
    }


def _grid(rows: pl.DataFrame) -> Json:
    columns = [page_texts(values) for values in rows.get_columns()]
    return {
        "columns": rows.columns,
        "numeric": [dtype.is_numeric() for dtype in rows.dtypes],
        "rows": [
            [None if cell is None else clipped(cell, LONGEST_CELL) for cell in row]
            for row in zip(*columns, strict=True)
        ],
    }


def _sorted(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by the first column, usually the key, so that an update's two images are adjacent."""
    if not rows.width or rows.dtypes[0].is_nested():
        return rows
    return rows.sort(pl.first(), maintain_order=True, nulls_last=True)


@dataclass(frozen=True, eq=False)
class _FirstFiles(Changes):
    """The changes in a large commit's first files only. Reading all would open every footer."""

    @cached_property
    def commits(self) -> list[Commit]:
        commit = self.snapshot.log.commit(self.start)
        firsts = (commit.of_kind(kind)[:_FILES_OF_A_KIND] for kind in _FILE_ACTIONS)
        paths = {action["path"] for actions in firsts for action in actions}

        def is_kept(action: Json) -> bool:
            return all(action[kind]["path"] in paths for kind in _FILE_ACTIONS if action.get(kind))

        return [Commit(commit.version, list(filter(is_kept, commit.actions)))]

    def is_in_doubt(self, commit: Commit) -> bool:
        """Never: a subset of a commit's files cannot be checked against its row counts."""
        return False
