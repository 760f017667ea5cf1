"""Compiles predicates: comparisons, AND, OR, NOT, IS, BETWEEN, IN, EXISTS and LIKE."""

from typing import Any

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS, boolean
from lakehouse_assets.expressions.functions.text_functions import like
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.ordering import sortable
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.expressions.typing.values import Value

_COMPARISONS = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}


def predicate(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> Value | None:
    sql = _sql(compiler, node, scope)
    if sql is None:
        return None
    return Value(f"(NOT ({sql}))" if node.args.get("negate") else f"({sql})", types.BOOLEAN)


def _sql(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> str | None:
    def of(part: exp.Expr) -> Value:
        return compiler.value(part, scope)

    def compared(*parts: exp.Expr) -> list[str]:
        return [sortable(value) for value in comparable([of(part) for part in parts])]

    kind: Any = type(node)
    if kind in _COMPARISONS:
        if isinstance(node.expression, exp.Any | exp.All):
            return None
        return f" {_COMPARISONS[kind]} ".join(compared(node.this, node.expression))
    match node:
        case exp.And() | exp.Or():
            parts = (compiler.condition(part, scope).sql for part in node.flatten(unnest=False))
            return f" {node.key.upper()} ".join(parts)
        case exp.Not():
            return f"NOT {boolean(of(node.this)).sql}"
        case exp.Is(expression=exp.Null()):
            return f"{of(node.this).sql} IS NULL"
        case exp.Is(expression=exp.Boolean()):
            return f"{boolean(of(node.this)).sql} IS NOT DISTINCT FROM {of(node.expression).sql}"
        case exp.Between():
            allow_only(node, "this", "low", "high")
            low, high = (compared(node.this, node.args[side]) for side in ("low", "high"))
            return f"{' >= '.join(low)} AND {' <= '.join(high)}"
        case exp.In() if node.args.get("query"):
            return _in_query(compiler, node, scope)
        case exp.In():
            allow_only(node, "this", "expressions")
            if not node.expressions:
                raise SqlError("Syntax error: IN needs at least one value.")
            subject, *listed = compared(node.this, *node.expressions)
            return f"{subject} IN ({', '.join(listed)})"
        case exp.Exists():
            allow_only(node, "this")
            return f"EXISTS ({compiler.query(node.this, scope).sql})"
        case exp.RegexpLike():
            allow_only(node, "this", "expression")
            return FUNCTIONS["rlike"](of(node.this), of(node.expression)).sql
        case exp.Like() | exp.ILike():
            return _like(compiler, node, scope, "\\")
        case exp.Escape(this=exp.Like() | exp.ILike(), expression=exp.Literal()):
            if len(node.expression.name) != 1:
                raise SqlError("ESCAPE takes one character.")
            sql = _like(compiler, node.this, scope, node.expression.name)
            return f"NOT ({sql})" if node.this.args.get("negate") else sql
    return None


def _like(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope, escape: str) -> str:
    patterns, joiner = [node.expression], " OR "
    if isinstance(node.expression, exp.Any | exp.All):
        listed = node.expression.this
        patterns = listed.expressions if isinstance(listed, exp.Tuple) else [listed]
        # NOT LIKE ANY holds if any pattern fails, which is NOT (LIKE ALL).
        if isinstance(node.expression, exp.All) != bool(node.args.get("negate")):
            joiner = " AND "
    subject, any_case = compiler.value(node.this, scope), isinstance(node, exp.ILike)
    return joiner.join(
        like(subject, compiler.value(each, scope), escape=escape, any_case=any_case).sql
        for each in patterns
    )


def _in_query(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> str:
    allow_only(node, "this", "query")
    given = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
    relation = compiler.query(node.args["query"], scope)
    if len(given) != len(relation.fields):
        raise SqlError(f"IN has {len(given)} value(s) and {len(relation.fields)} column(s).")
    pairs = []
    for part, field in zip(given, relation.fields, strict=True):
        value = compiler.value(part, scope)
        common = types.common_type([value.dtype, field.value.dtype])
        pairs.append((cast(value, common).sql, cast(field.value, common).sql))
    rows = f"FROM ({relation.sql})"
    if len(pairs) == 1:
        return f"{pairs[0][0]} IN (SELECT {pairs[0][1]} {rows})"
    equal = " AND ".join(f"{ours} = {theirs}" for ours, theirs in pairs)
    found, unknown = (f"EXISTS (SELECT 1 {rows} WHERE ({equal}){it})" for it in ("", " IS NULL"))
    return f"CASE WHEN {found} THEN true WHEN NOT {unknown} THEN false END"
