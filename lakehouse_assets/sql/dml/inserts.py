"""INSERT INTO and INSERT OVERWRITE."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.delete_update import replace_where
from lakehouse_assets.delta.operations.overwriting import supersede
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema_enforcement import enforce_type
from lakehouse_assets.delta.scan.scanning import PLACE
from lakehouse_assets.delta.transaction.retrying import everything, write
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Field, Relation, Scope, match_name
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.clauses.ordering import ORDER_AND_LIMIT
from lakehouse_assets.sql.analyzer.clauses.queries import values_rows
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.dml import evolution
from lakehouse_assets.sql.dml.assignments import assignable
from lakehouse_assets.sql.dml.targets import Assignment, Target
from lakehouse_assets.sql.dml.updates import delete_rows


@dataclass(frozen=True)
class _Insert:
    table: Name
    evolves: bool
    overwrites: bool
    partition: Sequence[Name]
    fixed: Sequence[Assignment]
    """The partition columns that are given a value before the query."""
    columns: Sequence[Name] | None
    by_name: bool
    where: exp.Expr | None
    """The condition for the rows to replace. None if all or none are."""
    query: exp.Expr
    query_at: int


def insert(words: Words, context: Context) -> pl.DataFrame:
    statement, parameters = _read(words)
    log = context.table(statement.table)
    tried: list[_Inserting] = []

    def define(snapshot: Snapshot) -> Metadata:
        tried.append(_Inserting(context, statement, snapshot))
        return tried[-1].metadata

    def reads(changes: pl.LazyFrame) -> pl.LazyFrame:
        target = tried[-1].target
        return (
            target.depends_on(changes)
            if statement.overwrites or target.is_read_whole
            else changes.clear()
        )

    with naming_table(log):
        version = write(
            log,
            "WRITE",
            parameters,
            lambda transaction, _: tried[-1].execute(transaction),
            define=define,
            reads=everything if statement.overwrites and statement.where is None else reads,
        )
    count = tried[-1].count
    return one_row(num_affected_rows=count, num_inserted_rows=count, version=version)


def _read(words: Words) -> tuple[_Insert, dict[str, str]]:
    evolves = words.accept("WITH SCHEMA EVOLUTION")
    overwrites = words.expect("INTO", "OVERWRITE") == "OVERWRITE"
    words.refuse("DIRECTORY", "LOCAL DIRECTORY")
    words.accept("TABLE")
    table, start = words.name(), words.at
    fixed: list[Assignment] = []

    def partition_column() -> Name:
        column = words.name()
        if words.accept("="):
            fixed.append(Assignment(column, words.value()))
        return column

    partition = words.enclosed(partition_column) if words.accept("PARTITION") else []
    where: exp.Expr | None = None
    parameters = {}
    if overwrites and fixed:
        tests = (
            exp.NullSafeEQ(this=exp.column(str(each.column)), expression=each.value.copy())
            for each in fixed
        )
        where, parameters = exp.and_(*tests), {"predicate": words.since(start)}
    columns = words.enclosed(words.name) if words.sees("(") and not words.sees_query() else None
    by_name = columns is None and words.accept("BY NAME")
    if not overwrites and not partition and words.accept("REPLACE WHERE"):
        start, where, overwrites = words.at, words.value(), True
        parameters = {"predicate": words.since(start)}
    query_at, query = words.at, words.query()
    words.end()
    statement = _Insert(
        table, evolves, overwrites, partition, fixed, columns, by_name, where, query, query_at
    )
    return statement, {"mode": "Overwrite" if overwrites else "Append", **parameters}


class _Inserting:
    def __init__(self, context: Context, statement: _Insert, snapshot: Snapshot) -> None:
        self.target = target = Target(context, snapshot, None)
        self._statement, self._compiler, self.count = statement, target.compiler, 0
        query, metadata = statement.query, snapshot.metadata
        for name in statement.partition:
            match_name(str(name), metadata.partition_by, "partition column", name.at)
        fixed = [self._compiler.value(each.value, Scope()) for each in statement.fixed]
        self._relation: Relation | None = None
        if isinstance(query, exp.Values) and not any(map(query.args.get, ORDER_AND_LIMIT)):
            allow_only(query, "expressions")
            rows = values_rows(self._compiler, query, context.scope)
            labels = [f"col{place + 1}" for place in range(len(rows[0]))]
        else:
            self._relation = self._compiler.query(query, context.scope)
            rows = [[field.value for field in self._relation.fields]]
            labels = [field.name for field in self._relation.fields]
        evolves = evolution.may_evolve(context, statement.evolves)
        names = [*self._names(labels, evolves), *(each.column for each in statement.fixed)]
        cells = list(zip(*([*row, *fixed] for row in rows), strict=True))
        if evolves:
            known = {name.lower(): dtype for name, dtype in metadata.schema.items()}
            given = {
                str(name): types.common_type((each.dtype for each in column), reading_text=False)
                for name, column in zip(names, cells, strict=True)
                if known.get(str(name).lower(), pl.Struct).is_nested()
            }
            metadata = evolution.evolved(metadata, given) if given else metadata
        self.metadata = metadata
        self._columns: dict[str, list[Value]] = {}
        for name, column in zip(names, cells, strict=True):
            stored = evolution.column_named(metadata, str(name), name.at)
            if stored in self._columns:
                raise SqlError(f'"{name}" is given a value twice.', name.at)
            self._columns[stored] = [
                assignable(each, metadata.schema[stored], stored) for each in column
            ]
        target.where(statement.where)

    def execute(self, transaction: Transaction) -> None:
        if self._statement.where is not None:
            self._replace_some(transaction)
            return
        for rows in self._rows():
            transaction.insert(rows)
            self.count += rows.height
        if self._statement.overwrites:
            supersede(transaction)
        elif self.target.is_read_whole:
            transaction.read_predicate = list

    def _names(self, labels: Sequence[str], evolves: bool) -> Sequence[Name]:
        """The target column for each column of the query."""
        statement, at = self._statement, self._statement.query_at
        if statement.by_name:
            return [Name((label,), at) for label in labels]
        fixed = {str(each.column).lower() for each in statement.fixed}
        stored = [
            name for name in self.target.snapshot.metadata.schema if name.lower() not in fixed
        ]
        is_named = evolves and self._relation is not None
        extra = labels[len(stored) :] if is_named else []
        names = statement.columns or [Name((name,), at) for name in (*stored, *extra)]
        if len(names) != len(labels):
            more = len(labels) > len(names) and not statement.columns
            advice = f"Name a new column in the query or in a list. {evolution.ADVICE}"
            raise SqlError(
                f"the rows have {len(labels)} column(s), for the {len(names)} of "
                f"{', '.join(map(str, names))}. "
                + (advice if more else "List the columns that they are for."),
                at,
            )
        return names

    def _rows(self) -> Iterator[pl.DataFrame]:
        if self._relation is None:
            yield pl.DataFrame([self._written(*each) for each in self._columns.items()])
            return
        fields = [Field(name, cells[0]) for name, cells in self._columns.items()]
        yield from self._compiler.batches(self._compiler.project(self._relation, fields))

    def _written(self, name: str, cells: Sequence[Value]) -> pl.Series:
        """Evaluate a column of VALUES straight into its stored type. A common type could round."""
        places: dict[types.Type, list[int]] = defaultdict(list)
        for place, cell in enumerate(cells):
            places[cell.dtype].append(place)
        table, dtype = self.metadata.table, self.metadata.schema[name]
        parts = (self._compiler.constants([cells[n] for n in each]) for each in places.values())
        values = pl.concat([enforce_type(table, part.alias(name), dtype) for part in parts])
        return values.gather(pl.Series([n for each in places.values() for n in each]).arg_sort())

    def _replace_some(self, transaction: Transaction) -> None:
        nothing = pl.DataFrame(schema=self.metadata.schema)
        new = pl.concat([nothing, *map(transaction.fit, self._rows())])
        self.count, numbered = new.height, new.with_row_index(PLACE[1])
        outside = numbered.join(self.target.filtered(numbered), on=PLACE[1], how="anti").drop(
            PLACE[1]
        )
        if outside.height:
            raise DataError(
                f"a new row lies outside REPLACE WHERE: {outside.row(0, named=True)}. "
                "Filter the rows, or widen the condition."
            )
        replace_where(
            transaction,
            new,
            matching=lambda: self.target.matching(transaction),
            delete=lambda: delete_rows(transaction, self.target),
        )
