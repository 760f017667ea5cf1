"""Window calls as columns. DuckDB computes them, and a view recomputes the touched partitions."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from lakehouse_assets.expressions.lowering.in_engine import ROW, for_each_partition
from lakehouse_assets.expressions.lowering.scalars import as_polars
from lakehouse_assets.expressions.typing.values import Value, Window, columns_of

_COUNT_ROWS = ("row_number", "ntile", "lag", "lead")
_RANKS = ("rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist")
_TREAT_PEERS_ALIKE = {
    *_RANKS,
    *("count", "count_if", "sum", "avg", "mean", "min", "max", "bool_and", "bool_or"),
}


def windowed(frame: pl.LazyFrame, calls: Mapping[str, Value]) -> pl.LazyFrame:
    """Add the calls' columns. A call joins the step of one whose keys are among its own."""
    steps: dict[frozenset[Value], list[pl.Expr]] = {}
    for name, call in sorted(calls.items(), key=lambda pair: len(_keys(pair[1]))):
        keys = frozenset(_keys(call))
        shared = next((each for each in steps if each and each <= keys), keys)
        steps.setdefault(shared, []).append(_column(call).alias(name))
    for columns in steps.values():
        frame = frame.with_columns(columns)
    return frame


def _window(call: Value) -> Window:
    assert call.over is not None
    assert call.over.window is not None
    return call.over.window


def _keys(call: Value) -> list[Value]:
    return [key for key in dict.fromkeys(_window(call).partition) if columns_of(key)]


def _column(call: Value) -> pl.Expr:
    window = _window(call)
    counts_rows = call.op in _COUNT_ROWS or window.frame.startswith("ROWS")
    if counts_rows and call.op not in _RANKS and "EXCLUDE" not in window.frame:
        # Each call runs by itself, and all must put tied rows in one order.
        settled = replace(window, order=f"{window.order}, {ROW}".removeprefix(", "))
        call = replace(call, sql=call.sql.replace(f"OVER ({window.sql})", f"OVER ({settled.sql})"))
    breaks_ties = counts_rows or call.op not in _TREAT_PEERS_ALIKE
    keys = [as_polars(key) for key in _keys(call)]
    return for_each_partition(call, keys, breaks_ties=breaks_ties)
