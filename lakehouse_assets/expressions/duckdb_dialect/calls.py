"""Writes calls of DuckDB's functions: scalar ones, aggregates and windows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.duckdb_dialect.binding import function_kinds
from lakehouse_assets.expressions.duckdb_dialect.operators import function
from lakehouse_assets.expressions.duckdb_dialect.terms import (
    Term,
    as_value,
    converted,
    exact,
    in_column,
    joined,
    standing_for,
    term,
    word,
)
from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, suggest, unsupported
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Scope, match_name
from lakehouse_assets.expressions.typing.values import Over, Window, typed

Write = Callable[[exp.Expr, Scope], Term]
MODIFIERS = (exp.Window, exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)

# They mean what they do in Spark, so the lowering's rules for those names hold.
_SHARED = {"coalesce", "greatest", "least", "abs", "length", "substr", "upper", "lower", "md5"}
_SHARED |= {"year", "quarter", "month", "day", "replace", "contains"}
_SHARED_AGGREGATES = {"count", "sum", "avg", "mean", "min", "max", "bool_and", "bool_or", "median"}
_SHARED_AGGREGATES |= {"stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"}
_SHARED_AGGREGATES |= {"approx_count_distinct", "regr_count", "entropy"}
# DuckDB's parser knows these, and its catalog does not.
_SYNTAX = {"coalesce": "scalar", "ifnull": "scalar", "if": "scalar", "try": "scalar"}
_SYNTAX |= {"date": "scalar", "percentile_cont": "aggregate", "percentile_disc": "aggregate"}
_RANDOM = ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid")
_NOW = ("now", "current_timestamp", "get_current_timestamp", "transaction_timestamp")
_OF_THE_SESSION = re.compile(
    r"(current|pg|json_(de)?serialize)_\w+|get_current_time|txid_current|getvariable|(session_)?user"
    r"|in_search_path|get_block_size|format_type|has_\w+_privilege"
)


@dataclass
class _Call:
    name: str
    arguments: list[exp.Expr]
    modifiers: Mapping[type, exp.Expr] = field(default_factory=dict)


def call(compiler: ExpressionCompiler, node: exp.Expr, scope: Scope, write: Write) -> Term:
    modifiers = {}
    while isinstance(node, MODIFIERS):
        modifiers[type(node)], node = node, node.this
    first = []
    if isinstance(node, exp.Dot):  # x.f(y) is f(x, y).
        first, node = [node.this], node.expression
    if not isinstance(node, exp.Anonymous):
        raise unsupported(f"`{excerpt(node)}` with OVER, FILTER or IGNORE NULLS", node)
    allow_only(node, "this", "expressions")
    found = _Call(node.name.lower(), [*first, *node.expressions], modifiers)
    if found.name in ("grouping", "grouping_id"):
        return _grouping(compiler, found, scope)
    kinds = function_kinds()
    kind = _SYNTAX.get(found.name) or kinds.get(found.name)
    if kind in ("aggregate", "window"):
        return _aggregate(compiler, found, scope, write)
    if modifiers and kind:
        raise SqlError(f"{found.name}() is not an aggregate or a window function.", node)
    args = [write(each, scope) for each in found.arguments]
    if moment := clock(compiler, found.name, args):
        return moment
    if found.name == "unnest":
        raise unsupported("unnest() here", node, "Write it alone as a column, or in FROM.")
    if kind is None:
        names = sorted(name for name in kinds if name.isidentifier())
        raise unsupported(
            f"The function {found.name}()", node, suggest(found.name, names, "functions")
        )
    is_hidden = kind == "volatile" and found.name not in (*_RANDOM, "error")
    if is_hidden or _OF_THE_SESSION.fullmatch(found.name) or not found.name.isidentifier():
        raise unsupported(f"The function {found.name}(), which reads or changes the session,", node)
    return function(found.name, args, op=found.name if found.name in _SHARED else "")


def clock(compiler: ExpressionCompiler, name: str, args: list[Term]) -> Term | None:
    """A function of the time of day, written over the query's one moment."""
    if name in ("today", "current_date") and not args:
        return standing_for(compiler.today)
    if name in _NOW and not args:
        return standing_for(compiler.now)
    if name in ("localtimestamp", "current_localtimestamp") and not args:
        return standing_for(converted(compiler.now, types.TIMESTAMP_NTZ))
    if name == "age" and len(args) == 1:
        return term("age(CAST({} AS TIMESTAMP), {})", standing_for(compiler.today), *args)
    if name == "ago" and len(args) == 1:
        return term("({} - CAST({} AS INTERVAL))", standing_for(compiler.now), *args)
    return None


def _grouping(compiler: ExpressionCompiler, found: _Call, scope: Scope) -> Term:
    if not found.arguments:
        raise SqlError("grouping() takes a key of ROLLUP, CUBE or GROUPING SETS.")
    bits = None
    for key in (compiler.value(each, scope.rows or scope) for each in found.arguments):
        one = replace(
            typed(f"grouping({key.sql})", types.BIGINT), op="grouping", args=(key,), over=Over()
        )
        bit = standing_for(compiler.aggregated(one, scope))
        bits = term("({} * 2 + {})", bits, bit) if bits else bit
    assert bits is not None
    return bits


