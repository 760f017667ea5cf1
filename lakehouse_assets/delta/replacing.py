"""Replacing all of a table's rows, so that its change feed shows only those that differ."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.algebra.multisets import Change, by_sign, weigh
from lakehouse_assets.delta.merging import UNIQUE_KEYS_ADVICE, check_unique
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.transaction import Rows, Transaction

_VALUES_AT_ONCE = 100_000_000


def replace_rows(transaction: Transaction, rows: Rows, keys: Sequence[str] = ()) -> None:
    """`keys` must be unique; rows that keep theirs show as updates."""
    transaction.insert(rows)
    supersede(transaction, keys)


def supersede(transaction: Transaction, keys: Sequence[str] = ()) -> None:
    """Make the rows that have been inserted the table's only ones."""
    stored, metadata = transaction.snapshot, transaction.metadata
    transaction.concerns = list
    transaction.swap_files(stored.files if stored else ())
    if keys:
        written = transaction.written_rows().select(keys).collect()
        check_unique(metadata.table, written, UNIQUE_KEYS_ADVICE)
    if not (stored and stored.files and transaction.has_feed):
        return
    if (stored.metadata.struct, stored.metadata.partition_by) != (
        metadata.struct,
        metadata.partition_by,
    ):
        return
    total = transaction.rows_added + transaction.rows_removed
    changes = differences(transaction.written_rows(), scan(stored), total, keys)
    for number, change in enumerate(changes):
        if number == 0:
            if not keys and change.added.height + change.removed.height == total:
                return  # No row stayed, so the files themselves are the change.
            transaction.forget_change()
        transaction.declare_change(change, keys)
    if not (transaction.rows_added or transaction.rows_removed):
        transaction.keep_files()


def differences(
    new: pl.LazyFrame, old: pl.LazyFrame, rows: int, keys: Sequence[str] = ()
) -> Iterator[Change]:
    """The change from `old` to `new`, in as many parts as memory asks for. `rows` counts both."""
    columns = new.collect_schema().names()
    parts = rows * len(columns) // _VALUES_AT_ONCE + 1
    for part in range(parts):
        chosen = pl.struct(keys or columns).hash() % parts == part if parts > 1 else pl.lit(True)
        yield by_sign(weigh(new.filter(chosen), old.filter(chosen)).collect())
