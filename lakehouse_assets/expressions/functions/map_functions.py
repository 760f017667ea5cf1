"""Spark's functions that build maps and take them apart. A null or repeated key is an error."""

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.collection_functions import (
    COLLECTION_FUNCTIONS,
    element_type,
)
from lakehouse_assets.expressions.typing.binding import bound
from lakehouse_assets.expressions.typing.casts import cast, implicitly, map_lists, unified
from lakehouse_assets.expressions.typing.signatures import Function
from lakehouse_assets.expressions.typing.types import BOOLEAN, STRING, Type
from lakehouse_assets.expressions.typing.values import Value, text

_COMMA, _COLON = text(","), text(":")


def entry_type(value: Value) -> Type:
    keys, items = map_lists(value)
    return pl.Struct({"key": keys.dtype.inner, "value": items.dtype.inner})


def map_of(entries: str) -> str:
    """SQL for the map of an array of structs with a key and a value."""
    keys, items = (f'list_transform({entries}, lambda e: e."{it}")' for it in ("key", "value"))
    return f"map({keys}, {items})"


def _from_entries(entries: Value) -> Value:
    entry = element_type(entries)
    if not isinstance(entry, pl.Struct) or len(entry.fields) != 2:
        raise SqlError("It takes an array of structs that have two fields.")
    key, item = (field.dtype for field in entry.fields)
    named = cast(entries, pl.List(pl.Struct({"key": key, "value": item})))
    template = f"CASE WHEN list_count({{0}}) = len({{0}}) THEN {map_of('{0}')} END"
    return bound(template, pl.Map(key, item), named)


def _from_arrays(keys: Value, items: Value) -> Value:
    dtype = pl.Map(element_type(keys), element_type(items))
    return bound("map({0}, {1})", dtype, keys, items, needs=2)


def _concat(first: Value, *rest: Value) -> Value:
    maps = unified([first, *rest], reading_text=False)
    map_lists(maps[0])
    entries = f"list_concat({', '.join(f'map_entries({{{at}}})' for at in range(len(maps)))})"
    return bound(map_of(entries), maps[0].dtype, *maps, needs=len(maps))


def _has_key(value: Value, key: Value) -> Value:
    found = COLLECTION_FUNCTIONS["array_contains"](map_lists(value)[0], key)
    return bound("{2}", BOOLEAN, value, key, found, needs=2)


def _from_text(value: Value, between: Value = _COMMA, within: Value = _COLON) -> Value:
    """Both separators are regular expressions. A pair is split at the first match."""
    pairs = "regexp_split_to_array({0}, {1})"
    keys = f"list_transform({pairs}, lambda e: regexp_split_to_array(e, {{2}})[1])"
    rest = "regexp_replace(e, '^(?s:.*?)(?:' || {2} || ')', '')"
    items = f"list_transform({pairs}, lambda e: if(regexp_matches(e, {{2}}), {rest}, NULL))"
    texts = (implicitly(each, STRING) for each in (value, between, within))
    return bound(f"map({keys}, {items})", pl.Map(STRING, STRING), *texts, needs=3)


MAP_FUNCTIONS: dict[str, Function] = {
    "map_entries": lambda value: bound("map_entries({0})", pl.List(entry_type(value)), value),
    "map_from_entries": _from_entries,
    "map_from_arrays": _from_arrays,
    "map_concat": _concat,
    "map_contains_key": _has_key,
    "str_to_map": _from_text,
}
