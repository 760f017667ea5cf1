"""Running a write again when its commit conflicts by file, but not by row."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import IS_ADDED, Changes
from lakehouse_assets.delta.state.files import STATE_APP
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError, DeclarationError
from lakehouse_assets.ivm.algebra.multisets import consolidate
from lakehouse_assets.storage.backoff import attempts

IdempotencyKey = tuple[str, int]
ReadFilter = Callable[[pl.LazyFrame], pl.LazyFrame]
"""A write's read predicate: it filters a concurrent commit's changes to the rows that it read."""

_ATTEMPTS = 25


def write(
    log: Log,
    operation: str,
    parameters: Mapping[str, str],
    work: Callable[[Transaction, Snapshot], None],
    key: IdempotencyKey | None = None,
    *,
    define: Callable[[Snapshot], Metadata] = lambda snapshot: snapshot.metadata,
    reads: ReadFilter | None = None,
    order_by: Sequence[str] = (),
) -> int:
    """Run `work` in a transaction and commit it, retrying conflicts. Returns the version."""
    keys = _checked(log, key)
    with explained(log.name):
        snapshot, before = load_snapshot(log), None
        for is_last in attempts(_ATTEMPTS):
            if before is not None:
                snapshot = load_snapshot(log)
            if key and snapshot.transactions.get(key[0], key[1] - 1) >= key[1]:
                break
            if before is not None and reads is not None:
                _check_rows_unchanged(before, snapshot, reads)
            with Transaction(log, snapshot, define(snapshot), order_by=order_by) as txn:
                txn.applications |= keys
                work(txn, snapshot)
                try:
                    return txn.commit(operation, parameters).version
                except ConflictError:
                    if is_last:
                        raise
                    before = snapshot
        return snapshot.version


def _checked(log: Log, key: IdempotencyKey | None) -> dict[str, int]:
    match key:
        case None:
            return {}
        case (str(writer), int(number)) if writer not in ("", STATE_APP) and abs(number) < 2**63:
            return {writer: int(number)}
    raise DeclarationError(
        f"{log.name}: idempotency_key is {key!r}. Pass a name of your own and a 64-bit "
        'number that grows, as in ("nightly-load", 42).'
    )


def everything(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The read predicate of a write that depends on every row."""
    return rows


def _check_rows_unchanged(before: Snapshot, now: Snapshot, reads: ReadFilter) -> None:
    if now.metadata.id != before.metadata.id:
        raise ConflictError(f"{now.name}: the table was replaced meanwhile. Nothing was written.")
    columns = now.metadata.schema.names()
    for version in range(before.version + 1, now.version + 1):
        commit = now.log.commit(version)
        if not commit.changes_data:
            continue
        if reads is not everything:
            feed = Changes(now, version, version).scan().select(*columns, CHANGE_TYPE)
            rows = reads(feed).collect()
            sides = (rows.filter(side).select(columns) for side in (IS_ADDED, ~IS_ADDED))
            if consolidate(*sides).is_empty:
                continue
        raise ConflictError(
            f"{now.name}: {commit} was committed after this write read version {before.version}, "
            "and changed rows that this write depends on. Nothing was written. Run it again to "
            "apply it to the rows as they are now."
        )
