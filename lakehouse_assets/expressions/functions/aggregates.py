"""Spark's aggregate and window functions."""

from dataclasses import replace
from functools import partial

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.number_functions import numeric
from lakehouse_assets.expressions.functions.scalar import boolean
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import divide_decimals
from lakehouse_assets.expressions.typing.casts import cast, implicitly
from lakehouse_assets.expressions.typing.ordering import sortable
from lakehouse_assets.expressions.typing.signatures import Function, checked_call, literal_of
from lakehouse_assets.expressions.typing.types import BIGINT, BOOLEAN, DOUBLE, INT, STRING, Type
from lakehouse_assets.expressions.typing.values import NULL, Over, Value, number, text, typed

_ONE, _NOTHING = number("1"), text("")


def _count(over: Over, first: Value, *rest: Value) -> Value:
    for value in (first, *rest) if rest else ():
        over = over.without_nulls(value)
    row = Value(f"row({', '.join(each.sql for each in (first, *rest))})", types.NULL)
    return Value(over.call("count", row if rest else first), BIGINT)


def _sum(over: Over, value: Value) -> Value:
    value = numeric(value)
    dtype = value.dtype
    if dtype.is_decimal():
        return typed(
            over.call("sum", value), pl.Decimal(min(dtype.precision + 10, 38), dtype.scale)
        )
    if dtype.is_float():
        return typed(over.call("sum", cast(value, DOUBLE)), DOUBLE)
    return typed(over.call("sum", value), BIGINT if dtype.is_integer() else dtype)


def decimal_average(total: Value, count: Value, result: Type) -> Value:
    divisor = Value(f"nullif({count.sql}, 0)", pl.Decimal(20, 0))
    return divide_decimals(total, divisor, result).described("/", total, cast(count, divisor.dtype))


def _avg(over: Over, value: Value) -> Value:
    value = numeric(value)
    dtype = value.dtype
    if dtype.is_decimal():
        result = pl.Decimal(min(dtype.precision + 4, 38), min(dtype.scale + 4, 38))
        return decimal_average(_sum(over, value), _count(over, value), result)
    if dtype == pl.Duration:
        return typed(over.call("avg", value), dtype if dtype == types.MONTHS else types.SECONDS)
    return typed(over.call("avg", value), DOUBLE)


def _same_type(name: str, over: Over, value: Value) -> Value:
    return typed(over.call(name, value), value.dtype)


def _statistic(name: str, over: Over, value: Value) -> Value:
    return typed(over.call(name, implicitly(value, DOUBLE)), DOUBLE)


def _bivariate(name: str, over: Over, one: Value, other: Value) -> Value:
    return typed(over.call(name, implicitly(one, DOUBLE), implicitly(other, DOUBLE)), DOUBLE)


def _corr(over: Over, one: Value, other: Value) -> Value:
    """The correlation, or null if a side is constant, where DuckDB gives NaN."""
    found, x, y = (_bivariate(n, over, one, other).sql for n in ("corr", "regr_sxx", "regr_syy"))
    return Value(f"CASE WHEN {x} <> 0 AND {y} <> 0 THEN {found} END", DOUBLE)


def _first_or_last(name: str, over: Over, value: Value, skips_nulls: Value | None = None) -> Value:
    skips = over.skips_nulls or (skips_nulls and literal_of(skips_nulls, bool, "true or false"))
    if over.window is None or over.filters or over.is_distinct:
        return _same_type(name, over.without_nulls(value) if skips else over, value)
    inside = " IGNORE NULLS" if skips else ""
    return typed(over.call(f"{name}_value", value, inside=inside), value.dtype)


def _collect(over: Over, value: Value, *, distinct: bool) -> Value:
    over = replace(over.without_nulls(value), is_distinct=distinct or over.is_distinct)
    return typed(f"coalesce({over.call('list', value)}, [])", pl.List(value.dtype))


def _listagg(over: Over, value: Value, between: Value = _NOTHING) -> Value:
    literal_of(between, str, "the separator")
    inside = over.order and f" ORDER BY {over.order}"
    return typed(over.call("string_agg", implicitly(value, STRING), between, inside=inside), STRING)


def _mode(over: Over, value: Value) -> Value:
    """Of equally frequent values Spark gives any. This gives the lowest, so that runs agree."""
    return typed(f"list_mode(list_sort({_collect(over, value, distinct=False).sql}))", value.dtype)


def _fraction(value: Value) -> Value:
    """Check a percentile's fraction. DuckDB would count a negative one from the top."""
    if value.literal is not None and str(value.literal).startswith("-"):
        raise SqlError("A percentile is from 0 to 1.")
    return implicitly(value, DOUBLE)


