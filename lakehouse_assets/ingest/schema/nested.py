"""Casting JSON text to List and Struct columns."""

from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.casts import cast, without_exponent
from lakehouse_assets.ingest.schema.json_values import DECODER, Members, as_text


class _MisfitError(Exception):
    pass


def cast_nested(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast each value, or give null if any of its parts or keys does not fit the type."""
    leaves: dict[pl.DataType, list[str]] = {}
    shapes = []
    for item in text:
        try:
            shapes.append(None if item is None else _shape(DECODER.decode(item), dtype, leaves))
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
