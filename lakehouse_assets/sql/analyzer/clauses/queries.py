"""Analyzes whole queries: WITH, set operations, VALUES, subqueries, and ORDER BY and LIMIT."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, unsupported
from lakehouse_assets.expressions.typing.scope import CommonTable, Field, Scope
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.analyzer.clauses.ordering import (
    ORDER_AND_LIMIT,
    order_clause,
    ordered,
    sort_keys,
)
from lakehouse_assets.sql.analyzer.clauses.selects import select
from lakehouse_assets.sql.analyzer.clauses.set_operations import combined
from lakehouse_assets.sql.plan.nodes import Node, Union, Values
from lakehouse_assets.sql.plan.traversal import columns_in


class QueryAnalyzer(Analyzer):
    def planned(self, node: exp.Expr, scope: Scope) -> Planned:
        scope = with_common_tables(node.args.get("with_"), scope)
        match node:
            case exp.Select():
                return select(self, node, scope)
            case exp.SetOperation():
                allow_only(
                    node, "this", "expression", "distinct", "by_name", "with_", *ORDER_AND_LIMIT
                )
                rows = combined(self, node, scope)
            case exp.Subquery():
                allow_only(node, "this", "with_", *ORDER_AND_LIMIT)
                rows = self.planned(node.this, scope)
            case exp.Values():
                allow_only(node, "expressions", *ORDER_AND_LIMIT)
                rows = _inline_table(self, node, scope)
            case _:
                raise unsupported(f"`{excerpt(node)}` as a query", node)
        if not any(node.args.get(key) for key in ORDER_AND_LIMIT):
            return rows
        fields = [Field(each.name, replace(each.value, origin=None)) for each in rows.fields]
        with self.block() as block:
            block.source = rows.plan.schema
            keys = sort_keys(self, node, fields, scope.within(fields))
        if block.aggregates:
            raise SqlError("An aggregate cannot stand in this ORDER BY.", order_clause(node))
        plan = block.computed(rows.plan, [key.value for key in keys])
        return Planned(ordered(self, node, plan, keys), fields)


def with_common_tables(clause: exp.Expr | None, scope: Scope) -> Scope:
    if clause is None:
        return scope
    allow_only(clause, "expressions", "recursive")
    names = [table.alias.lower() for table in clause.expressions]
    for name, table in zip(names, clause.expressions, strict=True):
        allow_only(table, "this", "alias", "materialized")
        if names.count(name) > 1:
            raise SqlError(f'WITH defines "{table.alias}" twice.', table)
        common = CommonTable(table.this, table.alias_column_names, scope)
        scope = replace(scope, tables={**scope.tables, name: common})
    return scope


def values_rows(analyzer: Analyzer, node: exp.Expr, scope: Scope) -> list[list[Value]]:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    for row, written in zip(rows, node.expressions, strict=True):
        if len(row) != len(rows[0]) or not row:
            raise SqlError(
                f"This row has {len(row)} value(s), and the first {len(rows[0])}.", written
            )
    return [[analyzer.value(cell, scope) for cell in row] for row in rows]


def _inline_table(analyzer: Analyzer, node: exp.Expr, scope: Scope) -> Planned:
    with analyzer.block() as block:
        rows = values_rows(analyzer, node, scope)
    fields = []
    columns: dict[str, Sequence[Value]] = {}
    for place, cells in enumerate(zip(*rows, strict=True), 0 if analyzer.is_duckdb else 1):
        dtype = analyzer.common_type((cell.dtype for cell in cells), reading_text=False)
        fields.append(analyzer.new_field(f"col{place}", dtype))
        columns[fields[-1].value.sql] = [analyzer.cast(cell, dtype) for cell in cells]
    if block.aggregates or block.has_window(cell for row in rows for cell in row):
        raise SqlError("An aggregate or a window cannot stand in VALUES.", node)
    if not (block.pending or (scope.outer and columns_in(cell for row in rows for cell in row))):
        return Planned(Values(columns), fields)
    parts: list[Node] = [block.computed(analyzer.one_row(), row) for row in rows]
    return Planned(Union(parts, columns), fields)
