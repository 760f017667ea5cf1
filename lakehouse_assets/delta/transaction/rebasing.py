"""Carrying a commit's staged deletes over to the files into which a compaction moved their rows.

A compaction's new files hold the rows of its old ones, and equal rows are interchangeable. So the
commit still removes the same rows, and its change files stay true.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.features.table_features import is_enabled
from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.deletion_vectors import dead_positions, to_series
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile
from lakehouse_assets.delta.scan.reading import POSITION
from lakehouse_assets.delta.scan.scanning import find_keys, reader
from lakehouse_assets.delta.transaction.pending_deletes import PendingDeletes, with_vectors
from lakehouse_assets.delta.transaction.staging import Staging
from lakehouse_assets.delta.transaction.writing import FileWriter
from lakehouse_assets.errors import ConflictError, LakehouseError
from lakehouse_assets.ivm.algebra.multisets import take_matching

# A commit that replaces a compaction's files whole is carried over the next one at almost no cost.
_ROWS_WORTH_SEARCHING = 100_000
# The rows to find are held in memory.
_MOST_ROWS_TO_FIND = 1_000_000

_Files = dict[str, DataFile]


def rebased(
    before: Snapshot,
    now: Snapshot,
    staging: Staging,
    removed: Sequence[DataFile],
    added: Sequence[DataFile],
) -> tuple[list[DataFile], list[DataFile]]:
    """The files to remove and add at `now`, from those at `before`.

    The commits between them must be compactions and appends. Raises `ConflictError` on any doubt.
    """
    live, ours = {it.identity for it in now.files}, {it.path for it in removed}
    if all(it.identity in live for it in removed):
        return list(removed), list(added)
    try:
        winners = now.log.commits(range(before.version + 1, now.version + 1))
        old, new = _moves(before, winners, ours)
        marked = {it.path: it for it in added if it.path in old}
        staying = [*marked.values(), *(it for path, it in old.items() if path not in ours)]
        staging.make_durable()  # The staged vectors are read back.
        move = _Move(now, staging, [*old.values()], [*new.values()], staying)
        going, coming = move.carried([it for it in old.values() if it.path in ours], marked)
    except (OSError, LakehouseError, pl.exceptions.PolarsError) as error:  # As after a vacuum.
        raise ConflictError(
            f"{now.name}: a compaction moved rows that this write changes, and they could not be "
            "followed. Nothing was written. Try again."
        ) from error
    return (
        [*(it for it in removed if it.path not in old), *going],
        [*(it for it in added if it.path not in marked), *coming],
    )


def _moves(before: Snapshot, winners: Iterable[Commit], ours: set[str]) -> tuple[_Files, _Files]:
    """Dead files, among them those of `ours`, and the live files that now hold just their rows."""
    files = {it.path: it for it in before.files}
    old: _Files = {}
    new: _Files = {}
    for winner in winners:
        taken = {it.path for it in winner.files("remove")}
        if not taken <= files.keys():
            raise ConflictError(f"{winner} removes a file that the table does not have.")
        given = {it.path: it for it in winner.files("add")}
        if taken & (ours | new.keys()):
            old |= {path: files[path] for path in taken - new.keys()}
            new = {path: it for path, it in new.items() if path not in taken} | given
        files = {path: it for path, it in files.items() if path not in taken} | given
    if old.keys() & new.keys():
        raise ConflictError("A file was removed and added again.")
    return old, new


@dataclass(frozen=True)
class _Move:
    """The rows of `old` are in `new` now. Those of `staying` are the ones that the commit keeps."""

    now: Snapshot
    staging: Staging
    old: Sequence[DataFile]
    new: Sequence[DataFile]
    staying: Sequence[DataFile]

    def carried(
        self, ours: Sequence[DataFile], marked: _Files
    ) -> tuple[list[DataFile], list[DataFile]]:
        """Find the rows that go, or else write those that stay again, whichever is less work."""
        total, kept = self._count(self.new), self._count(self.staying)
        if total != self._count(self.old):
            raise ConflictError("The compaction changed the number of rows.")
        writer = FileWriter(self.now.metadata, self.staging.put, indexed=self.now.cluster_by)
        if kept >= _ROWS_WORTH_SEARCHING and total - kept <= min(kept, _MOST_ROWS_TO_FIND):
            going = pl.concat(self._going(it, marked.get(it.path)) for it in ours).collect()
            return self._deleted(going, writer)
        for rows in reader(self.now).scan(self.staying).collect_batches() if kept else ():
            writer.write(rows)
        if self._count(written := writer.close()) != kept:
            raise ConflictError("The files do not hold the rows that the log gives them.")
        return list(self.new), written

    def _going(self, file: DataFile, marked: DataFile | None) -> pl.LazyFrame:
        rows = reader(self.now).positioned(file)
        if marked:
            dead = to_series(dead_positions(self.now.log, marked))
            rows = rows.filter(pl.col(POSITION).is_in(dead.implode()))
        return rows.drop(POSITION)

    def _deleted(
        self, rows: pl.DataFrame, writer: FileWriter
    ) -> tuple[list[DataFile], list[DataFile]]:
        now, paths = self.now, {it.path for it in self.new}
        found = [*find_keys(now, rows, among=[it for it in now.files if it.path in paths])]
        if not found or (located := take_matching(pl.concat(found), rows)).height != rows.height:
            raise ConflictError("A row is not in the compacted files.")
        deletes = PendingDeletes(now.log, now.files, may_rewrite=False)
        deletes.add(located)
        use_vectors = is_enabled("deletionVectors", now.protocol, now.metadata)
        marked, rewritten = deletes.plan(use_vectors=use_vectors)
        for survivors in deletes.survivors(reader(now), rewritten):
            writer.write(survivors)
        return deletes.touched, [*writer.close(), *with_vectors(now.log, marked, self.staging.put)]

    def _count(self, files: Iterable[DataFile]) -> int:
        return sum(stored_rows(self.now.log, it) - it.dead_rows for it in files)