def _aggregate(compiler: ExpressionCompiler, found: _Call, scope: Scope, write: Write) -> Term:
    rows, modifiers = scope.rows or scope, dict(found.modifiers)
    arguments, order, is_distinct = _unwrapped(found.arguments, modifiers)
    args = [write(each, rows) for each in arguments]
    name = "count" if found.name == "count_star" else found.name
    args = args or ([word("1", 1)] if name == "count" else [])
    inside = [word("DISTINCT" if is_distinct else ""), joined(args)]
    if order is not None:
        inside.append(term("ORDER BY {}", _order(order, rows, write)))
    inside.append(word("IGNORE NULLS" if exp.IgnoreNulls in modifiers else ""))
    written = term(f"{name}({{}})", joined([each for each in inside if each.sql], " "))
    over = Over(is_distinct, exp.IgnoreNulls in modifiers)
    if within := modifiers.get(exp.WithinGroup):
        written = term(
            "{} WITHIN GROUP (ORDER BY {})", written, _order(within.expression, rows, write)
        )
    if clause := modifiers.get(exp.Filter):
        test = write(clause.expression.this, rows)
        written = term("{} FILTER (WHERE {})", written, test)
        over = replace(over, filters=(converted(as_value(test), types.BOOLEAN),))
    if clause := modifiers.get(exp.Window):
        window, spelled = _window(clause, scope, write)
        written, over = term("{} OVER ({})", written, spelled), replace(over, window=window)
    value = in_column(written.sql, written.bound_as_call)
    only = exact(args[0]) if name in _SHARED_AGGREGATES and len(args) == 1 else None
    given = (only,) if only else ()
    is_shared = over.window is not None or (name in _SHARED_AGGREGATES and not within)
    value = replace(value, op=name if is_shared else f"duckdb {name}", args=given, over=over)
    return standing_for(compiler.aggregated(value, scope))


def _unwrapped(
    arguments: list[exp.Expr], modifiers: dict[type, exp.Expr]
) -> tuple[list[exp.Expr], exp.Expr | None, bool]:
    """An aggregate's arguments, its ORDER BY and its DISTINCT. IGNORE NULLS joins `modifiers`."""
    order = None
    while arguments and isinstance(
        last := arguments[-1], exp.Order | exp.IgnoreNulls | exp.RespectNulls
    ):
        order = last if isinstance(last, exp.Order) else order
        modifiers[type(last)] = last
        arguments = [*arguments[:-1], *([] if last.this is None else [last.this])]
    is_distinct = bool(arguments) and isinstance(arguments[0], exp.Distinct)
    if is_distinct:
        allow_only(arguments[0], "expressions")
        arguments = [*arguments[0].expressions, *arguments[1:]]
    return [] if arguments == [exp.Star()] else arguments, order, is_distinct


def _order(order: exp.Expr, scope: Scope, write: Write) -> Term:
    keys = []
    for key in order.expressions:
        allow_only(key, "this", "desc", "nulls_first")
        direction = "DESC" if key.args.get("desc") else "ASC"
        nulls = "FIRST" if key.args.get("nulls_first") else "LAST"
        keys.append(term(f"{{}} {direction} NULLS {nulls}", write(key.this, scope)))
    return joined(keys)


def _clauses(window: exp.Expr, named: Mapping[str, exp.Expr]) -> dict[str, exp.Expr]:
    """A window's parts, with those of the named window that it builds on."""
    allow_only(window, "this", "alias", "partition_by", "order", "spec", "over")
    own = {key: it for key in ("partition_by", "order", "spec") if (it := window.args.get(key))}
    if (name := window.args.get("alias")) is None:
        return own
    known = match_name(name.name, list(named), "window", name)
    return _clauses(named[known], {key: it for key, it in named.items() if key != known}) | own


def _window(node: exp.Expr, scope: Scope, write: Write) -> tuple[Window, Term]:
    clauses = _clauses(node, scope.windows)
    keys = [as_value(write(key, scope)) for key in clauses.get("partition_by") or ()]
    order = _order(clauses["order"], scope, write) if "order" in clauses else word("")
    frame = _frame(clauses["spec"], scope, write) if "spec" in clauses else word("")
    window = Window(tuple(keys), order.sql, frame.sql)
    probe = Window((), order.probe, frame.probe).sql
    return window, Term(window.sql, probe, order.kinds | frame.kinds)


def _frame(frame: exp.Expr, scope: Scope, write: Write) -> Term:
    allow_only(frame, "kind", "start", "start_side", "end", "end_side", "exclude")

    def bound(side: str) -> Term:
        distance = frame.args.get(side) or "CURRENT ROW"
        if isinstance(distance, exp.Expr) and distance.find(exp.Column):
            raise unsupported("A frame whose size is a column", distance)
        size = word(distance) if isinstance(distance, str) else write(distance, scope)
        return term(f"{{}} {frame.text(f'{side}_side').upper()}", size)

    excluded = f" EXCLUDE {frame.text('exclude')}" if frame.args.get("exclude") else ""
    template = f"{frame.text('kind').upper()} BETWEEN {{}} AND {{}}{excluded}"
    return term(template, bound("start"), bound("end"))
