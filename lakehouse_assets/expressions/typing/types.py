"""Spark's types as Polars types: their names, their parsing and their coercion."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, unsupported

Type = Any
"""A Polars type. Its classes have no common attributes to check."""

NULL, BOOLEAN, STRING, BINARY, DATE = pl.Null(), pl.Boolean(), pl.String(), pl.Binary(), pl.Date()
INT, BIGINT, FLOAT, DOUBLE = pl.Int32(), pl.Int64(), pl.Float32(), pl.Float64()
TIMESTAMP, TIMESTAMP_NTZ = pl.Datetime("us", "UTC"), pl.Datetime("us")
# Polars has one kind of interval, so its three units stand for the three that add differently to a
# date. In the engine the first two are microseconds, and the third is months.
SECONDS, DAYS, MONTHS = pl.Duration("us"), pl.Duration("ms"), pl.Duration("ns")
# Only DuckDB's dialect has these two. Outside the engine the first is a decimal of 38 digits.
HUGEINT, TIME = pl.Int128(), pl.Time()

_DIGITS = {pl.Int8(): 3, pl.Int16(): 5, INT: 10, BIGINT: 20, HUGEINT: 38}
_MOMENTS = [DATE, TIMESTAMP_NTZ, TIMESTAMP]
_FOREIGN: dict[Any, Type] = {
    pl.UInt8: pl.Int16(),
    pl.UInt16: INT,
    pl.UInt32: BIGINT,
    pl.UInt64: pl.Decimal(20, 0),
    pl.Int128: pl.Decimal(38, 0),
    pl.Float16: FLOAT,
    pl.Categorical: STRING,
    pl.Enum: STRING,
    pl.Duration: SECONDS,
}
_KIND = exp.DataType.Type
_PLAIN: list[tuple[Type, str, str, Any]] = [
    (NULL, "void", "INTEGER", None),
    (BOOLEAN, "boolean", "BOOLEAN", _KIND.BOOLEAN),
    (pl.Int8(), "tinyint", "TINYINT", _KIND.TINYINT),
    (pl.Int16(), "smallint", "SMALLINT", _KIND.SMALLINT),
    (INT, "int", "INTEGER", _KIND.INT),
    (BIGINT, "bigint", "BIGINT", _KIND.BIGINT),
    (FLOAT, "float", "FLOAT", _KIND.FLOAT),
    (DOUBLE, "double", "DOUBLE", _KIND.DOUBLE),
    (STRING, "string", "VARCHAR", _KIND.TEXT),
    (BINARY, "binary", "BLOB", _KIND.BINARY),
    (DATE, "date", "DATE", _KIND.DATE),
    (TIMESTAMP, "timestamp", "TIMESTAMPTZ", _KIND.TIMESTAMPTZ),
    (TIMESTAMP_NTZ, "timestamp_ntz", "TIMESTAMP", _KIND.TIMESTAMPNTZ),
    (HUGEINT, "hugeint", "HUGEINT", None),
    (TIME, "time", "TIME", None),
    (SECONDS, "interval day to second", "BIGINT", None),
    (DAYS, "interval day", "BIGINT", None),
    (MONTHS, "interval year to month", "BIGINT", None),
]
_SPARK = {dtype: name for dtype, name, _, _ in _PLAIN}
_ENGINE = {dtype: name for dtype, _, name, _ in _PLAIN}
_PARSED = {kind: dtype for dtype, _, _, kind in _PLAIN} | {_KIND.TIMESTAMPLTZ: TIMESTAMP}


def spark_name(dtype: Type) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"decimal({dtype.precision},{dtype.scale})"
    if isinstance(dtype, pl.List):
        return f"array<{spark_name(dtype.inner)}>"
    if isinstance(dtype, pl.Map):
        return f"map<{spark_name(dtype.key)},{spark_name(dtype.value)}>"
    if isinstance(dtype, pl.Struct):
        return f"struct<{','.join(f'{f.name}:{spark_name(f.dtype)}' for f in dtype.fields)}>"
    return _SPARK.get(sql_type(dtype), str(dtype))


def type_named(name: str) -> Type:
    return next(dtype for dtype, known in _SPARK.items() if known == name)


def engine_name(dtype: Type) -> str:
    if isinstance(dtype, pl.Decimal):
        return spark_name(dtype)
    if isinstance(dtype, pl.List):
        return f"{engine_name(dtype.inner)}[]"
    if isinstance(dtype, pl.Map):
        return f"MAP({engine_name(dtype.key)}, {engine_name(dtype.value)})"
    if isinstance(dtype, pl.Struct):
        fields = (f"{quoted(field.name)} {engine_name(field.dtype)}" for field in dtype.fields)
        return f"STRUCT({', '.join(fields)})"
    if dtype not in _ENGINE:
        raise unsupported(f"A value of the type {dtype}", advice="Cast its column in Polars first.")
    return _ENGINE[dtype]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_type(dtype: Type) -> Type:
    """The type as SQL sees it: a timestamp is an instant, whatever zone Polars shows it in."""
    if isinstance(dtype, pl.Datetime):
        return TIMESTAMP if dtype.time_zone else TIMESTAMP_NTZ
    if isinstance(dtype, pl.List):
        return pl.List(sql_type(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(sql_type(dtype.key), sql_type(dtype.value))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: sql_type(field.dtype) for field in dtype.fields})
    return dtype


def input_type(dtype: Type) -> Type:
    """The type that SQL gives a frame's column, which unlike a table's may be of any type."""
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(input_type(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(input_type(dtype.key), input_type(dtype.value))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: input_type(field.dtype) for field in dtype.fields})
    return _FOREIGN.get(dtype.base_type()) or sql_type(dtype)


def parsed_type(node: exp.Expr) -> Type:
    allow_only(node, "this", "expressions", "nested")
    kind, parts = node.this, node.expressions
    if kind == _KIND.DECIMAL and len(parts) <= 2 and all(each.name.isdigit() for each in parts):
        precision, scale = [*(int(each.name) for each in parts), *(10, 0)[len(parts) :]]
        if not 1 <= precision <= 38 or scale > precision:
            raise SqlError("A decimal has 1 to 38 digits, and its scale is at most that.", node)
        return pl.Decimal(precision, scale)
    if kind == _KIND.ARRAY and len(parts) == 1:
        return pl.List(parsed_type(parts[0]))
    if kind == _KIND.MAP and len(parts) == 2:
        return pl.Map(parsed_type(parts[0]), parsed_type(parts[1]))
    if kind == _KIND.STRUCT and parts and all(isinstance(each, exp.ColumnDef) for each in parts):
        for field in parts:
            allow_only(field, "this", "kind")
        if len({field.name.lower() for field in parts}) < len(parts):
            raise SqlError("The struct names a field twice.", node)
        return pl.Struct({field.name: parsed_type(field.args["kind"]) for field in parts})
    if kind in _PARSED and not parts:
        return _PARSED[kind]
    advice = "Use STRING." if kind in (_KIND.CHAR, _KIND.VARCHAR) else ""
    raise unsupported(f"The type {excerpt(node)}", node, advice)


def is_moment(dtype: Type) -> bool:
    return dtype in _MOMENTS


def as_decimal(dtype: Type) -> Type:
    return dtype if dtype.is_decimal() else pl.Decimal(_DIGITS[dtype], 0)


def common_type(types: Iterable[Type], *, reading_text: bool = True) -> Type:
    """The common type in Spark's ANSI mode. With `reading_text`, strings coerce to other types."""
    return reduce(lambda left, right: _wider(left, right, reading_text), types, NULL)


