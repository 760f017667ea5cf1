"""Comparing the columns of two tables, and giving their rows one schema with no value lost."""

from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import Column, widens
from lakehouse_assets.model.cells import sql_text, within_python_range

_TRAILING_ZEROS = r"(?:\.0+|(\.\d*[1-9])0+)$"
"""As text, 1.50 is still 1.5, and 2.0 is 2."""


def column_changes(new: Metadata, old: Metadata) -> dict[str, str]:
    """In words, each column that was added, removed or retyped."""
    now, was = new.schema, old.schema
    retyped = {k: f"{was[k]} to {it}" for k, it in now.items() if was.get(k, it) != it}
    added = {name: "added" for name in now if name not in was}
    return added | {name: "removed" for name in was if name not in now} | retyped


def unlike_columns(new: Metadata, old: Metadata) -> set[str]:
    """The physical names, in lower case, of the columns that one file may give each differently."""

    def is_alike(ours: Column, theirs: Column | None) -> bool:
        if theirs is None or ours.physical_name != theirs.physical_name:
            return False
        if ours.dtype.is_nested() or theirs.dtype.is_nested():
            return bool(ours.field["type"] == theirs.field["type"])
        return _common(ours.dtype, theirs.dtype) is not None

    return {
        column.physical_name.lower()
        for ours, theirs in ((new, old), (old, new))
        for name, column in ours.columns.items()
        if not is_alike(column, theirs.columns.get(name))
    }


def aligned(new: pl.LazyFrame, old: pl.LazyFrame) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Both, with the columns of either. A missing one is null, and unlike types become text."""
    now, was = new.collect_schema(), old.collect_schema()
    if now == was:
        return new, old
    types: dict[str, Any] = {}
    numbers = []
    for name in {**now, **was}:
        ours, theirs = (it.get(name, pl.Null()) for it in (now, was))
        types[name] = _common(ours, theirs)
        if types[name] is None and ours.is_numeric() and theirs.is_numeric():
            fitting = (to for rows, to in ((old, ours), (new, theirs)) if _fits(rows, name, to))
            types[name] = next(fitting, None)
            numbers += [name] * (types[name] is None)

    def shaped(rows: pl.LazyFrame, own: pl.Schema) -> pl.LazyFrame:
        rows = rows.with_columns(_as(it, own.get(it), to) for it, to in types.items())
        plain = (pl.col(it).str.replace(_TRAILING_ZEROS, "${1}") for it in numbers)
        return rows.with_columns(plain).select(*types)

    return shaped(new, now), shaped(old, was)


def _as(name: str, given: pl.DataType | None, wanted: pl.DataType | None) -> pl.Expr:
    if given is None:
        return pl.lit(None, wanted).alias(name)
    if wanted is None and (given.is_nested() or given == pl.Binary):
        return pl.col(name).map_batches(_texts, pl.String, is_elementwise=True)
    # Not strict, because only that cast matches struct fields by name and fills missing ones.
    return pl.col(name).cast(pl.String if wanted is None else wanted, strict=False)


def _texts(values: pl.Series) -> pl.Series:
    cells = within_python_range(values.to_frame()).to_series().to_list()
    return pl.Series([None if it is None else sql_text(it) for it in cells], dtype=pl.String)


def _common(one: Any, other: Any) -> Any:
    """A type that holds every value of both, or None."""
    if isinstance(one, pl.Struct) and isinstance(other, pl.Struct):
        ours, theirs = one.to_schema(), other.to_schema()
        fields = {
            k: _common(ours.get(k, pl.Null()), theirs.get(k, pl.Null())) for k in {**ours, **theirs}
        }
        return None if any(it is None for it in fields.values()) else pl.Struct(fields)
    if isinstance(one, pl.List) and isinstance(other, pl.List):
        return None if (inner := _common(one.inner, other.inner)) is None else pl.List(inner)
    if other in (one, pl.Null) or one == pl.Null:
        return other if one == pl.Null else one
    if one.is_nested() or other.is_nested():
        return None
    return one if widens(other, one) else other if widens(one, other) else None


def _fits(rows: pl.LazyFrame, name: str, dtype: pl.DataType) -> bool:
    given = rows.collect_schema()[name]
    back = pl.col(name).cast(dtype, strict=False).cast(given, strict=False)
    return bool(rows.select(back.eq_missing(pl.col(name)).all()).collect().item())
