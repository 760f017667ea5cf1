"""Sorting any amount of rows, through a spill."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.memory.spill import Spill

_PLACE, _NUMBER = "__lh_place", "__lh_number"
_BELOW_ALL = -(2**62)


def sorted_by(rows: pl.LazyFrame, columns: Sequence[str]) -> pl.LazyFrame:
    """A stable sort by two or more columns, nulls first. Only integers are spilled."""
    schema = rows.collect_schema()
    if not all(schema[name].is_integer() for name in columns):
        return rows.sort(columns, maintain_order=True)
    if len(columns) > 2:
        numbered = sorted_by(rows, columns[1:]).with_row_index(_NUMBER)
        return sorted_by(numbered, [columns[0], _NUMBER]).drop(_NUMBER)
    high, low = (pl.col(name).cast(pl.Int128).fill_null(_BELOW_ALL) for name in columns)
    spill = Spill({_PLACE: pl.Int128()})
    spill.extend(rows.with_columns((high * 2**64 + low).alias(_PLACE)))
    return spill.scan(ascending=True).drop(_PLACE)
