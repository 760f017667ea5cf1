"""Splits rows into slices that fit in memory, keeping rows with equal keys together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

VALUES_AT_ONCE = 100_000_000
_SAMPLES_A_SLICE = 1000


@dataclass(frozen=True)
class Slices:
    filters: Sequence[pl.Expr]
    """One filter for each slice. Every row of any frame with these columns passes exactly one."""
    column: str | None = None
    """Set if the slices are ascending ranges of this column, which lets a scan skip row groups."""


def slice_count(values: int) -> int:
    return values // VALUES_AT_ONCE + 1


def slices(rows: pl.LazyFrame, height: int, values: int, by: Sequence[str]) -> Slices:
    """Choose slices by the columns `by`, for `values` cells in all. Bounds come from `rows`."""
    count = slice_count(values)
    if count == 1:
        return Slices([pl.lit(True)])
    schema = rows.collect_schema()
    ordered = [name for name in by if _has_ranges(schema[name])]
    step = max(1, height // (count * _SAMPLES_A_SLICE))
    sample = rows.select(ordered).gather_every(step).collect()
    for column in sorted(sample, key=lambda it: (not it.is_sorted(), -it.n_unique())):
        commonest = max(column.unique_counts(), default=1)
        if commonest * count * 4 <= len(column):
            return Slices(_ranges(column, count), column.name)
    return Slices([pl.struct(by).hash() % count == number for number in range(count)])


def _has_ranges(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype.is_decimal() or dtype in (pl.String, pl.Date, pl.Datetime)


def _ranges(sample: pl.Series, count: int) -> list[pl.Expr]:
    ordered, value = sample.drop_nulls().sort(), pl.col(sample.name)
    # Plain literals, which a scan sets against its bounds. Python's dates would not hold them all.
    plain = ordered.to_physical() if sample.dtype.is_temporal() else ordered
    cuts = [pl.lit(plain[len(plain) * n // count], sample.dtype) for n in range(1, count)]
    between = [(value >= low) & (value < high) for low, high in pairwise(cuts)]
    return [(value < cuts[0]) | value.is_null(), *between, value >= cuts[-1]]
