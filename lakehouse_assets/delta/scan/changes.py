"""Reading a table's changes, from its change data feed or else from its data files.

delta-rs' reader refuses column mapping and tables without the feed, and fails on a vacuumed
file only halfway through.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import polars as pl
import pyarrow as pa
from pyroaring import BitMap64

from lakehouse_assets.delta.footers import read_footers, stored_rows
from lakehouse_assets.delta.log.deletion_vectors import dead_positions
from lakehouse_assets.delta.log.history import missing_file
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.partitions import from_text
from lakehouse_assets.delta.protocol.reshaping import arrow_field
from lakehouse_assets.delta.protocol.schema import (
    CHANGE_TYPE,
    COMMIT_TIMESTAMP,
    COMMIT_VERSION,
    Column,
    widens,
)
from lakehouse_assets.delta.scan import change_files
from lakehouse_assets.delta.scan.reading import Reader, label_column, labelled
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.algebra.multisets import Change, consolidate, take_matching
from lakehouse_assets.ivm.algebra.small_frames import collect_sized, kept
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import fetch_each

INSERT, DELETE = "insert", "delete"
BEFORE_UPDATE, AFTER_UPDATE = "update_preimage", "update_postimage"
IS_ADDED = pl.col(CHANGE_TYPE).is_in([INSERT, AFTER_UPDATE])

CHANGE_TYPE_COLUMN = label_column(CHANGE_TYPE, pl.String())
_COMMIT_COLUMNS = (
    label_column(COMMIT_VERSION, pl.Int64()),
    label_column(COMMIT_TIMESTAMP, pl.Datetime("us", "UTC")),
)
# A refresh passes over its changes several times, and opening many small files is the main cost.
_STRETCHES_HELD = 2

_Piece = tuple[DataFile, str | None, BitMap64 | None]
"""A file, its change type unless it stores that, and the positions unless all rows changed."""


@dataclass(frozen=True, eq=False)
class Changes:
    """The changes of versions `start` to `end`, both included, in the snapshot's schema."""

    snapshot: Snapshot
    start: int
    end: int | None = None
    as_feed: bool = field(default=False, kw_only=True)
    """Also give, as Spark does, the change files of a commit that changed no data file."""
    _frames: dict[object, pl.LazyFrame] = field(default_factory=dict, init=False, repr=False)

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
        if self._last_vacuumed:
            commit, missing = self._last_vacuumed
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

    @cached_property
    def _last_vacuumed(self) -> tuple[Commit, str] | None:
        """The latest commit that lacks a file, and that file."""
        commits = self.data_commits[::-1]
        paths = fetch_each(self.snapshot.log.store, self.missing_file, commits)
        return next(((it, path) for it, path in zip(commits, paths, strict=True) if path), None)

    def size(self) -> int:
        """How many change rows there are to read."""
        return self._size

    @cached_property
    def _size(self) -> int:
        read_footers(self.snapshot.log, (it for c in self.data_commits for it in c.files("cdc")))
        return sum(
            change_files.recorded_rows(self.snapshot.log, commit)
            if commit.of_kind("cdc") and not self.is_in_doubt(commit)
            else self._rows_in_files(commit)
            for commit in self.data_commits
        )

    def scan(self, columns: Iterable[str] | None = None) -> pl.LazyFrame:
        """The change rows, oldest commit first. Call `check` before."""
        return self._rows(reader(self.snapshot, columns), _COMMIT_COLUMNS)

    def consolidated(self, columns: Sequence[str]) -> Change:
        changed = self._rows(reader(self.snapshot, columns), ()).select(*columns, IS_ADDED)
        feed = collect_sized(changed, self.size())
        rows, is_added = feed[list(columns)], feed[CHANGE_TYPE]
        return consolidate(kept(rows, is_added), kept(rows, ~is_added))

    @cached_property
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

    def _rows(self, source: Reader, stamps: Sequence[Column]) -> pl.LazyFrame:
        """The change rows. `stamps` are `_COMMIT_COLUMNS`, or none."""
        if (key := (bool(stamps), *source.schema)) not in self._frames:
            typed = source.with_columns(CHANGE_TYPE_COLUMN)
            frames = [*self._by_runs(typed, stamps)] or [typed.with_columns(*stamps).scan([])]
            self._frames[key] = pl.concat(frames)
        return self._frames[key]

    def _by_runs(self, source: Reader, stamps: Sequence[Column]) -> Iterator[pl.LazyFrame]:
        """One read for each run of commits, so that many small ones share their scans."""
        stamped = source.with_columns(*stamps)
        for is_in_doubt, commits in groupby(self.data_commits, self.is_in_doubt):
            labels = [(it, self._labels(it) if stamps else {}) for it in commits]
            if not is_in_doubt:
                pieces = [(piece, own) for it, own in labels for piece in self._pieces(it)]
                yield _read(stamped, pieces)
                continue
            for commit, own in labels:
                values = (from_text([own[it.name]], it.dtype).alias(it.name) for it in stamps)
                rows = self._reconstruct(commit, source)
                yield rows.with_columns(it.new_from_index(0, rows.height) for it in values).lazy()

    def _labels(self, commit: Commit) -> dict[str, str]:
        time = clock.to_datetime(self.snapshot.log.commit_time_ms(commit))
        return {COMMIT_VERSION: str(commit.version), COMMIT_TIMESTAMP: time.isoformat()}

    def _pieces(self, commit: Commit) -> Iterable[_Piece]:
        return [(it, None, None) for it in commit.files("cdc")] or self._from_files(commit)

    def _reconstruct(self, commit: Commit, source: Reader) -> pl.DataFrame:
        """A commit's changed rows from its data files, typed by its change files where possible."""
        recorded = source.scan(commit.files("cdc")).collect()
        swapped = _read(source, [(piece, {}) for piece in self._from_files(commit)])
        added, removed = (swapped.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED))
        actual = change_files.difference(added, removed)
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

    def _from_files(self, commit: Commit) -> Iterator[_Piece]:
        pairs = list(_pairs(commit))
        for old, new in pairs:
            if old and not new:
                yield self._with_partition(commit, old), DELETE, None
        yield from ((new, INSERT, None) for old, new in pairs if new and not old)
        for old, new in pairs:
            if old and new:
                before, after = (dead_positions(self.snapshot.log, file) for file in (old, new))
                for positions, kind in ((after - before, DELETE), (before - after, INSERT)):
                    if positions:
                        yield new, kind, positions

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


def _read(source: Reader, pieces: Iterable[tuple[_Piece, dict[str, str]]]) -> pl.LazyFrame:
    """The rows of the pieces, each with its labels."""
    files, only = [], {}
    for (file, kind, positions), labels in pieces:
        files.append(labelled(file, {**labels, CHANGE_TYPE: kind} if kind else labels))
        if positions is not None:
            only[files[-1]] = positions
    return pl.concat([*source.frames(files, only=only, held=_STRETCHES_HELD)] or [source.scan([])])


def _pairs(commit: Commit) -> Iterator[tuple[DataFile | None, DataFile | None]]:
    """Each changed path's logical file before and after the commit."""
    old, new = (
        {file.path: file for file in commit.files(kind) if file.changes_data}
        for kind in ("remove", "add")
    )
    return ((old.get(path), new.get(path)) for path in old | new)