def _wider(left: Type, right: Type, reading_text: bool) -> Type:
    pair = (left, right)
    if left == right or NULL in pair:
        return right if left == NULL else left
    if left.is_numeric() and right.is_numeric():
        if left.is_float() or right.is_float():
            return DOUBLE
        if left.is_integer() and right.is_integer():
            return max(pair, key=_DIGITS.__getitem__)
        one, other = as_decimal(left), as_decimal(right)
        whole = max(one.precision - one.scale, other.precision - other.scale)
        scale = max(one.scale, other.scale)
        return pl.Decimal(min(whole + scale, 38), min(scale, 38 - whole))  # Places give way.
    if is_moment(left) and is_moment(right):
        return max(pair, key=_MOMENTS.index)
    if SECONDS in pair and DAYS in pair:
        return SECONDS
    if STRING in pair:
        other = right if left == STRING else left
        if is_moment(other) or (reading_text and other in (BOOLEAN, BINARY)):
            return other
        if reading_text and other.is_numeric():
            return BIGINT if other.is_integer() else DOUBLE

    def inner(one: Type, other: Type) -> Type:
        return _wider(one, other, reading_text)

    if isinstance(left, pl.List) and isinstance(right, pl.List):
        return pl.List(inner(left.inner, right.inner))
    if isinstance(left, pl.Map) and isinstance(right, pl.Map):
        return pl.Map(inner(left.key, right.key), inner(left.value, right.value))
    if isinstance(left, pl.Struct) and isinstance(right, pl.Struct):
        ours, theirs = ([field.name.lower() for field in each.fields] for each in pair)
        if ours == theirs:
            fields = zip(left.fields, right.fields, strict=True)
            return pl.Struct({one.name: inner(one.dtype, other.dtype) for one, other in fields})
    raise SqlError(f"{spark_name(left)} and {spark_name(right)} have no common type. Cast one.")
