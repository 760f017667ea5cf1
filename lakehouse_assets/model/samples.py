"""A few rows, as text to show."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

Sample = tuple[Mapping[str, str | None], ...]

_CHARACTERS = 200


def as_text(rows: pl.DataFrame) -> Iterator[Mapping[str, str | None]]:
    moments = (pl.selectors.date() | pl.selectors.datetime()).cast(pl.String)
    rows = rows.with_columns(moments.str.replace(r"\.0+(\D|$)", "$1"))
    rows = rows.select(map(with_times_as_text, rows.get_columns()))
    for row in rows.iter_rows(named=True):
        yield {k: None if v is None else str(v)[:_CHARACTERS] for k, v in row.items()}


def with_times_as_text(values: pl.Series) -> pl.Series:
    """At any depth. Python's dates end in the year 9999, and a rule may catch just such a value."""
    return values.cast(_timeless(values.dtype))


def _timeless(dtype: Any) -> Any:
    if isinstance(dtype, pl.Map):
        return pl.Map(_timeless(dtype.key), _timeless(dtype.value))
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_timeless(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _timeless(field.dtype) for field in dtype.fields})
    return pl.String if dtype in (pl.Date, pl.Datetime) else dtype
