"""RESTORE, OPTIMIZE, REORG and VACUUM."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.optimize import optimizing
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.state.files import STATE_APP
from lakehouse_assets.delta.state.views import check_not_materialized
from lakehouse_assets.delta.table import Table
from lakehouse_assets.delta.transaction.rearranging import Optimized
from lakehouse_assets.delta.vacuum import vacuuming
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.sources import point_in_time
from lakehouse_assets.sql.dml.partition_filters import partition_filter
from lakehouse_assets.sql.statements.creates import match_columns
from lakehouse_assets.sql.statements.settings import RETENTION_CHECK


def restore(words: Words, context: Context) -> pl.DataFrame:
    words.accept("TABLE")
    name = words.name()
    words.accept("TO")
    kind = words.expect("VERSION AS OF", "TIMESTAMP AS OF").split()[0]
    when = words.value()
    words.end()
    log = context.table(name)
    with naming_table(log):
        check_not_materialized(load_snapshot(log), "which rows it has")
        before = load_snapshot(log)
        after = load_snapshot(
            log, Table(log).restore(*point_in_time(StatementCompiler(context), kind, when))
        )
    if STATE_APP in after.transactions and after.version != before.version:
        context.notes.append(
            f"{log.name}: its next refresh takes in again what it consumed since, and so undoes "
            "this. To hold a bronze or streaming table, use Table.restore(..., replay=False)."
        )
    removed, restored = _lacking(before, after), _lacking(after, before)
    return one_row(
        table_size_after_restore=_size(after.files),
        num_of_files_after_restore=len(after.files),
        num_removed_files=len(removed),
        num_restored_files=len(restored),
        removed_files_size=_size(removed),
        restored_files_size=_size(restored),
        version=after.version,
    )


def optimize(words: Words, context: Context) -> pl.DataFrame:
    name, full = words.name_or_path(), words.accept("FULL")
    where = words.value() if words.accept("WHERE") else None
    columns = words.listed(words.name) if words.accept("ZORDER BY") else []
    words.end()
    log = context.table(name)
    with naming_table(log):
        snapshot = load_snapshot(log)
        by = match_columns(columns, snapshot.metadata.schema.names())
        picked = None if where is None else partition_filter(context, snapshot, where)
        return _rewritten(log, optimizing.optimize(log, zorder_by=by, where=picked, full=full))


def reorg(words: Words, context: Context) -> pl.DataFrame:
    words.accept("TABLE")
    name = words.name()
    where = words.value() if words.accept("WHERE") else None
    words.expect("APPLY (")
    words.refuse("UPGRADE", "CHECKPOINT")
    words.expect("PURGE )")
    words.end()
    log = context.table(name)
    with naming_table(log):
        picked = None if where is None else partition_filter(context, load_snapshot(log), where)
        return _rewritten(log, optimizing.purge(log, where=picked))


def vacuum(words: Words, context: Context) -> pl.DataFrame:
    name, retain, dry_run = words.name_or_path(), None, False
    while not words.is_at_end():
        words.refuse("LITE", "USING INVENTORY")
        if retain is None and words.accept("RETAIN"):
            retain = _hours(words, context)
        elif not dry_run and words.accept("DRY RUN"):
            dry_run = True
        elif not words.accept("FULL"):
            words.end()
    log, force = context.table(name), context.settings[RETENTION_CHECK] == "false"
    try:
        retention.check_retain(log.name, retain, force=force)
    except DeclarationError as error:
        raise DeclarationError(f"{error} To force it, SET {RETENTION_CHECK} = false.") from None
    done = vacuuming.vacuum(log, retain, force=force, dry_run=dry_run)
    context.notes += [f"{log.name}: {hold.reason}" for hold in done.holds]
    rows = [(f"{log.store.uri}/{file.path}", file.size) for file in done.files]
    return pl.DataFrame(rows, {"path": pl.String, "size": pl.Int64}, orient="row")


def _hours(words: Words, context: Context) -> timedelta:
    at, hours = words.at, StatementCompiler(context).constant(words.number())
    words.expect("HOURS", "HOUR")
    if type(hours) not in (int, float, Decimal) or not 0 <= hours < 10**7:
        raise SqlError("RETAIN takes a number of hours, from 0 up.", at)
    return timedelta(hours=float(hours))


def _rewritten(log: Log, done: Optimized) -> pl.DataFrame:
    metrics = {
        "numFilesAdded": len(done.added),
        "numFilesRemoved": len(done.removed),
        "numBytesAdded": _size(done.added),
        "numBytesRemoved": _size(done.removed),
    }
    return one_row(path=log.store.uri, metrics=metrics, version=done.version)


def _lacking(snapshot: Snapshot, other: Snapshot) -> list[DataFile]:
    theirs = {file.identity for file in other.files}
    return [file for file in snapshot.files if file.identity not in theirs]


def _size(files: Sequence[DataFile]) -> int:
    return sum(file.size for file in files)
