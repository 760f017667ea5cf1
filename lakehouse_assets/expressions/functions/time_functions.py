"""Spark's functions of dates and timestamps. The session's zone is UTC."""

import re
from decimal import Decimal
from functools import partial

import polars as pl

from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.functions.time_patterns import formatted, parsed
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import calculate
from lakehouse_assets.expressions.typing.binding import bound
from lakehouse_assets.expressions.typing.casts import cast, implicitly
from lakehouse_assets.expressions.typing.signatures import Function, literal_of, templated
from lakehouse_assets.expressions.typing.types import (
    BIGINT,
    DATE,
    DOUBLE,
    INT,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    Type,
)
from lakehouse_assets.expressions.typing.values import Value, bind_once, error_sql, text, typed

_UNITS = {
    "year": (12, types.MONTHS),
    "quarter": (3, types.MONTHS),
    "month": (1, types.MONTHS),
    "week": (7 * 86_400_000_000, types.DAYS),
    "day": (86_400_000_000, types.DAYS),
    "hour": (3_600_000_000, types.SECONDS),
    "minute": (60_000_000, types.SECONDS),
    "second": (1_000_000, types.SECONDS),
    "millisecond": (1_000, types.SECONDS),
    "microsecond": (1, types.SECONDS),
}
_SPELLINGS = {"yyyy": "year", "yy": "year", "mm": "month", "mon": "month", "dd": "day"}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DEFAULT_PATTERN = text("yyyy-MM-dd HH:mm:ss")


def interval(amount: str, unit: str) -> Value:
    size, dtype = _UNITS[_unit(unit)]
    if not re.fullmatch(r"[+-]?\d+(\.\d+)?", amount) or (count := Decimal(amount) * size) % 1:
        raise unsupported("This interval", advice="Write it as in INTERVAL 1 DAY 2 HOURS.")
    return typed(f"'{int(count)}'", dtype)


def extract(part: str, value: Value) -> Value:
    names = {"dow": "dayofweek", "doy": "dayofyear", "week": "weekofyear"}
    name = part.lower() if part.lower() in ("dow", "doy", "dayofweek") else _unit(part)
    if name == "second":
        moment = _utc_time(value)
        return typed(f"CAST(microsecond({moment}) AS INTEGER) * 0.000001", pl.Decimal(8, 6))
    if name.endswith("second"):
        raise unsupported(f"The field {part}")
    return TIME_FUNCTIONS[names.get(name, name)](value)


def add_units(unit: str, count: Value, moment: Value) -> Value:
    step = interval("1", unit)
    span = Value(f"({step.sql} * {implicitly(count, BIGINT).sql})", step.dtype)
    start = moment if moment.dtype == TIMESTAMP_NTZ else implicitly(moment, TIMESTAMP)
    return calculate("+", start, span)


def count_units(unit: str, start: Value, end: Value) -> Value:
    size, dtype = _UNITS[_unit(unit)]
    first, last = _utc_time(start), _utc_time(end)
    if dtype != types.MONTHS:
        return typed(f"(epoch_us({last}) - epoch_us({first})) // {size}", BIGINT)
    months = f"date_diff('month', {first}, {last})"
    early, late = (f"({each} - date_trunc('month', {each}))" for each in (first, last))
    short = f"CASE WHEN {months} > 0 AND {late} < {early} THEN -1 "
    short += f"WHEN {months} < 0 AND {late} > {early} THEN 1 ELSE 0 END"
    return typed(f"({months} + {short}) // {size}", BIGINT)


def _unit(name: str) -> str:
    unit = _SPELLINGS.get(name.lower(), name.lower().removesuffix("s"))
    if unit not in _UNITS:
        raise unsupported(f"The unit {name}", advice=f"The units are {', '.join(_UNITS)}.")
    return unit


def _utc_time(value: Value) -> str:
    """SQL for the time in UTC. Text can name a zone, which a cast to TIMESTAMP_NTZ would drop."""
    moment = cast(value, TIMESTAMP) if value.dtype == STRING else value
    return implicitly(moment, TIMESTAMP_NTZ).sql


