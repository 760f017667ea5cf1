"""A few rows, as text to show."""

from collections.abc import Iterator, Mapping

import polars as pl

Sample = tuple[Mapping[str, str | None], ...]

_CHARACTERS = 200


def as_text(rows: pl.DataFrame) -> Iterator[Mapping[str, str | None]]:
    # Python's dates end in the year 9999, and such a value is just what a rule may catch.
    moments = (pl.selectors.date() | pl.selectors.datetime()).cast(pl.String)
    rows = rows.with_columns(moments.str.replace(r"\.0+(\D|$)", "$1"))
    for row in rows.iter_rows(named=True):
        yield {k: None if v is None else str(v)[:_CHARACTERS] for k, v in row.items()}
