"""The public handle on a Delta table."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from lakehouse_assets.delta.damage import noting_reads
from lakehouse_assets.delta.failures import explained, explained_scan
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import check_whole, history, past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot, check_version, existing, load_snapshot
from lakehouse_assets.delta.operations import delete_update, merging, restoring
from lakehouse_assets.delta.operations.overwriting import replace_rows
from lakehouse_assets.delta.optimize import optimizing
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.protocol.schema_enforcement import fit, missing_parts
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state import claims
from lakehouse_assets.delta.transaction.retrying import (
    IdempotencyKey,
    ReadFilter,
    everything,
    write,
)
from lakehouse_assets.delta.transaction.transaction import Rows, Transaction
from lakehouse_assets.delta.vacuum import vacuuming
from lakehouse_assets.errors import DataError, DeclarationError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import having_keys
from lakehouse_assets.ivm.polars_plan.expressions.columns import is_row_wise, without_selectors
from lakehouse_assets.model.names import column_names

_logger = logging.getLogger(__name__)


class Table:
    """A Delta table, always at its latest version. Get one from `Lakehouse.table` or `.create`.

    Each write is one commit, and returns the table's version afterwards. A write whose
    `idempotency_key=(writer, number)` is not above that writer's last does nothing.
    """

    def __init__(self, log: Log) -> None:
        self._log = log

    def __repr__(self) -> str:
        return f"<Table {self._log.name}>"

    @property
    def uri(self) -> str:
        return self._log.store.uri

    @property
    def version(self) -> int:
        with explained(self._log.name):
            return existing(self._log).latest

    def history(self) -> pl.DataFrame:
        """One row for each commit that the log still has, newest first."""
        with explained(self._log.name):
            return history(self._log)

    def scan(
        self, version: int | None = None, timestamp: datetime | str | None = None
    ) -> pl.LazyFrame:
        """The rows now, at a version, or at a time (UTC unless it says otherwise)."""
        with explained(self._log.name):
            if version is None and timestamp is None:
                return skipping_scan(load_snapshot(self._log))
            return skipping_scan(past_snapshot(self._log, version, timestamp))

    def changes(self, start: int, end: int | None = None) -> pl.LazyFrame:
        """The change feed of the versions `start` to `end`, both included."""
        with explained(self._log.name):
            check_version(self._log, start)
            snapshot = load_snapshot(self._log, end)
            if not 0 <= start <= snapshot.version:
                listing = self._log.listing()
                raise HistoryError(
                    f"{snapshot.name}: there are no changes from version {start} to version "
                    f"{snapshot.version}. The log has versions {listing.oldest_commit} to "
                    f"{listing.latest}."
                )
            changes = Changes(snapshot, start, as_feed=True)
            changes.check()
            with noting_reads() as read:
                return explained_scan(changes.scan(), read)

    def append(
        self,
        frame: Rows,
        merge_schema: bool = False,
        *,
        idempotency_key: IdempotencyKey | None = None,
    ) -> int:
        """Add rows. A nullable column that they lack is null."""
        return write(
            self._log,
            "WRITE",
            {"mode": "Append"},
            lambda transaction, _: transaction.insert(frame),
            idempotency_key,
            define=self._evolving(frame, merge_schema),
        )

    def overwrite(
        self,
        frame: Rows,
        where: pl.Expr | None = None,
        *,
        merge_schema: bool = False,
        idempotency_key: IdempotencyKey | None = None,
    ) -> int:
        """Replace all rows, or those that `where` picks; the new rows must then satisfy it."""

        def work(transaction: Transaction, snapshot: Snapshot) -> None:
            if where is None:
                replace_rows(transaction, frame)
            else:
                delete_update.overwrite_where(transaction, snapshot, frame, where)

        return write(
            self._log,
            "WRITE",
            {"mode": "Overwrite"} | ({} if where is None else {"predicate": str(where)}),
            work,
            idempotency_key,
            define=self._evolving(frame, merge_schema),
            reads=everything if where is None else self._picked_by(where),
        )

    def upsert(
        self,
        frame: Rows,
        keys: str | Sequence[str],
        *,
        merge_schema: bool = False,
        idempotency_key: IdempotencyKey | None = None,
    ) -> int:
        """Replace the rows that have these rows' keys, and add the rest."""
        name, by = self._log.name, column_names(keys, f"{self._log.name}: keys")
        if not by:
            raise DeclarationError(f"{name}: upsert needs at least one column in keys.")
        wanted: list[pl.DataFrame] = []

        def work(transaction: Transaction, _: Snapshot) -> None:
            rows = frame.lazy().collect()
            if rows.width == 0:
                return
            merging.check_keys(name, rows, by)
            fitted = transaction.fit(rows)
            if missing := list(missing_parts(pl.Struct(rows.schema), pl.Struct(fitted.schema))):
                raise DataError(
                    f'{name}: column "{missing[0]}" is not in the rows, and an upsert replaces '
                    "whole rows. Add it, or use update() to change some columns."
                )
            wanted[:] = [fitted.select(by)]
            merging.check_unique(name, wanted[0], "Keep one row for each key.")
            merging.merge(transaction, fitted.with_columns(**{merging.IS_DELETE: False}), by)

        return write(
            self._log,
            "MERGE",
            {"keys": json.dumps(by)},
            work,
            idempotency_key,
            define=self._evolving(frame, merge_schema),
            reads=lambda rows: having_keys(rows, wanted[0]) if wanted else rows.clear(),
            order_by=by,
        )

    def update(
        self,
        where: pl.Expr,
        set: Mapping[str, Any],
        *,
        idempotency_key: IdempotencyKey | None = None,
    ) -> int:
        """Give columns new values, in the rows that `where` picks. A plain value is a literal."""
        if not isinstance(set, Mapping):
            raise DeclarationError(
                f'{self._log.name}: set takes columns and values, as in set={{"amount": 0}}.'
            )
        values = {k: v if isinstance(v, pl.Expr) else pl.lit(v) for k, v in set.items()}
        reads = self._picked_by(where, *values.values())

        def work(transaction: Transaction, snapshot: Snapshot) -> None:
            if unknown := [name for name in values if name not in snapshot.metadata.schema]:
                raise DataError(
                    f'{snapshot.name}: set names the column "{unknown[0]}", which is not among '
                    f"the table's: {snapshot.metadata.schema.names()}."
                )
            delete_update.update_where(transaction, snapshot, where, values)

        return write(
            self._log, "UPDATE", {"predicate": str(where)}, work, idempotency_key, reads=reads
        )

    def delete(self, where: pl.Expr, *, idempotency_key: IdempotencyKey | None = None) -> int:
        """Remove the rows for which `where` is true."""
        return write(
            self._log,
            "DELETE",
            {"predicate": str(where)},
            lambda transaction, snapshot: delete_update.delete_where(transaction, snapshot, where),
            idempotency_key,
            reads=self._picked_by(where),
        )

    def restore(
        self,
        version: int | None = None,
        timestamp: datetime | str | None = None,
        replay: bool = True,
        *,
        idempotency_key: IdempotencyKey | None = None,
    ) -> int:
        """Commit an earlier version's rows and schema again.

        A dataset then takes in again what it consumed since, unless `replay` is false.
        """
        if version is None and timestamp is None:
            raise DeclarationError(f"{self._log.name}: restore needs a version or a timestamp.")
        with explained(self._log.name):
            target = past_snapshot(self._log, version, timestamp)
        with explained(self._log.name), claims.restoring(self._log, target.version):
            check_whole(target)  # Again, now that no vacuum can take its files.
            return write(
                self._log,
                "RESTORE",
                {"version": str(target.version), "replay": str(replay).lower()},
                lambda transaction, now: restoring.restore(transaction, now, target, replay=replay),
                idempotency_key,
                define=lambda now: restoring.restored_metadata(now, target),
                reads=everything,
            )

    def resume(self, *, restored_to: int | None = None) -> int:
        """Let a dataset go on that stopped because another writer's commits have expired.

        If one of those was a restore, `restored_to` is the version that it went back to.
        """
        if restored_to is not None:
            check_version(self._log, restored_to)
        return write(
            self._log,
            "RESUME",
            {} if restored_to is None else {"version": str(restored_to)},
            lambda transaction, now: restoring.resume(transaction, now, restored_to),
        )

    def optimize(
        self,
        zorder_by: str | Sequence[str] = (),
        *,
        where: pl.Expr | None = None,
        full: bool = False,
    ) -> int:
        """Merge small files, fold deletion vectors in, and cluster what is not clustered yet.

        `where` picks partitions. `full` clusters all of a clustered table again.
        """
        by = column_names(zorder_by, f"{self._log.name}: zorder_by")
        return optimizing.optimize(self._log, zorder_by=by, where=where, full=full).version

    def purge(self, *, where: pl.Expr | None = None) -> int:
        """Rewrite just the files that have deletion vectors. `where` picks partitions."""
        return optimizing.purge(self._log, where=where).version

    def cluster_by(self, columns: str | Sequence[str]) -> int:
        """Set the columns that `optimize` clusters by; none stops it. No row is rewritten."""
        by = column_names(columns, f"{self._log.name}: cluster_by")
        parameters = {"clusterBy": json.dumps(by)}
        return write(self._log, "CLUSTER BY", parameters, lambda txn, _: txn.cluster_by(by))

    def vacuum(
        self, retain: timedelta | None = None, force: bool = False, dry_run: bool = False
    ) -> list[str]:
        """Delete the files that no version inside the retention and no consumer needs.

        Gives their paths. `retain` defaults to the table's own, and needs `force` below 7 days.
        """
        done = vacuuming.vacuum(self._log, retain, force=force, dry_run=dry_run)
        for hold in done.holds:
            _logger.warning("%s: %s", self._log.name, hold.reason)
        return [file.path for file in done.files]

    def _evolving(self, frame: Rows, merge_schema: bool) -> Callable[[Snapshot], Metadata]:
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
            raise DeclarationError(
                f"{self._log.name}: the rows are a {type(frame).__name__}. "
                "Pass a Polars DataFrame or LazyFrame."
            )

        def define(snapshot: Snapshot) -> Metadata:
            metadata, schema = snapshot.metadata, frame.collect_schema()
            metadata = metadata.with_added_columns(schema) if merge_schema else metadata
            fit(snapshot.name, pl.DataFrame(schema=schema), metadata.schema)
            return metadata

        return define

    def _picked_by(self, where: pl.Expr, *values: pl.Expr) -> ReadFilter:
        if not isinstance(where, pl.Expr):
            raise DeclarationError(
                f"{self._log.name}: where is {where!r}. Pass a Polars expression, such as "
                'pl.col("id") == 7, or pl.lit(True) for all rows.'
            )

        def narrow(rows: pl.LazyFrame) -> pl.LazyFrame:
            schema = rows.drop(CHANGE_TYPE).collect_schema()
            if all(is_row_wise(each, schema) for each in (where, *values)):
                return rows.filter(without_selectors(where, schema))
            return rows

        return narrow
