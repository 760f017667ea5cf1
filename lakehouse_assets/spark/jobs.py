"""Tasks that each stage files for one table, and the driver's transaction that takes them over."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import polars as pl

from lakehouse_assets.delta.actions import DataFile, Json
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.transaction import Share, Transaction
from lakehouse_assets.errors import DataError
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.scans import spread_files, spread_parts
from lakehouse_assets.spark.spread import Spread
from lakehouse_assets.spark.stages import agree, final_stage

Value = TypeVar("Value")

_ATTEMPTS = 3


class Jobs:
    def __init__(self, cluster: Cluster, transaction: Transaction) -> None:
        self.cluster, self.transaction = cluster, transaction
        self._task_bytes = cluster.task_bytes

    def tasks_for(self, *spreads: Spread) -> int:
        """How many tasks should share these rows after an exchange."""
        by_size = math.ceil(sum(each.size for each in spreads) / self._task_bytes)
        return max(by_size, *(each.tasks for each in spreads))

    def scan(self, snapshot: Snapshot, columns: Sequence[str] | None = None) -> Spread:
        names = snapshot.metadata.schema.names() if columns is None else columns
        log, files = snapshot.log, snapshot.files
        return spread_files(log, snapshot.metadata, files, names, self._task_bytes)

    def scan_written(self, files: Sequence[DataFile], columns: Sequence[str]) -> Spread:
        log, metadata = self.transaction.log, self.transaction.metadata
        return spread_files(log, metadata, files, columns, self._task_bytes)

    def run(
        self, spreads: Sequence[Spread], work: Callable[..., Value]
    ) -> list[tuple[Value, Share]]:
        """Each task calls `work` with a transaction of its own, and its rows of each spread.

        Spark gives one attempt's result for each task. The files of the others are never named.
        """
        begin = self.transaction.branching()

        def staged(*frames: pl.LazyFrame) -> tuple[Value, Share]:
            with begin() as transaction:
                return work(transaction, *frames), transaction.hand_over()

        for _ in range(_ATTEMPTS):
            outcomes = self.cluster.run(final_stage(spreads, staged))
            results = [each.value for each in outcomes if each.error is None]
            error = next((each.error for each in outcomes if each.error), None)
            is_sound = agree(outcomes)
            # Leaving a transaction that has not been committed removes what it took over.
            with begin() as refuse:
                for _, share in results:
                    (self.transaction if is_sound and not error else refuse).take_over(share)
            if is_sound and error:
                raise error
            if is_sound:
                return results
        raise DataError(
            f"its function gives other rows at each call, and Spark had to repeat tasks in each "
            f"of {_ATTEMPTS} attempts. Nothing was committed. Try again, or make it repeatable."
        )

    def keep(self, spread: Spread, keys: Sequence[str] = ()) -> tuple[Spread, list[Json]]:
        """Write the rows as helper state. Gives them as read from there, and the state's parts."""

        def write(transaction: Transaction, rows: pl.LazyFrame) -> Sequence[Json]:
            return KeyedRows(transaction.log, keys).replacing(transaction, rows.collect()).parts

        results = self.run([spread], write)
        sized = [(part, share.sizes[part["path"]]) for parts, share in results for part in parts]
        read = spread_parts(self.transaction.log, spread.schema, sized, self._task_bytes)
        # Even an empty file has a size, which must not count against a broadcast.
        size = sum(size for part, size in sized if part["rows"])
        return replace(read, size=size), as_one_part([parts for parts, _ in results])


def as_one_part(of_tasks: Sequence[Sequence[Json]]) -> list[Json]:
    """The tasks' keys are disjoint, so their parts are pieces of one, and hide nothing."""
    pieces = [piece for parts in of_tasks for piece in parts]
    if len(pieces) < 2:
        return pieces
    return [{"rows": sum(piece["rows"] for piece in pieces), "pieces": pieces}]
