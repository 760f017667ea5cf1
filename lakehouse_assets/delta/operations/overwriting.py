"""Overwriting a whole table, so that its change feed shows only the rows that differ."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import UNIQUE_KEYS_ADVICE, check_unique
from lakehouse_assets.delta.scan.changes import AFTER_UPDATE, BEFORE_UPDATE, DELETE, INSERT
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.transaction.transaction import Rows, Transaction
from lakehouse_assets.ivm.algebra.multisets import (
    Change,
    by_sign,
    having_keys,
    lacking_keys,
    weigh,
    without_equal_pairs,
)
from lakehouse_assets.memory.spill import Spill

_IS_NEW = "__lh_is_new"

Compare = Callable[[Transaction, Snapshot | None, Sequence[str], bool], bool]
"""Checks the new rows' keys if asked to, and declares their change from a snapshot if given one.

Returns whether it declared the change. It runs in this process, or on Spark.
"""


def replace_rows(transaction: Transaction, rows: Rows) -> None:
    transaction.insert(rows)
    supersede(transaction)


def supersede(
    transaction: Transaction,
    keys: Sequence[str] = (),
    *,
    check: bool = True,
    compare: Compare | None = None,
) -> None:
    """Make the rows that have been inserted the table's only ones.

    Rows that keep their `keys` show as updates. With `check`, a key that occurs twice is refused.
    """
    old, metadata = transaction.snapshot, transaction.metadata
    transaction.read_predicate = list
    transaction.swap_files(old.files if old else ())
    shape = metadata.struct, metadata.partition_by
    has_changes = old and old.files and transaction.has_feed
    if not (old and has_changes and (old.metadata.struct, old.metadata.partition_by) == shape):
        old = None
    is_declared = (compare or _compare)(transaction, old, keys, bool(keys) and check)
    if is_declared and not (transaction.rows_added or transaction.rows_removed):
        # The rows are as they were, so the old files stay.
        transaction.finish_files()
        for file in transaction.files.added:
            transaction.staging.drop(file.path)
        transaction.files.added.clear()
        transaction.files.removed.clear()


def forget_change(transaction: Transaction) -> None:
    """Stop counting the swapped files as the change, so that `declare_change` can state it."""
    transaction.rows_added = transaction.rows_removed = 0
    transaction.has_unrecorded = False


def declare_change(transaction: Transaction, change: Change, keys: Sequence[str]) -> None:
    """Count a change and write it to the feed. Rows on both sides of a key are updates."""
    sides = (
        (change.removed, change.added, BEFORE_UPDATE, DELETE),
        (change.added, change.removed, AFTER_UPDATE, INSERT),
    )
    for rows, others, if_paired, otherwise in sides:
        if keys:
            transaction.record(having_keys(rows, others.select(keys)), if_paired)
        transaction.record(lacking_keys(rows, others.select(keys)) if keys else rows, otherwise)
    transaction.rows_added += change.added.height
    transaction.rows_removed += change.removed.height


def _compare(
    transaction: Transaction, old: Snapshot | None, keys: Sequence[str], check: bool
) -> bool:
    if check:
        spill = Spill({name: transaction.metadata.schema[name] for name in keys})
        spill.extend(transaction.written_rows().select(keys))
        for written in spill.by_slice():
            check_unique(transaction.metadata.table, written, UNIQUE_KEYS_ADVICE)
    if old is None:
        return False
    total = transaction.rows_added + transaction.rows_removed
    for number, change in enumerate(differences(transaction.written_rows(), scan(old), keys)):
        if number == 0:
            if not keys and change.added.height + change.removed.height == total:
                return False  # No row stayed, so the files themselves are the change.
            forget_change(transaction)
        declare_change(transaction, change, keys)
    return True


def differences(new: pl.LazyFrame, old: pl.LazyFrame, keys: Sequence[str] = ()) -> Iterator[Change]:
    """The change from `old` to `new`, in slices that fit in memory. Each side is read once."""
    schema = new.collect_schema()
    spill = Spill({name: schema[name] for name in keys or schema})
    for rows, is_new in ((new, True), (old, False)):
        spill.extend(rows.select(*schema, pl.lit(is_new).alias(_IS_NEW)))
    for both in spill.by_slice():
        ours, theirs = (both.filter(it).drop(_IS_NEW) for it in (both[_IS_NEW], ~both[_IS_NEW]))
        if (column := spill.slices.column) is not None:
            ours, theirs = without_equal_pairs(ours, theirs, [column])
        yield by_sign(weigh(ours.lazy(), theirs.lazy()).collect())
