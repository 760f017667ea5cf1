"""Compiles predicates: comparisons, AND, OR, NOT, IS, BETWEEN, IN, EXISTS and LIKE."""

from typing import Any

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS, boolean
from lakehouse_assets.expressions.functions.text_functions import like
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.failures import in_turn
from lakehouse_assets.expressions.typing.ordering import sortable, sortable_type
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.expressions.typing.values import Value, operation, text

_COMPARISONS = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "<=>",
    exp.NullSafeNEQ: "<=>",
}


def predicate(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> Value | None:
    found = _positive(compiler, node, scope)
    is_negated = node.args.get("negate") or isinstance(node, exp.NullSafeNEQ)
    return operation("not", [found]) if found and is_negated else found


def _positive(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> Value | None:
    def of(part: exp.Expr) -> Value:
        return compiler.value(part, scope)

    def compared(op: str, *parts: exp.Expr) -> Value:
        values = comparable([of(part) for part in parts])
        if values[0].dtype.is_nested():
            values = [Value(sortable(each), sortable_type(each.dtype)) for each in values]
        return operation(op, values)

    kind: Any = type(node)
    if kind in _COMPARISONS:
        if isinstance(node.expression, exp.Any | exp.All):
            return None
        return compared(_COMPARISONS[kind], node.this, node.expression)
    match node:
        case exp.And() | exp.Or():
            parts = [compiler.condition(part, scope) for part in node.flatten(unnest=False)]
            return in_turn(node.key, parts)
        case exp.Not():
            return operation("not", [boolean(of(node.this))])
        case exp.Is(expression=exp.Null()):
            return operation("is null", [of(node.this)])
        case exp.Is(expression=exp.Boolean()):
            return operation("<=>", [boolean(of(node.this)), of(node.expression)])
        case exp.Between():
            allow_only(node, "this", "low", "high")
            low = compared(">=", node.this, node.args["low"])
            return operation("and", [low, compared("<=", node.this, node.args["high"])])
        case exp.In() if node.args.get("query"):
            allow_only(node, "this", "query")
            given = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
            return compiler.subquery("in", node.args["query"], scope, [*map(of, given)])
        case exp.In():
            allow_only(node, "this", "expressions")
            if not node.expressions:
                raise SqlError("Syntax error: IN needs at least one value.")
            return compared("in", node.this, *node.expressions)
        case exp.Exists():
            allow_only(node, "this")
            return compiler.subquery("exists", node.this, scope)
        case exp.RegexpLike():
            allow_only(node, "this", "expression")
            return FUNCTIONS["rlike"](of(node.this), of(node.expression))
        case exp.Like() | exp.ILike():
            return _like(compiler, node, scope, "\\")
        case exp.Escape(this=exp.Like() | exp.ILike(), expression=exp.Literal()):
            if len(node.expression.name) != 1:
                raise SqlError("ESCAPE takes one character.")
            found = _like(compiler, node.this, scope, node.expression.name)
            return operation("not", [found]) if node.this.args.get("negate") else found
    return None


def _like(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope, escape: str) -> Value:
    patterns, joiner = [node.expression], "or"
    if isinstance(node.expression, exp.Any | exp.All):
        listed = node.expression.this
        patterns = listed.expressions if isinstance(listed, exp.Tuple) else [listed]
        # NOT LIKE ANY holds if any pattern fails, which is NOT (LIKE ALL).
        if isinstance(node.expression, exp.All) != bool(node.args.get("negate")):
            joiner = "and"
    subject, any_case = compiler.value(node.this, scope), isinstance(node, exp.ILike)

    def matches(pattern: Value) -> Value:
        found = like(subject, pattern, escape=escape, any_case=any_case)
        return found.described(node.key, subject, pattern, text(escape))

    return operation(joiner, [matches(compiler.value(each, scope)) for each in patterns])
