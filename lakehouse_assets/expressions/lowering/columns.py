"""The types that columns have on their way into a plan, inside it, and in its result."""

import polars as pl

from lakehouse_assets.expressions.errors import unsupported
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value


def held_type(dtype: Type) -> Type:
    """The type inside a plan. An interval is a number there, as it is in the engine."""
    if isinstance(dtype, pl.List):
        return pl.List(_inside(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(_inside(dtype.key), _inside(dtype.value))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: held_type(field.dtype) for field in dtype.fields})
    if dtype == types.HUGEINT:
        return pl.Decimal(38, 0)
    return types.BIGINT if dtype == pl.Duration else dtype


def _inside(dtype: Type) -> Type:
    """The engine has an array of voids as one of integers, which Polars cannot cast back."""
    return types.INT if dtype == types.NULL else held_type(dtype)


def as_input(name: str, dtype: Type) -> pl.Expr:
    """A frame's column of this type, as a plan holds it."""
    column = pl.col(name)
    for target in dict.fromkeys(
        [dtype, types.input_type(dtype), held_type(types.input_type(dtype))]
    ):
        column = column if target == dtype else column.cast(target)
    return column


def as_result(value: Value) -> pl.Expr:
    """A plan's column, as the user gets it."""
    column, dtype = pl.col(value.sql), value.dtype
    if dtype == types.MONTHS or (dtype.is_nested() and "Duration(time_unit" in str(dtype)):
        raise unsupported("An interval of months, or inside an array, as a result")
    return column.cast(types.SECONDS) if dtype == pl.Duration else column
