"""CREATE TABLE, REPLACE TABLE and CONVERT TO DELTA."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.features.constraints import check_rows
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.operations import altering, converting
from lakehouse_assets.delta.operations.overwriting import supersede
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.transaction.retrying import everything, write
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError, DeclarationError
from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.scope import Field, Relation, match_name
from lakehouse_assets.sql.analyzer.clauses.sources import renamed
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.tables import exists
from lakehouse_assets.sql.dml.assignments import assignable
from lakehouse_assets.sql.statements import clones, definitions
from lakehouse_assets.sql.statements.definitions import Check, ColumnDefinition, read_column


@dataclass
class _Table(definitions.TableOptions):
    columns: list[ColumnDefinition] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    query: exp.Expr | None = None


def create_table(words: Words, context: Context, *, verb: str = "CREATE") -> pl.DataFrame:
    may_exist = verb == "CREATE" and words.accept("IF NOT EXISTS")
    name = words.name()
    table = None if words.sees(*clones.KINDS) else _read(words)
    log = context.tables.existing(name) if verb == "REPLACE" else context.tables.located(name)
    if table is None:
        return clones.clone(words, context, log, may_exist=may_exist, replaces=verb != "CREATE")
    operation = f"{verb} TABLE{' AS SELECT' * bool(table.query)}"
    parameters = {
        "partitionBy": json.dumps([*map(str, table.partition_by)]),
        "clusterBy": json.dumps([*map(str, table.cluster_by)]),
    }
    creating = _Creating(context, table, log)
    with naming_table(log):
        if not exists(log):
            converting.check_vacant(log)
            try:
                with Transaction(log, None, creating.define(None)) as transaction:
                    creating.fill(transaction, None)
                    version = transaction.commit(operation, parameters).version
                return one_row(num_affected_rows=creating.count, version=version)
            except ConflictError:
                if verb == "CREATE" and not may_exist:
                    raise
        if may_exist:
            return one_row(num_affected_rows=0, version=log.listing().latest)
        if verb == "CREATE":
            raise DeclarationError(
                "the table exists already. Use IF NOT EXISTS, OR REPLACE, or another name."
            )
        before = load_snapshot(log).protocol
        version = write(
            log, operation, parameters, creating.fill, define=creating.define, reads=everything
        )
        definitions.note_upgrade(context, log.name, before, load_snapshot(log).protocol)
    return one_row(num_affected_rows=creating.count, version=version)


def convert(words: Words, context: Context) -> pl.DataFrame:
    name = words.name()
    with_statistics = not words.accept("NO STATISTICS")
    columns = words.enclosed(lambda: read_column(words)) if words.accept("PARTITIONED BY") else []
    words.end()
    if any(column.metadata or not column.is_nullable for column in columns):
        raise unsupported("More than a name and a plain type for a partition column", name.at)
    log = context.tables.located(name, "parquet" if name.parts[0].lower() == "parquet" else "delta")
    with naming_table(log):
        types = {str(column.name): column.dtype for column in columns}
        properties = definitions.stored_properties(log.name, context.default_properties(log))
        version = converting.convert(log, types, properties, with_statistics=with_statistics)
    return one_row(version=version)


def _read(words: Words) -> _Table:
    table = _Table()

    def element() -> None:
        words.refuse("PRIMARY KEY", "FOREIGN KEY", "UNIQUE (", "CHECK (")
        if words.accept("CONSTRAINT"):
            table.checks.append(definitions.read_check(words))
        else:
            at, name = words.at, words.identifier()
            table.columns.append(read_column(words, Name((name,), at)))

    def partition_column() -> Name:
        name = words.name()
        words.refuse("(", advice="Partition by whole columns.")
        if not words.sees(",", ")"):
            table.columns.append(read_column(words, name))
        return name

    if words.sees("(") and not words.sees_query():
        words.enclosed(element)
    table.read(words, partition_column)
    words.refuse("LOCATION", advice="Name the table by its folder instead, as delta.`path`.")
    words.refuse("LIKE", advice="Use AS SELECT.")
    words.refuse(*clones.KINDS, advice="A clone has its source's columns: put it after the name.")
    words.refuse("OPTIONS", "CLUSTERED BY", "STORED AS", "ROW FORMAT")
    if words.accept("AS") or words.sees_query():
        table.query = words.query()
    elif not table.columns:
        raise words.expected("the table's columns, or AS SELECT")
    words.end()
    return table


class _Creating:
    def __init__(self, context: Context, table: _Table, log: Log) -> None:
        self._context, self._table, self._log, self.count = context, table, log, 0
        self._rows: tuple[Compiler, Relation] | None = None

    def define(self, snapshot: Snapshot | None) -> Metadata:
        context, table, name = self._context, self._table, self._log.name
        if snapshot is not None:
            definitions.check_not_a_dataset(snapshot, "replacing it")
        columns = (
            self._queried(StatementCompiler(context, snapshot)) if table.query else table.columns
        )
        names = [str(column.name) for column in columns]
        for place, column in enumerate(columns):
            if names[place].lower() in map(str.lower, names[:place]):
                raise SqlError(
                    f'There are two columns "{column.name}". Rename one.', column.name.at
                )
        given = {**context.default_properties(self._log), **table.properties}
        metadata = Metadata.blank(name, definitions.stored_properties(name, given))
        metadata = metadata.with_fields([column.field(name) for column in columns])
        metadata = metadata.partitioned_by(match_columns(table.partition_by, names))
        for check in table.checks:
            metadata = metadata.with_properties(check.property_for(context, metadata))
        metadata = metadata.with_description(table.comment)
        metadata = altering.replaced(snapshot.metadata, metadata) if snapshot else metadata
        definitions.check_protocol(
            table.properties, metadata, snapshot.protocol if snapshot else None
        )
        # A constraint that cannot be evaluated would refuse every later write.
        check_rows(metadata, pl.DataFrame(schema=metadata.schema))
        return metadata

    def fill(self, transaction: Transaction, snapshot: Snapshot | None) -> None:
        columns = transaction.metadata.schema.names()
        transaction.cluster_by(match_columns(self._table.cluster_by, columns))
        self.count = 0
        for rows in self._rows[0].batches(self._rows[1]) if self._rows else ():
            transaction.insert(rows)
            self.count += rows.height
        if snapshot is not None:
            supersede(transaction)

    def _queried(self, compiler: Compiler) -> list[ColumnDefinition]:
        assert self._table.query is not None
        relation = compiler.query(self._table.query, self._context.scope)
        columns = self._table.columns
        if columns:
            relation = renamed(relation, [str(each.name) for each in columns], columns[0].name.at)
            pairs = zip(relation.fields, columns, strict=True)
            fields = [Field(f.name, assignable(f.value, each.dtype, f.name)) for f, each in pairs]
            relation = compiler.project(relation, fields)
        self._rows = compiler, relation
        for each in () if columns else relation.fields:
            if each.value.dtype in (pl.Null, pl.Duration):
                raise SqlError(f'"{each.name}" has no type that Delta stores. CAST it to one.')
        return columns or [
            ColumnDefinition(Name((f.name,)), f.value.dtype, True, {}) for f in relation.fields
        ]


def match_columns(given: Sequence[Name], columns: Sequence[str]) -> list[str]:
    """Resolve names to the table's spelling of its columns, and refuse repeats."""
    names = [match_name(str(name), columns, "column", name.at) for name in given]
    if len(set(names)) < len(names):
        raise SqlError("The list names a column twice.", given[0].at)
    return names
