"""Compiles OVER (...) and the keys of ORDER BY."""

from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.ordering import sortable
from lakehouse_assets.expressions.typing.scope import Scope, match_name
from lakehouse_assets.expressions.typing.values import Value, Window


def window_of(compiler: "ExpressionCompiler", window: exp.Expr, scope: Scope) -> Window:
    if (name := window.args.get("alias")) is not None:
        allow_only(window, "this", "alias", "over")
        known = match_name(name.name, list(scope.windows), "window", name)
        others = {key: each for key, each in scope.windows.items() if key != known}
        return window_of(compiler, scope.windows[known], replace(scope, windows=others))
    allow_only(window, "this", "partition_by", "order", "spec", "over")
    found = Window(
        tuple(compiler.value(key, scope) for key in window.args.get("partition_by") or ())
    )
    if order := window.args.get("order"):
        allow_only(order, "expressions")
        ordered = (sort_key(compiler.value(key.this, scope), key) for key in order.expressions)
        found = replace(found, order=", ".join(ordered))
    if frame := window.args.get("spec"):
        allow_only(frame, "kind", "start", "start_side", "end", "end_side")
        if (kind := frame.text("kind").upper()) not in ("ROWS", "RANGE"):
            raise SqlError("A window's frame is ROWS or RANGE.", window)
        start, end = (_bound(compiler, frame, side, scope) for side in ("start", "end"))
        found = replace(found, frame=f"{kind} BETWEEN {start} AND {end}")
    return found


def sort_key(value: Value, key: exp.Expr) -> str:
    """SQL for one ORDER BY key. sqlglot has filled in Spark's default: nulls are lowest."""
    allow_only(key, "this", "desc", "nulls_first")
    return order_sql(value, bool(key.args.get("desc")), bool(key.args.get("nulls_first")))


def order_sql(value: Value, descending: bool, nulls_first: bool) -> str:
    sql = "CAST(NULL AS INTEGER)" if value.sql == "NULL" else sortable(value)
    return f"{sql} {'DESC' if descending else 'ASC'} NULLS {'FIRST' if nulls_first else 'LAST'}"


def _bound(compiler: "ExpressionCompiler", frame: exp.Expr, side: str, scope: Scope) -> str:
    distance, direction = frame.args.get(side) or "CURRENT ROW", frame.text(f"{side}_side").upper()
    if isinstance(distance, str):
        return f"{distance} {direction}"
    value = compiler.value(distance, scope)
    if value.dtype == types.MONTHS:
        return f"to_months(CAST({value.sql} AS INTEGER)) {direction}"
    is_span = value.dtype in (types.DAYS, types.SECONDS)
    return f"{f'to_microseconds({value.sql})' if is_span else value.sql} {direction}"
