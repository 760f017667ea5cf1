"""Spark's functions of arrays, maps and structs."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import (
    cast,
    map_lists,
    struct_value,
    unified,
)
from lakehouse_assets.expressions.typing.ordering import extreme, sorted_list
from lakehouse_assets.expressions.typing.scope import member
from lakehouse_assets.expressions.typing.signatures import Function, literal_of
from lakehouse_assets.expressions.typing.types import BIGINT, BOOLEAN, INT, STRING, Type
from lakehouse_assets.expressions.typing.values import Value, error_sql, typed

_TRUE = Value("true", BOOLEAN, True)


def element_type(value: Value) -> Type:
    if not isinstance(value.dtype, pl.List):
        raise SqlError(f"Expected an array, but this is {types.spark_name(value.dtype)}.")
    return value.dtype.inner


def struct(names: Sequence[str], values: Sequence[Value]) -> Value:
    if not names or len({name.lower() for name in names}) < len(names):
        raise SqlError("A struct needs at least one field, and a name of its own for each.")
    return struct_value(dict(zip(names, values, strict=True)))


def item(container: Value, key: Value, *, first: int, safe: bool = False) -> Value:
    """An array's element, counted from `first`, or a map's value."""
    dtype, sql = container.dtype, container.sql
    if isinstance(dtype, pl.Struct):
        return member(container, literal_of(key, str, "the field's name"))
    if isinstance(dtype, pl.Map):
        common = types.common_type([dtype.key, key.dtype])
        wider = cast(container, pl.Map(common, dtype.value))
        return typed(f"map_extract_value({wider.sql}, {cast(key, common).sql})", dtype.value)
    inner = element_type(container)
    if not (key.dtype.is_integer() or key.dtype == types.NULL):
        raise SqlError("An array's index is a whole number.")
    index = cast(key, BIGINT).sql
    outside = f"{index} < 0 OR {index} >= len({sql})"
    if first:
        outside = f"{index} = 0 OR abs({index}) > len({sql})"
    otherwise = "NULL" if safe else error_sql("The array has no element at index ", index)
    if first and safe:
        otherwise = f"CASE WHEN {index} = 0 THEN {error_sql('element_at counts from 1.')} END"
    found = f"list_extract({sql}, {index} + {1 - first})"
    return typed(
        f"CASE WHEN {sql} IS NOT NULL AND ({outside}) THEN {otherwise} ELSE {found} END", inner
    )


def _array(*values: Value) -> Value:
    elements = unified(list(values))
    inner = elements[0].dtype if elements else types.NULL
    return typed(f"[{', '.join(each.sql for each in elements)}]", pl.List(inner))


def _in_pairs(values: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    if len(values) % 2:
        raise SqlError("It takes pairs of arguments.")
    return values[::2], values[1::2]


def _map(*values: Value) -> Value:
    keys, items = (_array(*side) for side in _in_pairs(values))
    key = keys.dtype.inner if values else STRING
    return typed(f"map({keys.sql}, {items.sql})", pl.Map(key, items.dtype.inner))


def _named_struct(*values: Value) -> Value:
    names, fields = _in_pairs(values)
    return struct([literal_of(name, str, "each field's name") for name in names], fields)


def _size(value: Value) -> Value:
    elements = map_lists(value)[0] if isinstance(value.dtype, pl.Map) else value
    element_type(elements)
    return typed(f"len({elements.sql})", INT)


def _contains(array: Value, wanted: Value) -> Value:
    common = types.common_type([element_type(array), wanted.dtype], reading_text=False)
    elements = cast(array, pl.List(common)).sql
    found = f"list_contains({elements}, {cast(wanted, common).sql})"
    unknown = f"CASE WHEN list_count({elements}) = len({elements}) THEN false END"
    return Value(f"({found} OR {unknown})", BOOLEAN)


def _extreme(which: str, array: Value) -> Value:
    inner = element_type(array)
    return typed(extreme(array, which), inner)


def _sort(array: Value, ascending: Value = _TRUE) -> Value:
    dtype = pl.List(element_type(array))
    order = (
        "'ASC', 'NULLS FIRST'"
        if literal_of(ascending, bool, "the order")
        else "'DESC', 'NULLS LAST'"
    )
    return Value(sorted_list(array, order), dtype)


def _distinct(array: Value) -> Value:
    kept = f"list_filter({array.sql}, lambda e, i: list_position({array.sql}, e) = i)"
    return Value(kept, pl.List(element_type(array)))


COLLECTION_FUNCTIONS: dict[str, Function] = {
    "array": _array,
    "map": _map,
    "named_struct": _named_struct,
    **dict.fromkeys(("size", "array_size", "cardinality"), _size),
    "element_at": lambda container, key: item(container, key, first=1),
    "try_element_at": lambda container, key: item(container, key, first=1, safe=True),
    "get": lambda array, index: item(array, index, first=0, safe=True),
    "array_contains": _contains,
    "array_distinct": _distinct,
    "array_min": partial(_extreme, "min"),
    "array_max": partial(_extreme, "max"),
    "sort_array": _sort,
    "map_keys": lambda value: map_lists(value)[0],
    "map_values": lambda value: map_lists(value)[1],
}
