"""The one change reader. It needs no change feed: without one, it reads the changed files.

delta-rs' reader refuses column mapping and tables without the feed, and fails on a vacuumed
file only halfway through.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.algebra.multisets import Change, net
from lakehouse_assets.delta import clock
from lakehouse_assets.delta.actions import Commit, DataFile
from lakehouse_assets.delta.history import missing_file
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.reading import POSITION, Reader, read_footers, stored_rows
from lakehouse_assets.delta.scanning import reader
from lakehouse_assets.delta.schema import (
    CHANGE_TYPE,
    COMMIT_TIMESTAMP,
    COMMIT_VERSION,
    Column,
    widens,
)
from lakehouse_assets.delta.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.vectors import dead_positions
from lakehouse_assets.errors import HistoryError

INSERT, DELETE = "insert", "delete"
BEFORE_UPDATE, AFTER_UPDATE = "update_preimage", "update_postimage"
IS_ADDED = pl.col(CHANGE_TYPE).is_in([INSERT, AFTER_UPDATE])

_FIELD = {"name": CHANGE_TYPE, "type": "string", "metadata": {}}
CHANGE_TYPE_COLUMN = Column(CHANGE_TYPE, pl.String(), CHANGE_TYPE, _FIELD)


@dataclass(frozen=True, eq=False)
class Changes:
    """The commits from `start` to `end`, both included, read in the snapshot's shape."""

    snapshot: Snapshot
    start: int
    end: int | None = None

    @cached_property
    def commits(self) -> list[Commit]:
        log, end = self.snapshot.log, self.snapshot.version if self.end is None else self.end
        try:
            return list(log.commits(range(self.start, end + 1)))
        except FileNotFoundError:
            listing = log.listing()
            raise HistoryError(
                f"{log.name}: the log no longer reaches back to version {self.start}. "
                f"It has the changes of versions {listing.oldest_commit} to {listing.latest}."
            ) from None

    @cached_property
    def data_commits(self) -> list[Commit]:
        return [commit for commit in self.commits if commit.changes_data]

    def check(self, columns: Iterable[str] | None = None) -> None:
        """Raise `HistoryError` unless these columns of the changes can be read."""
        log = self.snapshot.log
        for commit in reversed(self.data_commits):
            if missing := missing_file(log, _files(commit)):
                later = f"They can be read from version {commit.version + 1} on."
                raise HistoryError(
                    f"{log.name}: the changes of {commit} were vacuumed; {missing} is gone. "
                    + (later if commit.version < self.snapshot.version else "It is the latest.")
                )
        wanted = reader(self.snapshot, columns).columns
        for version, earlier in self._earlier_schemas():
            if earlier.mapping != "none" and self.snapshot.metadata.mapping == "none":
                raise HistoryError(
                    f"{log.name}: column mapping was turned off after version {version}, so "
                    "changes cannot be read across that. Start after the version that did it."
                )
            old = {column.physical_name: column.dtype for column in earlier.columns.values()}
            for column in wanted:
                if not widens(old.get(column.physical_name, column.dtype), column.dtype):
                    raise HistoryError(
                        f'{log.name}: column "{column.name}" was {old[column.physical_name]} at '
                        f"version {version} and is {column.dtype} now, so changes cannot be read "
                        "across that. Start after the version that changed it."
                    )

    def size(self) -> int:
        """How many rows must be read."""
        log, total = self.snapshot.log, 0
        for commit in self.data_commits:
            if recorded := commit.files("cdc"):
                total += sum(it.parquet.num_rows for it in read_footers(log, recorded).values())
                continue
            for old, new in _pairs(commit):
                if old and new:
                    total += len(dead_positions(log, new) ^ dead_positions(log, old))
                elif file := old or new:
                    total += stored_rows(log, file) - file.dead_rows
        return total

    def scan(self, columns: Iterable[str] | None = None) -> pl.LazyFrame:
        """The change rows, oldest commit first. Call `check` before."""
        source = reader(self.snapshot, columns)
        marks = {CHANGE_TYPE: pl.String(), COMMIT_VERSION: pl.Int64(), COMMIT_TIMESTAMP: _INSTANT}
        frames = [
            rows.with_columns(
                pl.lit(commit.version, pl.Int64).alias(COMMIT_VERSION),
                pl.lit(clock.to_datetime(source.log.commit_time_ms(commit)), _INSTANT).alias(
                    COMMIT_TIMESTAMP
                ),
            )
            for commit in self.data_commits
            for rows in self._rows(commit, source)
        ]
        return pl.concat(frames) if frames else pl.LazyFrame(schema={**source.schema, **marks})

    def netted(self, columns: Sequence[str]) -> Change:
        source = reader(self.snapshot, columns)
        frames = [rows for commit in self.data_commits for rows in self._rows(commit, source)]
        feed = (
            (pl.concat(frames) if frames else self.scan(columns))
            .select(*columns, IS_ADDED)
            .collect()
        )
        rows, is_added = feed[list(columns)], feed[CHANGE_TYPE]
        return net(rows.filter(is_added), rows.filter(~is_added))

    @property
    def only_adds(self) -> bool:
        return not any(commit.of_kind("remove") for commit in self.data_commits)

    def _rows(self, commit: Commit, source: Reader) -> Iterator[pl.LazyFrame]:
        if recorded := commit.files("cdc"):
            # Spark gives this column no field id, and physical names are unique in either mode.
            mapping = "name" if source.mapping == "id" else source.mapping
            yield Reader(source.log, [*source.columns, CHANGE_TYPE_COLUMN], mapping).scan(recorded)
            return
        pairs = list(_pairs(commit))
        removed = [self._with_partition(commit, old) for old, new in pairs if old and not new]
        added = [new for old, new in pairs if new and not old]
        for files, kind in ((removed, DELETE), (added, INSERT)):
            if files:
                yield _marked(source.scan(files), kind)
        for old, new in pairs:
            if old and new:
                before, after = (dead_positions(source.log, file) for file in (old, new))
                for positions, kind in ((after - before, DELETE), (before - after, INSERT)):
                    if positions:
                        yield _marked(source.positioned(new, only=positions).drop(POSITION), kind)

    def _with_partition(self, commit: Commit, removed: DataFile) -> DataFile:
        """Old writers leave the partition values out of a `remove`."""
        if removed.partition_values or not self.snapshot.metadata.partition_by:
            return removed
        before = load_snapshot(self.snapshot.log, commit.version - 1)
        return next((file for file in before.files if file.path == removed.path), removed)

    def _earlier_schemas(self) -> Iterator[tuple[int, Metadata]]:
        log = self.snapshot.log
        changed = [(c.version, action) for c in self.commits for action in c.of_kind("metaData")]
        if changed and self.start > log.listing().oldest_snapshot:
            yield self.start - 1, load_snapshot(log, self.start - 1).metadata
        yield from ((version, Metadata(log.name, action)) for version, action in changed)


_INSTANT = pl.Datetime("us", "UTC")


def _files(commit: Commit) -> list[DataFile]:
    changed = [file for file in commit.files("add") + commit.files("remove") if file.changes_data]
    return commit.files("cdc") or changed


def _pairs(commit: Commit) -> Iterator[tuple[DataFile | None, DataFile | None]]:
    """Each changed path's logical file before and after the commit."""
    old, new = (
        {file.path: file for file in commit.files(kind) if file.changes_data}
        for kind in ("remove", "add")
    )
    return ((old.get(path), new.get(path)) for path in old | new)


def _marked(rows: pl.LazyFrame, kind: str) -> pl.LazyFrame:
    return rows.with_columns(pl.lit(kind).alias(CHANGE_TYPE))
