"""The one way to change a table: stage files against a pinned snapshot, then commit them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Self

import polars as pl

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.features.constraints import check_rows
from lakehouse_assets.delta.features.table_features import check_writable, is_enabled, protocol_for
from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.iceberg import compatibility
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol import statistics
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan import changes
from lakehouse_assets.delta.scan.handover import Recording
from lakehouse_assets.delta.scan.reading import Reader
from lakehouse_assets.delta.scan.scanning import PLACE
from lakehouse_assets.delta.state.branches import check_not_dropped
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.state.views import check_no_plain_view
from lakehouse_assets.delta.transaction.conflicts import ReadPredicate
from lakehouse_assets.delta.transaction.drafts import Draft, FileActions
from lakehouse_assets.delta.transaction.pending_deletes import PendingDeletes, with_vectors
from lakehouse_assets.delta.transaction.rearranging import commit_and_publish
from lakehouse_assets.delta.transaction.rewriting import kept_fields
from lakehouse_assets.delta.transaction.staging import Staging
from lakehouse_assets.delta.transaction.writing import FileWriter, keeps_its_place
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import without
from lakehouse_assets.model import properties

Rows = pl.DataFrame | pl.LazyFrame


def batches(rows: Rows) -> Iterator[pl.DataFrame]:
    return iter([rows]) if isinstance(rows, pl.DataFrame) else iter(rows.collect_batches())


class Transaction:
    """Stages inserts, deletes and updates, and commits them as one version.

    Use it in a `with` block, which deletes the staged files unless they may have been committed.
    `snapshot` is None for a new table. `metadata` is the table as this commit leaves it.
    For `may_rewrite`, see `PendingDeletes`.
    """

    def __init__(
        self,
        log: Log,
        snapshot: Snapshot | None,
        metadata: Metadata,
        *,
        order_by: Sequence[str] = (),
        may_rewrite: bool = False,
    ) -> None:
        if snapshot is not None:
            check_writable(snapshot.protocol, snapshot.metadata)
        else:
            check_no_plain_view(log)
            check_not_dropped(log)
        compatibility.check_table(metadata)
        self.log, self.snapshot, self.metadata = log, snapshot, metadata
        self.rows_added = self.rows_removed = 0
        self.state: StateDraft | None = None
        self.before_commit: Callable[[Transaction], None] | None = None
        """Called once all files are written. It may amend `state`, or raise to commit nothing."""
        self.applications: dict[str, int] = {}
        self.read_predicate: ReadPredicate | None = None
        """None for a blind append."""
        self.protocol = protocol_for(metadata, snapshot.protocol if snapshot else None)
        if snapshot and snapshot.metadata.action == metadata.action:
            self.protocol = snapshot.protocol  # A property alone does not grant its feature.
        self.order_by, self.staging, self.files = order_by, Staging(log.store), FileActions()
        self.has_unrecorded = False
        """Some of its changes are in no change file, so readers take all from the data files."""
        self.is_sliced = False
        """It takes its rows a slice of the keys at a time, and inserts may come before deletes."""
        self._records_changes, self._recording = False, Recording()
        self._stored_keys = clustering.stored_keys(snapshot.domains if snapshot else {})
        self.clustering_keys = self._stored_keys
        self._deletes = PendingDeletes(
            log, snapshot.files if snapshot else (), may_rewrite=may_rewrite
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.staging.close()

    @property
    def changes_data(self) -> bool:
        return bool(
            self.rows_added or self.rows_removed or self.files.removed or self.files.restored
        )

    @property
    def has_feed(self) -> bool:
        return is_enabled("changeDataFeed", self.protocol, self.metadata)

    def put(self, path: str, content: bytes | memoryview) -> None:
        """Stage a file that the commit will name."""
        self.staging.put(path, content)

    def fit(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows in the table's schema. Raises if a value would change."""
        return fit(self.log.name, rows, self.metadata.schema)

    def insert(self, rows: Rows) -> None:
        """Add rows. Unless it `is_sliced`, call `delete` and `update` first."""
        if isinstance(rows, pl.LazyFrame) or rows.is_empty():
            self.fit(pl.DataFrame(schema=rows.collect_schema()))
        for batch in batches(rows):
            if batch.height:
                fitted = self._add(batch)
                if self._records_changes:
                    self.record(fitted, changes.INSERT)
                else:
                    self.has_unrecorded = True

    def delete(self, located: pl.DataFrame) -> None:
        """Delete stored rows, given with their `PLACE` columns."""
        self._remove(located, changes.DELETE)

    def update(self, located: pl.DataFrame, rows: pl.DataFrame) -> None:
        """Replace stored rows, given with their `PLACE` columns, by `rows`."""
        if located.height:
            self._remove(located, changes.BEFORE_UPDATE)
            self.record(self._add(rows), changes.AFTER_UPDATE)

    def record(self, rows: pl.DataFrame, change_type: str) -> None:
        """Write rows to the change feed, if the table has one."""
        if self.has_feed:
            if self.has_unrecorded and self.is_sliced and not self.files.removed:
                self.has_unrecorded = False
                for inserted in batches(self.written_rows()):
                    self.record(inserted, changes.INSERT)
            if self.has_unrecorded:
                raise AssertionError("A commit's change files must hold all of its changes.")
            self._records_changes = True
            self._recording.add(rows, change_type)
            self.change_writer.write(rows.with_columns(pl.lit(change_type).alias(CHANGE_TYPE)))

    def swap_files(self, removed: Iterable[DataFile], restored: Iterable[DataFile] = ()) -> None:
        """Remove whole files, and bring back files that an earlier version had."""
        for file in removed:
            self.files.removed.append(file)
            self.rows_removed += stored_rows(self.log, file) - file.dead_rows
        for file in restored:
            self.files.restored.append(file)
            self.rows_added += stored_rows(self.log, file) - file.dead_rows
        self.has_unrecorded |= bool(self.files.removed or self.files.restored)

    def cluster_by(self, columns: Sequence[str]) -> None:
        """Set the clustering columns, before any row is written. Otherwise they stay."""
        self.clustering_keys = clustering.keys_for(self.metadata, columns)

    def add_columns(self, schema: pl.Schema) -> None:
        """Give the table these columns too, in a commit that only inserts."""
        if schema == self.metadata.schema:
            return
        if (wider := self.metadata.with_added_columns(schema)) is not self.metadata:
            self.finish_files()
            self.metadata, self.protocol = wider, protocol_for(wider, self.protocol)

    def written_rows(self) -> pl.LazyFrame:
        """Read back what has been inserted so far."""
        return self._reader.scan([*self.files.added, *self._data.close()])

    def finish_files(self) -> None:
        """Write out the buffered rows, so that `files.added` has all that were inserted."""
        self.files.added += self._data.close()
        del self._data

    def commit(self, operation: str, parameters: Mapping[str, str] | None = None) -> Snapshot:
        """Commit, unless nothing has changed, and return the table's snapshot afterwards."""
        base, files, keys = self.snapshot, self.files, self.clustering_keys
        reclusters = keys != self._stored_keys
        changes_files = self.changes_data or files.moved_out
        has_work = changes_files or reclusters or self.state or self.applications
        if base and not has_work and base.metadata.action == self.metadata.action:
            return base
        if reclusters:
            self.protocol = protocol_for(self.metadata, self.protocol, also=clustering.FEATURES)
        clustering.check_table(self.metadata, self.protocol, keys)
        wrote_all_changes = not files.change_files  # Tasks of Spark write their own.
        with ThreadPoolExecutor(1) as beside:
            closing = beside.submit(self.change_writer.close)
            self._apply_deletes()
            files.change_files[:0] = closing.result()
        if base and files.removed and base.metadata.is_on(properties.APPEND_ONLY):
            raise DataError(
                f"{self.log.name}: the table is append-only ({properties.APPEND_ONLY}), so rows "
                "cannot be changed or removed. Set the property to false first."
            )
        if reclusters:
            # The protocol wants statistics of the clustering columns for every file.
            names = clustering.logical_names(self.metadata, keys)
            described = partial(_with_statistics, self.log, self.metadata, names=names)
            files.restored = [described(it) or it for it in files.restored]
            files.added = [described(it) or it for it in files.added]
            files.restated = list(filter(None, map(described, files.staying(base))))
        if self.before_commit:
            self.before_commit(self)
        draft = Draft(
            self.log,
            base,
            self.protocol,
            self.metadata,
            self.staging,
            files,
            self.state,
            self.applications,
            self.read_predicate,
            new_clustering=keys if reclusters else None,
            rows_added=self.rows_added,
            rows_removed=self.rows_removed,
        )
        committed = commit_and_publish(draft, operation, parameters or {})
        if wrote_all_changes and files.change_files:
            self._recording.hand_over(committed)
        return committed

    @cached_property
    def change_writer(self) -> FileWriter:
        return FileWriter(self.metadata, self.put, changes=True)

    @cached_property
    def _data(self) -> FileWriter:
        keys = clustering.logical_names(self.metadata, self.clustering_keys)
        return FileWriter(self.metadata, self.put, order_by=self.order_by, indexed=keys)

    @property
    def _reader(self) -> Reader:
        return Reader(self.log, list(self.metadata.columns.values()), self.metadata.mapping)

    def _add(self, rows: pl.DataFrame) -> pl.DataFrame:
        fitted = self.fit(rows)
        check_rows(self.metadata, fitted)
        self._data.write(fitted)
        self.rows_added += fitted.height
        return fitted

    def _remove(self, located: pl.DataFrame, change_type: str) -> None:
        if located.height:
            self._deletes.add(located)
            self.rows_removed += located.height
            self.record(self.fit(without(located, *PLACE)), change_type)

    def _apply_deletes(self) -> None:
        """Turn the pending deletes into deletion vectors or rewritten files."""
        use_vectors = is_enabled("deletionVectors", self.protocol, self.metadata)
        marked, rewritten = self._deletes.plan(use_vectors=use_vectors)
        in_place = {it: None for it in rewritten if keeps_its_place(self.metadata, it)}
        for file in in_place:
            survivors = pl.concat(self._deletes.survivors(self._reader, [file]))
            self._data.write_file(survivors, file.partition_values, kept_fields(file))
        others = [file for file in rewritten if file not in in_place]
        for rows in self._deletes.survivors(self._reader, others):
            self._data.write(rows)
        self.finish_files()
        self.files.added += with_vectors(self.log, marked, self.put)
        self.files.removed += self._deletes.touched


def _with_statistics(
    log: Log, metadata: Metadata, file: DataFile, names: Sequence[str]
) -> DataFile | None:
    """The file's action with statistics of these columns. None if it has them already."""
    columns = [metadata.columns[name] for name in names]
    if not (lacking := [column for column in columns if not statistics.covers(file, column)]):
        return None
    whole = DataFile({**file.action, "deletionVector": None})
    rows = Reader(log, lacking, metadata.mapping).scan([whole]).collect()
    return DataFile({**file.action, "stats": statistics.extended(file, rows, lacking)})
