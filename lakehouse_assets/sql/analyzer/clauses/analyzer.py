"""The base class for analyzing a query, which the modules for its clauses call on."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import SubqueryKind
from lakehouse_assets.expressions.analyzer.operations import ScalarCompiler
from lakehouse_assets.expressions.duckdb_dialect import compiler as in_duckdb
from lakehouse_assets.expressions.duckdb_dialect.terms import converted, united_type
from lakehouse_assets.expressions.engine import Engine
from lakehouse_assets.expressions.errors import SqlError, excerpt, unsupported
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.scope import CommonTable, Field, Relation, Scope
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value, columns_of, is_column, number
from lakehouse_assets.sql.analyzer.clauses.blocks import Block
from lakehouse_assets.sql.analyzer.clauses.labels import label
from lakehouse_assets.sql.plan.building import extended
from lakehouse_assets.sql.plan.nodes import Node, Range, Reuse, Scan, Subquery, Values
from lakehouse_assets.sql.plan.rendering import as_sql, subquery_sql
from lakehouse_assets.sql.plan.traversal import each_node
from lakehouse_assets.sql.plan.zeros import with_exact_zeros


@dataclass(frozen=True)
class Planned:
    """A plan, and the columns of it that a query shows."""

    plan: Node
    fields: Sequence[Field]

    @property
    def relation(self) -> Relation:
        return Relation(as_sql(self.plan, [field.value.sql for field in self.fields]), self.fields)

    def qualified(self, table: tuple[str, ...]) -> "Planned":
        return Planned(self.plan, [replace(field, table=table) for field in self.fields])


class Analyzer(ScalarCompiler):
    """Resolves a query's names and types. Subclasses say what its tables are."""

    is_duckdb = False
    """The query is in DuckDB's dialect, and not in Spark's."""
    merges_outer_lists = False
    """A correlated query that reads a table runs once for equal arrays too. DuckDB's does not."""

    def __init__(self, engine: Engine, now_ms: Callable[[], int]) -> None:
        super().__init__(engine, now_ms)
        self.expanding: list[CommonTable] = []
        self.expanded: list[CommonTable] = []
        self.hold_outside: Callable[[Value], Value] | None = None
        """As a block's `held`, for the rows that a statement edits."""
        self.last_levels: dict[CommonTable, Planned | None] = {}
        """What the step of each recursive query reads under its own name, until it has."""
        self.blocks: list[Block] = []

    @abstractmethod
    def planned(self, node: exp.Expr, scope: Scope) -> Planned:
        """Analyze one query. `queries.QueryAnalyzer` implements this."""

    @abstractmethod
    def table(self, name: Name, version: exp.Expr | None, scope: Scope) -> Planned:
        """The rows of a name that is no query of a WITH clause."""

    def table_function(self, call: exp.Expr) -> Planned:
        """The rows of a function in FROM that is not range() and explodes nothing."""
        raise unsupported(f"Reading from {call.name.lower()}()", call, "Read tables.")

    def common_table(self, common: CommonTable) -> Planned:
        """Analyze a view or WITH query again for each use, so that each can skip its own files."""
        return self.planned(common.query, common.scope)

    def note_filter(self, condition: exp.Expr, scope: Scope) -> None:
        """Told of each WHERE clause, by which files may be skipped."""

    @property
    def has_empty_totals(self) -> bool:
        """Whether ROLLUP gives its total, and PIVOT a count of zero, where there are no rows."""
        return self.is_duckdb

    def value(self, node: exp.Expr, scope: Scope) -> Value:
        return in_duckdb.value(self, node, scope) if self.is_duckdb else super().value(node, scope)

    def condition(self, node: exp.Expr, scope: Scope) -> Value:
        if self.is_duckdb:
            return converted(self.value(node, scope), types.BOOLEAN)
        return super().condition(node, scope)

    def label(self, node: exp.Expr) -> str:
        return in_duckdb.label(node) if self.is_duckdb else label(node)

    def common_type(self, dtypes: Iterable[Type], *, reading_text: bool = True) -> Type:
        """The type of a column of a set operation, or of VALUES."""
        if self.is_duckdb:
            return united_type(list(dtypes))
        return types.common_type(dtypes, reading_text=reading_text)

    def cast(self, value: Value, dtype: Type) -> Value:
        """A cast that is not written, to a type that `common_type` gave."""
        return converted(value, dtype) if self.is_duckdb else cast(value, dtype)

    def query(self, node: exp.Expr, scope: Scope) -> Relation:
        return self.planned(node, scope).relation

    @contextmanager
    def block(self) -> Iterator[Block]:
        """Collect the aggregates, windows and subqueries of the expressions compiled meanwhile."""
        self.blocks.append(Block(self.engine))
        try:
            yield self.blocks[-1]
        finally:
            self.blocks.pop()

    @contextmanager
    def in_engine(self) -> Iterator[Callable[[str, Mapping[str, Type]], Node]]:
        """Analyze a part that only DuckDB can run. Gives what makes a plan of that part's SQL."""
        yield lambda sql, columns: Scan(f"({sql})", columns)

    def aggregated(self, call: Value, scope: Scope) -> Value:
        if not self.blocks:
            raise SqlError("An aggregate or a window cannot stand here. Put it in a subquery.")
        if call.over and call.over.window is not None:
            return self.blocks[-1].held(call)
        # An aggregate of only an outer query's columns belongs to that query.
        names = columns_of(call)
        owners = (each for each in reversed(self.blocks) if any(n in each.source for n in names))
        return next(owners, self.blocks[-1]).aggregate(call)

    def subquery(
        self, kind: SubqueryKind, node: exp.Expr, scope: Scope, operands: Sequence[Value] = ()
    ) -> Value:
        rows = self.planned(node, scope)
        results = [] if kind == "exists" else [field.value for field in rows.fields]
        if kind == "scalar" and len(results) != 1:
            raise SqlError("A subquery that stands for a value gives one column.")
        if kind == "in":
            if len(operands) != len(results):
                raise SqlError(f"IN has {len(operands)} value(s) and {len(results)} column(s).")
            pairs = zip(operands, results, strict=True)
            dtypes = [self.common_type(each.dtype for each in pair) for pair in pairs]
            operands, results = ([*map(self.cast, each, dtypes)] for each in (operands, results))
        dtype = results[0].dtype if kind == "scalar" else types.BOOLEAN
        plan = rows.plan
        if hold := self.blocks[-1].held if self.blocks else self.hold_outside:
            plan = self.correlated(plan, scope.visible(), hold)
        return self.subquery_value(Subquery(kind, plan, dtype, results, operands))

    def correlated(
        self, plan: Node, outer: Sequence[Field], hold: Callable[[Value], Value]
    ) -> Node:
        """A plan that may read these fields of an outer row, made to tell -0.0 from 0.0 there."""
        columns = {it.value.sql: it.value.dtype for it in outer if is_column(it.value)}
        if not (
            self.merges_outer_lists
            and any(isinstance(it, Scan | Reuse | Range) for it in each_node(plan))
        ):
            columns = {name: it for name, it in columns.items() if it != pl.List}
        return with_exact_zeros(plan, columns, hold)

    def subquery_value(self, subquery: Subquery) -> Value:
        """What stands for a subquery in its expression. DuckDB takes it as it is."""
        return Value(subquery_sql(subquery), subquery.dtype)

    def projected(
        self,
        plan: Node,
        shown: Sequence[Field],
        values: Sequence[Value],
        *,
        keeps_origin: bool = False,
    ) -> Planned:
        """The plan with a column of its own for each value, under the name that `shown` has."""
        fields, added, taken = [], {}, set()
        for old, value in zip(shown, values, strict=True):
            name = value.sql
            if name not in plan.schema or name in taken:
                added[name := self.engine.new_name(old.name)] = value
            taken.add(name)
            # A filter on an outer query's column must not skip that query's files.
            origin = old.value.origin if keeps_origin and value.sql in plan.schema else None
            fields.append(Field(old.name, Value(name, value.dtype, origin=origin)))
        return Planned(extended(plan, added), fields)

    def one_row(self) -> Node:
        """What a SELECT without FROM reads."""
        return Values({self.engine.new_name(): [number("1")]})

    def constants(self, values: Sequence[Value]) -> pl.Series:
        """Evaluate expressions of one type that read no column."""
        listed = ", ".join(f"({value.sql})" for value in values)
        return self.rows(Relation(f"VALUES {listed}", [Field("value", values[0])])).to_series()

    def constant(self, node: exp.Expr, dtype: Type = None) -> Any:
        with self.block() as block:
            value = self.value(node, Scope())
        if block.aggregates or block.pending:
            raise SqlError(f"Expected a constant, but this is `{excerpt(node)}`.", node)
        if dtype is None and value.literal is not None:
            return value.literal
        value = value if dtype is None else cast(value, dtype)
        return self.constants([value]).item()

    def rows(self, relation: Relation) -> pl.DataFrame:
        return self.engine.rows(relation.sql, {f.name: f.value.dtype for f in relation.fields})
