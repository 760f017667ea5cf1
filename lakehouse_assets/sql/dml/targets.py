"""The target table of INSERT, UPDATE, DELETE or MERGE: finds its rows and computes new values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.scanning import PLACE, located
from lakehouse_assets.delta.state.views import check_not_materialized
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.expressions.analyzer.calls import refuse_aggregates
from lakehouse_assets.expressions.engine import for_engine
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Field, Relation
from lakehouse_assets.expressions.typing.values import NULL, Value, columns_of
from lakehouse_assets.ivm.algebra.multisets import differs
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.pruning import prune
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.scans import Scan
from lakehouse_assets.sql.dml.assignments import assignable, with_field
from lakehouse_assets.sql.dml.evolution import column_named


@dataclass(frozen=True)
class Assignment:
    column: Name
    value: exp.Expr


def read_assignments(words: Words) -> list[Assignment]:
    def one() -> Assignment:
        column = words.name()
        words.expect("=")
        words.refuse("DEFAULT")
        return Assignment(column, refuse_aggregates(words.value()))

    return words.separated(one)


class Target:
    """A statement's target at one snapshot. Each retry makes a new one."""

    def __init__(self, context: Context, snapshot: Snapshot, alias: str | None) -> None:
        check_not_materialized(snapshot, "which rows it has")
        self.snapshot, self.scan = snapshot, Scan(snapshot)
        self.compiler = StatementCompiler(context, snapshot)
        self.table = (alias.lower(),) if alias else tuple(snapshot.name.lower().split(".")[-2:])
        self.fields = [replace(f, table=self.table) for f in self.compiler.fields_of(self.scan)]
        self.scope = context.scope.within(self.fields)
        self.index = context.engine.new_name()
        """The name of the row number column that `register` adds."""
        self.condition: Value | None = None
        self.is_filtered_exactly = True
        """The scan's filters are the whole condition."""
        self._registered = context.engine.new_name()
        self._held: dict[str, Value] = {}
        self.compiler.hold_outside = self._hold

    def _hold(self, value: Value) -> Value:
        """A further column of the registered rows. It names its origin, which MERGE goes by."""
        self._held[name := self.compiler.engine.new_name()] = value
        [origin] = set(columns_of(value))
        return Value(f"CASE WHEN {origin} IS NOT NULL THEN {name} END", value.dtype)

    def with_held(self, table: str, columns: Sequence[str]) -> str:
        """A registered table, with the further columns that subqueries need of these."""
        held = [f"{v.sql} AS {k}" for k, v in self._held.items() if {*columns_of(v)} <= {*columns}]
        return f"(SELECT *, {', '.join(held)} FROM {table})" if held else table

    @property
    def is_read_whole(self) -> bool:
        """Whether a subquery or the source also reads the target, so that any change conflicts."""
        return self.snapshot.log.store.uri in self.compiler.read

    def where(self, condition: exp.Expr | None) -> None:
        if condition is not None:
            self.condition = self.compiler.condition(condition, self.scope)
            self.is_filtered_exactly = prune(self.compiler, condition, self.scope)

    def candidates(self) -> Iterator[pl.DataFrame]:
        """Yield the rows that pass the pushed-down filters, with their positions, in batches."""
        for rows in located(self.snapshot, self.scan.chosen(self.snapshot.files)):
            yield rows.filter(self.scan.where).collect()

    def matching(self, transaction: Transaction) -> Iterator[pl.DataFrame]:
        transaction.read_predicate = list if self.is_read_whole else self.scan.chosen
        return (found for rows in self.candidates() if (found := self.filtered(rows)).height)

    def filtered(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.is_filtered_exactly or self.condition is None:
            return rows.filter(self.scan.where)
        shown = self.register(self.engine_columns(rows))
        sql = f"SELECT {self.index} FROM {shown} WHERE {self.condition.sql}"
        return rows[self.compiler.rows(Relation(sql, [number_field("index")])).to_series().sort()]

    def depends_on(self, changes: pl.LazyFrame) -> pl.LazyFrame:
        """Keep those of a concurrent commit's change rows that match the statement's condition."""
        if self.is_read_whole or not self.has_columns_of(changes):
            return changes
        return self.filtered(changes.collect()).lazy()

    def has_columns_of(self, changes: pl.LazyFrame) -> bool:
        now = changes.drop(CHANGE_TYPE).collect_schema()
        return self.snapshot.metadata.schema.items() <= now.items()

    def engine_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        return for_engine(rows.lazy(), {f.name: f.value.sql for f in self.fields}).collect()

    def register(self, rows: pl.DataFrame) -> str:
        """Register numbered rows with DuckDB, and return their table."""
        self.compiler.engine.register(self._registered, rows.with_row_index(self.index).lazy())
        return self.with_held(self._registered, rows.columns)

    def column_path(self, column: Name) -> Sequence[str]:
        """The parts of a column's name, without the table's qualifier."""
        for length in (2, 1):
            qualifier, rest = column.parts[:length], column.parts[length:]
            if rest and self.fields[0].is_in(qualifier):
                return rest
        return column.parts

    def assigned(
        self, metadata: Metadata, given: Iterable[tuple[Name, Value]], *, to_new_row: bool = False
    ) -> dict[str, Value]:
        """Compile assignments into each column's new value, in the types of `metadata`."""
        stored = {} if to_new_row else {field.name: field.value for field in self.fields}
        values: dict[str, Value] = {}
        paths: list[list[str]] = []
        for column, value in given:
            first, *inner = self.column_path(column)
            name = column_named(metadata, first, column.at)
            path = [first.lower(), *map(str.lower, inner)]
            if any(path[: len(other)] == other[: len(path)] for other in paths):
                raise SqlError(f'"{column}" is given a value twice.', column.at)
            paths.append(path)
            if inner:
                whole = values.get(name, stored.get(name, NULL))
                value = with_field(whole, metadata.schema[name], inner, value, name)
            values[name] = value
        return {
            name: assignable(value, metadata.schema[name], name) for name, value in values.items()
        }

    def computed(self, rows: pl.DataFrame, values: Mapping[str, Value]) -> list[pl.Series]:
        """Evaluate `values` on `rows`, whose columns have the generated names."""
        found = [rows[v.sql].alias(name) for name, v in values.items() if v.sql in rows.columns]
        if fields := [Field(name, v) for name, v in values.items() if v.sql not in rows.columns]:
            listed = ", ".join(field.value.sql for field in fields)
            sql = f"SELECT {listed} FROM {self.register(rows)} ORDER BY {self.index}"
            found += self.compiler.rows(Relation(sql, fields)).get_columns()
        return found


def number_field(name: str) -> Field:
    return Field(name, Value("", types.BIGINT))


def update(transaction: Transaction, rows: pl.DataFrame, values: Sequence[pl.Series]) -> int:
    """Update rows at their positions. Unchanged rows are neither written nor counted."""
    old = transaction.fit(rows.drop(PLACE))
    new = transaction.fit(old.with_columns(values))
    changed = differs(old, new)
    transaction.update(rows.filter(changed), new.filter(changed))
    return int(changed.sum())
