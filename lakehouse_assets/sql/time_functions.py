"""Spark's functions of dates and timestamps. The session's zone is UTC."""

import re
from decimal import Decimal
from functools import partial

import polars as pl

from lakehouse_assets.sql import types
from lakehouse_assets.sql.arithmetic import calculate
from lakehouse_assets.sql.casts import cast, implicitly
from lakehouse_assets.sql.faults import SqlError, unsupported
from lakehouse_assets.sql.signatures import Function, fixed, written
from lakehouse_assets.sql.types import BIGINT, DATE, INT, STRING, TIMESTAMP, TIMESTAMP_NTZ, Type
from lakehouse_assets.sql.values import Value, text, text_sql, typed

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
_PATTERNS = {
    "yyyy": "%Y",
    "y": "%Y",
    "yy": "%y",
    "M": "%-m",
    "MM": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%-d",
    "dd": "%d",
    "D": "%-j",
    "DDD": "%j",
    "E": "%a",
    "EEE": "%a",
    "EEEE": "%A",
    "H": "%-H",
    "HH": "%H",
    "h": "%-I",
    "hh": "%I",
    "m": "%-M",
    "mm": "%M",
    "a": "%p",
    "s": "%-S",
    "ss": "%S",
    "SSS": "%g",
    "SSSSSS": "%f",
}
_USUAL = text("yyyy-MM-dd HH:mm:ss")


def interval(amount: str, unit: str) -> Value:
    size, dtype = _UNITS[_unit(unit)]
    if not re.fullmatch(r"[+-]?\d+(\.\d+)?", amount) or (count := Decimal(amount) * size) % 1:
        raise unsupported("This interval", advice="Write it as in INTERVAL 1 DAY 2 HOURS.")
    return typed(f"'{int(count)}'", dtype)


def extract(part: str, value: Value) -> Value:
    names = {"dow": "dayofweek", "doy": "dayofyear", "week": "weekofyear"}
    name = part.lower() if part.lower() in ("dow", "doy", "dayofweek") else _unit(part)
    if name == "second":
        moment = implicitly(value, TIMESTAMP_NTZ).sql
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
    first, last = (implicitly(each, TIMESTAMP_NTZ).sql for each in (start, end))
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


def _pattern(pattern: Value, *, parsing: bool = False) -> str:
    """Java's pattern as the engine's."""

    def part(match: re.Match[str]) -> str:
        if not match[1]:
            return (match[2] if match[2] is not None else match[0]).replace("%", "%%") or "'"
        # The two disagree on the century of a year of two digits.
        if match[0] not in _PATTERNS or (parsing and match[0] == "yy"):
            raise unsupported(f'"{match[0]}" in a pattern')
        return _PATTERNS[match[0]]

    java = written(pattern, str, "the pattern")
    return text_sql(re.sub(r"([A-Za-z])\1*|'([^']*)'|%", part, java))


def _parsed(dtype: Type, value: Value, pattern: Value | None = None) -> Value:
    if pattern is None or value.dtype != STRING:
        return cast(value, dtype)
    return typed(f"strptime({value.sql}, {_pattern(pattern, parsing=True)})", dtype)


def _date_format(value: Value, pattern: Value) -> Value:
    return typed(f"strftime({implicitly(value, TIMESTAMP_NTZ).sql}, {_pattern(pattern)})", STRING)


def _truncated(dtype: Type, unit: Value, value: Value) -> Value:
    name = _unit(written(unit, str, "the unit"))
    if dtype == DATE and name not in ("year", "quarter", "month", "week"):
        raise SqlError("A date is cut to a year, quarter, month or week. Use date_trunc().")
    return typed(f"date_trunc('{name}', {implicitly(value, TIMESTAMP_NTZ).sql})", dtype)


_ZONED = "timezone({1}, CAST({0} AS TIMESTAMP))"

TIME_FUNCTIONS: dict[str, Function] = {
    **{
        name: fixed(name + "({0})", [DATE], INT)
        for name in ("year", "quarter", "month", "day", "dayofmonth", "dayofyear", "weekofyear")
    },
    **{n: fixed(n + "({0})", [TIMESTAMP_NTZ], INT) for n in ("hour", "minute", "second")},
    "dayofweek": fixed("dayofweek({0}) + 1", [DATE], INT),
    "weekday": fixed("isodow({0}) - 1", [DATE], INT),
    "date_part": lambda part, value: extract(written(part, str, "the field"), value),
    **dict.fromkeys(("date_add", "dateadd"), fixed("{0} + {1}", [DATE, INT], DATE)),
    "date_sub": fixed("{0} - {1}", [DATE, INT], DATE),
    **dict.fromkeys(("datediff", "date_diff"), fixed("{0} - {1}", [DATE, DATE], INT)),
    "add_months": fixed("{0} + to_months({1})", [DATE, INT], DATE),
    "last_day": fixed("last_day({0})", [DATE], DATE),
    "make_date": fixed("make_date({0}, {1}, {2})", [INT] * 3, DATE),
    "to_date": partial(_parsed, DATE),
    "to_timestamp": partial(_parsed, TIMESTAMP),
    "to_timestamp_ntz": partial(_parsed, TIMESTAMP_NTZ),
    "date_format": _date_format,
    "date_trunc": partial(_truncated, TIMESTAMP),
    "trunc": lambda value, unit: _truncated(DATE, unit, value),
    "unix_timestamp": lambda value, pattern=_USUAL: cast(
        implicitly(_parsed(TIMESTAMP, value, pattern), TIMESTAMP), BIGINT
    ),
    "from_unixtime": lambda seconds, pattern=_USUAL: _date_format(
        cast(implicitly(seconds, BIGINT), TIMESTAMP), pattern
    ),
    "timestamp_seconds": lambda seconds: cast(seconds, TIMESTAMP),
    "timestamp_millis": fixed("make_timestamp({0} * 1000)", [BIGINT], TIMESTAMP),
    "timestamp_micros": fixed("make_timestamp({0})", [BIGINT], TIMESTAMP),
    "unix_micros": fixed("epoch_us({0})", [TIMESTAMP], BIGINT),
    "from_utc_timestamp": fixed("timezone({1}, {0})", [TIMESTAMP, STRING], TIMESTAMP),
    "to_utc_timestamp": fixed(_ZONED, [TIMESTAMP, STRING], TIMESTAMP),
}
