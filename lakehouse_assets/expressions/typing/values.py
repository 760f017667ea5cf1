"""A compiled expression, which is DuckDB's SQL and Spark's type, and how literals become one."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.types import Type


@dataclass(frozen=True)
class Value:
    sql: str
    dtype: Type
    literal: Any = None
    """The Python value, if the expression is a literal or a parameter."""
    origin: tuple[Any, str] | None = field(default=None, compare=False)
    """The scan and column that the value comes from, if a filter on it may skip files."""


NULL = Value("NULL", types.NULL)


def typed(sql: str, dtype: Type) -> Value:
    """Cast SQL to Spark's result type, which often differs from DuckDB's."""
    if dtype == types.NULL:
        return NULL
    return Value(f"CAST({sql} AS {types.engine_name(dtype)})", dtype)


def text_sql(text: str) -> str:
    inside = text.replace("'", "''").replace("\0", "' || chr(0) || '")
    return f"CAST('{inside}' AS VARCHAR)"


def text(value: str) -> Value:
    return Value(text_sql(value), types.STRING, value)


def number(written: str) -> Value:
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", written):
        raise SqlError(f"{written} is not a number.")
    value: Any = Decimal(written)
    if "e" in written.lower():
        value, dtype = float(written), types.DOUBLE
    elif "." in written:
        dtype = decimal_type(value)
    else:
        value, dtype = int(written), integer_type(int(written))
    return Value(f"CAST('{written}' AS {types.engine_name(dtype)})", dtype, value)


def integer_type(value: int) -> Type:
    if -(2**31) <= value < 2**31:
        return types.INT
    return types.BIGINT if -(2**63) <= value < 2**63 else decimal_type(Decimal(value))


def decimal_type(value: Decimal) -> Type:
    _, digits, exponent = value.as_tuple()
    if isinstance(exponent, str) or max(len(digits) + max(exponent, 0), -exponent) > 38:
        raise SqlError("A decimal is a number of at most 38 digits.")
    return pl.Decimal(max(len(digits) + max(exponent, 0), -exponent), max(-exponent, 0))


def error_sql(message: str, *details: str) -> str:
    """SQL that raises `message` when evaluated, followed by the SQL expressions in `details`."""
    return f"error(concat({', '.join([text_sql(message), *details])}))"


def bind_once(sql: str, body: str) -> str:
    """SQL for `body` with `v` bound to `sql`. Repeating `sql` would bloat it, and redraw rand()."""
    return f"list_transform([{sql}], lambda v: {body})[1]"
