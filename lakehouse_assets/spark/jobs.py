"""Spark jobs whose tasks stage files, which the driver's transaction then commits."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows, as_one_part
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ClusterError, DataError
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.distributed_frame import DistributedFrame
from lakehouse_assets.spark.partitioning import columns_as_keys, has_plain_order, hash_of, range_of
from lakehouse_assets.spark.scans import spread_files, spread_parts
from lakehouse_assets.spark.stages import agree, final_stage
from lakehouse_assets.state.records import Parts
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.store import fetch_each
from lakehouse_assets.storage.store_protocol import Store

Value = TypeVar("Value")

_ATTEMPTS = 3
_SAMPLE_KEYS = 100


@dataclass(frozen=True)
class Share:
    """What one task has staged for the driver's commit."""

    files: Sequence[DataFile]
    change_files: Sequence[DataFile]
    sizes: Mapping[str, int]
    """The bytes of those files and of its state files, by path."""
    rows_added: int
    rows_removed: int


class Jobs:
    """Runs Spark jobs whose tasks stage files for one transaction."""

    def __init__(self, cluster: Cluster, transaction: Transaction) -> None:
        self.cluster, self.transaction = cluster, transaction
        self._task_bytes = cluster.task_bytes

    @property
    def begin(self) -> Callable[[], Transaction]:
        """A picklable function that begins a transaction which stages files like the driver's."""
        log, metadata = self.transaction.log, self.transaction.metadata
        order_by, keys = self.transaction.order_by, self.transaction.clustering_keys

        def begin() -> Transaction:
            transaction = Transaction(log, None, metadata, order_by=order_by)
            transaction.cluster_by(clustering.logical_names(metadata, keys))
            return transaction

        return begin

    def tasks_for(self, *spreads: DistributedFrame) -> int:
        """How many tasks should share these rows after an exchange."""
        by_size = math.ceil(sum(each.size for each in spreads) / self._task_bytes)
        return max(by_size, *(each.tasks for each in spreads))

    def scan(self, snapshot: Snapshot, columns: Sequence[str] | None = None) -> DistributedFrame:
        names = snapshot.metadata.schema.names() if columns is None else columns
        log, files = snapshot.log, snapshot.files
        return spread_files(log, snapshot.metadata, files, names, self._task_bytes)

    def scan_written(self, files: Sequence[DataFile], columns: Sequence[str]) -> DistributedFrame:
        log, metadata = self.transaction.log, self.transaction.metadata
        return spread_files(log, metadata, files, columns, self._task_bytes)

    def run(
        self, spreads: Sequence[DistributedFrame], work: Callable[..., Value]
    ) -> list[tuple[Value, Share]]:
        """Each task calls `work` with a transaction of its own, and its rows of each spread.

        Spark gives one attempt's result for each task. The files of the others are never named.
        """
        begin = self.begin

        def staged(*frames: pl.LazyFrame) -> tuple[Value, Share]:
            with begin() as transaction:
                return work(transaction, *frames), _hand_over(transaction)

        for _ in attempts(_ATTEMPTS):
            outcomes = self.cluster.run(final_stage(spreads, staged))
            results = [each.value for each in outcomes if each.error is None]
            error = next((each.error for each in outcomes if each.error), None)
            is_sound = agree(outcomes)
            # Leaving a transaction that has not been committed removes what it took over.
            with begin() as refuse:
                for _, share in results:
                    _take_over(self.transaction if is_sound and not error else refuse, share)
            if is_sound and error:
                raise error
            if is_sound:
                _check_arrived(self.transaction.log.store, [share for _, share in results])
                return results
        raise DataError(
            f"its function gives other rows at each call, and Spark had to repeat tasks in each "
            f"of {_ATTEMPTS} attempts. Nothing was committed. Try again, or make it repeatable."
        )

    def in_ranges(self, spread: DistributedFrame, keys: Sequence[str]) -> DistributedFrame:
        """Shuffle rows by key: by range if the keys have an order, and else by hash.

        Ranges take a pass over the keys, but let a later lookup open one file.
        """
        tasks = self.tasks_for(spread)
        if tasks == 1 or not all(has_plain_order(spread.schema[name]) for name in keys):
            return spread.shuffled(hash_of(columns_as_keys(spread.schema, keys)), tasks)

        def sample(_: Transaction, rows: pl.LazyFrame) -> tuple[pl.DataFrame, int]:
            found = rows.select(keys).collect()
            return found.sample(min(_SAMPLE_KEYS, found.height), seed=0), found.height

        samples = [each for each, _ in self.run([spread], sample)]
        return spread.shuffled(range_of(samples, tasks), tasks)

    def keep(
        self, spread: DistributedFrame, keys: Sequence[str] = ()
    ) -> tuple[DistributedFrame, Parts]:
        """Write the rows as state. Returns a scan of what was written, and the state's parts."""
        kept, pieces = self._write_pieces(spread, keys)
        if kept.tasks > 1 and keys and all(has_plain_order(kept.schema[name]) for name in keys):
            scattered = pieces
            kept, pieces = self._write_pieces(self.in_ranges(kept, keys), keys)
            for piece in scattered:
                self.transaction.log.store.delete(piece.path)
        if not pieces:
            pieces = _put(self.transaction, keys, pl.DataFrame(schema=spread.schema))
        return kept, as_one_part(pieces)

    def _write_pieces(
        self, spread: DistributedFrame, keys: Sequence[str]
    ) -> tuple[DistributedFrame, Parts]:
        def write(transaction: Transaction, rows: pl.LazyFrame) -> Parts:
            found = rows.collect()
            return _put(transaction, keys, found) if found.height else ()

        results = self.run([spread], write)
        sized = [(piece, share.sizes[piece.path]) for own, share in results for piece in own]
        read = spread_parts(self.transaction.log, spread.schema, sized, self._task_bytes)
        return read, tuple(piece for piece, _ in sized)


def _hand_over(task: Transaction) -> Share:
    """End a task's transaction without a commit. Its files are durable, and stay."""
    task.finish_files()
    change_files = task.change_writer.close()
    task.staging.make_durable()
    task.staging.may_be_committed = True
    return Share(
        task.files.added, change_files, task.staging.sizes, task.rows_added, task.rows_removed
    )


def _take_over(transaction: Transaction, share: Share) -> None:
    transaction.staging.adopted |= share.sizes
    transaction.files.added += share.files
    transaction.files.change_files += share.change_files
    transaction.rows_added += share.rows_added
    transaction.rows_removed += share.rows_removed


def _check_arrived(store: Store, shares: Sequence[Share]) -> None:
    """Check that the driver sees a file of each task: a path may differ between machines."""
    paths = [min(share.sizes) for share in shares if share.sizes]
    for path, is_there in zip(paths, fetch_each(store, store.can_read, paths), strict=True):
        if not is_there:
            raise ClusterError(
                f"an executor wrote {store.url(path)}, and the driver does not find it. Nothing "
                "was committed. Put the root in a bucket or a folder that all machines share."
            )


def _put(transaction: Transaction, keys: Sequence[str], rows: pl.DataFrame) -> Parts:
    return KeyedRows(transaction.log, keys).replacing(transaction, rows).parts