def _time_part(name: str, value: Value) -> Value:
    return typed(f"{name}({_utc_time(value)})", INT)


def _parsed(
    dtype: Type, value: Value, pattern: Value | None = None, *, safe: bool = False
) -> Value:
    if pattern is None or types.is_moment(value.dtype):
        return cast(value, dtype, safe=safe)
    return parsed(implicitly(value, STRING).sql, pattern, dtype, safe=safe)


def _tried(dtype: Type) -> Function:
    return lambda value, pattern=None: _parsed(dtype, value, pattern, safe=True)


def _next_day(day: Value, weekday: Value) -> Value:
    wanted = literal_of(weekday, str, "the day of the week").lower()
    spellings = ((name[:2], name[:3], name) for name in _WEEKDAYS)
    if (at := next((at for at, names in enumerate(spellings) if wanted in names), None)) is None:
        raise SqlError(f'"{weekday.literal}" is not a day of the week, such as Mon.')
    template = f"{{0}} + CAST(({at + 7} - isodow({{0}})) % 7 + 1 AS INTEGER)"
    return bound(template, DATE, implicitly(day, DATE))


def _make_timestamp(*parts: Value) -> Value:
    if len(parts) != 6:
        raise SqlError("It takes a year, month, day, hour, minute and second.")
    given = [*(implicitly(it, INT) for it in parts[:5]), implicitly(parts[5], pl.Decimal(16, 6))]
    fits = "{3} BETWEEN 0 AND 23 AND {4} BETWEEN 0 AND 59 AND {5} BETWEEN 0 AND 60"
    time = "to_microseconds(CAST((({3} * 60 + {4}) * 60 + {5}) * 1000000 AS BIGINT))"
    wrong = error_sql("The hour, minute or second is out of range.")
    template = f"CASE WHEN {fits} THEN make_date({{0}}, {{1}}, {{2}}) + {time} ELSE {wrong} END"
    return bound(template, TIMESTAMP, *given, needs=6)


def _convert_timezone(first: Value, second: Value, third: Value | None = None) -> Value:
    source, target, moment = (first, second, third) if third else (text("UTC"), first, second)
    instant = TIME_FUNCTIONS["to_utc_timestamp"](implicitly(moment, TIMESTAMP_NTZ), source)
    return cast(TIME_FUNCTIONS["from_utc_timestamp"](instant, target), TIMESTAMP_NTZ)


def _to_char(value: Value, pattern: Value) -> Value:
    if not types.is_moment(value.dtype):
        raise unsupported("Formatting anything but a date or a time", advice="Use format_number().")
    return _date_format(value, pattern)


def _date_format(value: Value, pattern: Value) -> Value:
    return typed(formatted(_utc_time(value), pattern), STRING)


def _add_days(operator: str, day: Value, days: Value) -> Value:
    if days.dtype.is_float() or days.dtype.is_decimal():
        raise SqlError("The number of days is a whole number.")
    return templated(f"{{0}} {operator} {{1}}", [DATE, INT], DATE)(day, days)


def _months_between(end: Value, start: Value) -> Value:
    """Whole months between equal days or month ends. Otherwise a month counts as 31 days."""
    months = "date_diff('month', v[2], v[1])"
    ends = " AND ".join(f"day(v[{n}]) = day(last_day(v[{n}]))" for n in (1, 2))
    late, early = (f"floor(epoch(v[{n}])) - epoch(date_trunc('month', v[{n}]))" for n in (1, 2))
    part = f"if(day(v[1]) = day(v[2]) OR ({ends}), 0, (({late}) - ({early})) / {31 * 86_400})"
    times = f"[{_utc_time(end)}, {_utc_time(start)}]"
    return typed(bind_once(times, f"round({months} + {part}, 8)"), DOUBLE)


def _truncated(dtype: Type, unit: Value, value: Value) -> Value:
    name = _unit(literal_of(unit, str, "the unit"))
    if dtype == DATE and name not in ("year", "quarter", "month", "week"):
        raise SqlError("A date is cut to a year, quarter, month or week. Use date_trunc().")
    return typed(f"date_trunc('{name}', {_utc_time(implicitly(value, dtype))})", dtype)


