"""Converts a value to the type of its target column, exactly or not at all.

Only what Polars' types cannot express is settled here: text that spells a date, a decimal literal
for a float. Whether each number fits is left to the transaction, as for any other write.
"""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import (
    DAY,
    ZONE,
    cast,
    field_of,
    map_lists,
    struct_value,
)
from lakehouse_assets.expressions.typing.scope import match_name
from lakehouse_assets.expressions.typing.types import Type, engine_name, spark_name
from lakehouse_assets.expressions.typing.values import (
    NULL,
    Value,
    bind_once,
    error_sql,
    text_sql,
    typed,
)

_CLOCK = r"([ T]([01]?\d|2[0-3]):\d\d?(:\d\d?(\.\d{1,6}0*)?"
_EXACT_TEXT = {
    types.DATE: DAY,
    types.TIMESTAMP_NTZ: f"{DAY}{_CLOCK})?)?",
    types.TIMESTAMP: f"{DAY}{_CLOCK}{ZONE})?)?",
}


def assignable(value: Value, target: Type, column: str) -> Value:
    source, target = value.dtype, types.sql_type(target)
    if source in (target, types.NULL):
        return cast(value, target)
    if source.is_decimal() and target.is_float():
        near = f"CAST(CAST(v AS VARCHAR) AS {engine_name(target)})"
        exact = f"TRY_CAST(CAST({near} AS VARCHAR) AS {engine_name(source)}) = v"
        return _checked(value, target, column, exact, near)
    if source.is_numeric() and target.is_numeric():
        return value
    if source == types.STRING and types.is_moment(target):
        exact = f"regexp_full_match(v, {text_sql(_EXACT_TEXT[target])})"
        read = f"TRY_CAST(v AS {engine_name(target)})"
        return _checked(value, target, column, f"{exact} AND {read} IS NOT NULL", read)
    if types.is_moment(source) and isinstance(target, pl.Datetime):
        return cast(value, target)
    if isinstance(source, pl.Struct) and isinstance(target, pl.Struct):
        return _struct(value, target, column)
    if isinstance(source, pl.List) and isinstance(target, pl.List):
        each = assignable(Value("e", source.inner), target.inner, column)
        return typed(f"list_transform({value.sql}, lambda e: {each.sql})", pl.List(each.dtype))
    if isinstance(source, pl.Map) and isinstance(target, pl.Map):
        keys, items = map_lists(value)
        keys = assignable(keys, pl.List(target.key), column)
        items = assignable(items, pl.List(target.value), column)
        return typed(f"map({keys.sql}, {items.sql})", pl.Map(keys.dtype.inner, items.dtype.inner))
    raise DataError(
        f'column "{column}" is {spark_name(target)}, and cannot take {spark_name(source)}. '
        f"Convert the value yourself, as with CAST(... AS {spark_name(target).upper()})."
    )


def with_field(whole: Value, target: Type, path: Sequence[str], value: Value, column: str) -> Value:
    """Set the field at `path` in the struct `whole`. `target` can have more fields."""
    if not isinstance(target, pl.Struct):
        raise SqlError(f'"{column}" is not a struct, so it has no field "{path[0]}".')
    present = whole.dtype.to_schema() if isinstance(whole.dtype, pl.Struct) else {}
    fields = {name: field_of(whole, name) for name in present}
    wanted = target.to_schema()
    name = match_name(path[0], list(wanted), "field")
    if path[1:]:
        value = with_field(
            fields.get(name, NULL), wanted[name], path[1:], value, f"{column}.{name}"
        )
    return struct_value(fields | {name: value})


def _checked(value: Value, target: Type, column: str, exact: str, converted: str) -> Value:
    refusal = error_sql(
        f'column "{column}" is {spark_name(target)}, which cannot hold ',
        cast(Value("v", value.dtype), types.STRING).sql,
        text_sql(" exactly. Convert the value yourself, with CAST"),
    )
    checked = f"if(v IS NULL OR ({exact}), {converted}, {refusal})"
    return typed(bind_once(value.sql, checked), target)


def _struct(value: Value, target: Type, column: str) -> Value:
    """Assign a struct's fields by name, or by position if they are unnamed."""
    given, wanted = list(value.dtype.to_schema()), target.to_schema()
    names = list(wanted)
    if given != [f"col{place}" for place in range(1, len(names) + 1)] or "col1" in names:
        names = [match_name(name, names, "field") for name in given]
    fields = {
        new: assignable(field_of(value, old), wanted[new], f"{column}.{new}")
        for old, new in zip(given, names, strict=True)
    }
    return struct_value(fields, value.sql)
