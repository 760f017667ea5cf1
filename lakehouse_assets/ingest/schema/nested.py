"""Casting JSON text to List and Struct columns."""

from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.casts import cast, without_exponent, without_exponents
from lakehouse_assets.ingest.schema.json.tokens import (
    can_cut,
    members_of,
    parts_of,
    placed,
    spread,
    texts_of,
)
from lakehouse_assets.ingest.schema.json.values import DECODER, Members, as_text

_VALUES_WORTH_CUTTING = 100


class _MisfitError(Exception):
    pass


def cast_nested(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast each value, or give null if any of its parts or keys does not fit the type."""
    if text.count() < _VALUES_WORTH_CUTTING or not isinstance(dtype, pl.Struct | pl.List):
        return _one_by_one(text, dtype)
    is_cut = can_cut(text, "{" if isinstance(dtype, pl.Struct) else "[")
    cut, odd = text.set(~is_cut, None), text.set(is_cut, None)
    values = _structs(cut, dtype) if isinstance(dtype, pl.Struct) else _lists(cut, dtype)
    if odd.count():
        values = values.zip_with(is_cut, _one_by_one(odd, dtype))
    return values.alias(text.name)


def _structs(text: pl.Series, dtype: pl.Struct) -> pl.Series:
    members, fields = members_of(text), dtype.to_schema()
    fits = pl.col("key").is_in(list(fields)) & pl.struct("row", "key").is_first_distinct()
    misfits = [members.filter(~fits)["row"]]
    columns: dict[str, pl.Series] = {}
    for kind in dict.fromkeys(fields.values()):
        names = [name for name in fields if fields[name] == kind]
        some = members.filter(pl.col("key").is_in(names), pl.col("token") != "null")
        values = _cast_tokens(some["token"], kind)
        misfits.append(some["row"].filter(values.is_null()))
        columns |= dict.fromkeys(names, values.clear(len(text)))
        columns |= spread(some.select("row", "key", values), len(text))
    structs = pl.DataFrame({name: columns[name] for name in fields}).to_struct()
    return _without(structs, pl.concat([*misfits, text.is_null().arg_true()]))


def _lists(text: pl.Series, dtype: pl.List) -> pl.Series:
    items = parts_of(text).to_frame("token").with_row_index("row")
    items = items.filter(pl.col("token").list.len() > 0).explode("token")
    values = _cast_tokens(items["token"].replace("null", None), dtype.inner)
    misfits = items["row"].filter(values.is_null() & (items["token"] != "null"))
    filled = items.select("row", value=values).group_by("row").agg("value")
    lists = placed(filled["value"], filled["row"], len(text)).fill_null(pl.lit([], dtype))
    return _without(lists, pl.concat([misfits, text.is_null().arg_true()]))


def _cast_tokens(tokens: pl.Series, dtype: Any) -> pl.Series:
    if isinstance(dtype, pl.Struct | pl.List):
        return cast_nested(tokens, dtype)
    text = texts_of(tokens)
    is_exact = dtype.is_numeric() and not dtype.is_float()
    return cast(_plain(without_exponents(text) if is_exact else text, dtype), dtype)


def _without(values: pl.Series, rows: pl.Series) -> pl.Series:
    if rows.is_empty():
        return values
    is_kept = ~pl.int_range(len(values)).cast(rows.dtype).is_in(rows.implode())
    return pl.select(pl.when(is_kept).then(values)).to_series()


def _one_by_one(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    if text.null_count():
        at = text.is_not_null().arg_true()
        return placed(_one_by_one(text.gather(at), dtype), at, len(text))
    leaves: dict[pl.DataType, list[str]] = {}
    shapes = []
    for item in text:
        try:
            shapes.append(_shape(DECODER.decode(item), dtype, leaves))
        except (_MisfitError, ValueError, RecursionError, BadFileError):
            shapes.append(None)
    typed = {
        kind: cast(_plain(pl.Series(texts, dtype=pl.String), kind), kind).to_list()
        for kind, texts in leaves.items()
    }
    values = []
    for shape in shapes:
        try:
            values.append(_filled(shape, typed))
        except _MisfitError:
            values.append(None)
    return pl.Series(text.name, values, dtype=dtype)


def _shape(value: Any, dtype: Any, leaves: dict[pl.DataType, list[str]]) -> Any:
    """Replace each leaf by its index in `leaves`, so that leaves of a type are cast together."""
    if value is None:
        return None
    if isinstance(dtype, pl.Struct):
        fields = dtype.to_schema()
        given = dict(value) if type(value) is Members else None
        if given is None or len(given) < len(value) or not given.keys() <= fields.keys():
            raise _MisfitError
        return {name: _shape(given.get(name), kind, leaves) for name, kind in fields.items()}
    if isinstance(dtype, pl.List):
        if type(value) is not list:
            raise _MisfitError
        return [_shape(item, dtype.inner, leaves) for item in value]
    leaf = str(as_text(value, 0))
    texts = leaves.setdefault(dtype, [])
    texts.append(without_exponent(leaf) if dtype.is_numeric() and not dtype.is_float() else leaf)
    return dtype, len(texts) - 1


def _plain(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    return text.str.replace(" ", "T", literal=True) if dtype.is_temporal() else text


def _filled(shape: Any, typed: dict[pl.DataType, list[Any]]) -> Any:
    if isinstance(shape, dict):
        return {name: _filled(item, typed) for name, item in shape.items()}
    if isinstance(shape, list):
        return [_filled(item, typed) for item in shape]
    value = shape and typed[shape[0]][shape[1]]
    if shape and value is None:
        raise _MisfitError
    return value