# Of a time that the clocks show twice, the engine takes the later and Spark the earlier.
_BY_LAST_OFFSET = "(timezone({1}, v - to_hours(24)) + to_hours(24))"
_ZONED = bind_once(
    "CAST({0} AS TIMESTAMP)",
    f"if(timezone({{1}}, {_BY_LAST_OFFSET}) = v, {_BY_LAST_OFFSET}, timezone({{1}}, v))",
)

TIME_FUNCTIONS: dict[str, Function] = {
    **{
        name: templated(name + "({0})", [DATE], INT)
        for name in ("year", "quarter", "month", "day", "dayofmonth", "dayofyear", "weekofyear")
    },
    **{name: partial(_time_part, name) for name in ("hour", "minute", "second")},
    "dayofweek": templated("dayofweek({0}) + 1", [DATE], INT),
    "weekday": templated("isodow({0}) - 1", [DATE], INT),
    **dict.fromkeys(
        ("date_part", "datepart"), lambda part, it: extract(literal_of(part, str, "the field"), it)
    ),
    "dayname": templated("strftime({0}, '%a')", [DATE], STRING),
    "monthname": templated("strftime({0}, '%b')", [DATE], STRING),
    "next_day": _next_day,
    **dict.fromkeys(("date_add", "dateadd"), partial(_add_days, "+")),
    "date_sub": partial(_add_days, "-"),
    **dict.fromkeys(("datediff", "date_diff"), templated("{0} - {1}", [DATE, DATE], INT)),
    "add_months": templated("{0} + to_months({1})", [DATE, INT], DATE),
    "months_between": _months_between,
    "last_day": templated("last_day({0})", [DATE], DATE),
    "make_date": templated("make_date({0}, {1}, {2})", [INT] * 3, DATE),
    "make_timestamp": _make_timestamp,
    "try_to_date": _tried(DATE),
    "try_to_timestamp": _tried(TIMESTAMP),
    "to_char": _to_char,
    "to_date": partial(_parsed, DATE),
    "to_timestamp": partial(_parsed, TIMESTAMP),
    "to_timestamp_ntz": partial(_parsed, TIMESTAMP_NTZ),
    "date_format": _date_format,
    "date_trunc": partial(_truncated, TIMESTAMP),
    "trunc": lambda value, unit: _truncated(DATE, unit, value),
    **dict.fromkeys(
        ("unix_timestamp", "to_unix_timestamp"),
        # Unlike a cast, it rounds toward zero.
        lambda value, pattern=_DEFAULT_PATTERN: templated(
            "epoch_us({0}) // 1000000", [TIMESTAMP], BIGINT
        )(_parsed(TIMESTAMP, value, pattern)),
    ),
    "from_unixtime": lambda seconds, pattern=_DEFAULT_PATTERN: _date_format(
        cast(implicitly(seconds, BIGINT), TIMESTAMP), pattern
    ),
    "timestamp_seconds": lambda seconds: cast(seconds, TIMESTAMP),
    "timestamp_millis": templated("make_timestamp({0} * 1000)", [BIGINT], TIMESTAMP),
    "timestamp_micros": templated("make_timestamp({0})", [BIGINT], TIMESTAMP),
    "unix_micros": templated("epoch_us({0})", [TIMESTAMP], BIGINT),
    "unix_millis": templated("floor(epoch_us({0}) * 0.001)", [TIMESTAMP], BIGINT),
    "unix_seconds": lambda moment: cast(implicitly(moment, TIMESTAMP), BIGINT),
    "unix_date": templated("{0} - DATE '1970-01-01'", [DATE], INT),
    "date_from_unix_date": templated("DATE '1970-01-01' + {0}", [INT], DATE),
    "current_timezone": lambda: text("UTC"),
    "convert_timezone": _convert_timezone,
    "from_utc_timestamp": templated("timezone({1}, {0})", [TIMESTAMP, STRING], TIMESTAMP),
    "to_utc_timestamp": templated(_ZONED, [TIMESTAMP, STRING], TIMESTAMP),
}
