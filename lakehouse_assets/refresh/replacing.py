"""Replacing all of a table's rows, so that its change feed shows only those that differ."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from lakehouse_assets.algebra.multisets import Change, by_sign, weigh
from lakehouse_assets.delta.merging import check_unique
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import StateDraft
from lakehouse_assets.delta.transaction import Rows, Transaction
from lakehouse_assets.refresh.decisions import Decision
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target

UNIQUE_KEYS_ADVICE = "The table declares it unique in keys: mend the function, or drop keys."

_VALUES_AT_ONCE = 100_000_000


def replace_rows(
    target: Target,
    rows: Rows,
    keys: Sequence[str],
    state: Callable[[Transaction], StateDraft],
    decision: Decision,
) -> Done:
    schema, stored = rows.collect_schema(), target.snapshot
    with target.replacing(schema, keys) as transaction:
        transaction.swap_files(stored.files if stored else ())
        transaction.insert(rows)
        if keys:
            written = transaction.written_rows().select(keys).collect()
            check_unique(target.name, written, UNIQUE_KEYS_ADVICE)
        if stored and stored.files and stored.metadata.schema == transaction.metadata.schema:
            _declare_differences(transaction, stored, keys)
        same_shape = stored and stored.metadata.struct == transaction.metadata.struct
        is_same = not (transaction.rows_added or transaction.rows_removed)
        if not (is_same and same_shape) or target.has_other_partitioning:
            transaction.state = state(transaction)
            return committed(transaction, decision)
    # The rows are as they were: the new files are gone again, and only the cursors move.
    with target.extending({}) as transaction:
        transaction.state = state(transaction)
        return committed(transaction, decision)


def differences(
    new: pl.LazyFrame, old: pl.LazyFrame, rows: int, keys: Sequence[str] = ()
) -> Iterator[Change]:
    """The change from `old` to `new`, in as many parts as memory asks for. `rows` counts both."""
    columns = new.collect_schema().names()
    parts = rows * len(columns) // _VALUES_AT_ONCE + 1
    for part in range(parts):
        chosen = pl.struct(keys or columns).hash() % parts == part if parts > 1 else pl.lit(True)
        yield by_sign(weigh(new.filter(chosen), old.filter(chosen)).collect())


def _declare_differences(transaction: Transaction, stored: Snapshot, keys: Sequence[str]) -> None:
    total = transaction.rows_added + transaction.rows_removed
    changes = differences(transaction.written_rows(), scan(stored), total, keys)
    for number, change in enumerate(changes):
        if number == 0:
            if not keys and change.added.height + change.removed.height == total:
                return  # No row stayed, so the files themselves are the change.
            transaction.forget_change()
        transaction.declare_change(change, keys)
