"""Comparing a table's new rows with its old ones on Spark, a hash bucket at a time."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations import overwriting
from lakehouse_assets.delta.operations.merging import UNIQUE_KEYS_ADVICE, check_unique
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import Change, by_sign, weigh
from lakehouse_assets.spark.distributed_frame import DistributedFrame
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.partitioning import columns_as_keys, hash_of


def by_columns(
    jobs: Jobs, spreads: Sequence[DistributedFrame], names: Sequence[str]
) -> list[DistributedFrame]:
    """Shuffle the frames so that rows which agree in these columns meet in one task."""
    if not names:
        return [each.shuffled(None, 1) for each in spreads]
    tasks = jobs.tasks_for(*spreads)
    return [each.shuffled(hash_of(columns_as_keys(each.schema, names)), tasks) for each in spreads]


def change_between(new: pl.LazyFrame, old: pl.LazyFrame) -> Change:
    """The change from `old` to `new`, in one go, since a bucket fits in memory."""
    return by_sign(weigh(new, old).collect())


def supersede(jobs: Jobs, written: Sequence[DataFile], keys: Sequence[str], *, check: bool) -> None:
    """Make the files that tasks have written the table's only ones, comparing them on Spark."""
    overwriting.supersede(
        jobs.transaction, keys, check=check, compare=partial(_compare, jobs, written)
    )


def _compare(
    jobs: Jobs,
    written: Sequence[DataFile],
    transaction: Transaction,
    stored: Snapshot | None,
    keys: Sequence[str],
    check: bool,
) -> bool:
    table, columns = transaction.metadata.table, transaction.metadata.schema.names()

    def task(own: Transaction, new: pl.LazyFrame, old: pl.LazyFrame | None = None) -> None:
        if check:
            check_unique(table, new.select(keys).collect(), UNIQUE_KEYS_ADVICE)
        if old is not None:
            overwriting.declare_change(own, change_between(new, old), keys)

    if stored:
        sides = [jobs.scan_written(written, columns), jobs.scan(stored)]
        overwriting.forget_change(transaction)
        jobs.run(by_columns(jobs, sides, keys or columns), task)
    elif check:
        jobs.run(by_columns(jobs, [jobs.scan_written(written, keys)], keys), task)
    return stored is not None
