"""Aggregate calls as Polars aggregations, in the forms that a view keeps up from the change."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial

import polars as pl

from lakehouse_assets.expressions.functions.aggregates import decimal_average
from lakehouse_assets.expressions.functions.scalar import case
from lakehouse_assets.expressions.lowering import in_engine
from lakehouse_assets.expressions.lowering.checked import attempt
from lakehouse_assets.expressions.lowering.columns import held_type
from lakehouse_assets.expressions.lowering.native import known, native
from lakehouse_assets.expressions.lowering.scalars import with_values
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.types import BIGINT, BOOLEAN, DOUBLE, Type
from lakehouse_assets.expressions.typing.values import NULL, Value, columns_of, operation, typed

_TOTAL, _COUNT = "lh0_", "lh1_"
_ROOMY_DIGITS = 28
"""The sum of a frame's 2^32 such decimals still has 38 digits."""


def aggregated(
    frame: pl.LazyFrame, keys: Sequence[str], calls: Mapping[str, Value]
) -> pl.LazyFrame:
    """The keys' columns and the calls'. With no keys there is always one row."""
    arguments: dict[Value, str] = {}

    def column(value: Value) -> pl.Expr:
        # A view can follow the day in a step before an aggregate, and not inside one.
        is_dated = in_engine.TODAY.sql in value.sql
        if columns_of(value) and not is_dated and (found := native(value)) is not None:
            return found
        return pl.col(arguments.setdefault(value, f"lh_argument{len(arguments)}"))

    results = [_aggregation(call, column).alias(name) for name, call in calls.items()]
    frame = with_values(frame, {name: value for value, name in arguments.items()})
    return frame.group_by(keys).agg(results) if keys else frame.select(results)


def of_no_rows(call: Value) -> Value:
    """What an aggregate gives for no rows."""
    if call.op in ("count", "count_if", "approx_count_distinct", "regr_count", "entropy"):
        return typed("0", call.dtype)
    if call.op in ("collect_list", "collect_set", "array_agg"):
        return typed("[]", call.dtype)
    return cast(NULL, call.dtype)


def _aggregation(call: Value, column: Callable[[Value], pl.Expr]) -> pl.Expr:
    assert call.over is not None
    if call.dtype == types.NULL:
        return pl.when(pl.len() < 0).then(None)
    rule, is_distinct = _RULES.get(call.op), call.over.is_distinct
    if rule is None or len(call.args) != 1 or not _is_taken(call):
        return in_engine.for_each_group(call)
    (value,) = call.args
    if call.op == "count" and not (is_distinct or call.over.filters) and known(value) is not None:
        return pl.len().cast(BIGINT)
    if call.over.filters:
        value = case([operation("and", call.over.filters)], [value])
    values = column(value)
    if is_distinct and call.op == "count":
        return values.drop_nulls().n_unique().cast(BIGINT)
    return rule(
        values.unique() if is_distinct else values, *map(held_type, (value.dtype, call.dtype))
    )


def _is_taken(call: Value) -> bool:
    """Whether the call's rule is right for its argument's type."""
    dtype = call.args[0].dtype
    if dtype.is_nested() or dtype == types.NULL:
        return False
    if call.op in ("bool_and", "every", "bool_or", "any", "some", "count_if"):
        return bool(dtype == BOOLEAN)
    if call.op == "median":
        return bool(held_type(dtype).is_integer() and dtype.is_integer())
    return call.op in ("count", "min", "max") or dtype.is_numeric()


def _finished(value: Value, *parts: pl.Expr) -> pl.Expr:
    """A value of a group's total and count."""
    inputs = dict(zip((_TOTAL, _COUNT), parts, strict=False))
    return in_engine.for_each_row(value, inputs=inputs, attempt=attempt(value))


