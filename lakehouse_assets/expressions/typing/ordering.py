"""Spark's sort order for nested values, in which a null element or field is lowest."""

import polars as pl

from lakehouse_assets.expressions.typing.casts import field_of, struct_of
from lakehouse_assets.expressions.typing.types import BOOLEAN, Type
from lakehouse_assets.expressions.typing.values import Value


def sortable(value: Value) -> str:
    """SQL that DuckDB sorts as Spark sorts the value. It is null where the value is."""
    dtype = value.dtype
    if isinstance(dtype, pl.List):
        return f"list_transform({value.sql}, lambda e: {_with_null_flag(Value('e', dtype.inner))})"
    if isinstance(dtype, pl.Struct):
        fields = (_with_null_flag(field_of(value, field.name)) for field in dtype.fields)
        return struct_of({f"f{place}": sql for place, sql in enumerate(fields)}, value.sql)
    return value.sql


def sortable_type(dtype: Type) -> Type:
    """The type of what `sortable` gives."""

    def flagged(inner: Type) -> Type:
        return pl.Struct({"known": BOOLEAN, "value": sortable_type(inner)})

    if isinstance(dtype, pl.Struct):
        return pl.Struct({f"f{n}": flagged(field.dtype) for n, field in enumerate(dtype.fields)})
    return pl.List(flagged(dtype.inner)) if isinstance(dtype, pl.List) else dtype


def sorted_list(elements: Value, order: str) -> str:
    """SQL that sorts an array. `order` is the remaining arguments of DuckDB's list_sort."""
    if not elements.dtype.inner.is_nested():
        return f"list_sort({elements.sql}, {order})"
    key = sortable(Value("e", elements.dtype.inner))
    ranks = f"list_transform({elements.sql}, lambda e: {key})"
    return f"list_select({elements.sql}, list_grade_up({ranks}, {order}))"


def extreme(elements: Value, which: str) -> str:
    """SQL for an array's "min" or "max", ignoring nulls."""
    if not elements.dtype.inner.is_nested():
        return f"list_{which}({elements.sql})"
    direction = "ASC" if which == "min" else "DESC"
    return sorted_list(elements, f"'{direction}', 'NULLS LAST'") + "[1]"


def _with_null_flag(value: Value) -> str:
    return struct_of({"known": f"{value.sql} IS NOT NULL", "value": sortable(value)})
