"""Replacing all of a table's rows, so that its change feed shows only those that differ."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.algebra.multisets import Change, by_sign, differs, weigh
from lakehouse_assets.algebra.slicing import slices
from lakehouse_assets.delta.merging import UNIQUE_KEYS_ADVICE, check_unique
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.transaction import Rows, Transaction


def replace_rows(transaction: Transaction, rows: Rows) -> None:
    transaction.insert(rows)
    supersede(transaction)


def supersede(transaction: Transaction, keys: Sequence[str] = (), *, check: bool = True) -> None:
    """Make the rows that have been inserted the table's only ones.

    Rows that keep their `keys` show as updates. `check` sees that no key occurs twice.
    """
    stored, metadata = transaction.snapshot, transaction.metadata
    transaction.concerns = list
    transaction.swap_files(stored.files if stored else ())
    if keys and check:
        written, height = transaction.written_rows().select(keys), transaction.rows_added
        # Telling values apart takes several times their own memory.
        for chosen in slices(written, height, 4 * height * len(keys), keys).filters:
            check_unique(metadata.table, written.filter(chosen).collect(), UNIQUE_KEYS_ADVICE)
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
    cut = slices(old, rows // 2, rows * len(columns), keys or columns)
    for chosen in cut.filters:
        sides = new.filter(chosen), old.filter(chosen)
        if cut.column is not None:
            sides = _less_equal_pairs(cut.column, *pl.collect_all(sides))
        yield by_sign(weigh(*sides).collect())


def _less_equal_pairs(
    column: str, new: pl.DataFrame, old: pl.DataFrame
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Comparing rows side by side is many times cheaper than grouping them."""
    if new.height == old.height:
        new, old = (it if it[column].is_sorted() else it.sort(column) for it in (new, old))
        unequal = differs(new, old.select(new.columns))
        new, old = new.filter(unequal), old.filter(unequal)
    return new.lazy(), old.lazy()