def _total(values: pl.Expr, dtype: Type) -> tuple[pl.Expr, Type]:
    """The sum in a type that it cannot overflow unnoticed. Of no values it is null."""
    if dtype.is_float():
        wide: Type = DOUBLE
    elif dtype.is_decimal() or dtype == BIGINT:
        wide = pl.Decimal(38, types.as_decimal(dtype).scale)
    else:
        wide = BIGINT  # A frame has at most 2^32 rows.
    widened = values if dtype == wide else values.cast(wide)
    total = widened.sum()
    if dtype.is_decimal() and dtype.precision > _ROOMY_DIGITS:
        total = _unless_wrapped(total, values, wide)
    return pl.when(values.count() > 0).then(total), wide


def _unless_wrapped(total: pl.Expr, values: pl.Expr, dtype: Type) -> pl.Expr:
    """Polars lets a group's sum of decimals exceed 38 digits, and wrap around at 1.7e38."""
    roughly = (values.to_physical().cast(DOUBLE) * 1e-28).cast(BIGINT).sum()
    most = pl.lit(Decimal(f"{'9' * 38}e-{dtype.scale}"), dtype)
    fits = (roughly.abs() < 15 * 10**9) & total.is_between(-most, most)
    # A cast that fails is Polars' one way to raise with our words.
    return total + pl.when(fits).then(pl.lit("0")).otherwise(pl.lit("sum overflows")).cast(dtype)


def _sum(values: pl.Expr, dtype: Type, result: Type) -> pl.Expr:
    total, wide = _total(values, dtype)
    if result == BIGINT and wide != BIGINT:
        return _finished(cast(Value(_TOTAL, wide), BIGINT), total)
    return total if wide == result else total.cast(result)


def _avg(values: pl.Expr, dtype: Type, result: Type) -> pl.Expr:
    if not dtype.is_decimal():
        return (values.cast(DOUBLE) if dtype == types.FLOAT else values).mean()
    total, wide = _total(values, dtype)
    if result == DOUBLE:
        return total.cast(DOUBLE) / values.count().cast(DOUBLE)
    summed = cast(Value(_TOTAL, wide), pl.Decimal(min(dtype.precision + 10, 38), dtype.scale))
    average = decimal_average(summed, Value(_COUNT, BIGINT), result)
    return _finished(average, total, values.count().cast(BIGINT))


def _max(values: pl.Expr, dtype: Type, _: Type) -> pl.Expr:
    if not dtype.is_float():
        return values.max()
    # Polars passes over NaN, which SQL has as the greatest.
    has_nan = values.is_nan().sum() > 0
    return pl.when(has_nan).then(pl.lit(float("nan"), dtype)).otherwise(values.max())


def _variance(lost: int, values: pl.Expr, dtype: Type, _: Type) -> pl.Expr:
    if dtype not in (pl.Int8, pl.Int16, types.INT):
        return values.cast(DOUBLE).var(ddof=lost)
    # Of small integers it follows exactly from sums, which a view keeps up from the change.
    wide = values.cast(BIGINT)
    squares = (wide * wide).cast(pl.Decimal(38, 0)).sum().cast(pl.Int128)
    count, total = values.count().cast(pl.Int128), wide.sum().cast(pl.Int128)
    spread, pairs = count * squares - total * total, count * (count - lost)
    return pl.when(count > lost).then(spread.cast(DOUBLE) / pairs.cast(DOUBLE))


def _deviation(lost: int, values: pl.Expr, dtype: Type, result: Type) -> pl.Expr:
    return _variance(lost, values, dtype, result).sqrt()


_RULES: dict[str, Callable[[pl.Expr, Type, Type], pl.Expr]] = {
    "count": lambda values, *_: values.count().cast(BIGINT),
    "count_if": lambda values, *_: values.sum().cast(BIGINT),
    "sum": _sum,
    **dict.fromkeys(("avg", "mean"), _avg),
    **dict.fromkeys(("min", "bool_and", "every"), lambda values, *_: values.min()),
    **dict.fromkeys(("max", "bool_or", "any", "some"), _max),
    "median": lambda values, *_: values.median(),
    **dict.fromkeys(("std", "stddev", "stddev_samp"), partial(_deviation, 1)),
    **dict.fromkeys(("variance", "var_samp"), partial(_variance, 1)),
    "stddev_pop": partial(_deviation, 0),
    "var_pop": partial(_variance, 0),
}
