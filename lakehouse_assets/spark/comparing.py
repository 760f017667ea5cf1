"""Two sets of a table's rows, compared a bucket at a time."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.algebra.multisets import Change, by_sign, weigh
from lakehouse_assets.delta.actions import DataFile
from lakehouse_assets.delta.merging import UNIQUE_KEYS_ADVICE, check_unique
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.spark.buckets import columns_as_keys, hash_of
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.spread import Spread


def by_columns(jobs: Jobs, spreads: Sequence[Spread], names: Sequence[str]) -> list[Spread]:
    """Rows that agree in these columns meet in one task."""
    if not names:
        return [each.shuffled(None, 1) for each in spreads]
    tasks = jobs.tasks_for(*spreads)
    return [each.shuffled(hash_of(columns_as_keys(each.schema, names)), tasks) for each in spreads]


def change_between(new: pl.LazyFrame, old: pl.LazyFrame) -> Change:
    """A bucket fits in memory, so it is compared at once."""
    return by_sign(weigh(new, old).collect())


def supersede(jobs: Jobs, written: Sequence[DataFile], keys: Sequence[str], *, check: bool) -> None:
    """Make the files that tasks have written the table's only ones, as `replacing` does locally.

    With `check`, the keys are not yet known to be unique.
    """
    transaction = jobs.transaction
    stored, metadata = transaction.snapshot, transaction.metadata
    transaction.concerns = list
    transaction.swap_files(stored.files if stored else ())

    def compare(own: Transaction, new: pl.LazyFrame, old: pl.LazyFrame | None = None) -> None:
        if keys and check:
            check_unique(metadata.table, new.select(keys).collect(), UNIQUE_KEYS_ADVICE)
        if old is not None:
            own.declare_change(change_between(new, old), keys)

    has_old_rows = stored and stored.files and transaction.has_feed
    shape = metadata.struct, metadata.partition_by
    if stored and has_old_rows and (stored.metadata.struct, stored.metadata.partition_by) == shape:
        columns = metadata.schema.names()
        sides = [jobs.scan_written(written, columns), jobs.scan(stored)]
        transaction.forget_change()
        jobs.run(by_columns(jobs, sides, keys or columns), compare)
        if not (transaction.rows_added or transaction.rows_removed):
            transaction.keep_files()
    elif keys and check:
        jobs.run(by_columns(jobs, [jobs.scan_written(written, keys)], keys), compare)
