"""Compiles function calls, with their lambdas, DISTINCT, FILTER and windows."""

from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.analyzer.lambdas import HIGHER_ORDER, lambda_arguments
from lakehouse_assets.expressions.analyzer.windows import sort_key, window_of
from lakehouse_assets.expressions.analyzer.written_arguments import AS_WRITTEN
from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, suggest, unsupported
from lakehouse_assets.expressions.functions.aggregates import (
    AGGREGATES,
    FIRST_LAST,
    WINDOW_FUNCTIONS,
)
from lakehouse_assets.expressions.functions.collection_functions import struct
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS, case
from lakehouse_assets.expressions.functions.time_functions import add_units, count_units
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.failures import draws_random, may_fail
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.signatures import Function, checked_call
from lakehouse_assets.expressions.typing.values import Over, Value, number, text

_NOW = {"current_timestamp": types.TIMESTAMP, "now": types.TIMESTAMP, "current_date": types.DATE}
_NOW |= {"getdate": types.TIMESTAMP, "curdate": types.DATE, "localtimestamp": types.TIMESTAMP_NTZ}
_WITH_UNIT = {
    **dict.fromkeys(("timestampadd", "dateadd", "date_add"), add_units),
    **dict.fromkeys(("timestampdiff", "datediff", "date_diff"), count_units),
}
_OF_SESSION = {"current_catalog": "catalog", "current_schema": "schema"}
_OF_SESSION |= {"current_database": "schema"}
_GENERATORS: tuple[str, ...] = ("explode", "posexplode", "inline", "stack", "json_tuple")
_GENERATORS += ("explode_outer", "posexplode_outer", "inline_outer")
_SKIP_NULLS = {*FIRST_LAST, "lag", "lead", "nth_value"}
KNOWN = {*FUNCTIONS, *AGGREGATES, *WINDOW_FUNCTIONS, *_NOW, *_WITH_UNIT}
KNOWN |= {*HIGHER_ORDER, *AS_WRITTEN, *_OF_SESSION, *_GENERATORS, "struct"}


def is_aggregated(node: exp.Expr) -> bool:
    """Whether it calls an aggregate or a window function outside its subqueries."""
    return any(
        isinstance(each, exp.Window | exp.WithinGroup)
        or (isinstance(each, exp.Any) and not isinstance(each.parent, exp.Like | exp.ILike))
        or (isinstance(each, exp.Anonymous) and each.name.lower() in AGGREGATES)
        for each in node.walk(prune=lambda inner: isinstance(inner, exp.Query))
    )


def refuse_aggregates(node: exp.Expr) -> exp.Expr:
    if is_aggregated(node):
        raise SqlError("An aggregate or a window cannot stand here. Put it in a subquery.", node)
    return node


def reads_the_clock(node: exp.Expr) -> bool:
    calls = {call.name.lower() for call in node.find_all(exp.Anonymous) if not call.expressions}
    return bool(
        node.find(exp.CurrentDate, exp.CurrentTimestamp)
        or calls & {*_NOW, "unix_timestamp"}
        or any(_moment_named(it) not in (None, "epoch") for it in node.find_all(exp.Cast))
    )


def named_moment(compiler: "ExpressionCompiler", node: exp.Cast) -> Value | None:
    """What the text of a literal such as DATE 'today' stands for."""
    match word := _moment_named(node):
        case "epoch":
            return text("1970-01-01")
        case "now":
            return compiler.today if node.to.is_type("date") else compiler.now
        case "today":
            return compiler.today
        case "yesterday" | "tomorrow":
            days = number("1" if word == "tomorrow" else "-1")
            return FUNCTIONS["date_add"](compiler.today, days).described(
                "date_add", compiler.today, days
            )
    return None


def _moment_named(node: exp.Cast) -> str | None:
    word = node.this.name.strip().lower() if node.this.is_string else None
    is_named = word in ("epoch", "now", "today", "yesterday", "tomorrow")
    return word if is_named and types.is_moment(types.parsed_type(node.to)) else None


