"""Reading a table's changes, from its change data feed or else from its data files.

delta-rs' reader refuses column mapping and tables without the feed, and fails on a vacuumed
file only halfway through.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl
import pyarrow as pa

from lakehouse_assets.delta.log.deletion_vectors import dead_positions
from lakehouse_assets.delta.log.history import missing_file
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.reshaping import arrow_field
from lakehouse_assets.delta.protocol.schema import (
    CHANGE_TYPE,
    COMMIT_TIMESTAMP,
    COMMIT_VERSION,
    Column,
    widens,
)
from lakehouse_assets.delta.scan import change_files
from lakehouse_assets.delta.scan.reading import POSITION, Reader, stored_rows
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.algebra.multisets import Change, consolidate, take_matching
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.storage import clock

INSERT, DELETE = "insert", "delete"
BEFORE_UPDATE, AFTER_UPDATE = "update_preimage", "update_postimage"
IS_ADDED = pl.col(CHANGE_TYPE).is_in([INSERT, AFTER_UPDATE])

_FIELD = {"name": CHANGE_TYPE, "type": "string", "metadata": {}}
CHANGE_TYPE_COLUMN = Column(CHANGE_TYPE, pl.String(), CHANGE_TYPE, _FIELD)


@dataclass(frozen=True, eq=False)
class Changes:
    """The changes of versions `start` to `end`, both included, in the snapshot's schema."""

    snapshot: Snapshot
    start: int
    end: int | None = None
    as_feed: bool = field(default=False, kw_only=True)
    """Also give, as Spark does, the change files of a commit that changed no data file."""
    _reconstructed: dict[object, pl.DataFrame] = field(default_factory=dict, init=False, repr=False)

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
        return [
            it for it in self.commits if it.changes_data or (self.as_feed and it.of_kind("cdc"))
        ]

    def check(self, columns: Iterable[str] | None = None) -> None:
        """Raise `HistoryError` unless these columns of the changes can be read."""
        log = self.snapshot.log
        for commit in reversed(self.data_commits):
            if missing := self.missing_file(commit):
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
            stored = {column.physical_name: column for column in earlier.columns.values()}
            for column in wanted:
                old = stored.get(column.physical_name, column)
                if not widens(self._stored_type(old), self._stored_type(column)):
                    raise HistoryError(
                        f'{log.name}: column "{column.name}" was {old.dtype} at '
                        f"version {version} and is {column.dtype} now, so changes cannot be read "
                        "across that. Start after the version that changed it."
                    )

    def size(self) -> int:
        """How many change rows there are to read."""
        return sum(
            change_files.recorded_rows(self.snapshot.log, commit)
            if commit.of_kind("cdc") and not self.is_in_doubt(commit)
            else self._rows_in_files(commit)
            for commit in self.data_commits
        )

    def scan(self, columns: Iterable[str] | None = None) -> pl.LazyFrame:
        """The change rows, oldest commit first. Call `check` before."""
        source = reader(self.snapshot, columns)
        extras = {CHANGE_TYPE: pl.String(), COMMIT_VERSION: pl.Int64(), COMMIT_TIMESTAMP: _INSTANT}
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
        return pl.concat(frames) if frames else pl.LazyFrame(schema={**source.schema, **extras})

    def consolidated(self, columns: Sequence[str]) -> Change:
        source = reader(self.snapshot, columns)
        frames = [rows for commit in self.data_commits for rows in self._rows(commit, source)]
        feed = (
            (pl.concat(frames) if frames else self.scan(columns))
            .select(*columns, IS_ADDED)
            .collect()
        )
        rows, is_added = feed[list(columns)], feed[CHANGE_TYPE]
        return consolidate(rows.filter(is_added), rows.filter(~is_added))

    @property
    def only_adds(self) -> bool:
        return not any(it.changes_data for each in self.data_commits for it in each.files("remove"))

    def is_in_doubt(self, commit: Commit) -> bool:
        """Whether a commit's change files may be incomplete, so that its data files are read."""
        has_feed = bool(commit.of_kind("cdc")) or self.snapshot.metadata.is_on(CHANGE_FEED)
        log = self.snapshot.log
        return has_feed and commit.changes_data and change_files.is_in_doubt(log, commit)

    def missing_file(self, commit: Commit) -> str | None:
        """The path of a vacuumed file that is needed to read a commit's changes, if any."""
        log, recorded = self.snapshot.log, commit.files("cdc")
        if recorded and ((missing := missing_file(log, recorded)) or not self.is_in_doubt(commit)):
            return missing
        return missing_file(log, (file for pair in _pairs(commit) for file in pair if file))

    def _stored_type(self, column: Column) -> pl.DataType:
        """The column's type with physical field names, so that a re-added field is a new one."""
        mapping = self.snapshot.metadata.mapping
        if mapping == "none" or not column.dtype.is_nested():
            return column.dtype
        return pl.Schema(pa.schema([arrow_field(column.field, mapping)])).dtypes()[0]

    def _rows_in_files(self, commit: Commit) -> int:
        log, total = self.snapshot.log, 0
        for old, new in _pairs(commit):
            if old and new:
                total += len(dead_positions(log, new) ^ dead_positions(log, old))
            elif file := old or new:
                total += stored_rows(log, file) - file.dead_rows
        return total

    def _rows(self, commit: Commit, source: Reader) -> Iterable[pl.LazyFrame]:
        if self.is_in_doubt(commit):
            if (key := (commit.version, *source.schema)) not in self._reconstructed:
                self._reconstructed[key] = self._reconstruct(commit, source)
            return [self._reconstructed[key].lazy()]
        if commit.of_kind("cdc"):
            return [_recorded(commit, source)]
        return self._from_files(commit, source)

    def _reconstruct(self, commit: Commit, source: Reader) -> pl.DataFrame:
        """A commit's changed rows from its data files, typed by its change files where possible."""
        recorded = _recorded(commit, source).collect()
        swapped = pl.concat([recorded.clear().lazy(), *self._from_files(commit, source)])
        added, removed = (swapped.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED))
        actual = change_files.difference(added, removed, self._rows_in_files(commit))
        is_update = commit.operation == "UPDATE"
        parts = []
        for rows, side, kind in (
            (actual.removed, ~IS_ADDED, BEFORE_UPDATE if is_update else DELETE),
            (actual.added, IS_ADDED, AFTER_UPDATE if is_update else INSERT),
        ):
            known = recorded.clear() if is_update else take_matching(recorded.filter(side), rows)
            others = take_matching(rows, consolidate(rows, known.drop(CHANGE_TYPE)).added)
            parts += [known, others.with_columns(pl.lit(kind).alias(CHANGE_TYPE))]
        return pl.concat(parts)

    def _from_files(self, commit: Commit, source: Reader) -> Iterator[pl.LazyFrame]:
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
        """The `remove` action with its partition values, which old writers leave out."""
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


def _recorded(commit: Commit, source: Reader) -> pl.LazyFrame:
    # Spark gives this column no field id, and physical names are unique in either mode.
    mapping = "name" if source.mapping == "id" else source.mapping
    columns = [*source.columns, CHANGE_TYPE_COLUMN]
    return Reader(source.log, columns, mapping).scan(commit.files("cdc"))


def _pairs(commit: Commit) -> Iterator[tuple[DataFile | None, DataFile | None]]:
    """Each changed path's logical file before and after the commit."""
    old, new = (
        {file.path: file for file in commit.files(kind) if file.changes_data}
        for kind in ("remove", "add")
    )
    return ((old.get(path), new.get(path)) for path in old | new)


def _marked(rows: pl.LazyFrame, kind: str) -> pl.LazyFrame:
    return rows.with_columns(pl.lit(kind).alias(CHANGE_TYPE))
