"""Spark's functions of numbers."""

from functools import partial

import polars as pl

from lakehouse_assets.expressions.rowwise import texts
from lakehouse_assets.expressions.rowwise.calling import rowwise_sql
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import calculate, comparable
from lakehouse_assets.expressions.typing.binding import bound, with_bound
from lakehouse_assets.expressions.typing.casts import cast, implicitly
from lakehouse_assets.expressions.typing.signatures import Function, literal_of, templated
from lakehouse_assets.expressions.typing.types import BIGINT, BOOLEAN, DOUBLE
from lakehouse_assets.expressions.typing.values import Value, bind_once, number, typed

_ZERO = number("0")


def numeric(value: Value) -> Value:
    is_number = value.dtype.is_numeric() or value.dtype == pl.Duration
    return value if is_number else implicitly(value, DOUBLE)


def _round(value: Value, places: Value = _ZERO) -> Value:
    value, digits = numeric(value), literal_of(places, int, "the number of places")
    dtype = value.dtype
    if dtype.is_decimal():
        whole = dtype.precision - dtype.scale + 1
        scale = max(min(dtype.scale, digits), 0)
        dtype = pl.Decimal(min(max(whole, 1 - digits) + scale, 38), scale)
        return typed(
            f"round(CAST({value.sql} AS decimal(38,{value.dtype.scale})), {digits})", dtype
        )
    if dtype.is_float():
        # Spark rounds the shortest digits, so that 1.005 gives 1.01.
        shortest = "CAST(CAST(v AS DOUBLE) AS VARCHAR)"
        scale = min(max(digits, 0) + 20, 22)
        exact = f"CAST(round(TRY_CAST({shortest} AS decimal(38,{scale})), {digits}) AS VARCHAR)"
        otherwise = f"round(v, {digits})"
        body = otherwise if digits > 20 else f"coalesce(CAST({exact} AS DOUBLE), {otherwise})"
        return typed(bind_once(value.sql, body), dtype)
    return typed(f"round(CAST({value.sql} AS decimal(38,0)), {digits})", dtype)


def _floor_or_ceil(name: str, value: Value) -> Value:
    value = numeric(value)
    dtype = value.dtype
    if dtype.is_decimal():
        digits = dtype.precision - dtype.scale + bool(dtype.scale)
        return typed(f"{name}({value.sql})", pl.Decimal(digits, 0))
    return cast(value, BIGINT) if dtype.is_integer() else typed(f"{name}({value.sql})", BIGINT)


def _pmod(left: Value, right: Value) -> Value:
    rest = calculate("%", left, right)
    wrapped = calculate("%", calculate("+", rest, right), right)
    dtype = types.common_type([rest.dtype, wrapped.dtype])
    return typed(f"CASE WHEN {rest.sql} < 0 THEN {wrapped.sql} ELSE {rest.sql} END", dtype)


def _bround(value: Value, places: Value = _ZERO) -> Value:
    """Rounds as round does, but for a half, which goes to the even neighbour."""
    value, digits = numeric(value), literal_of(places, int, "the number of places")
    shortest = cast(value, DOUBLE) if value.dtype.is_float() else value
    exact = rowwise_sql(texts.half_even, [digits], shortest.sql)
    return typed(exact, _round(value, places).dtype)


def _width_bucket(value: Value, low: Value, high: Value, count: Value) -> Value:
    inside = "CAST(floor({3} * ({0} - {1}) / ({2} - {1})) AS BIGINT) + 1"
    template = (
        "CASE WHEN {3} <= 0 OR isnan({0}) OR {1} = {2} OR NOT (isfinite({1}) AND isfinite({2})) "
        "THEN NULL WHEN if({1} < {2}, {0} < {1}, {0} > {1}) THEN 0 "
        f"WHEN if({{1}} < {{2}}, {{0}} >= {{2}}, {{0}} <= {{2}}) THEN {{3}} + 1 ELSE {inside} END"
    )
    given = (implicitly(each, DOUBLE) for each in (value, low, high))
    return bound(template, BIGINT, *given, implicitly(count, BIGINT), needs=4)


def _unless_overflow(operator: str, left: Value, right: Value) -> Value:
    def tried(one: Value, other: Value) -> Value:
        result = calculate(operator, one, other)
        return typed(f"TRY({result.sql})", result.dtype)

    return with_bound(tried, left, right)


def _unless_by_zero(operator: str, left: Value, right: Value) -> Value:
    divisor, zero = comparable([right, _ZERO])
    unless_zero = f"CASE WHEN {divisor.sql} <> {zero.sql} THEN {right.sql} END"
    return calculate(operator, left, Value(unless_zero, right.dtype))


def _log(first: Value, second: Value | None = None) -> Value:
    ln = NUMBER_FUNCTIONS["ln"]
    return ln(first) if second is None else typed(f"{ln(second).sql} / {ln(first).sql}", DOUBLE)


def _of_double(template: str) -> Function:
    return templated(template, [DOUBLE], DOUBLE)


# Outside a function's domain the engine raises, and Spark gives null or NaN.
NUMBER_FUNCTIONS: dict[str, Function] = {
    "abs": lambda value: typed(f"abs({numeric(value).sql})", numeric(value).dtype),
    "round": _round,
    "floor": partial(_floor_or_ceil, "floor"),
    **dict.fromkeys(("ceil", "ceiling"), partial(_floor_or_ceil, "ceil")),
    "mod": partial(calculate, "%"),
    "pmod": _pmod,
    "try_add": partial(_unless_overflow, "+"),
    "try_subtract": partial(_unless_overflow, "-"),
    "try_multiply": partial(_unless_overflow, "*"),
    "try_divide": partial(_unless_by_zero, "/"),
    "try_mod": partial(_unless_by_zero, "%"),
    "bround": _bround,
    "width_bucket": _width_bucket,
    "log": _log,
    **{
        n: _of_double(bind_once("{0}", f"CASE WHEN v > 0 THEN {n}(v) END"))
        for n in ("ln", "log2", "log10")
    },
    **{name: _of_double(name + "({0})") for name in ("exp", "cbrt", "sin", "cos", "tan", "atan")},
    **{name: _of_double(name + "({0})") for name in ("degrees", "radians")},
    **dict.fromkeys(("sign", "signum"), _of_double(bind_once("{0}", "if(isnan(v), v, sign(v))"))),
    **dict.fromkeys(("pow", "power"), templated("pow({0}, {1})", [DOUBLE, DOUBLE], DOUBLE)),
    "sqrt": _of_double(
        bind_once("{0}", "CASE WHEN v < 0 THEN CAST('NaN' AS DOUBLE) ELSE sqrt(v) END")
    ),
    **{
        name: _of_double(bind_once("{0}", f"if(abs(v) > 1, CAST('NaN' AS DOUBLE), {name}(v))"))
        for name in ("asin", "acos")
    },
    "e": templated("exp(1)", [], DOUBLE),
    "atan2": templated("atan2({0}, {1})", [DOUBLE, DOUBLE], DOUBLE),
    "pi": templated("pi()", [], DOUBLE),
    "isnan": templated("coalesce(isnan({0}), false)", [DOUBLE], BOOLEAN),
}
