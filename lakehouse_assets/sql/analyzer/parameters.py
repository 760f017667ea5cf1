"""Binds a Python value as a statement's parameter. It is never parsed as SQL."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from lakehouse_assets.expressions.engine import Engine
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.values import NULL, Value, decimal_type, integer_type


def bind_parameter(engine: Engine, name: str, given: Any) -> Value:
    if given is None:
        return NULL
    if isinstance(given, timedelta):
        return Value(engine.bind(given // timedelta(microseconds=1), "BIGINT"), types.SECONDS)
    if isinstance(given, datetime):
        given = given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    try:
        dtype = _type_of(given)
        engine_type = types.engine_name(dtype)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        raise SqlError(
            f"The parameter :{name} is a {type(given).__name__}. Pass text, bytes, a number, a "
            "boolean, a date, a datetime, a timedelta, None, or a list or dict of one of those."
        ) from None
    literal = given if isinstance(given, str | int | float | Decimal) else None
    # The engine would bind a decimal with an exponent through a float.
    exact = f"{given:f}" if isinstance(given, Decimal) else given
    return Value(engine.bind(exact, engine_type), dtype, literal)


def _type_of(given: Any) -> types.Type:
    if isinstance(given, Decimal):
        return decimal_type(given)
    if isinstance(given, int) and not isinstance(given, bool):
        return integer_type(given)
    if isinstance(given, pl.DataFrame | pl.Series | pl.Expr):
        raise TypeError
    dtype = types.sql_type(pl.Series([given]).dtype)
    if re.search(r"\b(Object|Time)\b", str(dtype)):
        raise TypeError
    return dtype