def _percentile(over: Over, value: Value, share: Value) -> Value:
    return _bivariate("quantile_cont", over, value, _fraction(share))


def _nearest_percentile(over: Over, value: Value, share: Value, _accuracy: Value = NULL) -> Value:
    """The exact percentile, which satisfies any requested accuracy."""
    value = numeric(value)
    return typed(over.call("quantile_disc", value, _fraction(share)), value.dtype)


def _arg_extreme(name: str, over: Over, value: Value, key: Value) -> Value:
    return typed(over.call(name, value, Value(sortable(key), key.dtype)), value.dtype)


def _extreme(name: str, over: Over, value: Value) -> Value:
    if value.dtype.is_nested():
        return _arg_extreme(f"arg_{name}_null", over, value, value)
    return _same_type(name, over, value)


def _logical(name: str, over: Over, value: Value) -> Value:
    return typed(over.call(name, boolean(value)), BOOLEAN)


def _offset(name: str, over: Over, value: Value, by: Value = _ONE, default: Value = NULL) -> Value:
    literal_of(by, int, "the offset")
    inside = " IGNORE NULLS" if over.skips_nulls else ""
    sql = over.call(name, value, by, implicitly(default, value.dtype), inside=inside)
    return typed(sql, value.dtype)


def _nth(over: Over, value: Value, place: Value) -> Value:
    if literal_of(place, int, "the offset") < 1:
        raise SqlError("It counts from 1.")
    inside = " IGNORE NULLS" if over.skips_nulls else ""
    return typed(over.call("nth_value", value, place, inside=inside), value.dtype)


def _ranking(name: str, dtype: Type, over: Over) -> Value:
    return typed(over.call(name), dtype)


def aggregate_call(name: str, *values: Value, over: Over | None = None) -> Value:
    """A call of one of these functions that knows what it is, so that it can be lowered."""
    over = over or Over()
    found = checked_call(AGGREGATES.get(name) or WINDOW_FUNCTIONS[name], over, *values)
    return replace(found, op=name, args=values, over=over)


FIRST_LAST = {"first": "first", "first_value": "first", "any_value": "first"}
FIRST_LAST |= {"last": "last", "last_value": "last"}
_STATISTICS = {"std": "stddev_samp", "stddev": "stddev_samp", "variance": "var_samp"}
_STATISTICS |= {n: n for n in ("stddev_samp", "stddev_pop", "var_samp", "var_pop", "median")}

AGGREGATES: dict[str, Function] = {
    "count": _count,
    "count_if": lambda over, test: _count(
        over, Value(f"nullif({boolean(test).sql}, false)", BOOLEAN)
    ),
    "approx_count_distinct": lambda over, value: _count(replace(over, is_distinct=True), value),
    "sum": _sum,
    **dict.fromkeys(("avg", "mean"), _avg),
    **{name: partial(_extreme, name) for name in ("min", "max")},
    "min_by": partial(_arg_extreme, "arg_min_null"),
    "max_by": partial(_arg_extreme, "arg_max_null"),
    **{name: partial(_first_or_last, ours) for name, ours in FIRST_LAST.items()},
    **{name: partial(_statistic, ours) for name, ours in _STATISTICS.items()},
    **{name: partial(_bivariate, name) for name in ("covar_pop", "covar_samp")},
    "corr": _corr,
    **dict.fromkeys(("listagg", "string_agg"), _listagg),
    "mode": _mode,
    "percentile": _percentile,
    **dict.fromkeys(("percentile_approx", "approx_percentile"), _nearest_percentile),
    **dict.fromkeys(("bool_and", "every"), partial(_logical, "bool_and")),
    **dict.fromkeys(("bool_or", "any", "some"), partial(_logical, "bool_or")),
    **dict.fromkeys(("collect_list", "array_agg"), partial(_collect, distinct=False)),
    "collect_set": partial(_collect, distinct=True),
    "grouping": lambda over, value: typed(over.call("grouping", value), pl.Int8()),
    "grouping_id": lambda over, *values: typed(over.call("grouping", *values), BIGINT),
}
WINDOW_FUNCTIONS: dict[str, Function] = {
    **{name: partial(_ranking, name, INT) for name in ("row_number", "rank", "dense_rank")},
    **{name: partial(_ranking, name, DOUBLE) for name in ("percent_rank", "cume_dist")},
    **{name: partial(_offset, name) for name in ("lag", "lead")},
    "ntile": lambda over, count: typed(over.call("ntile", implicitly(count, INT)), INT),
    "nth_value": _nth,
}
