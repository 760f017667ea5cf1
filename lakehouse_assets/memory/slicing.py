"""Dividing rows into slices, so that rows with equal keys stay together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import polars as pl

SAMPLES_A_SLICE = 256


@dataclass(frozen=True)
class Slices:
    """Ascending ranges of one key column, which let a scan skip row groups, or else hash buckets.

    Every row of any frame with the key columns is in exactly one.
    """

    count: int = 1
    types: Mapping[str, pl.DataType] = field(default_factory=dict)
    """The key columns. Other types are cast to these, since a hash depends on the type."""
    cuts: pl.Series | None = None
    """The first value of each range but the first, under the column's name."""

    @classmethod
    def of(cls, sample: pl.DataFrame, count: int) -> Self:
        """About equal shares of `sample`, which has the key columns."""
        if count == 1 or not sample.width:
            return cls()
        ordered = [it for it in sample if _has_ranges(it.dtype)]
        for column in sorted(ordered, key=lambda it: (not it.is_sorted(), -it.n_unique())):
            if max(column.unique_counts(), default=1) * count * 4 <= len(column):
                return cls.ranges(column, count)
        return cls(count, sample.schema)

    @classmethod
    def ranges(cls, sample: pl.Series, count: int) -> Self:
        ordered = sample.drop_nulls().sort()
        cuts = ordered.gather([len(ordered) * number // count for number in range(1, count)])
        return cls(count, {sample.name: sample.dtype}, cuts)

    @property
    def column(self) -> str | None:
        """Set if the slices are ranges."""
        return None if self.cuts is None else self.cuts.name

    @property
    def filters(self) -> list[pl.Expr]:
        if self.count == 1:
            return [pl.lit(True)]
        if self.cuts is None:
            return [self._bucket == number for number in range(self.count)]
        dtype = self.cuts.dtype
        # Plain literals, which a scan sets against its bounds. Python's dates lack some of them.
        plain = self.cuts.to_physical() if dtype.is_temporal() else self.cuts
        value, cuts = pl.col(self.cuts.name), [pl.lit(it, dtype) for it in plain]
        between = [(value >= low) & (value < high) for low, high in pairwise(cuts)]
        return [(value < cuts[0]) | value.is_null(), *between, value >= cuts[-1]]

    def numbers(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's slice."""
        if self.cuts is None:
            return rows.select(self._bucket).to_series()
        values = rows[self.cuts.name].cast(self.cuts.dtype, strict=False)
        return self.cuts.search_sorted(values, "right").set(values.is_null(), 0)

    @property
    def _bucket(self) -> pl.Expr:
        return pl.struct(as_types(self.types)).hash() % self.count


def as_types(types: Mapping[str, pl.DataType]) -> list[pl.Expr]:
    return [pl.col(name).cast(dtype, strict=False) for name, dtype in types.items()]


def sampled(keys: pl.LazyFrame, height: int, count: int) -> Slices:
    """Slices with about equally many of these `height` rows."""
    if count == 1:
        return Slices()
    return Slices.of(
        keys.gather_every(max(1, height // (count * SAMPLES_A_SLICE))).collect(), count
    )


def _has_ranges(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype.is_decimal() or dtype in (pl.String, pl.Date, pl.Datetime)
