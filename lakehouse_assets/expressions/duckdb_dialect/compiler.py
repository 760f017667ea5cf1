"""Compiles an expression in DuckDB's dialect: its names, its lambdas and its subqueries."""

from collections.abc import Mapping, Sequence
from functools import partial

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.duckdb_dialect import calls, terms
from lakehouse_assets.expressions.duckdb_dialect.binding import name_of
from lakehouse_assets.expressions.duckdb_dialect.operators import function, operator
from lakehouse_assets.expressions.duckdb_dialect.terms import Term, standing_for, term, word
from lakehouse_assets.expressions.errors import SqlError, excerpt, start_of, unsupported
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.expressions.typing.types import quoted
from lakehouse_assets.expressions.typing.values import Value

_CLOCKS: dict[type[exp.Expr], str] = {
    exp.CurrentDate: "today",
    exp.CurrentTimestamp: "now",
    exp.Localtimestamp: "localtimestamp",
}
_Variables = Mapping[str, Term]


def value(compiler: ExpressionCompiler, node: exp.Expr, scope: Scope) -> Value:
    try:
        return terms.as_value(_term(compiler, node, scope, {}))
    except SqlError as error:
        error.at = start_of(node) if error.at is None else error.at
        raise


def label(node: exp.Expr) -> str:
    if isinstance(node, exp.Alias):
        return node.alias
    bare = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(bare, exp.Column):
        return bare.name
    return name_of(node.meta.get("written") or node.sql("duckdb"))


def _term(
    compiler: ExpressionCompiler, node: exp.Expr, scope: Scope, variables: _Variables
) -> Term:
    write = partial(_term, compiler, variables=variables)
    try:
        if parts := _dotted(node):
            is_known = parts[0].lower() in variables or scope.find(parts, node)
            if not is_known and (aliased := _alias_in_where(parts, node)):
                return _term(compiler, aliased, scope, {})
            return _named(parts, node, scope, variables)
        if compiled := _as_in_spark(compiler, node, scope):
            return standing_for(compiled)
        if type(node) in _CLOCKS and (found := calls.clock(compiler, _CLOCKS[type(node)], [])):
            return found
        match node:
            case exp.Lambda():
                return _lambda(compiler, node.expressions, node.this, scope, variables)
            case exp.Array(expressions=[exp.Comprehension() as loop]):
                return _comprehension(compiler, loop, scope, variables)
            case exp.Anonymous() | exp.Dot(expression=exp.Anonymous()):
                return calls.call(compiler, node, scope, write)
            case _ if isinstance(node, calls.MODIFIERS):
                return calls.call(compiler, node, scope, write)
        if (found := operator(node, partial(write, scope=scope))) is None:
            raise unsupported(f"`{excerpt(node)}`", node)
    except SqlError as error:
        error.at = start_of(node) if error.at is None else error.at
        raise
    return found


def _lambda(
    compiler: ExpressionCompiler,
    names: Sequence[exp.Expr],
    body: exp.Expr,
    scope: Scope,
    variables: _Variables,
) -> Term:
    depth = len(variables)
    own = {it.name.lower(): word(f"e{depth}_{place}") for place, it in enumerate(names)}
    # A variable that hides another still counts, so that the names inside stay apart.
    inner = _term(compiler, body, scope, {**variables, f" {depth}": word(""), **own})
    return term("lambda {}: {}", terms.joined(list(own.values())), inner)


def _comprehension(
    compiler: ExpressionCompiler, loop: exp.Expr, scope: Scope, variables: _Variables
) -> Term:
    names = [it for key in ("expression", "position") if (it := loop.args.get(key))]
    items = _term(compiler, loop.args["iterator"], scope, variables)
    if condition := loop.args.get("condition"):
        if len(names) > 1:
            raise unsupported("A comprehension with both a position and IF", loop)
        items = function(
            "list_filter", [items, _lambda(compiler, names, condition, scope, variables)]
        )
    return function(
        "list_transform", [items, _lambda(compiler, names, loop.this, scope, variables)]
    )


def _dotted(node: exp.Expr) -> list[str]:
    """The parts of a name, in any of the forms that sqlglot gives it."""
    match node:
        case exp.Column() if not node.is_star:
            return [part.name for part in node.parts]
        case exp.Identifier():
            return [node.name]
        case exp.Dot(expression=exp.Identifier()) if start := _dotted(node.this):
            return [*start, node.expression.name]
    return []


def _named(parts: Sequence[str], node: exp.Expr, scope: Scope, variables: _Variables) -> Term:
    if (found := variables.get(parts[0].lower())) is None:
        return standing_for(scope.resolve(parts, node))
    for part in parts[1:]:
        found = term("({}).{}", found, word(quoted(part)))
    return found


def _alias_in_where(parts: Sequence[str], node: exp.Expr) -> exp.Expr | None:
    """What a name in WHERE stands for, if it is an alias of the same SELECT."""
    clause = node.find_ancestor(exp.Where, exp.Select)
    if parts[1:] or not isinstance(clause, exp.Where) or not isinstance(clause.parent, exp.Select):
        return None
    items = clause.parent.expressions
    return next((each.this for each in items if each.alias.lower() == parts[0].lower()), None)


def _as_in_spark(compiler: ExpressionCompiler, node: exp.Expr, scope: Scope) -> Value | None:
    """Subqueries and parameters, which the analyzer sees to in both dialects."""
    match node:
        case exp.Placeholder() if node.this:
            return compiler.parameter(node.name)
        case exp.Query():
            return compiler.subquery("scalar", node, scope)
        case exp.Exists():
            return compiler.subquery("exists", node.this, scope)
        case exp.In() if node.args.get("query"):
            given = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
            operands = [compiler.value(each, scope) for each in given]
            return compiler.subquery("in", node.args["query"], scope, operands)
    return None
