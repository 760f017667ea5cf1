"""The one way to change a table: stage files against a pinned snapshot, then commit them."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import TracebackType
from typing import Self

import polars as pl

from lakehouse_assets.algebra.multisets import Change, having_keys, lacking_keys
from lakehouse_assets.delta import changes, clock, clustering, committing
from lakehouse_assets.delta.actions import DataFile, Json
from lakehouse_assets.delta.backoff import attempts
from lakehouse_assets.delta.conflicts import Concerns, Footprint
from lakehouse_assets.delta.constraints import check_rows
from lakehouse_assets.delta.dying import DyingRows, with_vectors
from lakehouse_assets.delta.features import check_writable, protocol_for, writer_features
from lakehouse_assets.delta.fitting import fit
from lakehouse_assets.delta.iceberg import fitness, publishing
from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.reading import Reader, stored_rows
from lakehouse_assets.delta.restating import with_statistics
from lakehouse_assets.delta.scanning import PLACE
from lakehouse_assets.delta.schema import CHANGE_TYPE
from lakehouse_assets.delta.snapshot import Snapshot, first_snapshot
from lakehouse_assets.delta.staging import Staging
from lakehouse_assets.delta.state import STATE_APP, StateDraft, state_path
from lakehouse_assets.delta.writing import FileWriter
from lakehouse_assets.errors import ConflictError, DataError
from lakehouse_assets.model import properties

Rows = pl.DataFrame | pl.LazyFrame

_COMMIT_ATTEMPTS = 60
_logger = logging.getLogger(__name__)


def batches(rows: Rows) -> Iterator[pl.DataFrame]:
    return iter([rows]) if isinstance(rows, pl.DataFrame) else iter(rows.collect_batches())


@dataclass(frozen=True)
class Share:
    """What another process has staged for a commit."""

    files: Sequence[DataFile]
    change_files: Sequence[DataFile]
    sizes: Mapping[str, int]
    """Of those and of its helper files, by path."""
    rows_added: int
    rows_removed: int


class Transaction:
    """Use it in a `with` block, which removes the staged files unless they may be committed.

    `snapshot` is None for a new table. `metadata` is the table as this commit leaves it.
    For `may_rewrite`, see `DyingRows`.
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
        fitness.check_table(metadata)
        self.log, self.snapshot, self.metadata = log, snapshot, metadata
        self.rows_added = self.rows_removed = 0
        self.state: StateDraft | None = None
        self.applications: dict[str, int] = {}
        self.concerns: Concerns | None = None
        """None if the write is blind."""
        self._protocol = protocol_for(metadata, snapshot.protocol if snapshot else None)
        if snapshot and snapshot.metadata.action == metadata.action:
            self._protocol = snapshot.protocol  # A property alone does not grant its feature.
        self._order_by = order_by
        self._keys = self._stored_keys = clustering.stored_keys(
            snapshot.domains if snapshot else {}
        )
        self._moved_out: list[DataFile] = []
        self._moved_in: list[DataFile] = []
        self._dying = DyingRows(log, snapshot.files if snapshot else (), may_rewrite=may_rewrite)
        self._removed: list[DataFile] = []
        self._restored: list[DataFile] = []
        self._finished: list[DataFile] = []
        self._staging = Staging(log.store)
        self._sizes: dict[str, int] = {}
        self._shares: list[Share] = []
        self._records_changes = self._has_unrecorded = self._may_have_landed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._staging.close(keep=self._may_have_landed)
        for share in () if self._may_have_landed else self._shares:
            for path in share.sizes:
                with suppress(OSError):
                    self.log.store.delete(path)

    @property
    def changes_data(self) -> bool:
        return bool(self.rows_added or self.rows_removed or self._removed or self._restored)

    @property
    def has_feed(self) -> bool:
        return self._uses("changeDataFeed", properties.CHANGE_FEED)

    def put(self, path: str, content: bytes | memoryview) -> None:
        """Stage a file that the commit will name."""
        self._staging.put(path, content)
        self._sizes[path] = len(content)

    def branching(self) -> Callable[[], "Transaction"]:
        """Begins, in any process, a transaction that stages files as this one would."""
        log, metadata, order_by = self.log, self.metadata, self._order_by
        clustered_by = self._clustering_columns

        def branch() -> Transaction:
            transaction = Transaction(log, None, metadata, order_by=order_by)
            transaction.cluster_by(clustered_by)
            return transaction

        return branch

    def hand_over(self) -> Share:
        """In place of a branch's commit. Its files are durable, and stay."""
        files, recorded = self._data.close(), self._changes.close()
        self._staging.make_durable()
        self._may_have_landed = True
        return Share(files, recorded, self._sizes, self.rows_added, self.rows_removed)

    def take_over(self, share: Share) -> None:
        self._shares.append(share)
        self._finished += share.files
        self.rows_added += share.rows_added
        self.rows_removed += share.rows_removed

    def fit(self, rows: pl.DataFrame) -> pl.DataFrame:
        return fit(self.log.name, rows, self.metadata.schema)

    def insert(self, rows: Rows) -> None:
        """Add rows. In a commit that also deletes or updates, call those first."""
        if isinstance(rows, pl.LazyFrame) or rows.is_empty():
            self.fit(pl.DataFrame(schema=rows.collect_schema()))
        for batch in batches(rows):
            if batch.height:
                fitted = self._add(batch)
                if self._records_changes:
                    self._record(fitted, changes.INSERT)
                else:
                    self._has_unrecorded = True

    def delete(self, located: pl.DataFrame) -> None:
        if located.height:
            self._kill(located)
            self._record(self.fit(located.drop(PLACE)), changes.DELETE)

    def update(self, located: pl.DataFrame, rows: pl.DataFrame) -> None:
        if located.height:
            self._kill(located)
            self._record(self.fit(located.drop(PLACE)), changes.BEFORE_UPDATE)
            self._record(self._add(rows), changes.AFTER_UPDATE)

    def swap_files(self, removed: Iterable[DataFile], restored: Iterable[DataFile] = ()) -> None:
        """Remove whole files, and bring back files that an earlier version had."""
        for file in removed:
            self._removed.append(file)
            self.rows_removed += stored_rows(self.log, file) - file.dead_rows
        for file in restored:
            self._restored.append(file)
            self.rows_added += stored_rows(self.log, file) - file.dead_rows
        self._has_unrecorded |= bool(self._removed or self._restored)

    def rearrange(self, removed: Iterable[DataFile], added: Iterable[DataFile]) -> None:
        """Exchange files for others that hold the same rows, which is no change of data."""
        self._moved_out += removed
        self._moved_in += added

    def cluster_by(self, columns: Sequence[str]) -> None:
        """Set the clustering columns, before any row is written. Otherwise they stay."""
        self._keys = clustering.keys_for(self.metadata, columns)

    def written_rows(self) -> pl.LazyFrame:
        """Read back what has been inserted so far."""
        return self._reader.scan([*self._finished, *self._data.close()])

    def forget_change(self) -> None:
        """The swapped files are not the true change; `declare_change` will state it."""
        self.rows_added = self.rows_removed = 0
        self._has_unrecorded = False

    def keep_files(self) -> None:
        """The rows are as they were, so the swap is called off."""
        for file in self._data.close():
            self._staging.drop(file.path)
        del self._data
        for file in self._finished:
            self.log.store.delete(file.path)
        self._finished.clear()
        self._removed.clear()

    def declare_change(self, change: Change, keys: Sequence[str]) -> None:
        sides = (
            (change.removed, change.added, changes.BEFORE_UPDATE, changes.DELETE),
            (change.added, change.removed, changes.AFTER_UPDATE, changes.INSERT),
        )
        for rows, others, if_paired, otherwise in sides:
            if keys:
                self._record(having_keys(rows, others.select(keys)), if_paired)
            self._record(lacking_keys(rows, others.select(keys)) if keys else rows, otherwise)
        self.rows_added += change.added.height
        self.rows_removed += change.removed.height

    def add_columns(self, schema: pl.Schema) -> None:
        """Give the table these columns too, in a commit that only inserts."""
        if schema == self.metadata.schema:
            return
        if (wider := self.metadata.with_added_columns(schema)) is not self.metadata:
            self._finished += self._data.close()
            del self._data
            self.metadata, self._protocol = wider, protocol_for(wider, self._protocol)

    def commit(self, operation: str, parameters: Mapping[str, str] | None = None) -> Snapshot:
        """Commit, unless there is nothing to say, and give the table as it then stands."""
        base, redefines = self.snapshot, self._redefines
        says = self.changes_data or self._moved_out or self.state or self.applications
        if base and not (says or redefines):
            return base
        if self._keys != self._stored_keys:
            self._protocol = protocol_for(self.metadata, self._protocol, also=clustering.FEATURES)
        clustering.check_table(self.metadata, self._protocol, self._keys)
        with ThreadPoolExecutor(1) as beside:
            closing = beside.submit(self._changes.close)
            added, removed = self._settle_files()
            recorded = [*closing.result(), *(f for it in self._shares for f in it.change_files)]
        if base and removed and base.metadata.is_on(properties.APPEND_ONLY):
            raise DataError(
                f"{self.log.name}: the table is append-only ({properties.APPEND_ONLY}), so rows "
                "cannot be changed or removed. Set the property to false first."
            )
        leaving, coming = [*removed, *self._moved_out], [*added, *self._moved_in]
        restated: list[DataFile] = []
        if self._keys != self._stored_keys:
            # The protocol wants statistics of the clustering columns for every file.
            keys, staying = self._clustering_columns, _without(base, leaving)
            added = [with_statistics(self.log, self.metadata, it, keys) or it for it in added]
            found = (with_statistics(self.log, self.metadata, it, keys) for it in staying)
            restated = list(filter(None, found))
        self._stage_state(base, leaving, coming)
        shared = (it.sizes.values() for it in self._shares if coming)
        written = self._staging.size + sum(map(sum, shared))
        info = {
            "operation": operation,
            "operationParameters": dict(parameters or {}),
            "operationMetrics": {
                "numRowsAdded": str(self.rows_added),
                "numOutputRows": str(self.rows_added),  # Spark's name for it.
                "numRowsRemoved": str(self.rows_removed),
                "numAddedFiles": str(len(coming)),
                "numRemovedFiles": str(len(leaving)),
                "numOutputBytes": str(written + sum(it.size for it in self._moved_in)),
            },
            **({"readVersion": base.version} if base else {}),
            "isolationLevel": "Serializable",
            "isBlindAppend": self.concerns is None and not leaving and self.state is None,
            "engineInfo": "lakehouse-assets",
            "txnId": str(uuid.uuid4()),
        }
        footprint = Footprint(
            files_seen=base.files if base else (),
            concerns=self.concerns,
            removed=leaving,
            applications=self.applications,
            has_state=self.state is not None,
            redefines=redefines,
        )
        for _ in attempts(_COMMIT_ATTEMPTS):
            known = base
            base = committing.catch_up(self.log, base, footprint.objection)
            if base is not known:
                self._stage_state(base, leaving, coming)
            version, now = base.version + 1 if base else 0, self._commit_time(base)
            stamps = {"timestamp": now}
            if self._uses("inCommitTimestamp", properties.COMMIT_TIMESTAMPS):
                stamps["inCommitTimestamp"] = now
            actions = [
                {"commitInfo": stamps | info},
                *(self._definition(version, now) if redefines else ()),
                *(
                    {"txn": {"appId": name, "version": number, "lastUpdated": now}}
                    for name, number in self.applications.items()
                ),
                *(file.removed(now) for file in removed),
                *(file.added() for file in added),
                *(file.removed(now, changes_data=False) for file in self._moved_out),
                *(file.added(changes_data=False) for file in (*self._moved_in, *restated)),
                *({"cdc": {**file.action, "dataChange": False}} for file in recorded),
            ]
            self._staging.make_durable()
            self._may_have_landed = True
            if commit := committing.put_commit(self.log, version, actions):
                if base:
                    committing.check_seen(base)
                result = base.after(commit) if base else first_snapshot(self.log, commit)
                committing.checkpoint_if_due(result)
                for warning in publishing.follow(result, base):
                    _logger.warning(warning)
                return result
            self._may_have_landed = False
        raise ConflictError(
            f"{self.log.name}: other writers were first {_COMMIT_ATTEMPTS} times. Try again."
        )

    @cached_property
    def _data(self) -> FileWriter:
        keys = self._clustering_columns
        return FileWriter(self.metadata, self.put, order_by=self._order_by, indexed=keys)

    @cached_property
    def _changes(self) -> FileWriter:
        return FileWriter(self.metadata, self.put, changes=True)

    @property
    def _reader(self) -> Reader:
        return Reader(self.log, list(self.metadata.columns.values()), self.metadata.mapping)

    @property
    def _clustering_columns(self) -> tuple[str, ...]:
        return clustering.logical_names(self.metadata, self._keys)

    @property
    def _redefines(self) -> bool:
        before = self.snapshot.metadata.action if self.snapshot else None
        return before != self.metadata.action or self._keys != self._stored_keys

    def _stage_state(
        self, base: Snapshot | None, leaving: Sequence[DataFile], coming: Sequence[DataFile]
    ) -> None:
        """A state records its version and files, so it is staged again after a compaction."""
        if self.state is None:
            return
        if earlier := self.applications.get(STATE_APP):
            self._staging.drop(state_path(earlier))
        files = [*_without(base, leaving), *coming]
        restored = set(self._restored)
        new_files = [file for file in coming if file not in restored]
        self.applications[STATE_APP] = self.state.stage(self.put, base, files, new_files)

    def _uses(self, feature: str, switch: str) -> bool:
        return self.metadata.is_on(switch) and feature in writer_features(self._protocol)

    def _add(self, rows: pl.DataFrame) -> pl.DataFrame:
        fitted = self.fit(rows)
        check_rows(self.metadata, fitted)
        self._data.write(fitted)
        self.rows_added += fitted.height
        return fitted

    def _kill(self, located: pl.DataFrame) -> None:
        self._dying.add(located)
        self.rows_removed += located.height

    def _record(self, rows: pl.DataFrame, kind: str) -> None:
        if self.has_feed:
            if self._has_unrecorded:
                raise AssertionError("A commit's change files must hold all of its changes.")
            self._records_changes = True
            self._changes.write(rows.with_columns(pl.lit(kind).alias(CHANGE_TYPE)))

    def _settle_files(self) -> tuple[list[DataFile], list[DataFile]]:
        """Turn dead positions into vectors or rewritten files. Gives what is added and removed."""
        use_vectors = self._uses("deletionVectors", properties.DELETION_VECTORS)
        marked, rewritten = self._dying.fates(use_vectors=use_vectors)
        for file in rewritten:
            for rows in self._dying.survivors(self._reader, file):
                self._data.write(rows)
        added = [*self._restored, *self._finished, *self._data.close()]
        added += with_vectors(self.log, marked, self.put)
        return added, [*self._removed, *self._dying.touched]

    def _commit_time(self, base: Snapshot | None) -> int:
        previous = self.log.commit_time_ms(base.commit) if base and base.commit else 0
        return max(clock.now_ms(), previous + 1)

    def _definition(self, version: int, now: int) -> Iterator[Json]:
        metadata, before, switch = self.metadata, self.snapshot, properties.COMMIT_TIMESTAMPS
        if before and metadata.is_on(switch) and not before.metadata.is_on(switch):
            metadata = metadata.with_properties(
                {
                    "delta.inCommitTimestampEnablementVersion": str(version),
                    "delta.inCommitTimestampEnablementTimestamp": str(now),
                }
            )
        if before is None or before.protocol != self._protocol:
            yield {"protocol": self._protocol}
        yield {"metaData": {k: v for k, v in metadata.action.items() if v is not None}}
        if self._keys != self._stored_keys:
            yield clustering.domain_action(self._keys)


def _without(snapshot: Snapshot | None, leaving: Sequence[DataFile]) -> list[DataFile]:
    gone = {file.path for file in leaving}
    return [file for file in (snapshot.files if snapshot else ()) if file.path not in gone]