def call(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> Value:
    over, node = _modifiers(compiler, node, scope)
    if isinstance(node, exp.Any):
        node = exp.Anonymous(this="any", expressions=[node.this])
    if not isinstance(node, exp.Anonymous):
        raise unsupported(f"`{excerpt(node)}` with OVER, FILTER or IGNORE NULLS", node)
    allow_only(node, "this", "expressions")
    name, arguments = node.name.lower(), list(node.expressions)
    if arguments and isinstance(arguments[-1], exp.IgnoreNulls):
        over, arguments[-1] = replace(over, skips_nulls=True), arguments[-1].this
    if arguments and isinstance(arguments[0], exp.Distinct):
        allow_only(arguments[0], "expressions")
        over, arguments[:1] = replace(over, is_distinct=True), arguments[0].expressions
    if name not in KNOWN:
        raise unsupported(f"The function {name}()", node, suggest(name, sorted(KNOWN), "functions"))
    if over.skips_nulls and name not in _SKIP_NULLS:
        raise unsupported(f"IGNORE NULLS on {name}()", node)
    if name in WINDOW_FUNCTIONS and not (over.window and over.window.order):
        raise SqlError(f"{name}() needs OVER (ORDER BY ...).", node)
    if function := AGGREGATES.get(name) or WINDOW_FUNCTIONS.get(name):
        if name == "count" and arguments == [exp.Star()]:
            values = [number("1")]
        else:
            values = [compiler.value(each, scope.rows or scope) for each in arguments]
        can_guard = over.filters and not any(map(draws_random, over.filters))
        if can_guard and values and may_fail(values[0]):
            # DuckDB computes the argument of every row, and would fail on one that is left out.
            values[0] = case(list(over.filters), values[:1])
        found = _invoke(name, function, over, *values)
        return compiler.aggregated(replace(found, op=name, args=tuple(values), over=over), scope)
    if over != Over():
        raise SqlError(f"{name}() is not an aggregate or a window function.", node)
    return _plain_call(compiler, name, arguments, scope)


def struct_call(compiler: "ExpressionCompiler", arguments: list[exp.Expr], scope: Scope) -> Value:
    fields: list[Field] = []
    for each in arguments:
        if isinstance(each, exp.Star) or (isinstance(each, exp.Column) and each.is_star):
            fields += _starred(each, scope)
            continue
        is_named = isinstance(each, exp.Alias | exp.Column | exp.Dot)
        name = each.alias_or_name if is_named else f"col{len(fields) + 1}"
        fields.append(Field(name, compiler.value(each.unalias(), scope)))
    return struct([field.name for field in fields], [field.value for field in fields])


def _starred(node: exp.Expr, scope: Scope) -> list[Field]:
    qualifier = [part.name for part in node.parts[:-1]] if isinstance(node, exp.Column) else []
    allow_only(node.this if qualifier else node)
    if node.find_ancestor(exp.Lambda):
        raise unsupported("A * in a lambda", node, "Name the columns.")
    if fields := [field for field in scope.fields if field.is_in(qualifier)]:
        return fields
    raise SqlError("This * stands for no columns.", node)


def _plain_call(
    compiler: "ExpressionCompiler", name: str, arguments: list[exp.Expr], scope: Scope
) -> Value:
    if name in _NOW and not arguments:
        return compiler.today if _NOW[name] == types.DATE else cast(compiler.now, _NOW[name])
    if name == "unix_timestamp" and not arguments:
        return cast(compiler.now, types.BIGINT)
    if name == "struct":
        return struct_call(compiler, arguments, scope)
    if name in _WITH_UNIT and len(arguments) == 3 and isinstance(arguments[0], exp.Column):
        values = (compiler.value(each, scope) for each in arguments[1:])
        return _invoke(name, _WITH_UNIT[name], arguments[0].name, *values)
    if name in HIGHER_ORDER:
        given_lambdas = lambda_arguments(compiler, name, arguments, scope)
        return _invoke(name, HIGHER_ORDER[name][1], *given_lambdas)
    if name in AS_WRITTEN:
        return _invoke(name, AS_WRITTEN[name], lambda it: compiler.value(it, scope), *arguments)
    if name in _OF_SESSION and not arguments:
        return compiler.current(_OF_SESSION[name])
    if name in _GENERATORS:
        raise SqlError(f"{name}() stands alone as a column, in FROM, or in LATERAL VIEW.")
    if name not in FUNCTIONS:
        raise SqlError(f"{name}(): It does not take these arguments.")
    given = [compiler.value(each, scope) for each in arguments]
    found = _invoke(name, FUNCTIONS[name], *given)
    return found if found.op else found.described(name, *given)


def _invoke(name: str, function: Function, *arguments: object) -> Value:
    try:
        return checked_call(function, *arguments)
    except SqlError as error:
        raise SqlError(f"{name}(): {error}", error.at) from None


def _modifiers(
    compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope
) -> tuple[Over, exp.Expr]:
    over = Over()
    while isinstance(node, exp.Window | exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        if isinstance(node, exp.Window):
            over = replace(over, window=window_of(compiler, node, scope))
        elif isinstance(node, exp.Filter):
            condition = compiler.condition(node.expression.this, scope.rows or scope)
            over = replace(over, filters=(condition,))
        else:
            over = replace(over, skips_nulls=isinstance(node, exp.IgnoreNulls))
        node = node.this
    if isinstance(node, exp.WithinGroup):
        return _within_group(compiler, over, node, scope.rows or scope)
    return over, node


def _within_group(
    compiler: "ExpressionCompiler", over: Over, node: exp.Expr, scope: Scope
) -> tuple[Over, exp.Expr]:
    name, keys = node.this.name.lower(), node.expression.expressions
    if name in ("listagg", "string_agg"):
        order = ", ".join(sort_key(compiler.value(key.this, scope), key) for key in keys)
        return replace(over, order=order), node.this
    if name != "percentile_cont" or len(keys) != 1 or keys[0].args.get("desc"):
        advice = "It is for listagg(), and for percentile_cont() of one ascending key."
        raise unsupported("This WITHIN GROUP", node, advice)
    arguments = [each.copy() for each in (keys[0].this, *node.this.expressions)]
    return over, exp.Anonymous(this="percentile", expressions=arguments)
