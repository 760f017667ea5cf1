"""Compiles whole queries: WITH, set operations, VALUES, and their ORDER BY and LIMIT."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, start_of, unsupported
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast, unified
from lakehouse_assets.expressions.typing.scope import CommonTable, Field, Relation, Scope
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.selects import ORDER_AND_LIMIT, order_and_limit, select
from lakehouse_assets.sql.analyzer.summaries import commits, detail


class StatementCompiler(Compiler):
    """Compiles the queries and expressions of one statement."""

    def query(self, node: exp.Expr, scope: Scope) -> Relation:
        scope = with_common_tables(node.args.get("with_"), scope)
        match node:
            case exp.Select():
                return select(self, node, scope)
            case exp.SetOperation():
                allow_only(node, "this", "expression", "distinct", "with_", *ORDER_AND_LIMIT)
                relation = _combined(self, node, scope)
            case exp.Subquery():
                allow_only(node, "this", "with_", *ORDER_AND_LIMIT)
                relation = self.query(node.this, scope)
            case exp.Values():
                allow_only(node, "expressions", *ORDER_AND_LIMIT)
                relation = inline_table(self, values_rows(self, node, scope))
            case exp.Describe():
                name = Name(tuple(part.name for part in node.this.parts), start_of(node))
                log = self.context.table(name)
                return self.frame(
                    (detail if node.text("style") == "DETAIL" else commits)(log).lazy()
                )
            case _:
                raise unsupported(f"`{excerpt(node)}` as a query", node)
        if not any(node.args.get(key) for key in ORDER_AND_LIMIT):
            return relation
        fields = [Field(each.name, replace(each.value, origin=None)) for each in relation.fields]
        tail = order_and_limit(self, node, fields, scope.within(fields))
        return Relation(f"SELECT * FROM ({relation.sql}){tail}", fields)


def with_common_tables(clause: exp.Expr | None, scope: Scope) -> Scope:
    if clause is None:
        return scope
    allow_only(clause, "expressions")
    names = [table.alias.lower() for table in clause.expressions]
    for name, table in zip(names, clause.expressions, strict=True):
        allow_only(table, "this", "alias")
        if names.count(name) > 1:
            raise SqlError(f'WITH defines "{table.alias}" twice.', table)
        common = CommonTable(table.this, table.alias_column_names, scope)
        scope = replace(scope, tables={**scope.tables, name: common})
    return scope


def values_rows(compiler: "Compiler", node: exp.Expr, scope: Scope) -> list[list[Value]]:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    for row, written in zip(rows, node.expressions, strict=True):
        if len(row) != len(rows[0]) or not row:
            raise SqlError(
                f"This row has {len(row)} value(s), and the first {len(rows[0])}.", written
            )
    return [[compiler.value(cell, scope) for cell in row] for row in rows]


def inline_table(compiler: "Compiler", rows: Sequence[Sequence[Value]]) -> Relation:
    columns = [unified(list(column), reading_text=False) for column in zip(*rows, strict=True)]
    fields = [
        compiler.new_field(f"col{place}", column[0].dtype)
        for place, column in enumerate(columns, 1)
    ]
    listed = ", ".join(f"({', '.join(v.sql for v in row)})" for row in zip(*columns, strict=True))
    names = ", ".join(field.value.sql for field in fields)
    return Relation(
        f"SELECT * FROM (VALUES {listed}) {compiler.engine.new_name()}({names})", fields
    )


def _combined(compiler: "Compiler", node: exp.Expr, scope: Scope) -> Relation:
    sides = [compiler.query(side, scope) for side in (node.this, node.expression)]
    left, right = (side.fields for side in sides)
    if len(left) != len(right):
        raise SqlError(f"{node.key.upper()} joins {len(left)} column(s) to {len(right)}.", node)
    fields = [
        compiler.new_field(one.name, types.common_type([one.value.dtype, other.value.dtype]))
        for one, other in zip(left, right, strict=True)
    ]

    def aligned(side: Relation) -> str:
        pairs = zip(side.fields, fields, strict=True)
        cells = (f"{cast(old.value, new.value.dtype).sql} AS {new.value.sql}" for old, new in pairs)
        return f"(SELECT {', '.join(cells)} FROM ({side.sql}))"

    operator = node.key.upper() + ("" if node.args.get("distinct") else " ALL")
    return Relation(f" {operator} ".join(map(aligned, sides)), fields)
