"""UPDATE, DELETE and TRUNCATE."""

from collections.abc import Callable

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations import delete_update
from lakehouse_assets.delta.transaction.retrying import write
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.dml import targets
from lakehouse_assets.sql.dml.targets import Target, read_assignments

_Where = tuple[exp.Expr | None, dict[str, str]]


def update(words: Words, context: Context) -> pl.DataFrame:
    name, alias = words.name(), words.alias("SET")
    words.expect("SET")
    assignments = read_assignments(words)

    def change(transaction: Transaction, target: Target) -> int:
        compiler = target.compiler
        given = [(each.column, compiler.value(each.value, target.scope)) for each in assignments]
        values = target.assigned(transaction.metadata, given)
        return sum(
            targets.update(transaction, rows, target.computed(target.engine_columns(rows), values))
            for rows in target.matching(transaction)
        )

    return _run(context, "UPDATE", name, alias, _where(words), change)


def delete(words: Words, context: Context) -> pl.DataFrame:
    words.expect("FROM")
    name, alias = words.name(), words.alias("WHERE")
    return _run(context, "DELETE", name, alias, _where(words), delete_rows)


def truncate(words: Words, context: Context) -> pl.DataFrame:
    name = words.name()
    words.end()
    return _run(context, "TRUNCATE", name, None, (None, {}), delete_rows)


def delete_rows(transaction: Transaction, target: Target) -> int:
    if target.condition is None:
        transaction.read_predicate = list
        transaction.swap_files(target.snapshot.files)
    elif target.is_filtered_exactly:
        # This way whole partitions are dropped unread.
        delete_update.delete_where(transaction, target.snapshot, target.scan.where)
    else:
        for rows in target.matching(transaction):
            transaction.delete(rows)
    return transaction.rows_removed


def _where(words: Words) -> _Where:
    if not words.accept("WHERE"):
        words.end()
        return None, {}
    start, condition = words.at, words.value()
    words.end()
    return condition, {"predicate": words.since(start)}


def _run(
    context: Context,
    operation: str,
    name: Name,
    alias: str | None,
    where: _Where,
    change: Callable[[Transaction, Target], int],
) -> pl.DataFrame:
    log, (condition, parameters) = context.edited_table(name), where
    tried: list[Target] = []
    counts: list[int] = []

    def work(transaction: Transaction, snapshot: Snapshot) -> None:
        tried.append(target := Target(context, snapshot, alias))
        target.where(condition)
        counts.append(change(transaction, target))

    with naming_table(log):
        version = write(log, operation, parameters, work, reads=lambda it: tried[-1].depends_on(it))
    return one_row(num_affected_rows=counts[-1], version=version)
